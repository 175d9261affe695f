// Finds a product, the maps after it that can join its step, and the bytes behind a quantised one.
#include "ir/constant.h"
#include "units/cpu/fast/product.h"

#include <math.h>

typedef struct matcher {
  fast_builder *builder;
  ir_graph *graph;
  ir_value root;
  product_form *form;
  bool finds_bytes;
} matcher;

static const ir_node *map_at(const ir_graph *g, ir_value v, ir_scalar scalar) {
  const ir_node *node = ir_at(g, v);
  return node->op == IR_MAP && node->scalar == scalar ? node : NULL;
}

// Nothing else reads it, no block lies between, and it broadcasts to nothing larger.
static bool can_join(const matcher *m, ir_value v) {
  return v == m->root || (m->builder->values[v].uses == 1 && !ir_at(m->graph, v)->is_constant &&
                          ir_at(m->graph, v)->scope == ir_at(m->graph, m->root)->scope &&
                          shape_equal(ir_shape(m->graph, v), ir_shape(m->graph, m->root)));
}

// If `*v` is `x <scalar> number`, steps back to x.
static bool peel_number(const matcher *m, ir_value *v, ir_scalar scalar, float *number) {
  const ir_node *node = map_at(m->graph, *v, scalar);
  double found;
  if (!node || node->type != TN_TYPE_F32 || !can_join(m, *v) ||
      !ir_uniform_number(m->graph, node->operands[1], &found) || isnan(found))
    return false;
  *number = (float)found;
  *v = node->operands[0];
  return true;
}

static bool peel_clamp(const matcher *m, ir_value *v, float *low, float *high) {
  ir_value start = *v;
  *low = -INFINITY;
  *high = INFINITY;
  bool has_high = peel_number(m, v, IR_MIN, high);
  peel_number(m, v, IR_MAX, low);
  if (!has_high) peel_number(m, v, IR_MIN, high);
  if (!(*low < *high)) *v = start;
  return *v != start;
}

static bool peel_quantise(const matcher *m, ir_value *v) {
  product_form *form = m->form;
  const ir_node *cast = map_at(m->graph, *v, IR_CAST);
  if (!cast || (cast->type != TN_TYPE_U8 && cast->type != TN_TYPE_I8)) return false;
  ir_value x = cast->operands[0];
  float low, high, least = cast->type == TN_TYPE_U8 ? 0 : INT8_MIN, factor;
  if (!peel_clamp(m, &x, &low, &high) || low != least || high != least + UINT8_MAX) return false;
  peel_number(m, &x, IR_ADD, &form->offset);
  if (!map_at(m->graph, x, IR_ROUND) || !can_join(m, x) || form->offset != rintf(form->offset)) return false;
  x = ir_at(m->graph, x)->operands[0];
  form->step = 1;
  if (!peel_number(m, &x, IR_DIV, &form->step) && peel_number(m, &x, IR_MUL, &factor))
    form->step = 1 / factor;
  *v = x;
  return isnormal(form->step) && isnormal(1 / form->step);
}

static int channel_axis(const ir_node *product) {
  return product->op == IR_CONV ? 1 : product->shape.rank - 1;
}

static bool is_per_channel(const ir_graph *g, ir_value v, int axis, int64_t channels) {
  bool is_weight = ir_at(g, v)->is_constant || ir_at(g, ir_skip_reshape(g, v))->op == IR_VARIABLE;
  return is_weight && ir_elements(g, v) == channels && ir_dim(g, v, axis) == channels;
}

static bool is_product(const matcher *m, ir_value v) {
  const ir_node *node = ir_at(m->graph, v);
  return (node->op == IR_MATMUL || node->op == IR_CONV) && can_join(m, v);
}

static bool match_biased(const matcher *m, ir_value v) {
  const ir_graph *g = m->graph;
  const ir_node *sum = map_at(g, v, IR_ADD);
  if (is_product(m, v)) m->form->anchor = v;
  for (int side = 0; side < 2 && sum && !m->form->anchor; side++) {
    const ir_node *product = ir_at(g, sum->operands[side]);
    if (sum->type != TN_TYPE_F32 || !can_join(m, v) || !is_product(m, sum->operands[side])) continue;
    int axis = channel_axis(product);
    if (!is_per_channel(g, sum->operands[1 - side], axis, product->shape.dims[axis])) continue;
    m->form->anchor = sum->operands[side];
    m->form->bias = sum->operands[1 - side];
  }
  return m->form->anchor != IR_NONE;
}

// Of two products, the later one takes the sum.
static bool match_sum(const matcher *m, ir_value v) {
  const ir_graph *g = m->graph;
  if (match_biased(m, v)) return true;
  const ir_node *sum = map_at(g, v, IR_ADD);
  if (!sum || sum->type != TN_TYPE_F32 || !can_join(m, v)) return false;
  for (int i = 0; i < 2; i++) {
    int side = (sum->operands[1] > sum->operands[0]) != i;
    ir_value other = sum->operands[1 - side];
    if (!shape_equal(ir_shape(g, other), &sum->shape) || !match_biased(m, sum->operands[side])) continue;
    m->form->residual = other;
    return true;
  }
  return false;
}

// scale * (bytes - zero), in fp32, or without the scale in int32.
typedef struct quantised {
  ir_value bytes, zero, scale;
} quantised;

static ir_value before_cast(const ir_graph *g, ir_value v, tn_type from) {
  const ir_node *cast = map_at(g, v, IR_CAST);
  return cast && ir_type(g, cast->operands[0]) == from ? cast->operands[0] : v;
}

