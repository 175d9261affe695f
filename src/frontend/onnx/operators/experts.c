// Mixtures of experts. A few tokens read only their own experts' weights; many go through every expert.
#include "frontend/onnx/operators/named_activation.h"
#include "frontend/onnx/operators/quantize.h"

#include "base/number.h"

#include <math.h>

enum { FLOATS, QUANTIZED };
enum { FIRST_ZEROS = 11, MIXING = 14 };

typedef struct mixture {
  ir_value chosen; // int64 [tokens, k]
  int64_t experts;
  bool is_sparse;
} mixture;

// [experts, outputs, inputs]
static ir_value layer_weights(onnx_node *node, int layer, tn_type type) {
  static const char *const own_bits[] = {"fc1_expert_weight_bits", "fc2_expert_weight_bits",
                                         "fc3_expert_weight_bits"};
  ir_graph *g = node->graph;
  if (node->variant == FLOATS) return onnx_input(node, 2 + 2 * layer);
  int64_t bits = onnx_int(node, own_bits[layer], onnx_int(node, "expert_weight_bits", 4));
  if (bits != 2 && bits != 4 && bits != 8)
    return onnx_unsupported(node, "its weights must have 2, 4 or 8 bits");
  ir_value codes = onnx_unpack_bits(g, onnx_input(node, 2 + 3 * layer), (int)bits);
  ir_value scale = onnx_input(node, 3 + 3 * layer), zero = onnx_optional_input(node, FIRST_ZEROS + layer);
  if (!onnx_require_rank(node, codes, 3, "the experts' weights")) return IR_NONE;
  if (zero)
    zero = ir_narrow(g, onnx_unpack_bits(g, zero, (int)bits), -1, 0, ir_dim(g, scale, -1));
  else
    zero = ir_full(g, TN_TYPE_I32, ir_shape(g, scale), 1 << (bits - 1));
  int64_t depth = ir_dim(g, codes, 2), blocks = ir_rank(g, scale) == 3 ? max_i64(ir_dim(g, scale, 2), 1) : 1;
  ir_value parts[] = {scale, zero};
  for (int i = 0; i < 2; i++) {
    parts[i] = ir_reshape(g, parts[i], SHAPE(ir_dim(g, codes, 0), ir_dim(g, codes, 1), blocks));
    parts[i] = onnx_spread_blocks(g, parts[i], 2, max_i64(divide_up(depth, blocks), 1), depth);
  }
  return ir_cast(g, onnx_dequantize(g, (onnx_quantized){codes, parts[0], parts[1]}), type);
}

// x is [tokens, k or 1, 1, inputs] if the mixture is sparse, and else [experts or 1, tokens, inputs].
static ir_value project(onnx_node *node, const mixture *m, int layer, ir_value x) {
  ir_graph *g = node->graph;
  ir_value weights = layer_weights(node, layer, ir_type(g, x));
  ir_value bias = onnx_optional_input(node, node->variant == FLOATS ? 3 + 2 * layer : 4 + 3 * layer);
  onnx_require_shape(node, weights, SHAPE(m->experts, ir_dim(g, weights, 1), ir_dim(g, x, -1)),
                     "the experts' weights");
  onnx_require_shape(node, bias, SHAPE(m->experts, ir_dim(g, weights, 1)), "the experts' bias");
  if (m->is_sparse) weights = ir_take(g, weights, m->chosen, 0);
  if (m->is_sparse && bias) bias = ir_take(g, bias, m->chosen, 0);
  ir_value y = ir_matmul(g, x, ir_swap_axes(g, weights, -1, -2));
  return bias ? add_optional(g, y, ir_unsqueeze(g, bias, ir_rank(g, bias) - 1)) : y;
}

static ir_value gate_or_linear(onnx_node *node, ir_value both_halves, int which) {
  ir_graph *g = node->graph;
  tn_shape shape = *ir_shape(g, both_halves);
  int64_t width = shape.dims[shape.rank - 1] /= 2;
  bool is_interleaved = onnx_int(node, "swiglu_fusion", 0) != 2;
  int64_t rows = shape_span(&shape, 0, shape.rank - 1);
  ir_value split = ir_reshape(g, both_halves, is_interleaved ? SHAPE(rows, width, 2) : SHAPE(rows, 2, width));
  return ir_reshape(g, item(g, split, is_interleaved ? 2 : 1, which), &shape);
}

