// Updates that meet in one place. The device replaces side by side, so either might win, and combines on one
// thread for each line, which is slow for long ones. Both are mended with other primitives.
#include "base/number.h"
#include "base/type.h"
#include "compiler/rewrite/long_lines.h"

#include <stdlib.h>

// Up to this many comparisons, or updates in a line, one step compares each update with all the others.
#define FEW_PAIRS (1 << 22)
#define FEW_UPDATES 32
// The marks of one round, where the places leave room for more than two each.
#define MANY_MARKS (1 << 21)
#define MAX_PROOF_DEPTH 8
// Shorter lines, and more of them, keep the device busy as they are.
#define LONG_LINE 4096
#define MANY_LINES 16384
#define TERMS_A_PASS 4

static int ascending(const void *a, const void *b) {
  int64_t x = *(const int64_t *)a, y = *(const int64_t *)b;
  return (x > y) - (x < y);
}

static bool constants_differ(rewriter *r, ir_value v, int axis, int64_t places) {
  ir_graph *g = r->graph;
  const int64_t *lines = ir_constant_data(g, ir_move_axis(g, ir_cast(g, v, TN_TYPE_I64), axis, -1));
  if (!lines) return false;
  int64_t length = ir_dim(g, v, axis), *line = ARENA_NEW(&r->c->scratch, int64_t, length);
  for (int64_t first = 0; first < ir_elements(g, v); first += length) {
    for (int64_t i = 0; i < length; i++) line[i] = (lines[first + i] % places + places) % places;
    qsort(line, (size_t)length, sizeof *line, ascending);
    for (int64_t i = 1; i < length; i++)
      if (line[i] == line[i - 1]) return false;
  }
  return true;
}

// The axis of a reshape's operand that runs as this one of its result does, or -1.
static int axis_before_reshape(const tn_shape *before, const tn_shape *after, int axis) {
  for (int i = 0; i < before->rank; i++)
    if (before->dims[i] == after->dims[axis] && shape_span(before, 0, i) == shape_span(after, 0, axis))
      return i;
  return -1;
}

// True if the integers along `axis` differ modulo `places`, as -1 is the last place.
static bool are_distinct(rewriter *r, ir_value v, int axis, int64_t places, int depth) {
  ir_graph *g = r->graph;
  const ir_node *node = ir_at(g, v);
  if (axis < 0 || depth == MAX_PROOF_DEPTH || !type_is_integer(node->type) || tn_type_size(node->type) < 4)
    return false;
  if (node->is_constant && node->op != IR_BROADCAST) return constants_differ(r, v, axis, places);
  ir_value x = node->operands[0], y = node->operands[1];
  switch (node->op) {
  case IR_SORT: return node->sort.axis == axis && ir_dim(g, v, axis) <= places;
  case IR_SLICE: return are_distinct(r, x, axis, places, depth + 1);
  case IR_TRANSPOSE: return are_distinct(r, x, node->order[axis], places, depth + 1);
  case IR_RESHAPE:
    return are_distinct(r, x, axis_before_reshape(ir_shape(g, x), &node->shape, axis), places, depth + 1);
  case IR_BROADCAST: return ir_dim(g, x, axis) > 1 && are_distinct(r, x, axis, places, depth + 1);
  case IR_MAP:
    if (node->scalar != IR_ADD || (ir_dim(g, x, axis) > 1 && ir_dim(g, y, axis) > 1)) return false;
    return are_distinct(r, ir_dim(g, x, axis) > 1 ? x : y, axis, places, depth + 1);
  default: return false;
  }
}

// [outer, updates, inner], from 0. An index that is out of range gets a place behind the others.
static ir_value targets_of(ir_graph *g, ir_value indices, int axis, int64_t places) {
  const tn_shape *shape = ir_shape(g, indices);
  ir_value x = ir_reshape(
      g, indices,
      SHAPE(shape_span(shape, 0, axis), shape->dims[axis], shape_span(shape, axis + 1, shape->rank)));
  bool is_narrow = max_i64(places, ir_dim(g, x, 1)) < INT32_MAX / 4;
  if (!is_narrow) x = ir_cast(g, x, TN_TYPE_I64);
  x = ir_select(g, with_integer(g, IR_LESS, x, 0), with_integer(g, IR_ADD, x, places), x);
  x = ir_select(g, with_integer(g, IR_LESS, x, 0), ir_integer(g, ir_type(g, x), places),
                with_integer(g, IR_MIN, x, places));
  return is_narrow ? ir_cast(g, x, TN_TYPE_I32) : x;
}

