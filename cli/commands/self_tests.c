// Most sizes are odd, since a driver's faults show at the edges of tiles.
#include "commands/self_tests.h"
#include "support/job.h"

#include <math.h>

#define FULL_TOLERANCE 1e-4

// Floats lie between -0.5 and 0.5.
static array seeded(tn_type type, const tn_shape *shape, uint64_t seed) {
  array values = array_random(type, shape, seed);
  for (size_t i = 0; is_float(type) && i < array_count(&values); i++)
    array_set(&values, i, array_get(&values, i) - 0.5);
  return values;
}

static tn_value typed_input(test_graph *t, tn_type type, const tn_shape *shape) {
  size_t index = t->input_count++;
  t->inputs[index] = seeded(type, shape, index + 1);
  return tn_input(t->g, text_of("x%zu", index), type, shape);
}

static tn_value input(test_graph *t, const tn_shape *shape) { return typed_input(t, TN_TYPE_F32, shape); }

static tn_value typed_weights(test_graph *t, tn_type type, const tn_shape *shape) {
  array values = seeded(type, shape, MOST_TEST_INPUTS + 1);
  tn_value constant = tn_constant(t->g, type, shape, values.data);
  array_free(&values);
  return constant;
}

static tn_value weights(test_graph *t, const tn_shape *shape) { return typed_weights(t, TN_TYPE_F32, shape); }

// An input of `count` positions below `size`, with repeats.
static tn_value positions(test_graph *t, int64_t count, int64_t size) {
  tn_value x = typed_input(t, TN_TYPE_I32, TN_SHAPE(count, 1));
  for (int64_t i = 0; i < count; i++)
    array_set(&t->inputs[t->input_count - 1], (size_t)i, (double)(i * i % size));
  return x;
}

static tn_value times(test_graph *t, tn_value x, double factor) {
  return tn_mul(t->g, x, tn_scalar_like(t->g, x, factor));
}

static tn_value operate(test_graph *t, tn_operator_desc desc, const tn_value *operands, size_t count) {
  desc.struct_size = sizeof desc;
  return tn_operator(t->g, &desc, operands, count, NULL);
}

static tn_value functions(test_graph *t) {
  tn_graph *g = t->g;
  tn_value x = times(t, input(t, TN_SHAPE(37, 53)), 8), waves = tn_add(g, tn_sin(g, x), tn_erf(g, x));
  return tn_add(g, tn_mul(g, waves, tn_tanh(g, x)), tn_log1p(g, tn_exp(g, x)));
}

static tn_value special_numbers(test_graph *t) {
  tn_value x = input(t, TN_SHAPE(65));
  const double specials[] = {NAN, INFINITY, -INFINITY, 0};
  for (size_t i = 0; i < COUNT_OF(specials); i++) array_set(t->inputs, 7 * i, specials[i]);
  return tn_maximum(t->g, tn_sub(t->g, times(t, x, 2), x), tn_scalar_like(t->g, x, -0.25));
}

static tn_value long_integers(test_graph *t) {
  tn_value x = tn_cast(t->g, positions(t, 201, 199), TN_TYPE_I64);
  return tn_div(t->g, times(t, x, -123456789012), tn_add(t->g, x, tn_scalar_like(t->g, x, 7)));
}

static tn_value doubles(test_graph *t) {
  tn_value x = typed_input(t, TN_TYPE_F64, TN_SHAPE(301));
  return tn_sqrt(t->g, tn_exp(t->g, x));
}

static tn_value views(test_graph *t) {
  tn_value padded = tn_pad(t->g, input(t, TN_SHAPE(19, 7, 11)), 2, 3, 2, TN_EDGE_REFLECT, 0);
  return tn_take(t->g, tn_transpose(t->g, padded, NULL, 0), positions(t, 9, 16), 0);
}

static tn_value reduction(test_graph *t) {
  return tn_reduce(t->g, input(t, TN_SHAPE(13, 4099)), TN_REDUCE_SUM, &(int64_t){1}, 1, false);
}

static tn_value pool(test_graph *t) {
  return tn_max_pool(t->g, input(t, TN_SHAPE(1, 5, 23, 19)), TN_SHAPE(3, 3), NULL);
}
static tn_value softmax(test_graph *t) {
  return tn_softmax(t->g, times(t, input(t, TN_SHAPE(11, 1001)), 8), -1);
}

