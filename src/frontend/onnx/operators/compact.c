// Operators whose result has a size that depends on data. Each computes its result at the size of its bound,
// with a count. `output_counted` then pads it, or asks for the count and cuts it.
#include "frontend/onnx/operators/terms.h"

#include "base/number.h"
#include "base/type.h"

typedef struct selection {
  ir_value places; // int64 [n]: those that were chosen, in order, and then zeros
  ir_value count;  // an int64 scalar
} selection;

// How many flags are set up to and including each one, along `axis`.
static ir_value running_count(ir_graph *g, ir_value flags, int axis) {
  tn_type type = ir_dim(g, flags, axis) <= INT32_MAX ? TN_TYPE_I32 : TN_TYPE_I64;
  return ir_cast(g, ir_scan(g, ir_cast(g, flags, type), IR_COMBINE_SUM, axis), TN_TYPE_I64);
}

// Those that are not chosen all go to one spare slot.
static selection select_places(ir_graph *g, ir_value flags) {
  int64_t n = ir_dim(g, flags, 0);
  if (n == 0) return (selection){ir_iota(g, 0), ir_integer(g, TN_TYPE_I64, 0)};
  ir_value running = running_count(g, flags, 0);
  ir_value slots =
      ir_put(g, ir_full(g, TN_TYPE_I64, SHAPE(n + 1), 0), kept_or(g, flags, running, 0), ir_iota(g, n), 0);
  return (selection){ir_narrow(g, slots, 0, 1, n), item(g, running, 0, n - 1)};
}

typedef struct counted_size {
  ir_value count;
  int64_t size; // the count, or -1 if the results are padded
} counted_size;

static counted_size settle_size(onnx_node *node, ir_value count, const ir_value *results,
                                size_t result_count) {
  if (onnx_may_pad(node) || onnx_failed(node)) return (counted_size){count, -1};
  const int64_t *answer = ir_known_data(node->graph, count);
  ir_hold(node->graph, count);
  onnx_hold_instead(node, results, result_count);
  return (counted_size){count, answer ? *answer : 0};
}

static void output_counted(onnx_node *node, int index, ir_value bounded, int axis, counted_size counted) {
  ir_graph *g = node->graph;
  if (counted.size < 0) {
    ir_value place = positions(g, ir_dim(g, bounded, axis), axis, ir_rank(g, bounded));
    onnx_output_padded(node, index, kept_or(g, ir_less(g, place, counted.count), bounded, 0), counted.count);
    return;
  }
  // The count was found by a run of its own. The run that gives the result must find the same.
  ir_value agrees = with(g, IR_EQUAL, counted.count, (double)counted.size);
  onnx_output(node, index, ir_binary(g, IR_CHECK, ir_narrow(g, bounded, axis, 0, counted.size), agrees));
}

static void output_only_counted(onnx_node *node, ir_value bounded, int axis, ir_value count) {
  output_counted(node, 0, bounded, axis, settle_size(node, count, &bounded, 1));
}

// The coordinates of row-major offsets [n] into a shape: [rank, n].
static ir_value coordinates_of(ir_graph *g, ir_value offsets, const tn_shape *shape) {
  int64_t strides[TN_MAX_RANK] = {0};
  shape_strides(shape, strides);
  ir_value steps =
      ir_div(g, ir_unsqueeze(g, offsets, 0), ir_constant(g, TN_TYPE_I64, SHAPE(shape->rank, 1), strides));
  return ir_binary(g, IR_REM, steps, ir_constant(g, TN_TYPE_I64, SHAPE(shape->rank, 1), shape->dims));
}

static void lower_non_zero(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0);
  selection chosen = select_places(g, flattened(g, ir_cast(g, x, TN_TYPE_BOOL)));
  output_only_counted(node, coordinates_of(g, chosen.places, ir_shape(g, x)), 1, chosen.count);
}

// With no axis, the input is flattened.
static ir_value input_and_axis(onnx_node *node, int *axis) {
  ir_value x = onnx_input(node, 0);
  if (!onnx_has(node, "axis")) x = flattened(node->graph, x);
  *axis = onnx_axis(node, "axis", 0, ir_rank(node->graph, x));
  return x;
}

