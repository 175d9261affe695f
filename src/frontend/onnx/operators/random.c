// Random draws. Each element's bits are a function of its index and a key, so a draw is an ordinary map. The
// key is the node's seed, which gives the same draw in every run, or else the run's seed and the node's
// number.
#include "frontend/onnx/operators/random.h"

#include "base/type.h"
#include "frontend/onnx/binding.h"
#include "frontend/onnx/operators/terms.h"

#include <math.h>
#include <string.h>

#define TWO_PI 6.28318530717958647692

// Two uint32 values.
typedef struct word_pair {
  ir_value words[2];
} word_pair;

// Threefry-2x32 with 13 rounds, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
static word_pair threefry(ir_graph *g, word_pair counter, word_pair key) {
  static const int rotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  ir_value parity = with(g, IR_XOR, ir_binary(g, IR_XOR, key.words[0], key.words[1]), 0x1BD11BDA);
  ir_value schedule[] = {key.words[0], key.words[1], parity};
  ir_value a = counter.words[0], b = counter.words[1];
  for (int round = 0; round < 13; round++) {
    if (round % 4 == 0) {
      int injection = round / 4;
      a = ir_add(g, a, schedule[injection % 3]);
      b = ir_add(g, b, plus(g, schedule[(injection + 1) % 3], injection));
    }
    int rotation = rotations[round % 8];
    a = ir_add(g, a, b);
    b = either(g, with(g, IR_SHIFT_LEFT, b, rotation), with(g, IR_SHIFT_RIGHT, b, 32 - rotation));
    b = ir_binary(g, IR_XOR, b, a);
  }
  return (word_pair){{a, b}};
}

// Differs from trip to trip of the loops around the node.
static ir_value mixed_with_trips(onnx_node *node, uint32_t number) {
  ir_graph *g = node->graph;
  ir_value word = ir_integer(g, TN_TYPE_U32, number);
  for (const onnx_trip_link *trip = node->binding->lowering->trips; trip; trip = trip->outer)
    word = ir_add(g, times(g, word, 0x9E3779B1), times(g, ir_cast(g, trip->number, TN_TYPE_U32), 0x85EBCA6B));
  return word;
}

static word_pair unseeded_key(onnx_node *node) {
  ir_graph *g = node->graph;
  const lowering *l = node->binding->lowering;
  if (!l->depth) return (word_pair){{ir_seed(g), ir_integer(g, TN_TYPE_U32, g->current_layer)}};
  hash128 identity = hash_string((hash128){l->outer_layer}, node->binding->step->name);
  return (word_pair){{l->outer_seed, mixed_with_trips(node, (uint32_t)identity.low)}};
}

static word_pair key_of(onnx_node *node) {
  ir_graph *g = node->graph;
  if (!onnx_has(node, "seed")) return unseeded_key(node);
  double seed =
      strcmp(node->kind, "Dropout") == 0 ? (double)onnx_int(node, "seed", 0) : onnx_float(node, "seed", 0);
  uint64_t bits = 0;
  memcpy(&bits, &seed, sizeof bits);
  return (word_pair){
      {ir_integer(g, TN_TYPE_U32, (uint32_t)bits), mixed_with_trips(node, (uint32_t)(bits >> 32))}};
}

static word_pair draw_bits(onnx_node *node, const tn_shape *shape) {
  ir_graph *g = node->graph;
  int64_t count = ir_elements(g, ir_full(g, TN_TYPE_U32, shape, 0));
  ir_value index = ir_reshape(g, ir_iota(g, count), shape);
  ir_value high = count > UINT32_MAX ? with(g, IR_SHIFT_RIGHT, index, 32) : ir_integer(g, TN_TYPE_U32, 0);
  return threefry(g, (word_pair){{ir_cast(g, index, TN_TYPE_U32), ir_cast(g, high, TN_TYPE_U32)}},
                  key_of(node));
}

// A multiple of 2^-digits in [0, 1).
static ir_value fraction_of(ir_graph *g, ir_value word, int digits, tn_type type) {
  return times(g, ir_cast(g, with(g, IR_SHIFT_RIGHT, word, 32 - digits), type), ldexp(1, -digits));
}

// In [0, 1), with no more digits than `type` holds, so that none rounds up to 1. It is fp32 or fp64.
static ir_value draw_uniform(onnx_node *node, const tn_shape *shape, tn_type type) {
  ir_graph *g = node->graph;
  word_pair bits = draw_bits(node, shape);
  if (type == TN_TYPE_F64)
    return ir_add(g, fraction_of(g, bits.words[0], 32, type),
                  times(g, fraction_of(g, bits.words[1], 21, type), 0x1p-32));
  return fraction_of(g, bits.words[0], type == TN_TYPE_F16 ? 11 : type == TN_TYPE_BF16 ? 8 : 24, TN_TYPE_F32);
}

