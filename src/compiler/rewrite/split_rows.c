// Reductions and normalisations whose rows are too few and too long to fill a GPU are taken in parts.
#include "compiler/rewrite/split_rows.h"
#include "base/number.h"
#include "base/type.h"
#include "compiler/rewrite/rewrite.h"
#include "compiler/rewrite/split_depth.h"

// A workgroup takes one row. Fewer rows than this leave a GPU idle, which matters once they are this long.
#define FEW_ROWS 256
#define LONG_ROW 16384
// A split makes about this many parts in all, unless they would be shorter than this.
#define PARTS_WANTED 4096
#define SHORTEST_PART 2048
// A sum over the batch runs down columns, where a few threads share each. So it is split sooner, and finer.
#define FEW_COLUMNS 1024
#define LONG_COLUMN 2048
#define LARGE_TABLE (1 << 18)
#define SHORTEST_COLUMN_PART 256
// An axis that is there already makes the parts if they are at least this long.
#define SHORTEST_LINE 32
// From these sizes on, the rows of an image gain more from being read along its channels than two more steps
// cost.
#define LONG_IMAGE_ROW 4096
#define LARGE_NORMALISATION (1 << 19)
#define LONGEST_HELD_ROW 12288
#define VECTOR_CHANNELS 8
// The parts of a normalisation in all, how far their count may be from that, and the length of one.
#define MOMENTS_WANTED 65536
#define FURTHEST_PARTS 4
#define LONGEST_PART 4096

static int64_t row_length(const tn_shape *shape, ir_axes axes) {
  int64_t length = 1;
  for (int axis = 0; axis < shape->rank; axis++)
    if (axes >> axis & 1) length *= shape->dims[axis];
  return length;
}

static bool has_long_columns(const tn_shape *shape, ir_axes axes) {
  int64_t length = row_length(shape, axes), columns = shape_elements(shape) / length;
  return (axes & 1) && shape->dims[0] > 1 && length >= LONG_COLUMN && columns > 1 && columns <= FEW_COLUMNS &&
         length * columns >= LARGE_TABLE;
}

static bool needs_split(const tn_shape *shape, ir_axes axes) {
  int64_t length = row_length(shape, axes);
  return length > LONG_ROW && shape_elements(shape) / length < FEW_ROWS;
}

// As [outer, row, inner]. The reduced axes move up to the first of them, if others lie between.
static ir_value as_rows(ir_graph *g, ir_value x, ir_axes axes) {
  const tn_shape *shape = ir_shape(g, x);
  int order[TN_MAX_RANK], first = 0, count = 0;
  for (; !(axes >> first & 1); first++) order[count++] = first;
  for (int axis = first; axis < shape->rank; axis++)
    if (axes >> axis & 1) order[count++] = axis;
  for (int axis = first; axis < shape->rank; axis++)
    if (!(axes >> axis & 1)) order[count++] = axis;
  int64_t outer = shape_span(shape, 0, first), length = row_length(shape, axes);
  return ir_reshape(g, ir_transpose(g, x, order),
                    SHAPE(outer, length, shape_elements(shape) / outer / length));
}

enum { PART_AXIS = 1, PLACE_AXIS = 2 };

// As [outer, part, place in the part, inner].
static ir_value as_parts(ir_graph *g, ir_value x, ir_combine combine, ir_axes axes) {
  ir_value rows = as_rows(g, x, axes);
  int64_t outer = ir_dim(g, rows, 0), length = ir_dim(g, rows, 1), inner = ir_dim(g, rows, 2);
  if (g->status != TN_OK) return IR_NONE;
  int64_t shortest = has_long_columns(ir_shape(g, x), axes) ? SHORTEST_COLUMN_PART : SHORTEST_PART;
  int64_t wanted = min_i64(length / shortest, PARTS_WANTED / (outer * inner));
  int64_t part = part_length(length, wanted, false), parts = divide_up(length, part);
  rows = ir_pad(g, rows, (int64_t[3]){0}, (int64_t[3]){0, parts * part - length}, IR_EDGE_FILL,
                ir_identity(g, ir_type(g, x), combine));
  return ir_reshape(g, rows, SHAPE(outer, parts, part, inner));
}

