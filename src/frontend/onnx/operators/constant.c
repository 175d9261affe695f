// Constants, sizes, casts, and operators that only pass values on.
#include "frontend/onnx/control.h"
#include "frontend/onnx/operators/common.h"

#include "base/type.h"
#include "frontend/onnx/operators/random.h"

#include <math.h>

static ir_value vector_of(ir_graph *g, tn_type type, size_t count, const void *items) {
  return ir_constant(g, type, SHAPE((int64_t)count), items);
}

static ir_value constant_from_numbers(onnx_node *node) {
  ir_graph *g = node->graph;
  if (onnx_has(node, "value_int")) return ir_integer(g, TN_TYPE_I64, onnx_int(node, "value_int", 0));
  if (onnx_has(node, "value_float")) return ir_number(g, TN_TYPE_F32, onnx_float(node, "value_float", 0));
  if (onnx_has(node, "value_ints")) {
    onnx_int_list list = onnx_ints(node, "value_ints");
    return vector_of(g, TN_TYPE_I64, list.count, list.items);
  }
  if (onnx_has(node, "value_floats")) {
    onnx_float_list list = onnx_floats(node, "value_floats");
    return ir_cast(g, vector_of(g, TN_TYPE_F64, list.count, list.items), TN_TYPE_F32);
  }
  return onnx_unsupported(node, "the type string is not supported");
}

static void lower_constant(onnx_node *node) {
  if (!onnx_require(node, node->binding->step->attribute_count == 1, "it must have exactly one value"))
    return;
  onnx_element element;
  ir_value tensor = onnx_tensor_attribute(node, onnx_has(node, "value") ? "value" : "sparse_value", &element);
  onnx_output_widened(node, 0, tensor ? tensor : constant_from_numbers(node), element);
}

static void lower_constant_of_shape(onnx_node *node) {
  ir_graph *g = node->graph;
  onnx_input(node, 0);
  tn_shape shape = onnx_shape_of(node, onnx_known_ints(node, 0));
  onnx_element element;
  ir_value value = onnx_tensor_attribute(node, "value", &element);
  value = value ? ir_reshape(g, value, SCALAR_SHAPE) : ir_number(g, TN_TYPE_F32, 0);
  onnx_output_widened(node, 0, ir_broadcast(g, value, &shape), element);
}

static void lower_shape(onnx_node *node) {
  const tn_shape *shape = ir_shape(node->graph, onnx_input(node, 0));
  int64_t start = onnx_clamp_position(onnx_int(node, "start", 0), shape->rank, 0, shape->rank);
  int64_t end = onnx_clamp_position(onnx_int(node, "end", shape->rank), shape->rank, start, shape->rank);
  onnx_output(node, 0, vector_of(node->graph, TN_TYPE_I64, (size_t)(end - start), shape->dims + start));
}

static void lower_size(onnx_node *node) {
  ir_graph *g = node->graph;
  onnx_output(node, 0, ir_integer(g, TN_TYPE_I64, ir_elements(g, onnx_input(node, 0))));
}

// These two give -1 for a range that has no end, or is too long to count.
static int64_t count_integers(int64_t start, int64_t limit, int64_t delta) {
  if (delta == 0) return -1;
  if (delta > 0 ? limit <= start : limit >= start) return 0;
  uint64_t distance = delta > 0 ? (uint64_t)limit - (uint64_t)start : (uint64_t)start - (uint64_t)limit;
  uint64_t count = (distance - 1) / (delta > 0 ? (uint64_t)delta : -(uint64_t)delta) + 1;
  return count > INT64_MAX ? -1 : (int64_t)count;
}

static int64_t count_floats(double start, double limit, double delta) {
  double count = ceil((limit - start) / delta);
  if (delta == 0 || isnan(count) || count > 0x1p62) return -1;
  return count > 0 ? (int64_t)count : 0;
}

static int64_t count_range(onnx_node *node, tn_type type) {
  double floats[3];
  int64_t ints[3];
  for (int i = 0; i < 3; i++) {
    onnx_input(node, i);
    floats[i] = type_is_float(type) ? onnx_known_float(node, i, 1) : 0;
    ints[i] = type_is_float(type) ? 0 : onnx_known_int(node, i, 1);
  }
  return type_is_float(type) ? count_floats(floats[0], floats[1], floats[2])
                             : count_integers(ints[0], ints[1], ints[2]);
}