static bool match_quantised(const ir_graph *g, ir_value v, quantised *q) {
  const tn_shape *shape = ir_shape(g, v);
  const ir_node *scaled = map_at(g, v, IR_MUL);
  *q = (quantised){0};
  if (scaled && scaled->type == TN_TYPE_F32) {
    q->scale = scaled->operands[1];
    v = scaled->operands[0];
  }
  v = before_cast(g, v, TN_TYPE_I32);
  const ir_node *centred = map_at(g, v, IR_SUB);
  if (centred) v = centred->operands[0];
  if (ir_type(g, v) != TN_TYPE_I32 || !map_at(g, v, IR_CAST)) return false;
  q->bytes = ir_at(g, v)->operands[0];
  tn_type type = ir_type(g, q->bytes);
  if (centred) q->zero = before_cast(g, ir_skip_reshape(g, centred->operands[1]), type);
  return (type == TN_TYPE_U8 || type == TN_TYPE_I8) && shape_equal(ir_shape(g, q->bytes), shape) &&
         (!centred || ir_type(g, q->zero) == type);
}

static bool is_all_zero(ir_graph *g, ir_value v) {
  const void *data = ir_at(g, v)->is_constant ? ir_constant_data(g, v) : NULL;
  for (int64_t i = 0; data && i < ir_elements(g, v); i++)
    if (type_read_double(ir_type(g, v), data, (size_t)i) != 0) return false;
  return data != NULL;
}

static bool swaps_last_axes(const ir_node *node) {
  int rank = node->shape.rank;
  for (int axis = 0; axis < rank - 2 && node->op == IR_TRANSPOSE; axis++)
    if (node->order[axis] != axis) return false;
  return node->op == IR_TRANSPOSE && node->order[rank - 1] == rank - 2;
}

// A matmul's weights may have gained leading axes since they were dequantised, or have been transposed.
static bool match_weight_bytes(const matcher *m, const ir_node *product, quantised *q, bool *transposes) {
  const ir_graph *g = m->graph;
  ir_value v = product->operands[1];
  int64_t channels = product->shape.dims[channel_axis(product)];
  if (product->op == IR_MATMUL) {
    int64_t depth = ir_dim(g, v, -2);
    v = ir_skip_reshape(g, v);
    if (ir_dim(g, v, -1) != channels || ir_dim(g, v, -2) != depth || ir_elements(g, v) != depth * channels)
      return false;
    *transposes = swaps_last_axes(ir_at(g, v));
    if (*transposes) v = ir_at(g, v)->operands[0];
  }
  int axis = product->op == IR_CONV ? 0 : *transposes ? -2 : -1;
  return ir_at(g, v)->is_constant && match_quantised(g, v, q) && ir_type(g, q->bytes) == TN_TYPE_I8 &&
         (!q->scale || ir_elements(g, q->scale) == 1 || is_per_channel(g, q->scale, axis, channels)) &&
         (!q->zero || is_all_zero(m->graph, q->zero));
}

static bool match_bytes(const matcher *m, const ir_node *product) {
  ir_graph *g = m->graph;
  quantised left, right;
  bool transposes = false;
  if (!match_quantised(g, product->operands[0], &left) ||
      !match_weight_bytes(m, product, &right, &transposes) || (left.zero && ir_elements(g, left.zero) > 1) ||
      (left.scale && ir_elements(g, left.scale) > 1) || !product_takes_bytes(g, left.bytes, right.bytes))
    return false;
  product_form *form = m->form;
  form->left = left.bytes;
  form->zero = left.zero && !is_all_zero(g, left.zero) ? left.zero : IR_NONE;
  form->left_scale = left.scale;
  form->right = right.bytes;
  form->right_scale = right.scale;
  form->transposes_right = transposes;
  return true;
}

static ir_value before_swap(const ir_graph *g, const ir_node *product, int operand, bool *transposes) {
  const ir_node *node = ir_at(g, product->operands[operand]);
  *transposes = product->op == IR_MATMUL && swaps_last_axes(node);
  return *transposes ? node->operands[0] : product->operands[operand];
}

static bool match_operands(const matcher *m) {
  product_form *form = m->form;
  const ir_node *product = ir_at(m->graph, form->anchor);
  if (product->type == TN_TYPE_I32) return match_bytes(m, product);
  if (product->type != TN_TYPE_F32) return false;
  if (m->finds_bytes && match_bytes(m, product)) return true;
  form->left = before_swap(m->graph, product, 0, &form->transposes_left);
  form->right = before_swap(m->graph, product, 1, &form->transposes_right);
  // A reciprocal can round the other way, which only the int8 precision allows.
  return !form->quantises;
}

// Each map in the chain reads the one before it, and the rest of its operands are parts of the form.
static void list_inner(const matcher *m) {
  const product_form *form = m->form;
  for (ir_value v = m->root; v != form->anchor;) {
    const ir_node *node = ir_at(m->graph, v);
    v = node->operands[node->operands[0] == form->bias || node->operands[0] == form->residual];
    ARRAY_PUSH(m->builder->memory, m->form->inner, v);
  }
}

bool product_form_match(fast_builder *b, ir_value v, bool finds_bytes, product_form *form) {
  matcher m = {b, b->graph, v, form, finds_bytes};
  *form = (product_form){0};
  if (ir_at(b->graph, v)->op == IR_MAP && ir_at(b->graph, v)->scalar == IR_CAST) {
    form->quantises = peel_quantise(&m, &v);
    if (!form->quantises) return false;
  }
  form->clamps = peel_clamp(&m, &v, &form->low, &form->high);
  if (!match_sum(&m, v) || !match_operands(&m)) return false;
  list_inner(&m);
  return true;
}