// The first part that holds the extreme, and its first place in that part. Padding comes last, so never wins.
static ir_value split_search(ir_graph *g, ir_value x, ir_combine search, ir_axes axes) {
  ir_combine extreme = search == IR_COMBINE_ARG_MIN ? IR_COMBINE_MIN : IR_COMBINE_MAX;
  ir_value parts = as_parts(g, x, extreme, axes);
  ir_value part = ir_reduce(g, ir_reduce(g, parts, extreme, 1U << PLACE_AXIS), search, 1U << PART_AXIS);
  ir_value place = ir_gather(g, ir_reduce(g, parts, search, 1U << PLACE_AXIS), part, PART_AXIS);
  return ir_add(g, ir_mul(g, part, ir_integer(g, TN_TYPE_I64, ir_dim(g, parts, PLACE_AXIS))), place);
}

static ir_value widen_half(ir_graph *g, ir_value x) { return ir_cast(g, x, type_unhalved(ir_type(g, x))); }

// The reduced axis before the last, which is an image's height, if its lines make good parts; else 0. Parts
// that follow the axes leave the tensor free to lie in any order.
static ir_axes axis_of_lines(const tn_shape *shape, ir_axes axes) {
  int last = -1, lines = -1;
  for (int axis = 0; axis < shape->rank; axis++) {
    if (!(axes >> axis & 1) || shape->dims[axis] == 1) continue;
    lines = last;
    last = axis;
  }
  if (lines < 0 || shape->dims[lines] > LONG_ROW) return 0;
  ir_axes rest = axes & ~((ir_axes)1 << lines);
  return row_length(shape, rest) >= SHORTEST_LINE && !needs_split(shape, rest) ? axes & ~rest : 0;
}

static ir_value split_reduce(ir_graph *g, ir_value x, ir_combine combine, ir_axes axes) {
  tn_shape shape = *ir_shape(g, x);
  for (int axis = 0; axis < shape.rank; axis++)
    if (axes >> axis & 1) shape.dims[axis] = 1;
  if (g->status != TN_OK) return IR_NONE;
  if (combine >= IR_COMBINE_ARG_MIN) return ir_reshape(g, split_search(g, x, combine, axes), &shape);
  ir_value y = combine <= IR_COMBINE_PRODUCT ? widen_half(g, x) : x;
  ir_axes lines = axis_of_lines(ir_shape(g, x), axes);
  y = lines ? ir_reduce(g, y, combine, axes & ~lines)
            : ir_reduce(g, as_parts(g, y, combine, axes), combine, 1U << PLACE_AXIS);
  y = ir_reduce(g, y, combine, lines ? lines : 1U << PART_AXIS);
  return ir_reshape(g, ir_cast(g, y, ir_type(g, x)), &shape);
}

static ir_value split_mean(ir_graph *g, ir_value x, ir_axes axes) {
  ir_value count = ir_integer(g, ir_type(g, x), row_length(ir_shape(g, x), axes));
  return ir_div(g, split_reduce(g, x, IR_COMBINE_SUM, axes), count);
}

// The variance is taken about the mean, in a second pass, so a large mean costs no accuracy.
static ir_value normalize_in_two_passes(ir_graph *g, const ir_node *node) {
  ir_value x = widen_half(g, node->operands[0]);
  if (node->normalize.centre) x = ir_sub(g, x, split_mean(g, x, node->normalize.axes));
  ir_value variance = split_mean(g, ir_mul(g, x, x), node->normalize.axes);
  ir_value deviation =
      ir_unary(g, IR_SQRT, ir_add(g, variance, ir_number_like(g, x, node->normalize.epsilon)));
  return ir_cast(g, ir_mul(g, x, ir_div(g, ir_number_like(g, x, 1), deviation)), node->type);
}