static void lower_range(onnx_node *node) {
  ir_graph *g = node->graph;
  tn_type type = ir_type(g, onnx_input(node, 0));
  int64_t count = count_range(node, type);
  if (!onnx_require(node, count >= 0, "its step is zero, or its range is too long")) return;
  ir_value start = onnx_widen_half(g, ir_reshape(g, onnx_input(node, 0), SCALAR_SHAPE));
  ir_value delta = onnx_widen_half(g, ir_reshape(g, onnx_input(node, 2), SCALAR_SHAPE));
  ir_value steps = ir_cast(g, ir_iota(g, count), ir_type(g, start));
  onnx_output(node, 0, ir_cast(g, ir_add(g, start, ir_mul(g, steps, delta)), type));
}

static void lower_eye_like(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0);
  if (!onnx_require(node, ir_rank(g, x) == 2, "its input must be a matrix")) return;
  ir_value on_diagonal =
      ir_equal(g, onnx_diagonals(g, x), ir_integer(g, TN_TYPE_I64, onnx_int(node, "k", 0)));
  onnx_output(node, 0, ir_cast(g, on_diagonal, onnx_type(node, "dtype", ir_type(g, x))));
}

static void lower_identity(onnx_node *node) { onnx_output_any(node, 0, onnx_any_input(node, 0)); }

// `saturate` and `round_mode` bear only on the small floats, to which nothing is cast.
static void cast_to(onnx_node *node, int64_t element) {
  const onnx_element_info *to = onnx_element_describe(element);
  ir_value x = onnx_input(node, 0);
  if (element == onnx_input_element(node, 0)) {
    onnx_output_widened(node, 0, x, (onnx_element)element);
  } else if (!to->type || to->widened) {
    onnx_unsupported(node, "a cast to the type %s is not supported", to->name);
  } else {
    onnx_output(node, 0, ir_cast(node->graph, x, to->type));
  }
}

static void lower_cast(onnx_node *node) {
  if (onnx_require_attribute(node, "to")) cast_to(node, onnx_int(node, "to", 0));
}

static void lower_cast_like(onnx_node *node) {
  if (onnx_input(node, 1)) cast_to(node, onnx_input_element(node, 1));
}

static void lower_bit_cast(onnx_node *node) {
  const onnx_element_info *from = onnx_element_describe(onnx_input_element(node, 0));
  if (from->widened) onnx_unsupported(node, "a bit cast from the type %s is not supported", from->name);
  onnx_require_attribute(node, "to");
  onnx_output(node, 0, ir_bitcast(node->graph, onnx_input(node, 0), onnx_type(node, "to", TN_TYPE_F32)));
}

static void lower_dropout(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0);
  if (onnx_known_int(node, 2, false)) {
    onnx_drop_out(node, x, onnx_has_input(node, 1) ? onnx_input(node, 1) : ir_number(g, TN_TYPE_F32, 0.5));
    return;
  }
  onnx_output(node, 0, x);
  if (!onnx_wants_output(node, 1)) return;
  onnx_output(node, 1, ir_full(g, node->opset < 10 ? ir_type(g, x) : TN_TYPE_BOOL, ir_shape(g, x), 1));
}

static const onnx_operator operators[] = {
    {"BitCast", lower_bit_cast, 26, 1, "to"},
    {"Cast", lower_cast, 6, 1, "round_mode saturate to", .traits = ONNX_KEEPS_PADDING},
    {"CastLike", lower_cast_like, 15, 2, "round_mode saturate"},
    {"Constant", lower_constant, 1, 0,
     "sparse_value value value_float value_floats value_int value_ints value_string value_strings"},
    {"ConstantOfShape", lower_constant_of_shape, 9, 1, "value"},
    {"Dropout", lower_dropout, 7, 1, "ratio", .last_opset = 11},
    {"Dropout", lower_dropout, 12, 3, "seed"},
    {"EyeLike", lower_eye_like, 9, 1, "dtype k"},
    {"Identity", lower_identity, 1, 1, .traits = ONNX_MOVES_ELEMENTS | ONNX_KEEPS_PADDING},
    {"Range", lower_range, 11, 3, "stash_type"},
    {"Shape", lower_shape, 1, 1, "end start"},
    {"Size", lower_size, 1, 1},
};
ONNX_DEFINE_FAMILY(constant, operators);