// Of [outer, a, b, inner]: the last b that is marked.
static ir_value last_marked(ir_graph *g, ir_value marks, tn_type type) {
  ir_value numbers =
      ir_select(g, marks, count_along(g, type, ir_dim(g, marks, 2), 2, 4), ir_integer(g, type, 0));
  return ir_squeeze(g, ir_reduce(g, numbers, IR_COMBINE_MAX, 1u << 2), 1u << 2);
}

static ir_value last_by_pairs(ir_graph *g, ir_value targets) {
  return last_marked(g, ir_equal(g, ir_unsqueeze(g, targets, 2), ir_unsqueeze(g, targets, 1)),
                     ir_type(g, targets));
}

// Finds the number of each place's last update a digit at a time, from the highest. In a round, the updates
// that agree with the digits so far mark their next one, and the largest mark wins.
static ir_value last_by_digits(ir_graph *g, ir_value targets, int64_t places) {
  tn_type type = ir_type(g, targets);
  int64_t outer = ir_dim(g, targets, 0), count = ir_dim(g, targets, 1), inner = ir_dim(g, targets, 2);
  int64_t most = max_i64(2, MANY_MARKS / (outer * (places + 1) * inner)), base = 2, worth = 1;
  while (base * 2 <= most && base * base < count) base *= 2;
  while (worth * base < count) worth *= base;
  int64_t room = (places + 1) * base;
  ir_value numbers = count_along(g, type, count, 1, 3), zero = ir_integer(g, type, 0), found = zero;
  for (; worth > 0; worth /= base) {
    ir_value own = with_integer(g, IR_DIV, numbers, worth);
    ir_value agrees = ir_equal(g, with_integer(g, IR_DIV, own, base),
                               found == zero ? zero : ir_gather(g, found, targets, 1));
    ir_value mark = ir_add(g, with_integer(g, IR_MUL, targets, base), with_integer(g, IR_REM, own, base));
    ir_value marks = ir_put(g, ir_full(g, TN_TYPE_I32, SHAPE(outer, room + 1, inner), 0),
                            ir_select(g, agrees, mark, ir_integer(g, type, room)),
                            ir_full(g, TN_TYPE_I32, ir_shape(g, targets), 1), 1);
    marks = ir_reshape(g, ir_narrow(g, marks, 1, 0, room), SHAPE(outer, places + 1, base, inner));
    found = ir_add(g, with_integer(g, IR_MUL, found, base),
                   last_marked(g, with_integer(g, IR_EQUAL, marks, 1), type));
  }
  return ir_gather(g, found, targets, 1);
}

// Each update takes the value of the last that shares its place, and then their order can't matter.
static ir_value take_last_update(rewriter *r, const ir_node *node) {
  ir_graph *g = r->graph;
  int axis = node->scatter.axis;
  ir_value indices = node->operands[1], updates = node->operands[2];
  int64_t count = ir_dim(g, indices, axis), places = node->shape.dims[axis];
  const ir_node *values = ir_at(g, updates);
  bool are_equal = values->op == IR_BROADCAST && ir_dim(g, values->operands[0], axis) == 1;
  if (count == 1 || are_equal || are_distinct(r, indices, axis, places, 0)) return IR_NONE;
  ir_value targets = targets_of(g, indices, axis, places);
  bool are_few = count <= FEW_UPDATES || ir_elements(g, indices) <= FEW_PAIRS / count;
  ir_value last = are_few ? last_by_pairs(g, targets) : last_by_digits(g, targets, places);
  updates = ir_gather(g, updates, ir_reshape(g, last, ir_shape(g, indices)), axis);
  return ir_put(g, node->operands[0], indices, updates, axis);
}