static void lower_compress(onnx_node *node) {
  ir_graph *g = node->graph;
  int axis = 0;
  ir_value x = input_and_axis(node, &axis), condition = onnx_input(node, 1);
  if (!onnx_require_rank(node, condition, 1, "condition")) return;
  int64_t length = min_i64(ir_dim(g, condition, 0), ir_dim(g, x, axis));
  selection chosen = select_places(g, ir_narrow(g, condition, 0, 0, length));
  output_only_counted(node, ir_take(g, x, chosen.places, axis), axis, chosen.count);
}

// Each column of [n, columns], sorted by itself.
typedef struct sorted_columns {
  ir_value order;
  ir_value starts; // in sorted order: the element differs from the one before
  ir_value ranks;  // in the first order: how many distinct elements are smaller
} sorted_columns;

static sorted_columns sort_columns(ir_graph *g, ir_value x) {
  ir_value order = ir_sort(g, x, 0, false), sorted = ir_gather(g, x, order, 0);
  ir_value previous = onnx_pad_axis(g, sorted, 0, 1, -1, 0), same = ir_equal(g, sorted, previous);
  // NaNs come last, and count as one.
  if (type_is_float(ir_type(g, x))) same = either(g, same, ir_unary(g, IR_IS_NAN, previous));
  ir_value starts =
      either(g, ir_unary(g, IR_NOT, same), with(g, IR_EQUAL, positions(g, ir_dim(g, x, 0), 0, 2), 0));
  ir_value ranks = ir_put(g, ir_full(g, TN_TYPE_I64, ir_shape(g, x), 0), order,
                          plus(g, running_count(g, starts, 0), -1), 0);
  return (sorted_columns){order, starts, ranks};
}

// Sorts rows as a dictionary would: the ranks of two columns make one key, until one column is left.
static sorted_columns sort_rows(ir_graph *g, ir_value rows) {
  int64_t n = ir_dim(g, rows, 0);
  if (ir_type(g, rows) == TN_TYPE_BOOL) rows = ir_cast(g, rows, TN_TYPE_U8);
  sorted_columns sorted =
      sort_columns(g, ir_dim(g, rows, 1) ? rows : ir_full(g, TN_TYPE_I32, SHAPE(n, 1), 0));
  for (int64_t width = ir_dim(g, rows, 1); width > 1; width = divide_up(width, 2)) {
    ir_value pairs =
        ir_reshape(g, onnx_pad_axis(g, sorted.ranks, 1, 0, width % 2, 0), SHAPE(n, divide_up(width, 2), 2));
    sorted = sort_columns(g, ir_add(g, times(g, item(g, pairs, 2, 0), (double)n), item(g, pairs, 2, 1)));
  }
  return (sorted_columns){flattened(g, sorted.order), flattened(g, sorted.starts),
                          flattened(g, sorted.ranks)};
}

// Each is int64 [n].
typedef struct distinct_rows {
  ir_value firsts, inverse, counts;
  ir_value count;
} distinct_rows;

static distinct_rows find_distinct(ir_graph *g, ir_value rows, bool in_sorted_order) {
  int64_t n = ir_dim(g, rows, 0);
  ir_value index = ir_iota(g, n);
  if (n == 0) return (distinct_rows){index, index, index, ir_integer(g, TN_TYPE_I64, 0)};
  sorted_columns sorted = sort_rows(g, rows);
  selection runs = select_places(g, sorted.starts);
  ir_value ends = kept_or(g, ir_less(g, plus(g, index, 1), runs.count),
                          onnx_pad_axis(g, runs.places, 0, -1, 1, 0), (double)n);
  distinct_rows found = {ir_gather(g, sorted.order, runs.places, 0), sorted.ranks,
                         ir_sub(g, ends, runs.places), runs.count};
  if (in_sorted_order) return found;

  ir_value first_like = ir_gather(g, found.firsts, found.inverse, 0),
           is_first = ir_equal(g, first_like, index);
  ir_value firsts = select_places(g, is_first).places;
  return (distinct_rows){firsts, ir_gather(g, plus(g, running_count(g, is_first, 0), -1), first_like, 0),
                         ir_gather(g, found.counts, ir_gather(g, found.inverse, firsts, 0), 0), found.count};
}

