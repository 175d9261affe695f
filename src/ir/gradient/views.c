// The gradients of views. All are views again, or short sums over them, but for a gather by data.
#include "base/number.h"
#include "base/type.h"
#include "ir/constant.h"
#include "ir/gradient/rules.h"

// A table of readers may be this many times as long as the axis or its view.
#define TABLE_GROWTH 8
// A scatter that sums takes its updates one after another, so a long one is done in parts, side by side. Each
// has at least this many updates, and their copies of the result have at most this many elements in all.
#define SHORTEST_SCATTER 64
#define MOST_SCATTERED_ELEMENTS (INT64_C(1) << 23)

ir_value reshape_gradient(ir_graph *g, ir_value y, ir_value dy, int operand) {
  return ir_reshape(g, dy, ir_shape(g, operand_of(g, y, operand)));
}

ir_value transpose_gradient(ir_graph *g, ir_value y, ir_value dy, int operand) {
  (void)operand;
  int order[TN_MAX_RANK] = {0};
  for (int axis = 0; axis < ir_rank(g, y); axis++) order[ir_at(g, y)->order[axis]] = axis;
  return ir_transpose(g, dy, order);
}

ir_value broadcast_gradient(ir_graph *g, ir_value y, ir_value dy, int operand) {
  (void)g, (void)y, (void)operand;
  return dy;
}

static ir_value pad_axis(ir_graph *g, ir_value x, int axis, int64_t ahead, int64_t behind) {
  int64_t before[TN_MAX_RANK + 1] = {0}, after[TN_MAX_RANK + 1] = {0};
  before[axis] = ahead;
  after[axis] = behind;
  return ir_pad(g, x, before, after, IR_EDGE_FILL, IR_NONE);
}

ir_value spread_axis(ir_graph *g, ir_value x, int axis, int64_t start, int64_t step, int64_t size) {
  if (step > 1 && ir_dim(g, x, axis) > 1) {
    tn_shape shape = *ir_shape(g, x);
    shape.dims[axis] *= step;
    x = ir_reshape(g, pad_axis(g, ir_unsqueeze(g, x, axis + 1), axis + 1, 0, step - 1), &shape);
  }
  return pad_axis(g, x, axis, start, size - start - ir_dim(g, x, axis));
}

ir_value slice_gradient(ir_graph *g, ir_value y, ir_value dy, int operand) {
  const ir_node *node = ir_at(g, y);
  for (int axis = 0; axis < node->shape.rank; axis++) {
    int64_t start = node->slice.start[axis], step = node->slice.step[axis];
    if (step < 0) {
      dy = ir_flip(g, dy, axis);
      start += step * (node->shape.dims[axis] - 1);
    }
    dy = spread_axis(g, dy, axis, start, step < 0 ? -step : step, ir_dim(g, node->operands[operand], axis));
  }
  return dy;
}

ir_value concat_gradient(ir_graph *g, ir_value y, ir_value dy, int operand) {
  const ir_node *node = ir_at(g, y);
  int64_t start = 0;
  for (int i = 0; i < operand; i++) start += ir_dim(g, node->operands[i], node->axis);
  return ir_narrow(g, dy, node->axis, start, ir_dim(g, node->operands[operand], node->axis));
}

// `axis` as [parts, its share of each], padded with zeros: index 0 then gets an update of 0.
static ir_value in_parts(ir_graph *g, ir_value x, int axis, int64_t parts) {
  int64_t length = divide_up(ir_dim(g, x, axis), parts);
  x = ir_unsqueeze(g, pad_axis(g, x, axis, 0, parts * length - ir_dim(g, x, axis)), axis);
  tn_shape shape = *ir_shape(g, x);
  shape.dims[axis] = parts;
  shape.dims[axis + 1] = length;
  return ir_reshape(g, x, &shape);
}

static ir_value scattered(ir_graph *g, ir_value dy, ir_value indices, int axis, int64_t size) {
  tn_shape shape = *ir_shape(g, dy);
  int64_t count = shape.dims[axis], lines = shape_elements(&shape) / count;
  int64_t parts = min_i64(count / SHORTEST_SCATTER, MOST_SCATTERED_ELEMENTS / size / lines);
  bool is_split = parts > 1 && shape.rank < TN_MAX_RANK;
  dy = widened(g, dy);
  if (is_split) {
    dy = in_parts(g, dy, axis, parts);
    indices = in_parts(g, indices, axis, parts);
    shape = *ir_shape(g, dy);
  }
  shape.dims[axis + is_split] = size;
  ir_value sums =
      ir_scatter(g, ir_full(g, ir_type(g, dy), &shape, 0), indices, dy, axis + is_split, IR_COMBINE_SUM);
  return is_split ? ir_squeeze(g, sum_over(g, sums, axis_set(axis)), axis_set(axis)) : sums;
}