// Group normalisation comes as rows in which channels and places are merged. On the axes that they came from,
// the layout can still find the channels.
static ir_value unmerge_rows(ir_graph *g, ir_value v) {
  const ir_node *node = ir_at(g, v), *reshape = ir_at(g, node->operands[0]);
  if (reshape->op != IR_RESHAPE) return v;
  ir_axes axes = node->normalize.axes, lowest = axes & (~axes + 1);
  const tn_shape *source = ir_shape(g, reshape->operands[0]);
  if (axes + lowest != (ir_axes)1 << node->shape.rank || source->rank == 0 || source->rank == TN_MAX_RANK)
    return v;
  int64_t length = row_length(&node->shape, axes);
  int split = source->rank - 1;
  while (split > 0 && shape_span(source, split, source->rank) < length) split--;
  int64_t inner = shape_span(source, split + 1, source->rank);
  if (inner == 1 || length % inner || source->dims[split] % (length / inner)) return v;
  tn_shape shape = {.rank = source->rank + 1};
  for (int axis = 0; axis < source->rank; axis++) shape.dims[axis + (axis > split)] = source->dims[axis];
  shape.dims[split + 1] = length / inner;
  shape.dims[split] /= length / inner;
  return ir_normalize(g, ir_reshape(g, reshape->operands[0], &shape),
                      ((ir_axes)1 << shape.rank) - ((ir_axes)2 << split), node->normalize.centre,
                      node->normalize.epsilon);
}

// Neighbouring axes of a row, which are cut into parts of one length.
typedef struct pixel_axes {
  int first, end;
  int64_t count;
  bool has_channels; // they are those of an image or a signal, whose channels may lie closest in memory
} pixel_axes;

// A signal's rank alone does not tell it from a row of tokens.
static bool is_convolved(const ir_graph *g, ir_value v) {
  v = ir_skip_reshape(g, v);
  return ir_at(g, match_map(g, v, IR_ADD) ? ir_at(g, v)->operands[0] : v)->op == IR_CONV;
}

// The run of axes with the longest one, less a group's channels.
static pixel_axes find_pixels(const ir_graph *g, const ir_node *node) {
  const tn_shape *shape = &node->shape, *source = ir_shape(g, ir_skip_reshape(g, node->operands[0]));
  ir_axes axes = node->normalize.axes;
  int longest = ir_first_axis(axes);
  for (int axis = longest; axis < shape->rank; axis++)
    if (axes >> axis & 1 && shape->dims[axis] >= shape->dims[longest]) longest = axis;
  pixel_axes run = {longest, longest + 1};
  while (run.first > 0 && axes >> (run.first - 1) & 1) run.first--;
  while (axes >> run.end & 1) run.end++;
  run.has_channels = run.end < shape->rank && axes >> run.end;
  for (int first = run.first; run.end == shape->rank && source->rank > 2 && first < run.end; first++)
    if (shape_span(shape, first, run.end) == shape_span(source, 2, source->rank) &&
        (source->rank > 3 || first > run.first || is_convolved(g, node->operands[0])))
      run = (pixel_axes){first, run.end, .has_channels = true};
  run.count = shape_span(shape, run.first, run.end);
  return run;
}

// The divisor of `length` that is nearest to `wanted`; 0 if none is near.
static int64_t equal_parts(int64_t length, int64_t wanted) {
  for (int64_t more = wanted; more <= FURTHEST_PARTS * wanted; more++) {
    int64_t fewer = max_i64(1, wanted * wanted / more);
    if (length % fewer == 0) return fewer;
    if (length % more == 0) return more;
  }
  return 0;
}

