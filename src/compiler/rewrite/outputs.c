// An output is a place of the caller's, with its own type and layout, so it needs a value of its own.
#include "compiler/passes.h"
#include "ir/build.h"

tn_status pass_isolate_outputs(compilation *c) {
  ir_graph *g = c->graph;
  for (size_t i = 0; i < g->outputs.count; i++) {
    ir_value *value = &g->outputs.items[i].value;
    g->current_layer = ir_at(g, *value)->layer;
    *value = ir_isolate(g, *value);
  }
  return g->status;
}
