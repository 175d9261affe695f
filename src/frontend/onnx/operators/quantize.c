// To quantised tensors and back.
#include "frontend/onnx/operators/quantize.h"

#include "base/number.h"
#include "base/type.h"

#include <inttypes.h>
#include <math.h>

static ir_value parameter_input(onnx_node *node, int index, bool required) {
  if (index < 0) return IR_NONE;
  ir_value v = required ? onnx_input(node, index) : onnx_optional_input(node, index);
  return v && ir_elements(node->graph, v) == 1 ? ir_reshape(node->graph, v, SCALAR_SHAPE) : v;
}

onnx_quantized onnx_quantized_input(onnx_node *node, int values, int scale, int zero) {
  return (onnx_quantized){values < 0 ? IR_NONE : onnx_input(node, values), parameter_input(node, scale, true),
                          parameter_input(node, zero, false)};
}

// A parameter must not make the tensor larger.
static ir_value fitted(ir_graph *g, ir_value parameter, ir_value values, tn_type type) {
  ir_broadcast(g, parameter, ir_shape(g, values));
  return ir_cast(g, parameter, type);
}

static ir_value centred_in(ir_graph *g, onnx_quantized x, tn_type type) {
  ir_value values = ir_cast(g, x.values, type);
  return x.zero ? ir_sub(g, values, fitted(g, x.zero, values, type)) : values;
}

ir_value onnx_centred(ir_graph *g, onnx_quantized x) { return centred_in(g, x, TN_TYPE_I32); }

ir_value onnx_dequantize(ir_graph *g, onnx_quantized x) {
  // The 8-bit and smaller floats are held as fp32.
  ir_value steps = centred_in(g, x, type_is_float(ir_type(g, x.values)) ? TN_TYPE_F32 : TN_TYPE_I32);
  steps = ir_cast(g, steps, TN_TYPE_F32);
  return x.scale ? ir_mul(g, steps, fitted(g, x.scale, steps, TN_TYPE_F32)) : steps;
}

static ir_value saturate_to(ir_graph *g, ir_value steps, ir_value zero, const onnx_element_info *info) {
  double span = ldexp(1, info->bits), low = type_is_signed(info->type) ? -span / 2 : 0;
  ir_value whole = add_optional(g, ir_unary(g, IR_ROUND, onnx_widen_half(g, steps)), zero);
  return ir_cast(g, onnx_clamp(g, whole, low, low + span - 1), info->type);
}

ir_value onnx_saturate(onnx_node *node, ir_value steps, ir_value zero, onnx_element element) {
  const onnx_element_info *info = onnx_element_describe(element);
  if (!type_is_integer(info->type) || info->bits > 16)
    return onnx_unsupported(node, "it quantises to %s, and only integers of up to 16 bits are supported",
                            info->name);
  return saturate_to(node->graph, steps, zero, info);
}

onnx_quantized onnx_quantize_dynamically(ir_graph *g, ir_value x) {
  ir_axes all = onnx_axes_from(0, ir_rank(g, x));
  ir_value low = with(g, IR_MIN, ir_reshape(g, ir_reduce(g, x, IR_COMBINE_MIN, all), SCALAR_SHAPE), 0);
  ir_value high = with(g, IR_MAX, ir_reshape(g, ir_reduce(g, x, IR_COMBINE_MAX, all), SCALAR_SHAPE), 0);
  ir_value scale = kept_or(g, ir_less(g, low, high), over(g, ir_sub(g, high, low), 255), 1);
  const onnx_element_info *bytes = onnx_element_describe(ONNX_UINT8);
  ir_value zero = saturate_to(g, ir_unary(g, IR_NEG, ir_div(g, low, scale)), IR_NONE, bytes);
  return (onnx_quantized){saturate_to(g, ir_div(g, x, scale), zero, bytes), scale, zero};
}

ir_value onnx_spread_blocks(ir_graph *g, ir_value x, int axis, int64_t block, int64_t size) {
  return ir_narrow(g, ir_repeat(g, x, axis, min_i64(block, max_i64(size, 1))), axis, 0, size);
}