static tn_value normalisation(test_graph *t) {
  return tn_layer_norm(t->g, input(t, TN_SHAPE(11, 389)), weights(t, TN_SHAPE(389)), TN_NO_VALUE, 1e-5);
}

static tn_value scan(test_graph *t) {
  tn_value operands[] = {input(t, TN_SHAPE(3, 1501)), tn_scalar(t->g, TN_TYPE_I32, 1)};
  return operate(t, (tn_operator_desc){.name = "CumSum"}, operands, COUNT_OF(operands));
}

static tn_value sort(test_graph *t) {
  tn_value operands[] = {input(t, TN_SHAPE(3, 301)), tn_full(t->g, TN_TYPE_I64, TN_SHAPE(1), 150)};
  return operate(t, (tn_operator_desc){.name = "TopK", .output_count = 2}, operands, COUNT_OF(operands));
}

static tn_value scatter(test_graph *t) {
  tn_value x = input(t, TN_SHAPE(31, 5)), places = positions(t, 45, 31);
  return tn_scatter(t->g, x, places, input(t, TN_SHAPE(45, 5)), 0, TN_REDUCE_SUM);
}

static tn_value suppression(test_graph *t) {
  tn_value boxes = input(t, TN_SHAPE(1, 61, 4));
  tn_value operands[] = {boxes, input(t, TN_SHAPE(1, 2, 61)), tn_scalar(t->g, TN_TYPE_I64, 20),
                         tn_scalar(t->g, TN_TYPE_F32, 0.3)};
  return operate(t, (tn_operator_desc){.name = "NonMaxSuppression"}, operands, COUNT_OF(operands));
}

static tn_value product(test_graph *t) {
  return tn_relu(t->g, tn_matmul(t->g, input(t, TN_SHAPE(75, 136)), weights(t, TN_SHAPE(136, 83))));
}

static tn_value long_product(test_graph *t) {
  return tn_matmul(t->g, input(t, TN_SHAPE(257, 520)), weights(t, TN_SHAPE(520, 264)));
}

static tn_value paired_product(test_graph *t) { return tn_cast(t->g, long_product(t), TN_TYPE_F16); }

static tn_value row_product(test_graph *t) {
  return tn_matmul(t->g, input(t, TN_SHAPE(1, 515)), weights(t, TN_SHAPE(515, 131)));
}

static tn_value byte_product(test_graph *t) {
  tn_value operands[] = {typed_input(t, TN_TYPE_I8, TN_SHAPE(75, 160)),
                         typed_weights(t, TN_TYPE_I8, TN_SHAPE(160, 83))};
  return operate(t, (tn_operator_desc){.name = "MatMulInteger"}, operands, COUNT_OF(operands));
}

static tn_value nibble_product(test_graph *t) {
  const tn_attribute sizes[] = {TN_INT_ATTRIBUTE("K", 256), TN_INT_ATTRIBUTE("N", 75),
                                TN_INT_ATTRIBUTE("bits", 4), TN_INT_ATTRIBUTE("block_size", 32)};
  tn_value operands[] = {input(t, TN_SHAPE(1, 256)), typed_weights(t, TN_TYPE_U8, TN_SHAPE(75, 8, 16)),
                         weights(t, TN_SHAPE(75, 8))};
  return operate(t, (tn_operator_desc){0, "MatMulNBits", "com.microsoft", 1, sizes, COUNT_OF(sizes)},
                 operands, COUNT_OF(operands));
}

static tn_value convolve(test_graph *t, int64_t stride, int64_t groups) {
  tn_conv_desc desc = {sizeof desc, .window = {.stride = {stride, stride}, .same = true}, groups};
  return tn_conv(t->g, input(t, TN_SHAPE(1, 32, 27, 35)), weights(t, TN_SHAPE(32, 32 / groups, 3, 3)), &desc);
}

static tn_value convolution(test_graph *t) { return convolve(t, 1, 1); }
static tn_value strided_convolution(test_graph *t) { return convolve(t, 2, 1); }
static tn_value depthwise_convolution(test_graph *t) { return convolve(t, 1, 32); }

static tn_value attention(test_graph *t) {
  const tn_shape *shape = TN_SHAPE(2, 77, 32);
  tn_value queries = times(t, input(t, shape), 8), keys = input(t, shape);
  return tn_attention(t->g, queries, keys, input(t, shape), TN_DESC(tn_attention_desc, .causal = true));
}

