#include "compiler/rewrite/training.h"

#include "base/type.h"
#include "compiler/rewrite/rewrite.h"
#include "plan/traits.h"

// A copy costs a dispatch and a pass over the weights. It pays from this many multiplications on, if each
// weight has this many of them.
#define LARGE_PRODUCT 0x1p26
#define OFTEN_READ 512
// A smaller matrix stays in the cache, and is as quick to round where it is loaded.
#define LARGE_MATRIX 65536
#define MAX_VIEWS 16

ir_value value_behind_views(const ir_graph *g, ir_value v) {
  for (int depth = 0; depth < MAX_VIEWS; depth++) {
    ir_op op = ir_at(g, v)->op;
    if (op != IR_RESHAPE && op != IR_TRANSPOSE && op != IR_SLICE && op != IR_PAD && !match_float_cast(g, v))
      break;
    v = ir_at(g, v)->operands[0];
  }
  return v;
}

bool graph_has_layer(const ir_graph *g, ir_layer_precision precision) {
  for (size_t i = 0; i < g->layers.count; i++)
    if (g->layers.items[i].precision == precision) return true;
  return false;
}

// Variables and inputs are dense and in their own type, where a convolution reads along its channels.
static bool is_worth_copying(const rewriter *r, const ir_node *node) {
  const ir_graph *g = r->graph;
  ir_value weights = node->operands[1], source = value_behind_views(g, weights);
  bool is_conv = node->op == IR_CONV;
  if (ir_at(g, source)->op != IR_VARIABLE && !(is_conv && ir_at(g, source)->op == IR_INPUT)) return false;
  int64_t reads = shape_elements(&node->shape) / node->shape.dims[is_conv ? 1 : node->shape.rank - 1];
  if (reads < OFTEN_READ || (double)reads * (double)ir_elements(g, weights) < LARGE_PRODUCT) return false;
  return is_conv || (precision_narrows(r->c->options->precision) && ir_elements(g, weights) >= LARGE_MATRIX &&
                     ir_type(g, source) == TN_TYPE_F32);
}

static ir_value copy_weights(rewriter *r, ir_value v) {
  ir_graph *g = r->graph;
  const ir_node *node = ir_at(g, v);
  if (!node_is_product(g, node) || !type_is_float(node->type) || !is_worth_copying(r, node)) return IR_NONE;
  return ir_rebuild(g, v, (ir_value[]){node->operands[0], ir_unary(g, IR_COPY, node->operands[1])});
}

tn_status pass_copy_weights(compilation *c) {
  return c->on_device ? rewrite_graph(c, copy_weights, NULL) : TN_OK;
}
