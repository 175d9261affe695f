#include "compiler/rewrite/rewrite.h"

#include <math.h>

#include "base/type.h"
#include "ir/analysis/packed.h"

static uint32_t *uses_of(rewriter *r, ir_value v) {
  while (r->uses.count <= v) ARRAY_PUSH(&r->c->scratch, r->uses, 0);
  return &r->uses.items[v];
}

static ir_value rewrite_value(rewriter *r, rewrite_rule *rule, const ir_value *new_of, uint32_t uses) {
  ir_graph *g = r->graph;
  const ir_node *node = ir_at(g, r->original);
  ir_value operands[IR_MAX_OPERANDS] = {0};
  for (int i = 0; i < node->operand_count; i++) operands[i] = new_of[node->operands[i]];
  ir_value v = ir_rebuild(g, r->original, operands);
  g->current_layer = node->layer;
  g->current_scope = node->scope;
  ir_value better = ir_at(g, v)->is_constant ? IR_NONE : rule(r, v);
  if (better != IR_NONE && better != v) {
    v = better;
    if (*uses_of(r, v)) uses--; // an old value is most often an operand of the one that it replaces
  }
  *uses_of(r, v) += uses;
  return v;
}

void replace_roots(ir_graph *g, const ir_value *new_of) {
  for (size_t i = 0; i < g->outputs.count; i++) g->outputs.items[i].value = new_of[g->outputs.items[i].value];
  for (size_t i = 0; i < g->variables.count; i++)
    if (ir_is_assigned(g->variables.items[i]))
      g->variables.items[i].value = new_of[g->variables.items[i].value];
}

tn_status rewrite_graph(compilation *c, rewrite_rule *rule, void *context) {
  ir_graph *g = c->graph;
  size_t count = g->nodes.count;
  const uint32_t *uses = ir_count_uses(g, &c->scratch);
  ir_value *new_of = ARENA_NEW(&c->scratch, ir_value, count);
  rewriter r = {.c = c, .graph = g, .context = context};
  for (r.original = 1; r.original < count; r.original++) {
    if (uses[r.original]) new_of[r.original] = rewrite_value(&r, rule, new_of, uses[r.original]);
    TRY(g->status);
  }
  g->current_scope = 0;
  replace_roots(g, new_of);
  return TN_OK;
}

uint32_t rewrite_uses(const rewriter *r, ir_value v) { return v < r->uses.count ? r->uses.items[v] : 0; }

bool rewrite_keeps_fp32(const rewriter *r, ir_value v) {
  return r->c->layer_keeps_fp32[ir_at(r->graph, v)->layer];
}

void rewrite_absorb(rewriter *r, ir_value v) {
  if (rewrite_keeps_fp32(r, v)) r->graph->current_layer = ir_at(r->graph, v)->layer;
}

const ir_node *match_map(const ir_graph *g, ir_value v, ir_scalar scalar) {
  const ir_node *node = ir_at(g, v);
  return node->op == IR_MAP && node->scalar == scalar ? node : NULL;
}

bool match_constant(const ir_graph *g, ir_value v, ir_scalar scalar, ir_value *x, ir_value *constant) {
  const ir_node *node = match_map(g, v, scalar);
  if (!node || node->is_constant) return false;
  int side = ir_scalar_describe(scalar)->commutes && ir_at(g, node->operands[0])->is_constant ? 0 : 1;
  if (!ir_at(g, node->operands[side])->is_constant) return false;
  *constant = node->operands[side];
  *x = node->operands[1 - side];
  return true;
}

bool match_number(ir_graph *g, ir_value v, ir_scalar scalar, ir_value *x, double *number) {
  ir_value other, constant;
  if (!match_constant(g, v, scalar, &other, &constant) || !ir_uniform_number(g, constant, number))
    return false;
  *x = other;
  return true;
}

bool match_scale(ir_graph *g, ir_value v, ir_value *x, double *factor) {
  ir_value scaled;
  double number;
  if (match_number(g, v, IR_DIV, &scaled, &number))
    number = 1 / number;
  else if (!match_number(g, v, IR_MUL, &scaled, &number))
    return false;
  if (!type_is_float(ir_type(g, v)) || !isfinite(number) || number <= 0) return false;
  *x = scaled;
  *factor = number;
  return true;
}

bool match_float_cast(const ir_graph *g, ir_value v) {
  const ir_node *cast = match_map(g, v, IR_CAST);
  return cast && type_is_float(cast->type) && type_is_float(ir_type(g, cast->operands[0]));
}

bool match_per_channel(const ir_graph *g, ir_value constant, const tn_shape *shape, int axis) {
  int64_t count = ir_elements(g, constant);
  return count == 1 || (count == shape->dims[axis] && count == ir_dim(g, constant, axis));
}

bool match_weighted_product(const ir_graph *g, ir_value v, weighted_product *product) {
  const ir_node *node = ir_at(g, v);
  if (node->op != IR_MATMUL && node->op != IR_CONV) return false;
  int last = node->shape.rank - 1;
  *product = node->op == IR_CONV ? (weighted_product){node->operands[1], 1, 0}
                                 : (weighted_product){node->operands[1], last, last};
  return !node->is_constant && ir_at(g, product->weights)->is_constant;
}

hash128 sibling_key(ir_graph *g, ir_value v, const weighted_product *product) {
  const ir_node *node = ir_at(g, v);
  tn_shape weights = *ir_shape(g, product->weights);
  weights.dims[product->weight_axis] = 0;
  hash128 key = hash_bytes(ir_at(g, node->operands[0])->key, weights.dims, sizeof weights.dims);
  key = hash_bytes(key, &node->scope, sizeof node->scope);
  return node->op == IR_CONV ? hash_bytes(key, &node->conv, sizeof node->conv)
                             : hash_packing(key, g, product->weights);
}