// Box and Muller's transform, in fp32: GPUs have no cosine in fp64.
static ir_value draw_normal(onnx_node *node, const tn_shape *shape) {
  ir_graph *g = node->graph;
  word_pair bits = draw_bits(node, shape);
  ir_value above_zero = plus(g, fraction_of(g, bits.words[0], 24, TN_TYPE_F32), 0x1p-24);
  ir_value square = ir_unary(g, IR_ABS, times(g, ir_unary(g, IR_LOG, above_zero), 2));
  ir_value angle = times(g, plus(g, fraction_of(g, bits.words[1], 24, TN_TYPE_F32), -0.5), TWO_PI);
  return ir_mul(g, ir_unary(g, IR_SQRT, square), ir_unary(g, IR_COS, angle));
}

enum { UNIFORM, NORMAL };

static void output_draw(onnx_node *node, const tn_shape *shape, tn_type fallback) {
  ir_graph *g = node->graph;
  tn_type type = onnx_type(node, "dtype", fallback);
  if (!onnx_require(node, type_is_float(type), "it draws floats, not %s", tn_type_name(type))) return;
  ir_value y = IR_NONE;
  if (node->variant == NORMAL) {
    y = ir_cast(g, draw_normal(node, shape), type == TN_TYPE_F64 ? type : TN_TYPE_F32);
    y = plus(g, times(g, y, onnx_float(node, "scale", 1)), onnx_float(node, "mean", 0));
  } else {
    double low = onnx_float(node, "low", 0);
    y = plus(g, times(g, draw_uniform(node, shape, type), onnx_float(node, "high", 1) - low), low);
  }
  onnx_output(node, 0, ir_cast(g, y, type));
}

static void lower_random(onnx_node *node) {
  onnx_require_attribute(node, "shape");
  tn_shape shape = onnx_shape_of(node, onnx_ints(node, "shape"));
  output_draw(node, &shape, TN_TYPE_F32);
}

static void lower_random_like(onnx_node *node) {
  ir_value x = onnx_input(node, 0);
  output_draw(node, ir_shape(node->graph, x), ir_type(node->graph, x));
}

// True with the probability `chance`, which broadcasts to the shape.
static ir_value draw_event(onnx_node *node, const tn_shape *shape, ir_value chance) {
  chance = onnx_widen_half(node->graph, chance);
  return ir_less(node->graph, draw_uniform(node, shape, ir_type(node->graph, chance)), chance);
}

static void lower_bernoulli(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value chance = onnx_input(node, 0);
  ir_value event = draw_event(node, ir_shape(g, chance), chance);
  onnx_output(node, 0, ir_cast(g, event, onnx_type(node, "dtype", ir_type(g, chance))));
}

// A sample is the number of classes whose running probability a uniform draw has passed.
static void lower_multinomial(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value logits = onnx_widen_half(g, onnx_input(node, 0));
  int64_t samples = onnx_size_attribute(node, "sample_size", 1, 0);
  int64_t classes = onnx_size(node, ir_dim(g, logits, 1), 1, "the number of classes");
  if (!onnx_require_rank(node, logits, 2, "input")) return;
  ir_value running = ir_unsqueeze(g, ir_scan(g, ir_softmax(g, logits, 1, false), IR_COMBINE_SUM, 1), 1);
  ir_value draw = draw_uniform(node, SHAPE(ir_dim(g, logits, 0), samples, 1), ir_type(g, logits));
  draw = ir_unary(g, IR_COPY, ir_mul(g, draw, ir_narrow(g, running, 2, classes - 1, 1)));
  ir_value passed = ir_binary(g, IR_LESS_EQUAL, ir_narrow(g, running, 2, 0, classes - 1), draw);
  ir_value chosen = ir_reduce(g, ir_cast(g, passed, TN_TYPE_I32), IR_COMBINE_SUM, 1u << 2);
  onnx_output(node, 0, ir_cast(g, ir_squeeze(g, chosen, 1u << 2), onnx_type(node, "dtype", TN_TYPE_I32)));
}

void onnx_drop_out(onnx_node *node, ir_value x, ir_value ratio) {
  ir_graph *g = node->graph;
  ir_value wide = onnx_widen_half(g, x);
  ratio = ir_cast(g, ir_reshape(g, ratio, SCALAR_SHAPE), ir_type(g, wide));
  ir_value kept = ir_unary(g, IR_NOT, draw_event(node, ir_shape(g, x), ratio));
  ir_value scaled = ir_div(g, wide, ir_sub(g, ir_number_like(g, ratio, 1), ratio));
  onnx_output(node, 0, ir_cast(g, kept_or(g, kept, scaled, 0), ir_type(g, x)));
  onnx_output(node, 1, kept);
}

static const onnx_operator operators[] = {
    {"Bernoulli", lower_bernoulli, 15, 1, "dtype seed"},
    {"Multinomial", lower_multinomial, 7, 1, "dtype sample_size seed"},
    {"RandomNormal", lower_random, 1, 0, "dtype mean scale seed shape", NORMAL},
    {"RandomNormalLike", lower_random_like, 1, 1, "dtype mean scale seed", NORMAL},
    {"RandomUniform", lower_random, 1, 0, "dtype high low seed shape", UNIFORM},
    {"RandomUniformLike", lower_random_like, 1, 1, "dtype high low seed", UNIFORM},
};
ONNX_DEFINE_FAMILY(random, operators);
