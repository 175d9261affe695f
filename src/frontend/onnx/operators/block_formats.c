// DequantizePacked: the block formats of GGUF files. A decoder takes uint8 [blocks, bytes], and gives fp32
// [blocks, elements]. The formats that need a large codebook are left out.
#include "frontend/onnx/operators/terms.h"

#include "base/type.h"

#include <string.h>

// The int32 fields of `bits` bits in `size` bytes. Each run of `run` bytes gives all its lowest fields first.
static ir_value fields(ir_graph *g, ir_value blocks, int at, int size, int bits, int run) {
  int64_t count = ir_dim(g, blocks, 0);
  ir_value codes = onnx_unpack_bits(g, ir_narrow(g, blocks, 1, at, size), bits);
  codes = ir_swap_axes(g, ir_reshape(g, codes, SHAPE(count, size / run, run, 8 / bits)), 2, 3);
  return ir_reshape(g, codes, SHAPE(count, size * 8 / bits));
}

static ir_value bytes(ir_graph *g, ir_value blocks, int at, int size) {
  return ir_cast(g, ir_narrow(g, blocks, 1, at, size), TN_TYPE_I32);
}

static ir_value signed_bytes(ir_graph *g, ir_value blocks, int at, int size) {
  return ir_bitcast(g, ir_narrow(g, blocks, 1, at, size), TN_TYPE_I8);
}

static ir_value with_high(ir_graph *g, ir_value low, ir_value high, int shift) {
  return either(g, low, with(g, IR_SHIFT_LEFT, high, shift));
}

static ir_value word(ir_graph *g, ir_value blocks, int at) {
  return with_high(g, bytes(g, blocks, at, 1), bytes(g, blocks, at + 1, 1), 8);
}

static ir_value half(ir_graph *g, ir_value blocks, int at) {
  return ir_cast(g, ir_bitcast(g, ir_cast(g, word(g, blocks, at), TN_TYPE_U16), TN_TYPE_F16), TN_TYPE_F32);
}

static ir_value spread(ir_graph *g, ir_value scales, ir_value codes) {
  return ir_repeat(g, scales, 1, ir_dim(g, codes, 1) / ir_dim(g, scales, 1));
}

// Each scale serves an equal share of the codes.
static ir_value scaled(ir_graph *g, ir_value scales, ir_value codes) {
  return ir_mul(g, spread(g, scales, codes), ir_cast(g, codes, TN_TYPE_F32));
}

static ir_value look_up(ir_graph *g, const int8_t table[16], ir_value codes) {
  return ir_take(g, ir_constant(g, TN_TYPE_I8, SHAPE(16), table), codes, 0);
}

