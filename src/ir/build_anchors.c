// The primitives that need a kernel of their own.
#include <inttypes.h>

#include "base/number.h"
#include "ir/compose.h"
#include "ir/node.h"

// An anchor with the type and shape of its first operand.
static ir_node anchor_on(const ir_graph *g, ir_op op, ir_value x) {
  return (ir_node){
      .op = op, .type = ir_type(g, x), .shape = *ir_shape(g, x), .operand_count = 1, .operands = {x}};
}

static void add_operand(ir_node *node, ir_value v) { node->operands[node->operand_count++] = v; }

// After a failure, an operand reads as a scalar.
static void set_last_dim(tn_shape *shape, int64_t size) {
  if (shape->rank > 0) shape->dims[shape->rank - 1] = size;
}

// Seconds of a host's time. A larger product of constants is left to the pass, whose units are faster.
#define MOST_FOLDED_TERMS 0x1p35

// Each result takes `depth` terms. A sum over no elements is 0.
static ir_value add_product(ir_graph *g, ir_node *node, double depth) {
  bool is_constant = true;
  for (int i = 0; i < node->operand_count; i++) {
    if (ir_elements(g, node->operands[i]) == 0) return ir_full(g, node->type, &node->shape, 0);
    is_constant &= ir_at(g, node->operands[i])->is_constant;
  }
  for (int axis = 0; axis < node->shape.rank; axis++) depth *= (double)node->shape.dims[axis];
  if (is_constant && depth > MOST_FOLDED_TERMS) node->operands[0] = ir_isolate(g, node->operands[0]);
  return node_add(g, node);
}

ir_value ir_matmul(ir_graph *g, ir_value a, ir_value b) {
  if (!NODE_OPERANDS_OK(g, a, b) || !node_check_same_type(g, "matmul", a, b) ||
      !node_check_type(g, "matmul", ir_type(g, a), IR_NUMBERS))
    return IR_NONE;
  if (ir_rank(g, a) < 2 || ir_rank(g, b) < 2) return node_mismatch(g, "matmul", a, b, "each needs two axes");
  if (ir_dim(g, a, -1) != ir_dim(g, b, -2)) return node_mismatch(g, "matmul", a, b, "the inner sizes differ");
  int rank = (int)max_i64(ir_rank(g, a), ir_rank(g, b));
  ir_node node = anchor_on(g, IR_MATMUL, node_with_rank(g, a, rank));
  add_operand(&node, node_with_rank(g, b, rank));
  if (!node_broadcast_axes(&node.shape, ir_shape(g, node.operands[1]), node_first_axes(rank - 2)))
    return node_mismatch(g, "matmul", a, b, "the leading axes don't broadcast");
  set_last_dim(&node.shape, ir_dim(g, b, -1));
  return add_product(g, &node, (double)ir_dim(g, a, -1));
}

// How many places a window has along an axis of `size`.
static bool count_windows(ir_graph *g, int64_t size, int64_t window, int64_t stride, int64_t dilation,
                          int64_t *count) {
  int64_t reach;
  if (window < 1 || stride < 1 || dilation < 1)
    ir_fail(g, TN_ERROR_MODEL,
            "a window of %" PRId64 " with stride %" PRId64 " and dilation %" PRId64 ": each must be positive",
            window, stride, dilation);
  else if (size == 0 && window == 1)
    *count = 0;
  else if (!checked_mul(window - 1, dilation, &reach) || reach >= size)
    ir_fail(g, TN_ERROR_MODEL,
            "a window of %" PRId64 " with dilation %" PRId64 " is larger than its padded axis of %" PRId64,
            window, dilation, size);
  else
    *count = (size - reach - 1) / stride + 1;
  return g->status == TN_OK;
}

