#include "generation/sampling.h"

#include "frontend/onnx/operators/terms.h"

#define DIGIT_BITS 3
#define WEIGHT_BITS 30 // of an fp32 from 0 to 1

static bool is_on(ir_graph *g, ir_value setting) { return ir_elements(g, setting) > 0; }

static ir_value penalised(ir_graph *g, const sampling *s, ir_value scores) {
  int64_t words = ir_elements(g, scores), room = ir_elements(g, s->ids);
  ir_value places = kept_or(g, ir_less(g, ir_iota(g, room), s->count), s->ids, (double)words);
  ir_value marks = ir_put(g, ir_full(g, TN_TYPE_F32, SHAPE(words + 1), 0), places,
                          ir_full(g, TN_TYPE_F32, SHAPE(room), 1), 0);
  ir_value lowered =
      ir_select(g, with(g, IR_LESS, scores, 0), ir_mul(g, scores, s->penalty), ir_div(g, scores, s->penalty));
  return ir_select(g, with(g, IR_EQUAL, ir_narrow(g, marks, 0, 0, words), 1), lowered, scores);
}

// Zeroes all but the largest weights whose `worth` comes to `wanted`. The bits of a positive float rise with
// it, so the least of those weights is found digit by digit, with no sort.
static ir_value keep_largest(ir_graph *g, ir_value weights, ir_value worth, ir_value wanted) {
  ir_value bits = ir_bitcast(g, weights, TN_TYPE_I32), least = ir_full(g, TN_TYPE_I32, SHAPE(1, 1), 0);
  ir_value digits = plus(g, ir_cast(g, positions(g, (1 << DIGIT_BITS) - 1, 0, 2), TN_TYPE_I32), 1);
  for (int shift = WEIGHT_BITS - DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
    ir_value tried = ir_add(g, least, times(g, digits, 1 << shift));
    ir_value reached =
        ir_reduce(g, kept_or(g, ir_binary(g, IR_LESS_EQUAL, tried, bits), worth, 0), IR_COMBINE_SUM, 1u << 1);
    least = ir_reduce(g, ir_select(g, ir_binary(g, IR_LESS_EQUAL, wanted, reached), tried, least),
                      IR_COMBINE_MAX, 1u << 0);
  }
  return kept_or(g, ir_binary(g, IR_LESS_EQUAL, flattened(g, least), bits), weights, 0);
}

static ir_value total_of(ir_graph *g, ir_value x, ir_combine combine) {
  return ir_reduce(g, x, combine, 1u << 0);
}

// The first id whose running weight passes the draw. Rounding never lets that be one with no weight.
static ir_value draw_from(ir_graph *g, ir_value weights, ir_value draw) {
  ir_value running = kept_or(g, ir_less(g, ir_number_like(g, weights, 0), weights),
                             ir_scan(g, weights, IR_COMBINE_SUM, 0), -1);
  ir_value target = ir_mul(g, draw, total_of(g, running, IR_COMBINE_MAX));
  return total_of(g, ir_cast(g, ir_binary(g, IR_LESS_EQUAL, target, running), TN_TYPE_F32),
                  IR_COMBINE_ARG_MAX);
}

ir_value sampling_choose(ir_graph *g, const sampling *s, ir_value scores) {
  scores = ir_cast(g, scores, TN_TYPE_F32);
  if (is_on(g, s->penalty)) scores = penalised(g, s, scores);
  if (!is_on(g, s->temperature)) return ir_cast(g, total_of(g, scores, IR_COMBINE_ARG_MAX), TN_TYPE_I32);
  ir_value weights =
      ir_unary(g, IR_EXP, ir_div(g, ir_sub(g, scores, total_of(g, scores, IR_COMBINE_MAX)), s->temperature));
  if (is_on(g, s->top_k)) weights = keep_largest(g, weights, ir_number_like(g, weights, 1), s->top_k);
  if (is_on(g, s->top_p))
    weights = keep_largest(g, weights, weights, ir_mul(g, s->top_p, total_of(g, weights, IR_COMBINE_SUM)));
  return ir_cast(g, draw_from(g, weights, s->draw), TN_TYPE_I32);
}