static const int8_t nonlinear_levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                            1,    13,   25,  38,  53,  69,  89,  113};
static const int8_t doubled_fp4[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

static ir_value nibbles(ir_graph *g, ir_value b, int at) { return fields(g, b, at, 16, 4, 16); }

static ir_value five_bits(ir_graph *g, ir_value b, int at) {
  return with_high(g, nibbles(g, b, at + 4), fields(g, b, at, 4, 1, 1), 4);
}

static ir_value q1_0(ir_graph *g, ir_value b) {
  return scaled(g, half(g, b, 0), plus(g, times(g, fields(g, b, 2, 16, 1, 1), 2), -1));
}

static ir_value q2_0(ir_graph *g, ir_value b) {
  return scaled(g, half(g, b, 0), plus(g, fields(g, b, 2, 16, 2, 1), -1));
}

static ir_value q4_0(ir_graph *g, ir_value b) {
  return scaled(g, half(g, b, 0), plus(g, nibbles(g, b, 2), -8));
}

static ir_value q4_1(ir_graph *g, ir_value b) {
  return ir_add(g, scaled(g, half(g, b, 0), nibbles(g, b, 4)), half(g, b, 2));
}

static ir_value q5_0(ir_graph *g, ir_value b) {
  return scaled(g, half(g, b, 0), plus(g, five_bits(g, b, 2), -16));
}

static ir_value q5_1(ir_graph *g, ir_value b) {
  return ir_add(g, scaled(g, half(g, b, 0), five_bits(g, b, 4)), half(g, b, 2));
}

static ir_value q8_0(ir_graph *g, ir_value b) { return scaled(g, half(g, b, 0), signed_bytes(g, b, 2, 32)); }

static ir_value q8_1(ir_graph *g, ir_value b) { return scaled(g, half(g, b, 0), signed_bytes(g, b, 4, 32)); }

// Two halves at `at` scale the scales and the minimums of the sub-blocks.
static ir_value with_minimums(ir_graph *g, ir_value b, int at, ir_value scales, ir_value minimums,
                              ir_value codes) {
  return ir_sub(g, scaled(g, scaled(g, half(g, b, at), scales), codes),
                spread(g, scaled(g, half(g, b, at + 2), minimums), codes));
}

static ir_value q2_k(ir_graph *g, ir_value b) {
  ir_value pairs = bytes(g, b, 0, 16);
  return with_minimums(g, b, 80, with(g, IR_AND, pairs, 15), with(g, IR_SHIFT_RIGHT, pairs, 4),
                       fields(g, b, 16, 64, 2, 32));
}

static ir_value q3_k(ir_graph *g, ir_value b) {
  ir_value scales = with_high(g, fields(g, b, 96, 8, 4, 8), fields(g, b, 104, 4, 2, 4), 4);
  ir_value codes = with_high(g, fields(g, b, 32, 64, 2, 32), fields(g, b, 0, 32, 1, 32), 2);
  return scaled(g, scaled(g, half(g, b, 108), plus(g, scales, -32)), plus(g, codes, -4));
}

// Eight scales and eight minimums of six bits, in twelve bytes.
static ir_value with_six_bit_scales(ir_graph *g, ir_value b, ir_value codes) {
  ir_value lists[2], low = fields(g, b, 12, 4, 4, 4);
  for (int i = 0; i < 2; i++) {
    ir_value first = bytes(g, b, 4 + 4 * i, 4);
    ir_value last = with_high(g, ir_narrow(g, low, 1, 4 * i, 4), with(g, IR_SHIFT_RIGHT, first, 6), 4);
    lists[i] = joined(g, with(g, IR_AND, first, 63), last, 1);
  }
  return with_minimums(g, b, 0, lists[0], lists[1], codes);
}

static ir_value q4_k(ir_graph *g, ir_value b) {
  return with_six_bit_scales(g, b, fields(g, b, 16, 128, 4, 32));
}

static ir_value q5_k(ir_graph *g, ir_value b) {
  return with_six_bit_scales(g, b,
                             with_high(g, fields(g, b, 48, 128, 4, 32), fields(g, b, 16, 32, 1, 32), 4));
}

static ir_value q6_k(ir_graph *g, ir_value b) {
  ir_value codes = with_high(g, fields(g, b, 0, 128, 4, 64), fields(g, b, 128, 64, 2, 32), 4);
  return scaled(g, scaled(g, half(g, b, 208), signed_bytes(g, b, 192, 16)), plus(g, codes, -32));
}

static ir_value q8_k(ir_graph *g, ir_value b) {
  ir_value scale = ir_bitcast(g, with_high(g, word(g, b, 0), word(g, b, 2), 16), TN_TYPE_F32);
  return scaled(g, scale, signed_bytes(g, b, 4, 256));
}

static ir_value iq4_nl(ir_graph *g, ir_value b) {
  return scaled(g, half(g, b, 0), look_up(g, nonlinear_levels, nibbles(g, b, 2)));
}

static ir_value iq4_xs(ir_graph *g, ir_value b) {
  ir_value scales = plus(g, with_high(g, fields(g, b, 4, 4, 4, 1), fields(g, b, 2, 2, 2, 1), 4), -32);
  return scaled(g, scaled(g, half(g, b, 0), scales),
                look_up(g, nonlinear_levels, fields(g, b, 8, 128, 4, 16)));
}

// A byte holds a fraction of 256 whose first digits in base 3 are the codes.
static ir_value trits(ir_graph *g, ir_value b, int at, int size, int digits) {
  ir_value powers = ir_constant(g, TN_TYPE_I32, SHAPE(digits, 1), (int32_t[]){1, 3, 9, 27, 81});
  ir_value fractions = with(g, IR_AND, ir_mul(g, ir_unsqueeze(g, bytes(g, b, at, size), 1), powers), 255);
  return ir_reshape(g, with(g, IR_SHIFT_RIGHT, times(g, fractions, 3), 8),
                    SHAPE(ir_dim(g, b, 0), digits * size));
}

static ir_value tq1_0(ir_graph *g, ir_value b) {
  ir_value parts[] = {trits(g, b, 0, 32, 5), trits(g, b, 32, 16, 5), trits(g, b, 48, 4, 4)};
  return scaled(g, half(g, b, 52), plus(g, ir_concat(g, parts, 3, 1), -1));
}

static ir_value tq2_0(ir_graph *g, ir_value b) {
  return scaled(g, half(g, b, 64), plus(g, fields(g, b, 0, 64, 2, 32), -1));
}

// The scale is 2^(e - 128), which is subnormal for the two lowest.
static ir_value mxfp4(ir_graph *g, ir_value b) {
  ir_value e = bytes(g, b, 0, 1);
  ir_value bits = ir_select(g, with(g, IR_LESS, e, 2), with(g, IR_SHIFT_LEFT, plus(g, e, 1), 21),
                            with(g, IR_SHIFT_LEFT, plus(g, e, -1), 23));
  return scaled(g, ir_bitcast(g, bits, TN_TYPE_F32), look_up(g, doubled_fp4, nibbles(g, b, 1)));
}

// The scales are halves of unsigned E4M3 floats, whose NaN reads as 0.
static ir_value nvfp4(ir_graph *g, ir_value b) {
  ir_value e = bytes(g, b, 0, 4), exponent = with(g, IR_AND, with(g, IR_SHIFT_RIGHT, e, 3), 15),
           mantissa = with(g, IR_AND, e, 7);
  ir_value normal = ir_binary(g, IR_SHIFT_LEFT, plus(g, mantissa, 8), plus(g, exponent, -1));
  ir_value steps = ir_select(g, with(g, IR_EQUAL, exponent, 0), mantissa, normal);
  steps = kept_or(g, ir_unary(g, IR_NOT, with(g, IR_EQUAL, e, 127)), steps, 0);
  return scaled(g, times(g, ir_cast(g, steps, TN_TYPE_F32), 0x1p-10),
                look_up(g, doubled_fp4, fields(g, b, 4, 32, 4, 8)));
}

typedef struct block_format {
  const char *name;
  int elements, bytes;
  ir_value (*decode)(ir_graph *g, ir_value blocks);
} block_format;

static const block_format formats[] = {
    {"gguf:q1_0", 128, 18, q1_0},      {"gguf:q2_0", 64, 18, q2_0},    {"gguf:q4_0", 32, 18, q4_0},
    {"gguf:q4_1", 32, 20, q4_1},       {"gguf:q5_0", 32, 22, q5_0},    {"gguf:q5_1", 32, 24, q5_1},
    {"gguf:q8_0", 32, 34, q8_0},       {"gguf:q8_1", 32, 36, q8_1},    {"gguf:q2_k", 256, 84, q2_k},
    {"gguf:q3_k", 256, 110, q3_k},     {"gguf:q4_k", 256, 144, q4_k},  {"gguf:q5_k", 256, 176, q5_k},
    {"gguf:q6_k", 256, 210, q6_k},     {"gguf:q8_k", 256, 292, q8_k},  {"gguf:iq4_nl", 32, 18, iq4_nl},
    {"gguf:iq4_xs", 256, 136, iq4_xs}, {"gguf:tq1_0", 256, 54, tq1_0}, {"gguf:tq2_0", 256, 66, tq2_0},
    {"gguf:mxfp4", 32, 17, mxfp4},     {"gguf:nvfp4", 64, 36, nvfp4},
};

static void lower_dequantize_packed(onnx_node *node) {
  ir_graph *g = node->graph;
  onnx_require_attribute(node, "format");
  const char *name = onnx_string(node, "format", "");
  const block_format *format = NULL;
  for (size_t i = 0; i < COUNT_OF(formats); i++)
    if (strcmp(formats[i].name, name) == 0) format = &formats[i];
  if (!format) {
    onnx_unsupported(node, "the format \"%.60s\" is not supported", name);
    return;
  }
  ir_value x = onnx_input(node, 0);
  tn_shape shape = onnx_shape_of(node, onnx_ints(node, "shape"));
  tn_type type = onnx_type(node, "output_dtype", TN_TYPE_F32);
  int64_t blocks = ir_elements(g, ir_full(g, type, &shape, 0)) / format->elements;
  onnx_require(node, ir_type(g, x) == TN_TYPE_U8 && type_is_float(type), "it decodes uint8 to floats");
  onnx_require(node, shape.rank > 0 && shape.dims[shape.rank - 1] % format->elements == 0,
               "the shape's last size must be a multiple of %d", format->elements);
  if (!onnx_require_shape(node, x, SHAPE(onnx_size_product(node, blocks, format->bytes)), "x")) return;
  ir_value y = format->decode(g, ir_reshape(g, x, SHAPE(blocks, format->bytes)));
  onnx_output(node, 0, ir_cast(g, ir_reshape(g, y, &shape), type));
}

static const onnx_operator operators[] = {
    {"DequantizePacked", lower_dequantize_packed, 29, 1, "format output_dtype shape"},
};
ONNX_DEFINE_FAMILY(block_formats, operators);