bool node_check_conv(ir_graph *g, const char *what, ir_value x, ir_value weights, ir_conv_attributes *conv) {
  if (!NODE_OPERANDS_OK(g, x, weights) || !node_check_same_type(g, what, x, weights) ||
      !node_check_type(g, what, ir_type(g, x), IR_NUMBERS))
    return false;
  int spatial = ir_rank(g, x) - 2;
  if (ir_rank(g, weights) != ir_rank(g, x)) node_mismatch(g, what, x, weights, "the ranks differ");
  if (spatial < 1 || spatial > IR_MAX_SPATIAL)
    ir_fail(g, TN_ERROR_UNSUPPORTED, "%s takes 1 to %d spatial axes, but has %s", what, IR_MAX_SPATIAL,
            shape_describe(ir_shape(g, x)).chars);
  if (conv->groups == 0) conv->groups = 1;
  if (conv->groups < 0 || ir_dim(g, x, 1) % conv->groups || ir_dim(g, weights, 0) % conv->groups)
    node_mismatch(g, what, x, weights, "the groups don't divide the channels");
  for (int i = 0; i < IR_MAX_SPATIAL; i++) {
    if (i >= spatial) conv->before[i] = conv->after[i] = 0;
    if (i >= spatial || conv->stride[i] == 0) conv->stride[i] = 1;
    if (i >= spatial || conv->dilation[i] == 0) conv->dilation[i] = 1;
    if (conv->stride[i] < 0 || conv->dilation[i] < 0 || ir_dim(g, weights, 2 + i) < 1)
      node_mismatch(g, what, x, weights, "windows, strides and dilations must be positive");
    node_check_amount(g, "a stride", conv->stride[i]);
    node_check_amount(g, "a dilation", conv->dilation[i]);
    node_check_amount(g, "a pad", conv->before[i]);
    node_check_amount(g, "a pad", conv->after[i]);
  }
  return g->status == TN_OK;
}

// Kernels see no negative padding: an axis that has some is padded beforehand.
static ir_value crop_for_conv(ir_graph *g, ir_value x, ir_conv_attributes *conv) {
  int64_t before[TN_MAX_RANK] = {0}, after[TN_MAX_RANK] = {0};
  for (int i = 0; i < IR_MAX_SPATIAL; i++) {
    if (conv->before[i] >= 0 && conv->after[i] >= 0) continue;
    before[2 + i] = conv->before[i];
    after[2 + i] = conv->after[i];
    conv->before[i] = conv->after[i] = 0;
  }
  return ir_pad(g, x, before, after, IR_EDGE_FILL, IR_NONE);
}

ir_value ir_conv(ir_graph *g, ir_value x, ir_value weights, const ir_conv_attributes *attributes) {
  ir_conv_attributes conv = *attributes;
  if (!node_check_conv(g, "conv", x, weights, &conv)) return IR_NONE;
  if (ir_dim(g, x, 1) / conv.groups != ir_dim(g, weights, 1))
    return node_mismatch(g, "conv", x, weights, "the channels of a group differ");
  ir_node node = anchor_on(g, IR_CONV, crop_for_conv(g, x, &conv));
  add_operand(&node, weights);
  node.conv = conv;
  node.shape.dims[1] = ir_dim(g, weights, 0);
  for (int i = 0; i < node.shape.rank - 2; i++) {
    int64_t *size = &node.shape.dims[2 + i];
    if (!count_windows(g, *size + conv.before[i] + conv.after[i], ir_dim(g, weights, 2 + i), conv.stride[i],
                       conv.dilation[i], size))
      return IR_NONE;
  }
  return add_product(g, &node, (double)shape_span(ir_shape(g, weights), 1, node.shape.rank));
}

static bool check_combine(ir_graph *g, const char *what, ir_value x, ir_combine combine, bool is_allowed) {
  if (!is_allowed) ir_fail(g, TN_ERROR_ARGUMENT, "%s can't combine elements in way %d", what, (int)combine);
  bool is_arithmetic = combine == IR_COMBINE_SUM || combine == IR_COMBINE_PRODUCT;
  return node_check_type(g, what, ir_type(g, x), is_arithmetic ? IR_NUMBERS : IR_ANY_TYPE);
}

// Windows of one element are a slice, and windows that span whole axes are a reduction.
static ir_value add_stencil(ir_graph *g, const ir_node *node) {
  ir_value x = node->operands[0];
  int64_t start[TN_MAX_RANK] = {0}, step[TN_MAX_RANK] = {0};
  ir_axes spanned = 0;
  bool is_slice = true, is_reduction = true;
  for (int axis = 0; axis < node->shape.rank; axis++) {
    int64_t window = node->stencil.window[axis];
    step[axis] = node->stencil.stride[axis];
    is_slice &= window == 1;
    if (window == ir_dim(g, x, axis))
      spanned |= (ir_axes)1 << axis;
    else
      is_reduction &= window == 1 && step[axis] == 1;
  }
  if (is_slice) return ir_slice(g, x, start, step, &node->shape);
  return is_reduction ? ir_reduce(g, x, node->stencil.combine, spanned) : node_add(g, node);
}