static void lower_unique(onnx_node *node) {
  ir_graph *g = node->graph;
  int axis = 0;
  ir_value x = input_and_axis(node, &axis), moved = ir_move_axis(g, x, axis, 0);
  int64_t n = onnx_size(node, ir_dim(g, x, axis), 0, "the number of elements");
  ir_value rows = ir_reshape(g, moved, SHAPE(n, shape_span(ir_shape(g, moved), 1, ir_rank(g, moved))));
  distinct_rows found = find_distinct(g, rows, onnx_flag(node, "sorted", true));
  onnx_output(node, 2, found.inverse);
  if (!onnx_wants_output(node, 0) && !onnx_wants_output(node, 1) && !onnx_wants_output(node, 3)) return;
  ir_value items = ir_take(g, x, found.firsts, axis);
  ir_value results[] = {items, found.firsts, found.inverse, found.counts};
  for (int i = 0; i < (int)COUNT_OF(results); i++)
    if (!onnx_wants_output(node, i)) results[i] = IR_NONE;
  counted_size size = settle_size(node, found.count, results, COUNT_OF(results));
  output_counted(node, 0, items, axis, size);
  output_counted(node, 1, found.firsts, 0, size);
  output_counted(node, 3, found.counts, 0, size);
}

// Two opposite corners, or a centre and a size, as the low corner and the high one. Overlap is the same
// whichever of x and y comes first.
static ir_value ordered_corners(ir_graph *g, ir_value boxes, bool centred) {
  ir_value a = ir_narrow(g, boxes, 2, 0, 2), b = ir_narrow(g, boxes, 2, 2, 2);
  if (centred) return joined(g, ir_sub(g, a, times(g, b, 0.5)), ir_add(g, a, times(g, b, 0.5)), 2);
  return joined(g, ir_min(g, a, b), ir_max(g, a, b), 2);
}

// An empty tensor stands for one that is left out.
static ir_value threshold_input(onnx_node *node, int index, const char *name) {
  bool empty = ir_elements(node->graph, onnx_optional_input(node, index)) == 0;
  return empty ? IR_NONE : onnx_scalar_input(node, index, name);
}

static void lower_non_max_suppression(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value boxes = onnx_input(node, 0), scores = onnx_input(node, 1);
  ir_value most = threshold_input(node, 2, "max_output_boxes_per_class");
  ir_value overlap = threshold_input(node, 3, "iou_threshold"),
           floor = threshold_input(node, 4, "score_threshold");
  int64_t batch = ir_dim(g, scores, 0), classes = ir_dim(g, scores, 1), n = ir_dim(g, scores, 2);
  onnx_require_rank(node, scores, 3, "scores");
  if (!onnx_require_shape(node, boxes, SHAPE(batch, n, 4), "boxes")) return;
  if (!most) most = ir_integer(g, TN_TYPE_I64, 0);
  int64_t bound = ir_at(g, most)->is_constant && ir_constant_data(g, most)
                      ? max_i64(0, min_i64(n, type_read_int(ir_type(g, most), ir_constant_data(g, most), 0)))
                      : n;

  ir_value order = ir_sort(g, scores, 2, true);
  ir_value corners =
      ir_unsqueeze(g, ordered_corners(g, boxes, onnx_flag(node, "center_point_box", false)), 1);
  corners = ir_reshape(g, ir_gather(g, corners, ir_unsqueeze(g, order, 3), 2), SHAPE(batch * classes, n, 4));
  ir_value candidates = floor ? ir_less(g, floor, ir_gather(g, scores, order, 2))
                              : ir_full(g, TN_TYPE_BOOL, ir_shape(g, scores), 1);
  ir_value kept = ir_suppress(g, corners, ir_reshape(g, candidates, SHAPE(batch * classes, n)),
                              overlap ? overlap : ir_number(g, TN_TYPE_F32, 0), bound, n);
  kept = both(g, kept, ir_binary(g, IR_LESS_EQUAL, running_count(g, kept, 1), most));

  selection chosen = select_places(g, flattened(g, kept));
  ir_value places = ir_narrow(g, chosen.places, 0, 0, batch * classes * bound);
  ir_value groups = ir_narrow(g, coordinates_of(g, places, ir_shape(g, scores)), 0, 0, 2);
  ir_value triples = joined(g, groups, ir_unsqueeze(g, ir_gather(g, flattened(g, order), places, 0), 0), 0);
  output_only_counted(node, ir_swap_axes(g, triples, 0, 1), 0, chosen.count);
}

static const onnx_operator operators[] = {
    {"Compress", lower_compress, 9, 2, "axis"},
    {"NonMaxSuppression", lower_non_max_suppression, 10, 5, "center_point_box"},
    {"NonZero", lower_non_zero, 9, 1},
    {"Unique", lower_unique, 11, 1, "axis sorted"},
};
ONNX_DEFINE_FAMILY(compact, operators);
