// Finds attention where it is spelled out: a product, then scales and masks, a softmax and another product.
#include <math.h>

#include "base/number.h"
#include "base/type.h"
#include "compiler/recognise/recognise.h"

// The nodes between the first product and the softmax, and the views over a scale of q or k.
#define MAX_STAGES 12
#define MAX_VIEWS 4
// Added to any score that fp32 can tell from its neighbours, this gives itself, so adding it is choosing it.
#define ABSORBING (-0x1p80)
// This outweighs all but the largest scores, and leaves room for a sum with them.
#define STRONG_FILL (-0x1p126)
// A score this low has no weight beside real ones. -1e4 is not enough: some models' scores go below it.
#define NEGLIGIBLE (-1e9)
// The scales of scores that leave those two what they are.
#define MIN_SCALE 0x1p-10

typedef struct stage {
  ir_value value;
  int scores; // the operand that has them
} stage;

// From the softmax back to the first product.
typedef struct score_path {
  stage stages[MAX_STAGES];
  int count;
  ir_value product;
} score_path;

typedef struct attention {
  tn_type type;   // holds the factors and every mask
  tn_shape frame; // the shape of the scores where the bias was last changed
  ir_value bias;
  ir_value replaced; // true where a select drops the score; may be IR_NONE
  double scale;
} attention;

static bool same_rows(const ir_graph *g, ir_value a, ir_value b) {
  return ir_dim(g, a, -1) == ir_dim(g, b, -1) && ir_dim(g, a, -2) == ir_dim(g, b, -2) && ir_rank(g, a) >= 2;
}

static bool is_regrouping(const ir_graph *g, ir_value v) {
  const ir_node *node = ir_at(g, v);
  return match_float_cast(g, v) ||
         (node->op == IR_RESHAPE && ir_dim(g, v, -1) == ir_dim(g, node->operands[0], -1));
}

static bool is_at_most(ir_graph *g, ir_value v, double limit) {
  double number;
  return ir_uniform_number(g, v, &number) && number <= limit;
}

// Whether a node can be moved into the scale and the bias, if this operand has the scores.
static bool passes_scores(ir_graph *g, ir_value v, int operand) {
  const ir_node *node = ir_at(g, v);
  ir_value scores = node->operands[operand], scaled;
  double factor;
  if (is_regrouping(g, v)) return true;
  if (node->op != IR_MAP || !shape_equal(ir_shape(g, scores), &node->shape)) return false;
  if (match_scale(g, v, &scaled, &factor)) return scaled == scores && factor >= MIN_SCALE;
  if (node->scalar == IR_MAX) return is_at_most(g, node->operands[1 - operand], ABSORBING);
  double lowest = node->type == TN_TYPE_F16 ? -HALF_MAX : NEGLIGIBLE;
  if (node->scalar == IR_SELECT) return operand > 0 && is_at_most(g, node->operands[3 - operand], lowest);
  return node->scalar == IR_ADD || (node->scalar == IR_SUB && operand == 0);
}

static bool trace_scores(rewriter *r, ir_value v, score_path *path) {
  const ir_node *node = ir_at(r->graph, v);
  if (node->is_constant || rewrite_is_shared(r, v)) return false;
  path->product = v;
  if (node->op == IR_MATMUL) return true;
  if (path->count == MAX_STAGES) return false;
  for (int i = 0; i < node->operand_count; i++) {
    if (!passes_scores(r->graph, v, i)) continue;
    path->stages[path->count++] = (stage){v, i};
    if (trace_scores(r, node->operands[i], path)) return true;
    path->count--;
  }
  return false;
}

static bool is_mask(ir_graph *g, ir_value v) {
  ir_value scaled;
  double factor;
  return !is_regrouping(g, v) && !match_scale(g, v, &scaled, &factor);
}

static ir_value fill_of(const ir_graph *g, stage s) { return ir_at(g, s.value)->operands[3 - s.scores]; }

static bool has_weak_fill(ir_graph *g, stage s) {
  return match_map(g, s.value, IR_SELECT) && !is_at_most(g, fill_of(g, s), ABSORBING);
}

