#include "compiler/passes.h"

tn_status pass_shape_kernels(compilation *c) { return c->graph->status; }