// One for the tensor, one for each slice along the axis, or one for each block along it.
static ir_value spread(onnx_node *node, ir_value parameter, ir_value x, const char *name) {
  ir_graph *g = node->graph;
  if (ir_rank(g, parameter) == 0) return parameter;
  tn_shape shape = *ir_shape(g, x);
  int64_t block = onnx_size_attribute(node, "block_size", 0, 0);
  // Quantisers leave the axis of a bias at its default.
  int axis = shape.rank == 1 ? 0 : onnx_axis(node, "axis", 1, shape.rank);
  int64_t size = shape.dims[axis];
  if (block == 0) {
    onnx_require_shape(node, parameter, SHAPE(size), name);
    return ir_along(g, parameter, axis, shape.rank);
  }
  shape.dims[axis] = divide_up(size, block);
  onnx_require_shape(node, parameter, &shape, name);
  return onnx_spread_blocks(g, parameter, axis, block, size);
}

static onnx_quantized spread_input(onnx_node *node) {
  onnx_quantized x = onnx_quantized_input(node, 0, 1, 2);
  x.scale = spread(node, x.scale, x.values, "the scale");
  x.zero = spread(node, x.zero, x.values, "the zero point");
  return x;
}

// 0 stands for a type that is not given.
static tn_type optional_type(onnx_node *node, const char *name, tn_type fallback) {
  return onnx_int(node, name, 0) ? onnx_type(node, name, fallback) : fallback;
}

static void lower_quantize(onnx_node *node) {
  ir_graph *g = node->graph;
  onnx_quantized x = spread_input(node);
  int64_t element = onnx_int(node, "output_dtype", ONNX_UNDEFINED);
  if (x.zero) {
    onnx_require(node, !element || element == onnx_input_element(node, 2),
                 "output_dtype is not the zero point's type");
    element = onnx_input_element(node, 2);
  }
  if (!element) element = ONNX_UINT8;
  if (!onnx_require(node, element > 0 && element < ONNX_ELEMENT_COUNT, "output_dtype is no type")) return;
  tn_type precision = optional_type(node, "precision", ir_type(g, x.scale));
  if (!type_is_float(precision)) precision = TN_TYPE_F64;
  ir_value steps = ir_div(g, ir_cast(g, x.values, precision), ir_cast(g, x.scale, precision));
  onnx_output_widened(node, 0, onnx_saturate(node, steps, x.zero, (onnx_element)element),
                      (onnx_element)element);
}

// What makes a code of a signed integer.
static double code_bias(const ir_graph *g, ir_value x, int bits) {
  return type_is_signed(ir_type(g, x)) ? 1 << (bits - 1) : 0;
}

// Integers of 4 or 8 bits, each of which the reader has given a byte, as MatMulNBits has them.
static ir_value packed_codes(ir_graph *g, ir_value x, int bits) {
  ir_value codes = plus(g, ir_cast(g, x, TN_TYPE_U8), code_bias(g, x, bits));
  if (bits == 8) return codes;
  tn_shape shape = *ir_shape(g, x);
  shape.dims[shape.rank - 1] /= 2;
  ir_value pairs = ir_reshape(g, codes, SHAPE(shape_elements(&shape), 2));
  return ir_reshape(
      g, either(g, ir_narrow(g, pairs, 1, 0, 1), with(g, IR_SHIFT_LEFT, ir_narrow(g, pairs, 1, 1, 1), 4)),
      &shape);
}

// A matrix of weights in blocks, in the form that units keep packed. IR_NONE for anything else.
static ir_value dequantize_weights(onnx_node *node, tn_type type) {
  ir_graph *g = node->graph;
  onnx_quantized x = onnx_quantized_input(node, 0, 1, 2);
  int64_t block = onnx_int(node, "block_size", 0);
  if (onnx_failed(node) || block < 2 || block % 2 || ir_rank(g, x.values) != 2 || ir_rank(g, x.scale) != 2 ||
      (x.zero && (ir_rank(g, x.zero) != 2 || ir_type(g, x.zero) != ir_type(g, x.values))) ||
      !ir_at(g, x.values)->is_constant || !type_is_integer(ir_type(g, x.values)))
    return IR_NONE;
  int bits = onnx_element_describe(onnx_input_element(node, 0))->bits, axis = onnx_axis(node, "axis", 1, 2);
  int64_t depth = ir_dim(g, x.values, axis);
  if ((bits != 4 && bits != 8) || depth % block) return IR_NONE;
  double bias = code_bias(g, x.values, bits);
  ir_value zero = x.zero ? plus(g, ir_cast(g, x.zero, TN_TYPE_I32), bias)
                         : ir_full(g, TN_TYPE_F32, ir_shape(g, x.scale), bias);
  ir_value codes = onnx_unpack_bits(g, packed_codes(g, ir_move_axis(g, x.values, axis, 1), bits), bits);
  onnx_quantized lines = {ir_cast(g, codes, TN_TYPE_F32),
                          onnx_spread_blocks(g, ir_move_axis(g, x.scale, axis, 1), 1, block, depth),
                          onnx_spread_blocks(g, ir_move_axis(g, zero, axis, 1), 1, block, depth)};
  return ir_move_axis(g, ir_cast(g, onnx_dequantize(g, lines), type), 1, axis);
}

