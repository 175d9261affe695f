// Operators that read elements by index.
#include "frontend/onnx/operators/common.h"

#include "base/type.h"
#include "ir/constant.h"

#include <inttypes.h>

static ir_value index_input(onnx_node *node, int index) {
  ir_value indices = onnx_input(node, index);
  tn_type type = ir_type(node->graph, indices);
  onnx_require(node, type == TN_TYPE_I32 || type == TN_TYPE_I64, "its indices must be int32 or int64, not %s",
               tn_type_name(type));
  return indices;
}

// One constant index is a view.
static ir_value take_one(onnx_node *node, ir_value data, int axis, int index_rank) {
  ir_graph *g = node->graph;
  int64_t index = onnx_known_int(node, 1, 0), size = ir_dim(g, data, axis);
  if (!onnx_require(node, index >= -size && index < size,
                    "the index %" PRId64 " is out of range for an axis of %" PRId64 " elements", index,
                    size)) {
    return IR_NONE;
  }
  ir_value row = ir_narrow(g, data, axis, index < 0 ? index + size : index, 1);
  return index_rank ? row : ir_squeeze(g, row, 1u << axis);
}

static void lower_gather(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value data = onnx_input(node, 0), indices = index_input(node, 1);
  int axis = onnx_axis(node, "axis", 0, ir_rank(g, data));
  bool single = ir_at(g, indices)->is_constant && ir_elements(g, indices) == 1 && ir_rank(g, indices) <= 1;
  onnx_output(node, 0,
              single ? take_one(node, data, axis, ir_rank(g, indices)) : ir_take(g, data, indices, axis));
}

static void lower_gather_elements(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value data = onnx_input(node, 0), indices = index_input(node, 1);
  int rank = ir_rank(g, data), axis = onnx_axis(node, "axis", 0, rank);
  onnx_require(node, ir_rank(g, indices) == rank, "its data and its indices differ in rank");
  for (int other = 0; other < rank; other++) {
    if (other == axis) continue;
    onnx_require(node, ir_dim(g, indices, other) <= ir_dim(g, data, other),
                 "its indices are longer than its data on axis %d", other);
    data = ir_narrow(g, data, other, 0, ir_dim(g, indices, other));
  }
  onnx_output(node, 0, ir_gather(g, data, indices, axis));
}

ir_value onnx_flatten_coordinates(ir_graph *g, ir_value tuples, const int64_t *dims) {
  int last = ir_rank(g, tuples) - 1;
  if (last < 0) return ir_fail(g, TN_ERROR_MODEL, "its indices must have rank 1 or more");
  tn_shape shape = *ir_shape(g, tuples);
  shape.rank--;
  ir_value zero = ir_integer(g, TN_TYPE_I64, 0), offset = ir_broadcast(g, zero, &shape);
  ir_value inside = ir_number(g, TN_TYPE_BOOL, 1);
  int64_t total = 1;
  for (int64_t i = 0; i < ir_dim(g, tuples, last); i++) {
    ir_value size = ir_integer(g, TN_TYPE_I64, dims[i]);
    ir_value coordinate = ir_cast(g, ir_reshape(g, ir_narrow(g, tuples, last, i, 1), &shape), TN_TYPE_I64);
    coordinate = ir_select(g, ir_less(g, coordinate, zero), ir_add(g, coordinate, size), coordinate);
    ir_value fits =
        ir_binary(g, IR_AND, ir_binary(g, IR_LESS_EQUAL, zero, coordinate), ir_less(g, coordinate, size));
    inside = i ? ir_binary(g, IR_AND, inside, fits) : fits;
    offset = i ? ir_add(g, ir_mul(g, offset, size), coordinate) : coordinate;
    total *= dims[i];
  }
  return ir_binary(g, IR_CHECK, ir_select(g, inside, offset, ir_integer(g, TN_TYPE_I64, total)), inside);
}

// PyTorch exports x[arange(n), i] with tuples that start with their own row. That is a batch axis.
static bool counts_rows(ir_graph *g, ir_value tuples, int64_t rows) {
  const ir_node *joined = ir_at(g, tuples);
  if (joined->op != IR_CONCAT || joined->is_constant || joined->axis == 0 ||
      joined->axis != joined->shape.rank - 1 || joined->shape.dims[0] != rows)
    return false;
  ir_value first = joined->operands[0];
  const void *data =
      ir_at(g, first)->is_constant && ir_dim(g, first, -1) == 1 ? ir_constant_data(g, first) : NULL;
  for (int64_t i = 0, count = ir_elements(g, first); data && i < count; i++)
    if (type_read_int(joined->type, data, (size_t)i) != i / (count / rows)) return false;
  return data != NULL;
}

static void lower_gather_nd(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value data = onnx_input(node, 0), tuples = index_input(node, 1);
  const tn_shape *from = ir_shape(g, data), *by = ir_shape(g, tuples);
  int64_t batch_rank = onnx_int(node, "batch_dims", 0), width = ir_dim(g, tuples, -1);
  bool fits = batch_rank >= 0 && batch_rank < by->rank && width >= 1 && width <= from->rank - batch_rank;
  for (int axis = 0; fits && axis < batch_rank; axis++) fits = from->dims[axis] == by->dims[axis];
  if (!onnx_require(node, fits, "the indices %s don't fit the data %s with %" PRId64 " batch axes",
                    shape_describe(by).chars, shape_describe(from).chars, batch_rank)) {
    return;
  }
  if (batch_rank == 0 && counts_rows(g, tuples, from->dims[0])) {
    const ir_node *joined = ir_at(g, tuples);
    tuples = ir_concat(g, joined->operands + 1, (size_t)joined->operand_count - 1, -1);
    width--;
    batch_rank = 1;
  }
  int first = (int)batch_rank, end = first + (int)width;
  int64_t dims[2 * TN_MAX_RANK], batches = shape_span(from, 0, first);
  size_t rank = 0;
  for (int axis = 0; axis < by->rank - 1; axis++) dims[rank++] = by->dims[axis];
  for (int axis = end; axis < from->rank; axis++) dims[rank++] = from->dims[axis];
  tn_shape shape = onnx_shape_of(node, (onnx_int_list){dims, rank});

  ir_value offsets = onnx_flatten_coordinates(g, tuples, from->dims + first);
  offsets = ir_reshape(g, offsets, SHAPE(batches, shape_span(by, first, by->rank - 1), 1));
  data = ir_reshape(g, data, SHAPE(batches, shape_span(from, first, end), shape_span(from, end, from->rank)));
  onnx_output(node, 0, ir_reshape(g, ir_gather(g, data, offsets, 1), &shape));
}

static const onnx_operator operators[] = {
    {"Gather", lower_gather, 1, 2, "axis", .traits = ONNX_MOVES_ELEMENTS},
    {"GatherElements", lower_gather_elements, 11, 2, "axis", .traits = ONNX_MOVES_ELEMENTS},
    {"GatherND", lower_gather_nd, 11, 2, "batch_dims", .traits = ONNX_MOVES_ELEMENTS},
};
ONNX_DEFINE_FAMILY(gather, operators);