static ir_value hidden_values(onnx_node *node, const mixture *m, ir_value x) {
  enum { RELU, GELU, SILU, IDENTITY, SQUARED_RELU, SWIGLU, GEGLU };
  ir_graph *g = node->graph;
  int kind = onnx_choice(node, "activation_type", "relu gelu silu identity relu2 swiglu geglu");
  ir_value gate = project(node, m, 0, x);
  ir_value linear = onnx_has_input(node, node->variant == FLOATS ? 6 : 8) ? project(node, m, 2, x) : IR_NONE;
  if (onnx_failed(node)) return IR_NONE;
  if (kind >= SWIGLU && !linear) {
    linear = gate_or_linear(node, gate, 1);
    gate = gate_or_linear(node, gate, 0);
  }
  if (kind == RELU || kind == SQUARED_RELU) gate = with(g, IR_MAX, gate, 0);
  if (kind == SQUARED_RELU) gate = ir_mul(g, gate, gate);
  if (kind == GELU || kind == GEGLU) gate = onnx_gelu(g, gate, true);
  if (kind == SILU) gate = onnx_activate_with(node, "Swish", gate, 1);
  if (kind == SWIGLU) {
    double limit = onnx_float(node, "swiglu_limit", INFINITY),
           alpha = onnx_float(node, "activation_alpha", 1);
    bool limits_late = onnx_flag(node, "swiglu_limit_after_activation", false);
    gate = onnx_activate_with(node, "Swish", limits_late ? gate : with(g, IR_MIN, gate, limit), alpha);
    if (limits_late) gate = with(g, IR_MIN, gate, limit);
    linear = plus(g, onnx_clamp(g, linear, -limit, limit), onnx_float(node, "activation_beta", 0));
  }
  return linear ? ir_mul(g, gate, linear) : gate;
}

// [tokens, k]
static ir_value shares_of(onnx_node *node, const mixture *m, ir_value logits) {
  ir_graph *g = node->graph;
  ir_value given = node->variant == QUANTIZED ? onnx_optional_input(node, MIXING) : IR_NONE;
  onnx_require_shape(node, given, ir_shape(g, logits), "router_weights");
  ir_value shares =
      ir_gather(g, given ? onnx_widen_half(g, given) : ir_softmax(g, logits, 1, false), m->chosen, 1);
  bool normalizes = onnx_flag(node, "normalize_routing_weights", false);
  return normalizes ? ir_div(g, shares, ir_reduce(g, shares, IR_COMBINE_SUM, 1u << 1)) : shares;
}

static void lower_experts(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value input = onnx_input(node, 0), logits = onnx_widen_half(g, onnx_input(node, 1));
  int64_t tokens = ir_dim(g, logits, 0), width = ir_dim(g, input, -1),
          k = onnx_size_attribute(node, "k", 1, 1);
  if (onnx_flag(node, "use_sparse_mixer", false)) onnx_unsupported(node, "use_sparse_mixer is not supported");
  if (onnx_int(node, "weights_prepacked", 0) == 1)
    onnx_unsupported(node, "weights_prepacked is set: the weights are in another runtime's private layout");
  onnx_choice(node, "quant_type", "int");
  onnx_require_rank(node, logits, 2, "router_probs");
  if (!onnx_require(node, k <= ir_dim(g, logits, 1), "\"k\" is more than the number of experts")) return;
  mixture m = {ir_narrow(g, ir_sort(g, logits, 1, true), 1, 0, k), ir_dim(g, logits, 1)};
  m.is_sparse = tokens * k <= m.experts;
  ir_value x = ir_reshape(g, input, m.is_sparse ? SHAPE(tokens, 1, 1, width) : SHAPE(1, tokens, width));
  ir_value y = project(node, &m, 1, hidden_values(node, &m, x));
  y = m.is_sparse ? ir_reshape(g, y, SHAPE(tokens, k, width))
                  : ir_gather(g, ir_swap_axes(g, y, 0, 1), ir_unsqueeze(g, m.chosen, 2), 1);
  y = ir_mul(g, onnx_widen_half(g, y), ir_unsqueeze(g, shares_of(node, &m, logits), 2));
  y = ir_reshape(g, ir_reduce(g, y, IR_COMBINE_SUM, 1u << 1), ir_shape(g, input));
  onnx_output(node, 0, ir_cast(g, y, ir_type(g, input)));
}

#define SHARED_ATTRIBUTES                                                                                    \
  "activation_alpha activation_beta activation_type k normalize_routing_weights swiglu_fusion swiglu_limit " \
  "swiglu_limit_after_activation use_sparse_mixer"

static const onnx_operator operators[] = {
    {"com.microsoft.MoE", lower_experts, 1, 8, SHARED_ATTRIBUTES, FLOATS},
    {"com.microsoft.QMoE", lower_experts, 1, MIXING + 1,
     SHARED_ATTRIBUTES " accuracy_level block_size expert_weight_bits fc1_expert_weight_bits "
                       "fc2_expert_weight_bits fc3_expert_weight_bits quant_type weights_prepacked",
     QUANTIZED},
};
ONNX_DEFINE_FAMILY(experts, operators);