// Choosing a fill such as -1e9 is not adding it: a row that is all masked would keep its scores' differences.
// An absorbing fill gives the same weights, but only if no other mask or later scale meets it.
static bool is_exact(ir_graph *g, const score_path *path) {
  int masks = 0;
  bool is_weak = false, is_scaled = false;
  for (int i = 0; i < path->count; i++) {
    stage s = path->stages[i];
    if (!is_mask(g, s.value)) {
      is_scaled |= masks == 0 && !is_regrouping(g, s.value);
      continue;
    }
    if (!same_rows(g, s.value, path->product)) return false;
    masks++;
    is_weak |= has_weak_fill(g, s);
  }
  return !is_weak || (masks == 1 && !is_scaled);
}

static tn_type wider_type(tn_type a, tn_type b) {
  if (a == b) return a;
  return a == TN_TYPE_F64 || b == TN_TYPE_F64 ? TN_TYPE_F64 : TN_TYPE_F32;
}

static tn_type type_of_masks(ir_graph *g, const score_path *path, tn_type type) {
  for (int i = 0; i < path->count; i++) {
    if (is_mask(g, path->stages[i].value)) type = wider_type(type, ir_type(g, path->stages[i].value));
    if (has_weak_fill(g, path->stages[i])) type = wider_type(type, TN_TYPE_F32);
  }
  return type;
}

// `frame`'s leading axes, with the last two of `v`.
static tn_shape with_batch(const ir_graph *g, ir_value v, const tn_shape *frame) {
  tn_shape shape = *frame;
  shape.dims[shape.rank - 2] = ir_dim(g, v, -2);
  shape.dims[shape.rank - 1] = ir_dim(g, v, -1);
  return shape;
}

// Takes a matrix whose leading axes broadcast to those of one frame, to another with as many matrices.
static ir_value reframe(ir_graph *g, ir_value v, const tn_shape *from, const tn_shape *to) {
  tn_shape before = with_batch(g, v, from), after = with_batch(g, v, to);
  if (shape_equal(&before, &after)) return v;
  if (shape_span(ir_shape(g, v), 0, ir_rank(g, v) - 2) == 1)
    return ir_reshape(g, v, SHAPE(ir_dim(g, v, -2), ir_dim(g, v, -1)));
  return ir_reshape(g, ir_broadcast(g, v, &before), &after);
}

static ir_value masked_bias(ir_graph *g, const attention *a, stage s) {
  const ir_node *node = ir_at(g, s.value);
  if (node->scalar == IR_SELECT) {
    ir_value kept = a->bias != IR_NONE ? a->bias : ir_number(g, a->type, 0);
    ir_value fill =
        has_weak_fill(g, s) ? ir_number(g, a->type, STRONG_FILL) : ir_cast(g, fill_of(g, s), a->type);
    return ir_select(g, node->operands[0], s.scores == 1 ? kept : fill, s.scores == 1 ? fill : kept);
  }
  ir_value other = ir_cast(g, node->operands[1 - s.scores], a->type);
  if (a->bias != IR_NONE) return ir_binary(g, node->scalar, a->bias, other);
  if (node->scalar == IR_MAX) return IR_NONE;
  return node->scalar == IR_SUB ? ir_unary(g, IR_NEG, other) : other;
}

static ir_value replaced_scores(ir_graph *g, const attention *a, stage s) {
  if (!match_map(g, s.value, IR_SELECT)) return a->replaced;
  ir_value condition = ir_at(g, s.value)->operands[0];
  if (s.scores == 1) condition = ir_unary(g, IR_NOT, condition);
  return a->replaced == IR_NONE ? condition : ir_binary(g, IR_OR, a->replaced, condition);
}