ir_value ir_stencil(ir_graph *g, ir_value x, const ir_stencil_attributes *attributes) {
  if (!NODE_OPERANDS_OK(g, x) ||
      !check_combine(g, "stencil", x, attributes->combine, attributes->combine <= IR_COMBINE_MAX))
    return IR_NONE;
  ir_node node = anchor_on(g, IR_STENCIL, x);
  node.stencil = *attributes;
  ir_stencil_attributes *stencil = &node.stencil;
  for (int axis = 0; axis < node.shape.rank; axis++) {
    if (stencil->window[axis] == 0) stencil->window[axis] = 1;
    if (stencil->stride[axis] == 0) stencil->stride[axis] = 1;
    if (stencil->dilation[axis] == 0) stencil->dilation[axis] = 1;
    if (!count_windows(g, node.shape.dims[axis], stencil->window[axis], stencil->stride[axis],
                       stencil->dilation[axis], &node.shape.dims[axis]))
      return IR_NONE;
  }
  return add_stencil(g, &node);
}

ir_value ir_reduce(ir_graph *g, ir_value x, ir_combine combine, ir_axes axes) {
  if (!NODE_OPERANDS_OK(g, x) || !check_combine(g, "reduce", x, combine, combine <= IR_COMBINE_ARG_MAX) ||
      !node_check_axes(g, axes, ir_shape(g, x)))
    return IR_NONE;
  bool gives_index = combine >= IR_COMBINE_ARG_MIN;
  if (gives_index && (axes == 0 || (axes & (axes - 1))))
    return ir_fail(g, TN_ERROR_MODEL, "the index of an extreme needs exactly one axis");
  ir_node node = anchor_on(g, IR_REDUCE, x);
  if (gives_index) node.type = TN_TYPE_I64;
  node.reduce.combine = combine;
  node.reduce.axes = 0;
  for (int axis = 0; axis < node.shape.rank; axis++) {
    if (!(axes >> axis & 1) || node.shape.dims[axis] == 1) continue;
    node.reduce.axes |= (ir_axes)1 << axis;
    node.shape.dims[axis] = 1;
  }
  if (node.reduce.axes == 0) return gives_index ? ir_full(g, node.type, &node.shape, 0) : x;
  if (ir_elements(g, x) > 0 || shape_elements(&node.shape) == 0) return node_add(g, &node);
  if (gives_index)
    return ir_fail(g, TN_ERROR_MODEL, "%s has no extreme along an empty axis",
                   shape_describe(ir_shape(g, x)).chars);
  return ir_broadcast(g, ir_identity(g, node.type, combine), &node.shape);
}

ir_value ir_softmax(ir_graph *g, ir_value x, int axis, bool logarithm) {
  if (!NODE_OPERANDS_OK(g, x) || !node_check_type(g, "softmax", ir_type(g, x), IR_FLOATS)) return IR_NONE;
  ir_node node = anchor_on(g, IR_SOFTMAX, x);
  node.softmax.axis = ir_resolve_axis(g, axis, node.shape.rank);
  node.softmax.logarithm = logarithm;
  return node_add(g, &node);
}

ir_value ir_normalize(ir_graph *g, ir_value x, ir_axes axes, bool centre, double epsilon) {
  if (!NODE_OPERANDS_OK(g, x) || !node_check_type(g, "normalize", ir_type(g, x), IR_FLOATS) ||
      !node_check_axes(g, axes, ir_shape(g, x)))
    return IR_NONE;
  // With no axes, each element is a row of its own.
  ir_node node = anchor_on(g, IR_NORMALIZE, axes ? x : ir_reshape(g, x, SHAPE(ir_elements(g, x), 1)));
  node.normalize.axes = axes ? axes : 1U << 1;
  node.normalize.centre = centre;
  node.normalize.epsilon = epsilon;
  return ir_reshape(g, node_add(g, &node), ir_shape(g, x));
}