// Place i of `dy` was read from element sources[i] of `size`.
static ir_value returned_to_sources(ir_graph *g, ir_value dy, int axis, const int64_t *sources,
                                    int64_t size) {
  int64_t count = ir_dim(g, dy, axis);
  reader_table table = readers_of(g, sources, count, size, TABLE_GROWTH * max_i64(count, size));
  if (table.places != IR_NONE) return readers_sum(g, &table, dy, axis);
  ir_value indices = ir_along(g, ir_constant(g, TN_TYPE_I64, SHAPE(count), sources), axis, ir_rank(g, dy));
  return g->status == TN_OK ? scattered(g, dy, indices, axis, size) : IR_NONE;
}

// NULL unless the indices are constant, the same for every line, and in range.
static const int64_t *constant_sources(ir_graph *g, ir_value indices, int axis, int64_t size) {
  int64_t count = ir_elements(g, indices);
  if (!ir_at(g, indices)->is_constant || count != ir_dim(g, indices, axis)) return NULL;
  const void *data = ir_constant_data(g, indices);
  int64_t *sources = ARENA_NEW(g->memory, int64_t, count);
  for (int64_t i = 0; data && i < count; i++) {
    int64_t index = type_read_int(ir_type(g, indices), data, (size_t)i);
    if (index < -size || index >= size) return NULL;
    sources[i] = index < 0 ? index + size : index;
  }
  return data ? sources : NULL;
}

// Each line has one index, as a label is.
static ir_value one_hot(ir_graph *g, ir_value dy, ir_value index, int axis, int64_t size) {
  ir_value end = ir_integer(g, ir_type(g, index), size);
  index = ir_select(g, by_number(g, IR_LESS, index, 0), ir_add(g, index, end), index);
  ir_value is_inside =
      ir_binary(g, IR_AND, ir_less(g, ir_number_like(g, index, -1), index), ir_less(g, index, end));
  ir_value places = ir_along(g, ir_cast(g, ir_iota(g, size), ir_type(g, index)), axis, ir_rank(g, dy));
  return only_where(g, ir_equal(g, places, ir_binary(g, IR_CHECK, index, is_inside)), dy);
}

ir_value gather_gradient(ir_graph *g, ir_value y, ir_value dy, int operand) {
  int axis = ir_at(g, y)->axis;
  ir_value indices = operand_of(g, y, 1);
  int64_t size = ir_dim(g, operand_of(g, y, operand), axis);
  if (ir_dim(g, y, axis) == 1) return one_hot(g, dy, indices, axis, size);
  const int64_t *sources = constant_sources(g, indices, axis, size);
  return sources ? returned_to_sources(g, dy, axis, sources, size) : scattered(g, dy, indices, axis, size);
}

// The element that an edge gives for a place, which may lie outside.
static int64_t edge_source(ir_edge edge, int64_t place, int64_t size) {
  if (edge == IR_EDGE_CLAMP || size == 1) return min_i64(max_i64(place, 0), size - 1);
  int64_t period = edge == IR_EDGE_WRAP ? size : 2 * size - 2;
  place -= floor_divide(place, period) * period;
  return place < size ? place : period - place;
}

static ir_value fill_gradient(ir_graph *g, const ir_node *pad, ir_value dy) {
  int64_t after[TN_MAX_RANK] = {0};
  const tn_shape *inner = ir_shape(g, pad->operands[0]);
  for (int axis = 0; axis < inner->rank; axis++)
    after[axis] = pad->shape.dims[axis] - pad->pad.before[axis] - inner->dims[axis];
  ir_value is_inner =
      ir_pad(g, ir_full(g, TN_TYPE_BOOL, inner, 1), pad->pad.before, after, IR_EDGE_FILL, IR_NONE);
  return with_first_axes(g, sum_over(g, except_where(g, is_inner, dy), axis_range(0, inner->rank)), 0);
}

// A pool's gradient skips the pool's padding, and comes padded only to have the right shape.
static bool is_padded_alike(const ir_graph *g, const ir_node *pad, const ir_node *other) {
  bool is_alike =
      other->op == IR_PAD && shape_equal(ir_shape(g, pad->operands[0]), ir_shape(g, other->operands[0]));
  for (int axis = 0; is_alike && axis < pad->shape.rank; axis++)
    is_alike = pad->pad.before[axis] == other->pad.before[axis];
  return is_alike;
}

ir_value pad_gradient(ir_graph *g, ir_value y, ir_value dy, int operand) {
  const ir_node *node = ir_at(g, y);
  if (operand == 1) return fill_gradient(g, node, dy);
  bool fills = node->pad.edge == IR_EDGE_FILL;
  if (fills && is_padded_alike(g, node, ir_at(g, dy))) return operand_of(g, dy, 0);
  for (int axis = 0; axis < node->shape.rank && g->status == TN_OK; axis++) {
    int64_t size = ir_dim(g, node->operands[0], axis), count = node->shape.dims[axis];
    if (fills || count == size) {
      dy = ir_narrow(g, dy, axis, node->pad.before[axis], size);
      continue;
    }
    int64_t *sources = ARENA_NEW(g->memory, int64_t, count);
    for (int64_t i = 0; i < count; i++)
      sources[i] = edge_source(node->pad.edge, i - node->pad.before[axis], size);
    dy = returned_to_sources(g, dy, axis, sources, size);
  }
  return dy;
}