static void apply_stage(ir_graph *g, attention *a, stage s) {
  ir_value scaled;
  double factor;
  if (match_scale(g, s.value, &scaled, &factor)) {
    a->scale *= factor;
    if (a->bias != IR_NONE) a->bias = ir_mul(g, a->bias, ir_number(g, a->type, factor));
  } else if (!is_regrouping(g, s.value)) {
    if (a->bias != IR_NONE) a->bias = reframe(g, a->bias, &a->frame, ir_shape(g, s.value));
    if (a->replaced != IR_NONE) a->replaced = reframe(g, a->replaced, &a->frame, ir_shape(g, s.value));
    a->frame = *ir_shape(g, s.value);
    a->replaced = replaced_scores(g, a, s);
    a->bias = masked_bias(g, a, s);
  }
}

// Moves the scales of q or k into the kernel, so that it loads plain views.
static ir_value unscale(ir_graph *g, ir_value v, double *scale, int depth) {
  const ir_node *node = ir_at(g, v);
  ir_value inner;
  double factor;
  if (depth == MAX_VIEWS || node->is_constant) return v;
  if (match_scale(g, v, &inner, &factor) && factor >= MIN_SCALE && factor <= 1 / MIN_SCALE) {
    *scale *= factor;
    return unscale(g, inner, scale, depth + 1);
  }
  if (node->op != IR_RESHAPE && node->op != IR_TRANSPOSE) return v;
  inner = unscale(g, node->operands[0], scale, depth + 1);
  return ir_rebuild(g, v, &inner);
}

// Exporters transpose k between two reshapes. Going under the outer one lets all three cancel.
static ir_value transpose_back(ir_graph *g, ir_value transposed) {
  const ir_node *node = ir_at(g, transposed);
  if (node->op != IR_RESHAPE || !same_rows(g, node->operands[0], transposed))
    return ir_swap_axes(g, transposed, -1, -2);
  ir_value k = ir_swap_axes(g, node->operands[0], -1, -2);
  tn_shape shape = with_batch(g, k, &node->shape);
  return ir_reshape(g, k, &shape);
}

static bool is_all_zero(ir_graph *g, ir_value v) {
  if (v == IR_NONE || !ir_at(g, v)->is_constant || g->status != TN_OK) return false;
  if (ir_at(g, v)->op == IR_BROADCAST) v = ir_at(g, v)->operands[0];
  arena scratch = {0};
  const void *data;
  g->status = ir_constant_compute(g, v, &scratch, &data);
  bool is_zero = g->status == TN_OK;
  for (size_t i = 0, count = (size_t)ir_elements(g, v); i < count && is_zero; i++)
    is_zero = type_read_double(ir_type(g, v), data, i) == 0;
  arena_free(&scratch);
  return is_zero;
}

// Each layer has the same mask, so the answer is kept, as 1 for no and 2 for yes.
static ir_value drop_if_zero(rewriter *r, ir_value bias) {
  hash_table *is_zero = r->context;
  hash128 key = ir_at(r->graph, bias)->key;
  if (!hash_table_get(is_zero, key)) hash_table_set(is_zero, key, 1 + is_all_zero(r->graph, bias));
  return hash_table_get(is_zero, key) == 2 ? IR_NONE : bias;
}

// The unfilled part of a cache may hold anything, which must not count against fp16's range.
static ir_value zero_unseen_keys(rewriter *r, ir_value k, ir_value replaced) {
  ir_graph *g = r->graph;
  if (replaced == IR_NONE || g->status != TN_OK) return k;
  ir_axes queries = (ir_axes)1 << (ir_rank(g, replaced) - 2);
  ir_value unseen = ir_reduce(g, ir_cast(g, replaced, TN_TYPE_U8), IR_COMBINE_MIN, queries);
  if (drop_if_zero(r, unseen) == IR_NONE) return k;
  return ir_select(g, ir_swap_axes(g, ir_cast(g, unseen, TN_TYPE_BOOL), -1, -2), ir_number_like(g, k, 0), k);
}