ir_value ir_normalize_folded(ir_graph *g, ir_value x, bool centre, double epsilon) {
  if (!NODE_OPERANDS_OK(g, x)) return IR_NONE;
  ir_node node = anchor_on(g, IR_NORMALIZE, x);
  node.normalize.axes = (ir_axes)1 << (node.shape.rank - 1);
  node.normalize.centre = centre;
  node.normalize.is_folded = true;
  node.normalize.epsilon = epsilon;
  return node_add(g, &node);
}

ir_value ir_moments(ir_graph *g, ir_value x, ir_axes axes) {
  if (!NODE_OPERANDS_OK(g, x) || !node_check_type(g, "moments", ir_type(g, x), IR_FLOATS) ||
      !node_check_axes(g, axes, ir_shape(g, x)))
    return IR_NONE;
  ir_node node = anchor_on(g, IR_MOMENTS, x);
  node.reduce.combine = IR_COMBINE_SUM;
  node.reduce.axes = axes;
  for (int axis = 0; axis < node.shape.rank; axis++)
    if (axes >> axis & 1) node.shape.dims[axis] = axis == ir_first_axis(axes) ? 2 : 1;
  return node_add(g, &node);
}

static bool check_attention(ir_graph *g, const ir_value *operands, int count) {
  ir_value q = operands[0], k = operands[1], v = operands[2], bias = operands[3];
  if (!node_check_operands(g, operands, (size_t)count)) return false;
  for (int i = 0; i < count; i++) {
    node_check_same_type(g, "attention", q, operands[i]);
    if (i < 3 && ir_rank(g, operands[i]) < 2)
      node_mismatch(g, "attention", q, operands[i], "each needs two axes");
  }
  if (ir_dim(g, q, -1) != ir_dim(g, k, -1))
    node_mismatch(g, "attention", q, k, "queries and keys differ in width");
  if (ir_dim(g, k, -2) != ir_dim(g, v, -2))
    node_mismatch(g, "attention", k, v, "keys and values differ in count");
  if (ir_dim(g, bias, -2) != 1 && ir_dim(g, bias, -2) != ir_dim(g, q, -2))
    node_mismatch(g, "attention", q, bias, "the bias needs a row for each query");
  if (ir_dim(g, bias, -1) != 1 && ir_dim(g, bias, -1) != ir_dim(g, k, -2))
    node_mismatch(g, "attention", k, bias, "the bias needs a column for each key");
  return node_check_type(g, "attention", ir_type(g, q), IR_FLOATS);
}

ir_value ir_attention(ir_graph *g, ir_value q, ir_value k, ir_value v, ir_value bias, double scale,
                      ir_attention_rules rules) {
  ir_value operands[] = {q, k, v, bias};
  int count = bias == IR_NONE ? 3 : 4;
  if (!check_attention(g, operands, count)) return IR_NONE;
  if (ir_dim(g, q, -1) == 0) return ir_attention_spelled(g, q, k, v, bias, scale, rules);
  int rank = 0;
  for (int i = 0; i < count; i++) rank = (int)max_i64(rank, ir_rank(g, operands[i]));
  ir_node node = anchor_on(g, IR_ATTENTION, node_with_rank(g, q, rank));
  for (int i = 1; i < count; i++) {
    add_operand(&node, node_with_rank(g, operands[i], rank));
    if (!node_broadcast_axes(&node.shape, ir_shape(g, node.operands[i]), node_first_axes(rank - 2)))
      return node_mismatch(g, "attention", q, operands[i], "the leading axes don't broadcast");
  }
  set_last_dim(&node.shape, ir_dim(g, v, -1));
  node.attention.scale = scale;
  node.attention.rules = rules;
  return add_product(g, &node, 2 * (double)ir_dim(g, k, -2));
}

ir_value ir_attention_up_to(ir_graph *g, ir_value attention, ir_value end) {
  if (!NODE_OPERANDS_OK(g, attention, end)) return IR_NONE;
  ir_node node = *ir_at(g, attention);
  add_operand(&node, node_with_rank(g, end, node.shape.rank));
  return node_add(g, &node);
}

ir_value ir_scan(ir_graph *g, ir_value x, ir_combine combine, int axis) {
  if (!NODE_OPERANDS_OK(g, x) || !check_combine(g, "scan", x, combine, combine <= IR_COMBINE_PRODUCT))
    return IR_NONE;
  ir_node node = anchor_on(g, IR_SCAN, x);
  node.scan.axis = ir_resolve_axis(g, axis, node.shape.rank);
  node.scan.combine = combine;
  return g->status == TN_OK && node.shape.dims[node.scan.axis] == 1 ? x : node_add(g, &node);
}