static tn_value branch(test_graph *t) {
  tn_graph *g = t->g;
  tn_value x = input(t, TN_SHAPE(129));
  tn_if(g, tn_less(g, tn_sum(g, tn_abs(g, x)), tn_scalar_like(g, x, 1)));
  tn_value y = tn_neg(g, x);
  tn_else(g, &y, 1);
  y = tn_exp(g, x);
  tn_end_if(g, &y, 1);
  return y;
}

// The data ends it, after a few trips.
static tn_value loop_over(test_graph *t, int64_t size) {
  tn_graph *g = t->g;
  tn_value x = tn_abs(g, input(t, TN_SHAPE(size)));
  tn_do(g, 20, &x, 1);
  x = times(t, x, 1.5);
  tn_end_loop(g, tn_less(g, tn_mean(g, x), tn_scalar_like(g, x, 2.3)), &x, 1);
  return x;
}

static tn_value small_loop(test_graph *t) { return loop_over(t, 65); }
static tn_value large_loop(test_graph *t) { return loop_over(t, 70001); }

// The first product passes fp16's range, which the device must notice.
static tn_value overflow(test_graph *t) {
  tn_value large = tn_matmul(t->g, times(t, input(t, TN_SHAPE(40, 64)), 4e5), weights(t, TN_SHAPE(64, 64)));
  return tn_matmul(t->g, tn_relu(t->g, large), weights(t, TN_SHAPE(64, 24)));
}

#define IN_FP32 TN_UNIT_GPU, TN_PRECISION_FP32, FULL_TOLERANCE
#define EXACTLY(unit) unit, TN_PRECISION_MODEL, 0
#define IN_FP16(unit) unit, TN_PRECISION_FP16, HALF_TOLERANCE, TN_TYPE_F16

const self_test self_tests[] = {
    {"functions", functions, IN_FP32},
    {"infinities and NaN", special_numbers, EXACTLY(TN_UNIT_GPU)},
    {"int64", long_integers, EXACTLY(TN_UNIT_GPU), TN_TYPE_I64},
    {"fp64", doubles, TN_UNIT_GPU, TN_PRECISION_MODEL, 1e-12, TN_TYPE_F64},
    {"views", views, EXACTLY(TN_UNIT_GPU)},
    {"reduction", reduction, IN_FP32},
    {"pool", pool, EXACTLY(TN_UNIT_GPU)},
    {"softmax", softmax, IN_FP32},
    {"normalisation", normalisation, IN_FP32},
    {"scan", scan, IN_FP32},
    {"sort", sort, EXACTLY(TN_UNIT_GPU)},
    {"scatter", scatter, IN_FP32},
    {"suppression", suppression, EXACTLY(TN_UNIT_GPU), TN_TYPE_I64},
    {"branch", branch, IN_FP32, TN_TYPE_BOOL},
    {"small loop", small_loop, IN_FP32, TN_TYPE_BOOL},
    {"large loop", large_loop, IN_FP32, TN_TYPE_BOOL},
    {"product", product, IN_FP32},
    {"product of a row", row_product, IN_FP32},
    {"convolution", convolution, IN_FP32},
    {"depthwise convolution", depthwise_convolution, IN_FP32},
    {"attention", attention, IN_FP32},
    {"fp16 product", product, IN_FP16(TN_UNIT_GPU)},
    {"large fp16 product", paired_product, IN_FP16(TN_UNIT_GPU)},
    {"fp16 overflow", overflow, IN_FP16(TN_UNIT_GPU)},
    {"int8 product", byte_product, EXACTLY(TN_UNIT_GPU), TN_TYPE_I8},
    {"4-bit product", nibble_product, IN_FP32, TN_TYPE_U8},
    {"fp32 product", long_product, TN_UNIT_MATRIX, TN_PRECISION_MODEL, FULL_TOLERANCE},
    {"fp16 product", product, IN_FP16(TN_UNIT_MATRIX)},
    {"fp16 convolution", convolution, IN_FP16(TN_UNIT_MATRIX)},
    {"fp16 strided convolution", strided_convolution, IN_FP16(TN_UNIT_MATRIX)},
    {"fp16 attention", attention, IN_FP16(TN_UNIT_MATRIX)},
    {"fp16 overflow", overflow, IN_FP16(TN_UNIT_MATRIX)},
    {"int8 product", byte_product, EXACTLY(TN_UNIT_MATRIX), TN_TYPE_I8},
};

const size_t self_test_count = COUNT_OF(self_tests);