// A workgroup can't hold so long a row of an image, or its channels fill no vectors.
static bool is_slow_in_one_step(const ir_node *node, pixel_axes pixels) {
  int64_t length = row_length(&node->shape, node->normalize.axes);
  if (!pixels.has_channels || pixels.count < 2 * (int64_t)SHORTEST_LINE || length < LONG_IMAGE_ROW)
    return false;
  return shape_elements(&node->shape) >= LARGE_NORMALISATION &&
         (length > LONGEST_HELD_ROW || length / pixels.count % VECTOR_CHANNELS != 0);
}

// Reads x once for its statistics. Two points, a deviation to each side of a part's mean, have that part's
// moments, so the points of all the parts have the row's.
static ir_value normalize_by_moments(ir_graph *g, const ir_node *node) {
  const tn_shape *shape = &node->shape;
  ir_axes axes = node->normalize.axes;
  pixel_axes pixels = find_pixels(g, node);
  if (!node->normalize.centre || node->normalize.epsilon == 0 ||
      !(is_slow_in_one_step(node, pixels) || needs_split(shape, axes)))
    return IR_NONE;
  int64_t outer = shape_span(shape, 0, pixels.first), inner = shape_span(shape, pixels.end, shape->rank);
  int64_t wanted = min_i64(MOMENTS_WANTED / (outer * inner), pixels.count / SHORTEST_LINE);
  wanted = min_i64(wanted, LONG_ROW / (row_length(shape, axes) / pixels.count) / 4);
  int64_t parts = equal_parts(pixels.count, max_i64(wanted, divide_up(pixels.count, LONGEST_PART)));
  if (!parts) return IR_NONE;

  ir_value x = widen_half(g, node->operands[0]), second = with_integer(g, IR_EQUAL, ir_iota(g, 2), 1);
  ir_value own =
      ir_moments(g, ir_reshape(g, x, SHAPE(outer, parts, pixels.count / parts, inner)), 1U << PLACE_AXIS);
  ir_value sides = ir_select(g, second, ir_number_like(g, x, 1), ir_number_like(g, x, -1));
  ir_value points = ir_add(g, ir_narrow(g, own, PLACE_AXIS, 0, 1),
                           ir_mul(g, ir_narrow(g, own, PLACE_AXIS, 1, 1), ir_along(g, sides, PLACE_AXIS, 4)));
  tn_shape rows = *shape;
  for (int axis = pixels.first; axis < pixels.end; axis++)
    rows.dims[axis] = axis == pixels.first ? 2 * parts : 1;
  ir_value both = ir_moments(g, ir_reshape(g, points, &rows), axes);
  ir_value deviation =
      ir_unary(g, IR_SQRT, ir_add(g, ir_mul(g, both, both), ir_number_like(g, x, node->normalize.epsilon)));
  int along = ir_first_axis(axes);
  both = ir_select(g, ir_along(g, second, along, shape->rank), ir_div(g, ir_number_like(g, x, 1), deviation),
                   both);
  return ir_cast(g, ir_mul(g, ir_sub(g, x, ir_narrow(g, both, along, 0, 1)), ir_narrow(g, both, along, 1, 1)),
                 node->type);
}

ir_value split_normalisation(ir_graph *g, ir_value v) {
  ir_value y = unmerge_rows(g, v);
  const ir_node *node = ir_at(g, y);
  if (g->status != TN_OK) return IR_NONE;
  ir_value by_moments = normalize_by_moments(g, node);
  if (by_moments)
    y = by_moments;
  else if (needs_split(&node->shape, node->normalize.axes) || is_slow_in_one_step(node, find_pixels(g, node)))
    y = normalize_in_two_passes(g, node);
  return ir_reshape(g, y, ir_shape(g, v));
}

ir_value split_reduction(ir_graph *g, ir_value v) {
  const ir_node *node = ir_at(g, v);
  const tn_shape *read = ir_shape(g, node->operands[0]);
  if (!needs_split(read, node->reduce.axes) && !has_long_columns(read, node->reduce.axes)) return IR_NONE;
  return split_reduce(g, node->operands[0], node->reduce.combine, node->reduce.axes);
}