static void lower_dequantize(onnx_node *node) {
  ir_graph *g = node->graph;
  onnx_quantized x = spread_input(node);
  tn_type type = optional_type(node, "output_dtype", ir_type(g, x.scale));
  ir_value weights = dequantize_weights(node, type);
  onnx_output(node, 0, weights ? weights : ir_cast(g, onnx_dequantize(g, x), type));
}

static void lower_dynamic_quantize(onnx_node *node) {
  onnx_quantized y = onnx_quantize_dynamically(node->graph, onnx_input(node, 0));
  onnx_output(node, 0, y.values);
  onnx_output(node, 1, y.scale);
  onnx_output(node, 2, y.zero);
}

static int code_bits(onnx_node *node) {
  int64_t bits = onnx_int(node, "bits", 4);
  if (bits == 2 || bits == 4 || bits == 8) return (int)bits;
  onnx_unsupported(node, "bits is %" PRId64 ", and only 2, 4 and 8 are supported", bits);
  return 8;
}

// The weights as [N, K].
static ir_value block_weights(onnx_node *node, int64_t n, int64_t k) {
  ir_graph *g = node->graph;
  int bits = code_bits(node);
  int64_t block = onnx_size_attribute(node, "block_size", 0, 1), blocks = divide_up(k, block);
  onnx_require(node, block * bits % 8 == 0, "a block of %" PRId64 " codes does not fill whole bytes", block);
  ir_value zero = onnx_optional_input(node, 3), groups = onnx_optional_input(node, 4);
  ir_value codes = ir_reshape(g, onnx_input(node, 1), SHAPE(n, blocks * (block * bits / 8)));
  codes = ir_cast(g, ir_narrow(g, onnx_unpack_bits(g, codes, bits), 1, 0, k), TN_TYPE_F32);
  if (!zero) zero = ir_full(g, TN_TYPE_F32, SHAPE(n, blocks), 1 << (bits - 1));
  if (ir_type(g, zero) == TN_TYPE_U8)
    zero = ir_narrow(g, onnx_unpack_bits(g, ir_reshape(g, zero, SHAPE(n, divide_up(blocks * bits, 8))), bits),
                     1, 0, blocks);
  ir_value parameters[] = {onnx_input(node, 2), zero};
  for (int i = 0; i < 2; i++) {
    ir_value table = ir_reshape(g, parameters[i], SHAPE(n, blocks));
    parameters[i] = groups ? ir_take(g, table, ir_narrow(g, groups, 0, 0, k), 1)
                           : onnx_spread_blocks(g, table, 1, block, k);
  }
  return onnx_dequantize(g, (onnx_quantized){codes, parameters[0], parameters[1]});
}

// accuracy_level is the least that the model accepts, so the input's own type always meets it.
static void lower_matmul_n_bits(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value a = onnx_input(node, 0), bias = onnx_optional_input(node, 5);
  int64_t n = onnx_size_attribute(node, "N", 0, 1), k = onnx_size_attribute(node, "K", 0, 1);
  if (onnx_flag(node, "weight_prepacked", false))
    onnx_unsupported(node, "weight_prepacked is set: the weights are in another runtime's private layout");
  onnx_require_shape(node, bias, SHAPE(n), "bias");
  ir_value weights = ir_swap_axes(g, ir_cast(g, block_weights(node, n, k), ir_type(g, a)), 0, 1);
  onnx_output(node, 0, add_optional(g, onnx_matmul(node, a, weights), bias));
}