// result[i] = x[i - distance] along `axis`, or `fill` where there is none.
static ir_value shifted(ir_graph *g, ir_value x, int axis, int64_t distance, ir_value fill) {
  int64_t before[TN_MAX_RANK] = {0}, after[TN_MAX_RANK] = {0};
  before[axis] = distance;
  after[axis] = -distance;
  return ir_pad(g, x, before, after, IR_EDGE_FILL, fill);
}

// Combines each value with all before it that have its target. The targets are in order.
static ir_value scan_runs(ir_graph *g, ir_value values, ir_value targets, int axis, ir_scalar combine) {
  ir_value nowhere = ir_integer(g, ir_type(g, targets), -1);
  int64_t count = ir_dim(g, values, axis);
  for (int64_t span = 1; span < count; span *= TERMS_A_PASS) {
    ir_value total = values;
    for (int64_t back = span; back < min_i64(count, span * TERMS_A_PASS); back += span)
      total = ir_select(g, ir_equal(g, shifted(g, targets, axis, back, nowhere), targets),
                        ir_binary(g, combine, shifted(g, values, axis, back, IR_NONE), total), total);
    values = total;
  }
  return values;
}

// Sorted by their places, the updates form runs, whose totals take a few passes in an order that is fixed.
static ir_value combine_in_runs(ir_graph *g, const ir_node *node) {
  static const ir_scalar scalars[] = {IR_ADD, IR_MUL, IR_MIN, IR_MAX};
  ir_scalar combine = scalars[node->scatter.combine];
  int axis = node->scatter.axis;
  ir_value data = node->operands[0], indices = node->operands[1], updates = node->operands[2];
  int64_t count = ir_dim(g, indices, axis), places = node->shape.dims[axis];
  if (count < LONG_LINE || count > INT32_MAX / 2 || ir_elements(g, updates) / count > MANY_LINES)
    return IR_NONE;
  ir_value targets = ir_reshape(g, targets_of(g, indices, axis, places), ir_shape(g, indices));
  tn_type index = ir_type(g, targets);
  targets = ir_binary(g, IR_CHECK, targets, with_integer(g, IR_LESS, targets, places));
  int bits = 1;
  while (places >> bits) bits++;
  ir_value keys = ir_cast(g, targets, index == TN_TYPE_I32 ? TN_TYPE_U32 : TN_TYPE_U64);
  ir_value order = sort_by_digits(g, keys, axis, bits), nowhere = ir_integer(g, index, -1);
  targets = ir_gather(g, targets, order, axis);
  tn_type wide = type_unhalved(node->type);
  ir_value totals =
      scan_runs(g, ir_cast(g, ir_gather(g, updates, order, axis), wide), targets, axis, combine);

  tn_shape room = *ir_shape(g, indices);
  room.dims[axis] = places + 1;
  ir_value goes_on = ir_equal(g, shifted(g, targets, axis, -1, nowhere), targets);
  ir_value numbers = ir_broadcast(g, count_along(g, index, count, axis, room.rank), ir_shape(g, targets));
  ir_value ends = ir_put(g, ir_broadcast(g, nowhere, &room),
                         ir_select(g, goes_on, ir_integer(g, index, places), targets), numbers, axis);
  ends = ir_narrow(g, ends, axis, 0, places);
  ir_value combined = ir_binary(g, combine, ir_cast(g, data, wide), ir_gather(g, totals, ends, axis));
  return ir_select(g, ir_equal(g, ends, nowhere), data, ir_cast(g, combined, node->type));
}

static ir_value order_updates(rewriter *r, ir_value v) {
  const ir_node *node = ir_at(r->graph, v);
  if (node->op != IR_SCATTER || node->scatter.is_unordered) return IR_NONE;
  return node->scatter.combine == IR_COMBINE_REPLACE ? take_last_update(r, node)
                                                     : combine_in_runs(r->graph, node);
}

tn_status pass_scatters(compilation *c) {
  return c->on_device ? rewrite_graph(c, order_updates, NULL) : TN_OK;
}
