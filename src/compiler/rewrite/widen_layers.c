// On the host, a layer of 16-bit floats is computed in fp32 and rounded once, as in a kernel's registers.
// Otherwise a Gemm's sum would overflow before its alpha had brought it back.
#include "compiler/precision/inner.h"
#include "compiler/rewrite/rewrite.h"

typedef struct widening {
  bool *goes_on;         // for each old value: arithmetic of its own layer reads it
  ARRAY(ir_value) wides; // for each rounding that this pass has added, what it rounds
} widening;

static bool is_narrow(tn_type type) { return type == TN_TYPE_F16 || type == TN_TYPE_BF16; }

static ir_value widen(rewriter *r, ir_value v) {
  ir_graph *g = r->graph;
  widening *w = r->context;
  const ir_node *node = ir_at(g, v), *old = ir_at(g, r->original);
  bool goes_on = w->goes_on[r->original], is_cast = match_map(g, v, IR_CAST);
  if (!node_is_arithmetic(node) && !(node_is_view(node) && goes_on)) return IR_NONE;
  ir_value operands[IR_MAX_OPERANDS] = {0};
  bool continues = false;
  for (int i = 0; i < node->operand_count && node->op == old->op; i++) {
    ir_value x = node->operands[i];
    if (x < w->wides.count && ir_at(g, old->operands[i])->layer == old->layer)
      operands[i] = w->wides.items[x];
    continues |= operands[i] != IR_NONE;
  }
  // A cast that the layer spells out rounds as it says.
  if (!continues && !(goes_on && is_narrow(node->type) && node_is_arithmetic(node) && !is_cast))
    return IR_NONE;
  for (int i = 0; i < node->operand_count; i++) {
    ir_value x = node->operands[i];
    if (!operands[i]) operands[i] = is_narrow(ir_type(g, x)) ? ir_cast(g, x, TN_TYPE_F32) : x;
  }
  ir_value wide = ir_rebuild(g, v, operands), rounded = ir_cast(g, wide, node->type);
  if (rounded == wide) return wide;
  while (w->wides.count <= rounded) ARRAY_PUSH(&r->c->scratch, w->wides, IR_NONE);
  w->wides.items[rounded] = wide;
  return rounded;
}

tn_status pass_widen_layers(compilation *c) {
  bool has_narrow = false;
  for (ir_value v = 1; v < c->graph->nodes.count; v++) has_narrow |= is_narrow(ir_type(c->graph, v));
  if (c->on_device || !has_narrow) return TN_OK;
  return rewrite_graph(c, widen, &(widening){find_inner_values(c)});
}
