// Trained weights, with their scales folded in, have channels of very different sizes. A power of two for
// each channel brings them all to the top of fp16's range, and changes no digit.
#include <math.h>

#include "compiler/precision/magnitude.h"
#include "compiler/rewrite/rewrite.h"
#include "plan/traits.h"

// Such a power and its reciprocal are normal in fp32.
#define LARGEST_SHIFT 126

static ir_value level(rewriter *r, ir_value v) {
  ir_graph *g = r->graph;
  magnitudes *constants = r->context;
  const ir_node *node = ir_at(g, v);
  if (!node_is_product(g, node) || rewrite_keeps_fp32(r, v)) return IR_NONE;
  weight_sizes sizes = weights_measure(constants, node);
  if (sizes.spread != WEIGHTS_UNEVEN) return IR_NONE;

  int side = weights_operand(g, node), rank = node->shape.rank;
  int result_axis = node->op == IR_CONV ? 1 : rank - 2 + side,
      weight_axis = node->op == IR_CONV ? 0 : result_axis;
  int64_t count = node->shape.dims[result_axis];
  float *up = ARENA_NEW(&r->c->scratch, float, count), *down = ARENA_NEW(&r->c->scratch, float, count);
  for (int64_t i = 0; i < count; i++) {
    int shift = sizes.largest[i] > 0 ? WATCH_WEIGHT_EXPONENT - ilogbf(sizes.largest[i]) : 0;
    up[i] = ldexpf(1, shift < LARGEST_SHIFT ? shift : LARGEST_SHIFT);
    down[i] = 1 / up[i];
  }
  ir_value operands[] = {node->operands[0], node->operands[1]};
  operands[side] = ir_mul(g, operands[side],
                          ir_along(g, ir_constant(g, TN_TYPE_F32, SHAPE(count), up), weight_axis, rank));
  ir_value sums = ir_rebuild(g, v, operands);
  if (g->status == TN_OK) weights_note_levelled(constants, ir_at(g, sums));
  return ir_mul(g, sums, ir_along(g, ir_constant(g, TN_TYPE_F32, SHAPE(count), down), result_axis, rank));
}

tn_status pass_level_weights(compilation *c) {
  if (!c->on_device || !precision_narrows(c->options->precision)) return TN_OK;
  magnitudes constants = magnitudes_start(c);
  return rewrite_graph(c, level, &constants);
}
