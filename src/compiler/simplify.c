#include "compiler/passes.h"

tn_status pass_simplify(compilation *c) { return c->graph->status; }
