#include "compiler/passes.h"

tn_status pass_recognise(compilation *c) { return c->graph->status; }
