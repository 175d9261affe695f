// With its gain, its shift and its centring in a product's weights, all that is left of a normalisation is a
// factor for each row. The product finds that as it reads the rows, so it waits for no step ahead of it.
#include "compiler/precision/magnitude.h"
#include "compiler/rewrite/rewrite.h"
#include "ir/analysis/packed.h"

#include <math.h>

#define MOST_VIEWS 4
#define MOST_LINKS 6
#define SHORTEST_ROW 32
#define ROW_MULTIPLE 8
// Larger gains and shifts could take the weights out of fp32's range.
#define LARGEST_TABLE 0x1p20
// Another shape may read the weights as they were, so a pipeline of many shapes folds only into small ones.
#define MOST_DOUBLED_WEIGHTS (1 << 22)

typedef struct normalised_rows {
  ir_value views[MOST_VIEWS]; // from the product's operand back
  int view_count;
  ir_value gain, shift; // each may be IR_NONE
  ir_value norm;
} normalised_rows;

static bool keeps_rows(const ir_graph *g, const ir_node *node) {
  int last = node->shape.rank - 1;
  return node->op == IR_RESHAPE ? ir_dim(g, node->operands[0], -1) == node->shape.dims[last]
                                : node->op == IR_TRANSPOSE && node->order[last] == last;
}

static bool is_widened(const rewriter *r, ir_value v) {
  return layer_is_widened(r->c, ir_at(r->graph, v)->layer);
}

// Gives the moderate constant along the rows that `*v` applies, and steps past it; or else IR_NONE.
static ir_value take_table(rewriter *r, ir_value *v, ir_scalar scalar) {
  ir_graph *g = r->graph;
  ir_value x, table;
  if (!match_constant(g, *v, scalar, &x, &table) || is_widened(r, *v) ||
      ir_elements(g, x) != ir_elements(g, *v) ||
      !match_per_channel(g, table, ir_shape(g, *v), ir_rank(g, *v) - 1))
    return IR_NONE;
  const float *elements = ir_constant_data(g, table);
  for (int64_t i = 0; elements && i < ir_elements(g, table); i++)
    if (!(fabsf(elements[i]) <= LARGEST_TABLE)) return IR_NONE;
  *v = x;
  return ir_broadcast(g, ir_reshape(g, table, SHAPE(ir_elements(g, table))), SHAPE(ir_dim(g, x, -1)));
}

// Such rows are rounded to fp16 anyway, which costs them as many digits as a mean costs the centred weights.
static bool follows_anchor(const ir_graph *g, ir_value v, int links) {
  const ir_node *node = ir_at(g, v);
  if (node->is_constant || (node->op != IR_MAP && node->op != IR_RESHAPE && node->op != IR_TRANSPOSE))
    return !node->is_constant && ir_is_anchor(node->op);
  for (int i = 0; links > 0 && i < node->operand_count; i++)
    if (ir_elements(g, node->operands[i]) == ir_elements(g, v) &&
        follows_anchor(g, node->operands[i], links - 1))
      return true;
  return false;
}

static bool match_rows(rewriter *r, ir_value v, normalised_rows *rows) {
  const ir_graph *g = r->graph;
  *rows = (normalised_rows){0};
  for (; rows->view_count < MOST_VIEWS && keeps_rows(g, ir_at(g, v)); v = ir_at(g, v)->operands[0])
    rows->views[rows->view_count++] = v;
  rows->shift = take_table(r, &v, IR_ADD);
  rows->gain = take_table(r, &v, IR_MUL);
  rows->norm = v;
  const ir_node *node = ir_at(g, v);
  return node->op == IR_NORMALIZE && node->normalize.axes == (ir_axes)1 << (node->shape.rank - 1) &&
         node->normalize.epsilon > 0 && !is_widened(r, v) && follows_anchor(g, node->operands[0], MOST_LINKS);
}

static bool may_fold_into(const rewriter *r, ir_value v) {
  ir_graph *g = r->graph;
  const ir_node *node = ir_at(g, v);
  ir_value weights = node->operands[1];
  if (node->op != IR_MATMUL || node->type != TN_TYPE_F32 || node->scope != 0 || is_widened(r, v) ||
      !ir_at(g, weights)->is_constant || runs_as_few_rows(r->c, node))
    return false;
  int64_t depth = ir_dim(g, weights, -2), count = ir_elements(g, weights);
  return depth >= SHORTEST_ROW && depth % ROW_MULTIPLE == 0 && count == depth * ir_dim(g, weights, -1) &&
         (r->c->options->has_one_shape || count < MOST_DOUBLED_WEIGHTS) &&
         !packed_weights_match(g, weights, &(packed_weights){0});
}

static ir_value build_rows(ir_graph *g, const normalised_rows *rows) {
  const ir_node *norm = ir_at(g, rows->norm);
  ir_value x = norm->operands[0];
  for (int i = rows->view_count; i-- > 0;) x = ir_rebuild(g, rows->views[i], &x);
  uint32_t layer = g->current_layer;
  g->current_layer = norm->layer;
  x = ir_normalize_folded(g, x, norm->normalize.centre, norm->normalize.epsilon);
  g->current_layer = layer;
  return x;
}

static ir_value fold_into_product(rewriter *r, ir_value v) {
  ir_graph *g = r->graph;
  const ir_node *node = ir_at(g, v);
  normalised_rows rows;
  if (!may_fold_into(r, v) || !match_rows(r, node->operands[0], &rows) ||
      !constant_is_finite(r->context, node->operands[1]))
    return IR_NONE;
  int depth_axis = node->shape.rank - 2;
  ir_value weights = node->operands[1], folded = weights;
  if (rows.gain) folded = ir_mul(g, folded, ir_along(g, rows.gain, depth_axis, node->shape.rank));
  if (ir_at(g, rows.norm)->normalize.centre)
    folded = ir_sub(g, folded, ir_mean(g, folded, (ir_axes)1 << depth_axis));
  ir_value y = ir_matmul(g, build_rows(g, &rows), folded);
  return rows.shift ? ir_add(g, y, ir_matmul(g, ir_unsqueeze(g, rows.shift, 0), weights)) : y;
}

// So that the store still loads one bias.
static ir_value join_biases(rewriter *r, ir_value v) {
  ir_graph *g = r->graph;
  ir_value sum, bias, product, shifts;
  if (!match_constant(g, v, IR_ADD, &sum, &bias) || !match_constant(g, sum, IR_ADD, &product, &shifts) ||
      ir_at(g, product)->op != IR_MATMUL || rewrite_is_shared(r, sum) || is_widened(r, v))
    return IR_NONE;
  const ir_node *rows = ir_at(g, ir_at(g, product)->operands[0]);
  return rows->op == IR_NORMALIZE && rows->normalize.is_folded && take_table(r, &v, IR_ADD)
             ? ir_add(g, product, ir_add(g, shifts, bias))
             : IR_NONE;
}

static ir_value fold(rewriter *r, ir_value v) {
  return ir_at(r->graph, v)->op == IR_MATMUL ? fold_into_product(r, v) : join_biases(r, v);
}

tn_status pass_fold_norms(compilation *c) {
  const compile_options *options = c->options;
  bool applies = halves_go_to_matrix(c) && precision_narrows(options->precision) && !options->no_fusion &&
                 !options->is_decoder;
  magnitudes constants = magnitudes_start(c);
  return applies ? rewrite_graph(c, fold, &constants) : TN_OK;
}
