// Finds softmax where it is spelled out, and runs the other rules of recognition.
#include "compiler/recognise/recognise.h"

// The axis, if `v` is this reduction of `x` along one; else -1.
static int reduced_axis(const ir_graph *g, ir_value v, ir_combine combine, ir_value x) {
  const ir_node *node = ir_at(g, v);
  if (node->op != IR_REDUCE || node->reduce.combine != combine || node->operands[0] != x) return -1;
  for (int axis = 0; axis < node->shape.rank; axis++)
    if (node->reduce.axes == (ir_axes)1 << axis) return axis;
  return -1;
}

// `sum` must add up exp(shifted). The kernel takes the largest off first, so the spelling must too: without
// that its exponentials may overflow, and the kernel's would not.
static ir_value softmax_of(rewriter *r, ir_value shifted, ir_value sum, bool logarithm) {
  ir_graph *g = r->graph;
  ir_value powers = ir_at(g, sum)->operands[0];
  int axis = reduced_axis(g, sum, IR_COMBINE_SUM, powers);
  if (axis < 0 || !match_map(g, powers, IR_EXP) || ir_at(g, powers)->operands[0] != shifted) return IR_NONE;
  const ir_node *difference = match_map(g, shifted, IR_SUB);
  if (!difference ||
      reduced_axis(g, difference->operands[1], IR_COMBINE_MAX, difference->operands[0]) != axis)
    return IR_NONE;
  rewrite_absorb(r, powers);
  rewrite_absorb(r, sum);
  rewrite_absorb(r, shifted);
  return ir_softmax(g, difference->operands[0], axis, logarithm);
}

static ir_value softmax_of_quotient(rewriter *r, ir_value powers, ir_value sum) {
  const ir_node *exponential = match_map(r->graph, powers, IR_EXP);
  return exponential ? softmax_of(r, exponential->operands[0], sum, false) : IR_NONE;
}

static ir_value recognise_softmax(rewriter *r, ir_value v) {
  ir_graph *g = r->graph;
  const ir_value *operands = ir_at(g, v)->operands;
  if (match_map(g, v, IR_DIV)) return softmax_of_quotient(r, operands[0], operands[1]);
  if (match_map(g, v, IR_SUB) && match_map(g, operands[1], IR_LOG))
    return softmax_of(r, operands[0], ir_at(g, operands[1])->operands[0], true);
  for (int side = 0; side < 2 && match_map(g, v, IR_MUL); side++) {
    const ir_node *reciprocal = match_map(g, operands[side], IR_DIV);
    double one;
    if (reciprocal && ir_uniform_number(g, reciprocal->operands[0], &one) && one == 1)
      return softmax_of_quotient(r, operands[1 - side], reciprocal->operands[1]);
  }
  return IR_NONE;
}

static ir_value recognise_rows(rewriter *r, ir_value v) {
  ir_value softmax = recognise_softmax(r, v);
  return softmax != IR_NONE ? softmax : recognise_normalize(r, v);
}

tn_status pass_recognise(compilation *c) {
  TRY(rewrite_graph(c, recognise_rows, NULL));
  return rewrite_graph(c, recognise_attention, &(hash_table){.memory = &c->scratch});
}
