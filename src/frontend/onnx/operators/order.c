// Operators that follow the order of an axis: its running totals, and its largest elements.
#include "frontend/onnx/operators/terms.h"

#include "base/number.h"

#include <inttypes.h>
#include <math.h>

static void lower_cumulative(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_combine combine = (ir_combine)node->variant;
  ir_value x = onnx_input(node, 0);
  onnx_input(node, 1);
  int axis = ir_resolve_axis(g, onnx_known_int(node, 1, 0), ir_rank(g, x));
  bool reverse = onnx_flag(node, "reverse", false);
  if (reverse) x = ir_flip(g, x, axis);
  if (onnx_flag(node, "exclusive", false) && ir_elements(g, x))
    x = onnx_pad_axis(g, x, axis, 1, -1, combine == IR_COMBINE_PRODUCT);
  x = ir_scan(g, x, combine, axis);
  onnx_output(node, 0, reverse ? ir_flip(g, x, axis) : x);
}

static ir_value log_add_exp(ir_graph *g, ir_value a, ir_value b) {
  ir_value high = ir_max(g, a, b);
  ir_value rest = ir_unary(g, IR_LOG1P, ir_unary(g, IR_EXP, ir_sub(g, ir_min(g, a, b), high)));
  return ir_select(g, ir_unary(g, IR_IS_INF, high), high, ir_add(g, high, rest));
}

// No one shift keeps the exponentials of every prefix in range, so prefixes double in the log domain. The
// copy keeps a round from being computed twice inside the next.
static void lower_log_cum_sum_exp(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0), total = onnx_widen_half(g, x);
  int axis = onnx_axis(node, "axis", 0, ir_rank(g, x));
  for (int64_t reach = 1; reach < ir_dim(g, x, axis) && ir_elements(g, x); reach *= 2) {
    if (reach > 1) total = ir_unary(g, IR_COPY, total);
    total = log_add_exp(g, total, onnx_pad_axis(g, total, axis, reach, -reach, -INFINITY));
  }
  onnx_output(node, 0, ir_cast(g, total, ir_type(g, x)));
}

// Both are [rows, n].
typedef struct ranking {
  ir_value values, indices;
} ranking;

static ranking best_of(ir_graph *g, ranking all, int64_t k, bool largest) {
  ir_value order = k == 1 && largest ? ir_reduce(g, all.values, IR_COMBINE_ARG_MAX, 1u << 1)
                                     : ir_narrow(g, ir_sort(g, all.values, 1, largest), 1, 0, k);
  return (ranking){ir_gather(g, all.values, order, 1), ir_gather(g, all.indices, order, 1)};
}

static ir_value as_heats(ir_graph *g, ir_value x, int64_t heat) {
  int64_t heats = ir_dim(g, x, 1) / heat;
  return ir_reshape(g, ir_narrow(g, x, 1, 0, heats * heat), SHAPE(ir_dim(g, x, 0) * heats, heat));
}

// The winners of the heats, and then those for whom there was no full heat.
static ir_value next_round(ir_graph *g, ir_value x, ir_value winners, int64_t heat) {
  int64_t heats = ir_dim(g, x, 1) / heat;
  winners = ir_reshape(g, winners, SHAPE(ir_dim(g, x, 0), heats * ir_dim(g, winners, 1)));
  return joined(g, winners, ir_narrow(g, x, 1, heats * heat, ir_dim(g, x, 1) % heat), 1);
}

// A sort's work grows faster than its length, so a long axis is thinned out in heats. Equal values keep their
// order through every round.
static ranking top_k(ir_graph *g, ir_value rows, int64_t k, bool largest) {
  ranking all = {rows, ir_broadcast(g, ir_iota(g, ir_dim(g, rows, 1)), ir_shape(g, rows))};
  int64_t heat = max_i64(8 * k, 512);
  while (!(k == 1 && largest) && ir_dim(g, all.values, 1) >= 4 * heat) {
    ranking heats = {as_heats(g, all.values, heat), as_heats(g, all.indices, heat)};
    ranking winners = best_of(g, heats, k, largest);
    all = (ranking){next_round(g, all.values, winners.values, heat),
                    next_round(g, all.indices, winners.indices, heat)};
  }
  return best_of(g, all, k, largest);
}

static void lower_top_k(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0);
  int last = ir_rank(g, x) - 1, axis = onnx_axis(node, "axis", -1, last + 1);
  int64_t k = node->opset < 10 ? onnx_int(node, "k", -1) : onnx_known_int(node, 1, -1);
  int64_t size = ir_dim(g, x, axis);
  if (!onnx_require(node, onnx_size(node, k, 0, "k") <= size,
                    "k is %" PRId64 ", but the axis has only %" PRId64 " elements", k, size))
    return;
  ir_value moved = ir_move_axis(g, x, axis, last);
  tn_shape shape = *ir_shape(g, moved);
  if (onnx_failed(node)) return;
  ir_value rows = ir_reshape(g, moved, SHAPE(shape_span(&shape, 0, last), size));
  ranking best = top_k(g, rows, k, onnx_flag(node, "largest", true));
  shape.dims[last] = k;
  onnx_output(node, 0, ir_move_axis(g, ir_reshape(g, best.values, &shape), last, axis));
  onnx_output(node, 1, ir_move_axis(g, ir_reshape(g, best.indices, &shape), last, axis));
}

static const onnx_operator operators[] = {
    {"CumProd", lower_cumulative, 26, 2, "exclusive reverse", IR_COMBINE_PRODUCT},
    {"CumSum", lower_cumulative, 11, 2, "exclusive reverse", IR_COMBINE_SUM},
    {"LogCumSumExp", lower_log_cum_sum_exp, 29, 1, "axis"},
    {"TopK", lower_top_k, 1, 1, "axis k", .last_opset = 9},
    {"TopK", lower_top_k, 10, 2, "axis largest sorted"},
};
ONNX_DEFINE_FAMILY(order, operators);