// The rows of a table that has an element for each block.
static ir_value take_spread(ir_graph *g, ir_value table, ir_value indices, int axis, int blocked,
                            int64_t block, int64_t size) {
  if (axis == blocked) return ir_take(g, onnx_spread_blocks(g, table, blocked, block, size), indices, axis);
  int moved = blocked > axis ? blocked + ir_rank(g, indices) - 1 : blocked;
  return onnx_spread_blocks(g, ir_take(g, table, indices, axis), moved, block, size);
}

static ir_value take_codes(onnx_node *node, ir_value indices, int axis, int bits) {
  ir_graph *g = node->graph;
  ir_value data = onnx_input(node, 0);
  onnx_element element = onnx_input_element(node, 0);
  bool keeps_lines = axis < ir_rank(g, data) - 1;
  if (element == ONNX_UINT8)
    return keeps_lines ? onnx_unpack_bits(g, ir_take(g, data, indices, axis), bits)
                       : ir_take(g, ir_cast(g, onnx_unpack_bits(g, data, bits), TN_TYPE_U8), indices, axis);
  if (onnx_element_describe(element)->bits != 4 || !ir_at(g, data)->is_constant || !keeps_lines ||
      ir_dim(g, data, -1) % 2)
    return ir_take(g, data, indices, axis);
  return plus(g, onnx_unpack_bits(g, ir_take(g, packed_codes(g, data, 4), indices, axis), 4),
              -code_bias(g, data, 4));
}

// An index that is out of range gives zeros. The rows are gathered first, so the table stays quantised.
static void lower_gather_block_quantized(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value data = onnx_input(node, 0), indices = onnx_input(node, 1), scale = onnx_input(node, 2);
  ir_value zero = onnx_optional_input(node, 3);
  int rank = ir_rank(g, data), bits = code_bits(node);
  int axis = onnx_axis(node, "gather_axis", 0, rank), blocked = onnx_axis(node, "quantize_axis", 1, rank);
  int64_t block = onnx_size_attribute(node, "block_size", 128, 1);
  if (type_is_float(ir_type(g, data))) onnx_unsupported(node, "tables of floats are not supported");
  if (onnx_input_element(node, 0) == ONNX_UINT8) {
    data = ir_cast(g, onnx_unpack_bits(g, data, bits), TN_TYPE_U8);
    zero = zero ? ir_narrow(g, ir_cast(g, onnx_unpack_bits(g, zero, bits), TN_TYPE_U8), -1, 0,
                            ir_dim(g, scale, -1))
                : ir_full(g, TN_TYPE_U8, ir_shape(g, scale), 1 << (bits - 1));
  }
  tn_shape blocks = *ir_shape(g, data);
  int64_t size = blocks.dims[blocked];
  double count = (double)blocks.dims[axis];
  blocks.dims[blocked] = divide_up(size, block);
  onnx_require_shape(node, scale, &blocks, "scales");
  if (!onnx_require_shape(node, zero, &blocks, "zero_points")) return;

  ir_value sound = within(g, indices, -count, count - 1);
  indices = kept_or(g, sound, indices, 0);
  onnx_quantized rows = {take_codes(node, indices, axis, bits),
                         take_spread(g, scale, indices, axis, blocked, block, size),
                         zero ? take_spread(g, zero, indices, axis, blocked, block, size) : IR_NONE};
  for (int i = axis + 1; i < rank; i++) sound = ir_unsqueeze(g, sound, ir_rank(g, sound));
  onnx_output(node, 0, ir_cast(g, kept_or(g, sound, onnx_dequantize(g, rows), 0), ir_type(g, scale)));
}

static const onnx_operator operators[] = {
    {"DequantizeLinear", lower_dequantize, 10, 3, "axis block_size output_dtype"},
    {"DynamicQuantizeLinear", lower_dynamic_quantize, 11, 1},
    {"QuantizeLinear", lower_quantize, 10, 3, "axis block_size output_dtype precision saturate"},
    {"com.microsoft.DequantizeLinear", lower_dequantize, 1, 3, "axis"},
    {"com.microsoft.GatherBlockQuantized", lower_gather_block_quantized, 1, 4,
     "bits block_size gather_axis quantize_axis"},
    {"com.microsoft.MatMulNBits", lower_matmul_n_bits, 1, 6,
     "K N accuracy_level bits block_size weight_prepacked"},
    {"com.microsoft.QuantizeLinear", lower_quantize, 1, 3, "axis"},
};
ONNX_DEFINE_FAMILY(quantize, operators);
