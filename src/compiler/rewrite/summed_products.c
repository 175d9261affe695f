// The sum of two pointwise convolutions, as where a residual block changes its width, is one over both their
// inputs. Neither result then goes through memory.
#include "compiler/rewrite/rewrite.h"
#include "plan/traits.h"

// A smaller pair runs side by side in the time of one.
#define FEWEST_RESULTS (1 << 21)
// A stage of the depth then reads one input.
#define CHANNEL_MULTIPLE 64

typedef struct pointwise {
  const ir_node *conv;
  ir_value bias; // may be IR_NONE
} pointwise;

static bool is_own(const rewriter *r, ir_value v, ir_value sum) {
  return !rewrite_is_shared(r, v) && !layer_is_widened(r->c, ir_at(r->graph, v)->layer) &&
         ir_at(r->graph, v)->scope == ir_at(r->graph, sum)->scope &&
         shape_equal(ir_shape(r->graph, v), ir_shape(r->graph, sum));
}

static bool match_pointwise(const rewriter *r, ir_value sum, int operand, pointwise *found) {
  const ir_graph *g = r->graph;
  ir_value term = ir_at(g, sum)->operands[operand], v = term;
  *found = (pointwise){0};
  if (match_constant(g, term, IR_ADD, &v, &found->bias) &&
      !match_per_channel(g, found->bias, ir_shape(g, sum), 1))
    return false;
  const ir_node *conv = found->conv = ir_at(g, v);
  if (!node_is_pointwise(g, conv) || conv->is_constant || !is_own(r, term, sum) || !is_own(r, v, sum))
    return false;
  for (int axis = 2; axis < conv->shape.rank; axis++)
    if (conv->conv.before[axis - 2] || conv->conv.after[axis - 2]) return false;
  return ir_dim(g, conv->operands[1], 1) % CHANNEL_MULTIPLE == 0;
}

// The pixels that it reads.
static ir_value pixels_of(ir_graph *g, const ir_node *conv) {
  tn_shape shape = conv->shape;
  shape.dims[1] = ir_dim(g, conv->operands[0], 1);
  int64_t steps[TN_MAX_RANK] = {1, 1};
  for (int axis = 2; axis < shape.rank; axis++) steps[axis] = conv->conv.stride[axis - 2];
  return ir_slice(g, conv->operands[0], (int64_t[TN_MAX_RANK]){0}, steps, &shape);
}

static ir_value join_products(rewriter *r, ir_value v) {
  ir_graph *g = r->graph;
  pointwise a, b;
  if (!match_map(g, v, IR_ADD) || ir_type(g, v) != TN_TYPE_F32 || ir_elements(g, v) < FEWEST_RESULTS ||
      !match_pointwise(r, v, 0, &a) || !match_pointwise(r, v, 1, &b))
    return IR_NONE;
  ir_conv_attributes plain = a.conv->conv;
  for (int i = 0; i < a.conv->shape.rank - 2; i++) plain.stride[i] = 1;
  g->current_layer = a.conv->layer;
  ir_value y = ir_conv(g, ir_concat(g, (ir_value[]){pixels_of(g, a.conv), pixels_of(g, b.conv)}, 2, 1),
                       ir_concat(g, (ir_value[]){a.conv->operands[1], b.conv->operands[1]}, 2, 1), &plain);
  if (a.bias && b.bias) return ir_add(g, y, ir_add(g, a.bias, b.bias));
  return a.bias || b.bias ? ir_add(g, y, a.bias ? a.bias : b.bias) : y;
}

tn_status pass_summed_products(compilation *c) {
  bool applies = halves_go_to_matrix(c) && precision_narrows(c->options->precision) && !c->options->no_fusion;
  return applies ? rewrite_graph(c, join_products, NULL) : TN_OK;
}