static ir_value build(rewriter *r, ir_value result, const score_path *path, ir_attention_rules rules) {
  ir_graph *g = r->graph;
  const ir_node *first = ir_at(g, path->product), *second = ir_at(g, result);
  attention a = {type_of_masks(g, path, wider_type(first->type, second->type)), first->shape, .scale = 1};
  rewrite_absorb(r, path->product);
  for (int i = 0; i < path->count; i++) rewrite_absorb(r, path->stages[i].value);
  for (int i = path->count - 1; i >= 0; i--) apply_stage(g, &a, path->stages[i]);
  ir_value q = unscale(g, first->operands[0], &a.scale, 0);
  ir_value k = transpose_back(g, unscale(g, first->operands[1], &a.scale, 0));
  q = ir_cast(g, reframe(g, q, &first->shape, &a.frame), a.type);
  k = zero_unseen_keys(r, ir_cast(g, reframe(g, k, &first->shape, &a.frame), a.type), a.replaced);
  ir_value v = ir_cast(g, reframe(g, second->operands[1], &second->shape, &a.frame), a.type);
  if (a.replaced != IR_NONE) rules |= IR_BIAS_REPLACES;
  ir_value y = ir_attention(g, q, k, v, drop_if_zero(r, a.bias), a.scale, rules);
  return ir_cast(g, ir_reshape(g, y, &second->shape), second->type);
}

// select(is_nan(x), 0, x), which exporters write for rows that are all masked.
static bool match_nan_guard(ir_graph *g, ir_value v, ir_value *x) {
  const ir_node *select = match_map(g, v, IR_SELECT);
  const ir_node *test = select ? match_map(g, select->operands[0], IR_IS_NAN) : NULL;
  double fill;
  if (!test || test->operands[0] != select->operands[2] ||
      !ir_uniform_number(g, select->operands[1], &fill) || fill != 0)
    return false;
  *x = select->operands[2];
  return true;
}

// Weights that something else reads must be written out anyway, so they don't match.
static bool match_weights(rewriter *r, ir_value *v, ir_attention_rules *rules) {
  ir_graph *g = r->graph;
  uint32_t readers = 1;
  for (int i = 0; i < MAX_STAGES && rewrite_uses(r, *v) <= readers; i++) {
    const ir_node *node = ir_at(g, *v);
    if (node->op == IR_SOFTMAX) return !node->softmax.logarithm && node->softmax.axis == node->shape.rank - 1;
    bool is_guard = match_nan_guard(g, *v, v);
    if (is_guard) *rules |= IR_ZEROES_MASKED_ROWS | IR_ZEROES_NAN_ROWS;
    readers = is_guard ? 2 : 1;
    if (!is_guard && !is_regrouping(g, *v)) return false;
    if (!is_guard) *v = node->operands[0];
  }
  return false;
}

static ir_value drop_zero_bias(rewriter *r, ir_value v) {
  ir_graph *g = r->graph;
  const ir_node *node = ir_at(g, v);
  const ir_value *x = node->operands;
  if (node->operand_count < 4 || drop_if_zero(r, x[3]) != IR_NONE) return IR_NONE;
  ir_value y = ir_attention(g, x[0], x[1], x[2], IR_NONE, node->attention.scale, node->attention.rules);
  return ir_broadcast(g, y, &node->shape);
}

ir_value recognise_attention(rewriter *r, ir_value v) {
  ir_graph *g = r->graph;
  const ir_node *node = ir_at(g, v);
  if (node->op == IR_ATTENTION) return drop_zero_bias(r, v);
  if (node->op != IR_MATMUL) return IR_NONE;
  ir_value weights = node->operands[0], softmax = weights;
  tn_shape frame = with_batch(g, weights, &node->shape);
  ir_attention_rules rules = 0;
  score_path path = {0};
  if (!shape_equal(&frame, ir_shape(g, weights)) || !match_weights(r, &softmax, &rules) ||
      !trace_scores(r, ir_at(g, softmax)->operands[0], &path) || !same_rows(g, weights, path.product) ||
      !is_exact(g, &path))
    return IR_NONE;
  // Two layers with constant weights are better off as plain products.
  if (ir_at(g, node->operands[1])->is_constant && ir_at(g, ir_at(g, path.product)->operands[1])->is_constant)
    return IR_NONE;
  rewrite_absorb(r, softmax);
  return build(r, v, &path, rules);
}
