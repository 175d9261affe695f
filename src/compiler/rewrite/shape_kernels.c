// Gives anchors the sizes that the device's kernels run well.
#include "base/number.h"
#include "base/type.h"
#include "compiler/precision/range.h"
#include "compiler/rewrite/merge.h"
#include "compiler/rewrite/rewrite.h"
#include "compiler/rewrite/split_depth.h"
#include "compiler/rewrite/split_rows.h"

// Attention that is spelled out stores its scores, so it may have this many.
#define MOST_SCORES (1 << 26)

// The matrix unit splits the factors of products, but not those of attention.
static bool needs_split_factors(const rewriter *r, const ir_node *node) {
  const ir_graph *g = r->graph;
  const range *ranges = r->context;
  const ir_node *original = ir_at(g, r->original);
  int64_t queries = shape_span(&node->shape, 0, node->shape.rank - 1);
  return ranges && !rewrite_keeps_fp32(r, r->original) &&
         queries <= MOST_SCORES / ir_dim(g, node->operands[1], -2) &&
         (g->layers.items[original->layer].needs || factors_need_range(g, ranges, original));
}

static bool kernel_holds_attention(const rewriter *r, const ir_node *node) {
  int64_t width = max_i64(ir_dim(r->graph, node->operands[0], -1), ir_dim(r->graph, node->operands[2], -1));
  if (runs_as_few_rows(r->c, node)) return true;
  return width <= r->c->options->target.gpu_attention_width && node->type != TN_TYPE_F64 &&
         !needs_split_factors(r, node);
}

static ir_value spell_attention(rewriter *r, ir_value v) {
  const ir_node *node = ir_at(r->graph, v);
  const ir_value *x = node->operands;
  if (node->op != IR_ATTENTION || kernel_holds_attention(r, node)) return IR_NONE;
  return ir_attention_spelled(r->graph, x[0], x[1], x[2], node->operand_count > 3 ? x[3] : IR_NONE,
                              node->attention.scale, node->attention.rules);
}

static ir_value shape_anchor(rewriter *r, ir_value v) {
  ir_graph *g = r->graph;
  const ir_node *node = ir_at(g, v);
  if (node->op == IR_REDUCE) return split_reduction(g, v);
  if (node->op == IR_MATMUL) return split_depth(g, v);
  return node->op == IR_NORMALIZE ? split_normalisation(g, v) : spell_attention(r, v);
}

tn_status pass_shape_kernels(compilation *c) {
  if (!c->on_device) return TN_OK;
  TRY(merge_products(c));
  magnitudes constants = magnitudes_start(c);
  bool may_split = c->options->target.units & TN_UNIT_MATRIX && precision_narrows(c->options->precision);
  return rewrite_graph(c, shape_anchor, may_split ? find_ranges(c, &constants) : NULL);
}