ir_value ir_sort(ir_graph *g, ir_value x, int axis, bool descending) {
  if (!NODE_OPERANDS_OK(g, x)) return IR_NONE;
  ir_node node = anchor_on(g, IR_SORT, x);
  node.type = TN_TYPE_I64;
  node.sort.axis = ir_resolve_axis(g, axis, node.shape.rank);
  node.sort.descending = descending;
  return node.shape.dims[node.sort.axis] == 1 ? ir_full(g, node.type, &node.shape, 0) : node_add(g, &node);
}

static ir_value scatter(ir_graph *g, ir_value data, ir_value indices, ir_value updates, int axis,
                        ir_combine combine, bool is_unordered) {
  if (!NODE_OPERANDS_OK(g, data, indices, updates) || !node_check_indices(g, "scatter", indices) ||
      !node_check_same_type(g, "scatter", data, updates) ||
      !check_combine(g, "scatter", data, combine, combine <= IR_COMBINE_MAX || combine == IR_COMBINE_REPLACE))
    return IR_NONE;
  ir_node node = anchor_on(g, IR_SCATTER, data);
  axis = ir_resolve_axis(g, axis, node.shape.rank);
  tn_shape expected = node.shape;
  expected.dims[axis] = ir_dim(g, updates, axis);
  if (!shape_equal(&expected, ir_shape(g, updates)))
    return node_mismatch(g, "scatter", data, updates, "data and updates may differ only along its axis");
  ir_value ranked = node_with_rank(g, indices, node.shape.rank);
  if (ir_rank(g, ranked) != expected.rank || ir_dim(g, ranked, axis) != expected.dims[axis] ||
      !node_broadcast_axes(&expected, ir_shape(g, ranked), ~(ir_axes)0) ||
      !shape_equal(&expected, ir_shape(g, updates)))
    return node_mismatch(g, "scatter", indices, updates, "the indices don't broadcast to the updates");
  if (ir_elements(g, updates) == 0) return g->status == TN_OK ? data : IR_NONE;
  if (ir_elements(g, data) == 0)
    return node_mismatch(g, "scatter", data, updates, "every index is out of range, as the data is empty");
  add_operand(&node, ranked);
  add_operand(&node, updates);
  node.scatter.axis = axis;
  node.scatter.combine = combine;
  node.scatter.is_unordered = is_unordered;
  return node_add(g, &node);
}

ir_value ir_scatter(ir_graph *g, ir_value data, ir_value indices, ir_value updates, int axis,
                    ir_combine combine) {
  return scatter(g, data, indices, updates, axis, combine, false);
}

ir_value ir_put(ir_graph *g, ir_value data, ir_value indices, ir_value updates, int axis) {
  return scatter(g, data, indices, updates, axis, IR_COMBINE_REPLACE, true);
}

ir_value ir_suppress(ir_graph *g, ir_value boxes, ir_value candidates, ir_value limit, int64_t most,
                     int64_t strikers) {
  if (!NODE_OPERANDS_OK(g, boxes, candidates, limit) ||
      !node_check_type(g, "suppress", ir_type(g, boxes), 1U << TN_TYPE_F32) ||
      !node_check_same_type(g, "suppress", boxes, limit) ||
      !node_check_type(g, "a candidate of suppress", ir_type(g, candidates), 1U << TN_TYPE_BOOL))
    return IR_NONE;
  if (ir_rank(g, candidates) != 2 ||
      !shape_equal(ir_shape(g, boxes), SHAPE(ir_dim(g, candidates, 0), ir_dim(g, candidates, 1), 4)))
    return node_mismatch(g, "suppress", boxes, candidates, "they must be [B, N, 4] and [B, N]");
  ir_node node = anchor_on(g, IR_SUPPRESS, boxes);
  node.type = TN_TYPE_BOOL;
  node.shape = *ir_shape(g, candidates);
  node.suppress.most = most;
  node.suppress.strikers = strikers;
  add_operand(&node, candidates);
  add_operand(&node, ir_reshape(g, limit, SCALAR_SHAPE));
  return node_add(g, &node);
}
