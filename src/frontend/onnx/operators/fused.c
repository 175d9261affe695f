// Operators that ONNX Runtime's optimiser fuses from several of the standard's.
#include "frontend/onnx/operators/named_activation.h"
#include "frontend/onnx/operators/quantize.h"

enum { EXACT, APPROXIMATE };

static void output_gelu(onnx_node *node, ir_value x, ir_value bias) {
  ir_graph *g = node->graph;
  onnx_require_shape(node, bias, SHAPE(ir_dim(g, x, -1)), "the bias");
  ir_value y = onnx_gelu(g, add_optional(g, onnx_widen_half(g, x), bias), node->variant == APPROXIMATE);
  onnx_output(node, 0, ir_cast(g, y, ir_type(g, x)));
}

static void lower_gelu(onnx_node *node) {
  output_gelu(node, onnx_input(node, 0), onnx_optional_input(node, 1));
}

static void lower_gemm_gelu(onnx_node *node) {
  output_gelu(node, onnx_matmul(node, onnx_input(node, 0), onnx_input(node, 1)),
              onnx_optional_input(node, 2));
}

static void lower_quick_gelu(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0);
  ir_value y = onnx_activate_with(node, "Swish", onnx_widen_half(g, x), onnx_float(node, "alpha", 1.702f));
  onnx_output(node, 0, ir_cast(g, y, ir_type(g, x)));
}

enum { CENTRED, SIMPLIFIED };

// Over the last axis. `shift` may be IR_NONE.
static ir_value normalize_rows(onnx_node *node, ir_value x, ir_value gain, ir_value shift) {
  ir_graph *g = node->graph;
  if (!onnx_require_least_rank(node, x, 1, "the input")) return IR_NONE;
  onnx_require_shape(node, gain, SHAPE(ir_dim(g, x, -1)), "gamma");
  onnx_require_shape(node, shift, SHAPE(ir_dim(g, x, -1)), "beta");
  ir_value y = ir_normalize(g, x, 1u << (ir_rank(g, x) - 1), node->variant != SIMPLIFIED,
                            onnx_float(node, "epsilon", 1e-12f));
  return add_optional(g, ir_mul(g, y, ir_cast(g, gain, ir_type(g, y))), shift);
}

static void lower_skip_normalization(onnx_node *node) {
  ir_graph *g = node->graph;
  bool centred = node->variant == CENTRED;
  ir_value x = onnx_input(node, 0), bias = onnx_optional_input(node, centred ? 4 : 3);
  ir_value sum = add_optional(g, add_optional(g, onnx_widen_half(g, x), onnx_input(node, 1)), bias);
  onnx_require_shape_kept(node, sum, x, "skip or bias");
  ir_value y =
      normalize_rows(node, sum, onnx_input(node, 2), centred ? onnx_optional_input(node, 3) : IR_NONE);
  onnx_output(node, 0, ir_cast(g, y, ir_type(g, x)));
  onnx_output(node, 3, ir_cast(g, sum, ir_type(g, x)));
  if (onnx_failed(node) || !(onnx_wants_output(node, 1) || onnx_wants_output(node, 2))) return;
  onnx_statistics saved =
      onnx_statistics_of(g, sum, 1u << (ir_rank(g, sum) - 1), centred, onnx_float(node, "epsilon", 1e-12f));
  onnx_output(node, 1, ir_cast(g, saved.mean, TN_TYPE_F32));
  onnx_output(node, 2, ir_cast(g, saved.inverse_deviation, TN_TYPE_F32));
}

static void lower_simplified_normalization(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0), gain = onnx_input(node, 1);
  ir_axes axes = onnx_axes_from(onnx_axis(node, "axis", -1, ir_rank(g, x)), ir_rank(g, x));
  ir_value y = ir_normalize(g, x, axes, false, onnx_float(node, "epsilon", 1e-5f));
  y = ir_mul(g, ir_cast(g, y, ir_type(g, gain)), gain);
  onnx_require_shape_kept(node, y, x, "scale");
  onnx_output(node, 0, y);
  if (!onnx_wants_output(node, 1)) return;
  onnx_statistics saved = onnx_statistics_of(g, x, axes, false, onnx_float(node, "epsilon", 1e-5f));
  onnx_output(node, 1, ir_cast(g, saved.inverse_deviation, onnx_type(node, "stash_type", TN_TYPE_F32)));
}

enum { WORD_IDS, SEGMENT_IDS, WORDS, POSITIONS, SEGMENTS, GAMMA, BETA, MASK, POSITION_IDS };
enum { QUANTIZED = SIMPLIFIED + 1, FIRST_SCALE = 8, FIRST_ZERO = 13 };

// One of the five tables, or its rows at `ids`, in fp32.
static ir_value embedding_table(onnx_node *node, int index, ir_value ids) {
  ir_graph *g = node->graph;
  onnx_quantized table =
      node->variant == QUANTIZED
          ? onnx_quantized_input(node, index, FIRST_SCALE + index - WORDS, FIRST_ZERO + index - WORDS)
          : (onnx_quantized){onnx_input(node, index)};
  if (ids && onnx_require_rank(node, table.values, 2, "an embedding"))
    table.values = ir_take(g, table.values, ir_binary(g, IR_CHECK, ids, at_least(g, ids, 0)), 0);
  return onnx_dequantize(g, table);
}

static void lower_embed_normalization(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value ids = onnx_input(node, WORD_IDS), segments = onnx_optional_input(node, SEGMENT_IDS);
  ir_value mask = onnx_optional_input(node, MASK);
  bool quantized = node->variant == QUANTIZED;
  onnx_require_rank(node, ids, 2, "input_ids");
  onnx_require_shape(node, segments, ir_shape(g, ids), "segment_ids");
  onnx_require_shape(node, mask, ir_shape(g, ids), "mask");
  ir_value places = quantized || !onnx_has_input(node, POSITION_IDS) ? ir_iota(g, ir_dim(g, ids, 1))
                                                                     : onnx_input(node, POSITION_IDS);
  ir_value sum = ir_add(g, embedding_table(node, WORDS, ids), embedding_table(node, POSITIONS, places));
  if (segments) sum = ir_add(g, sum, embedding_table(node, SEGMENTS, segments));

  tn_type type = quantized ? TN_TYPE_F32 : ir_type(g, onnx_input(node, WORDS));
  ir_value y =
      normalize_rows(node, sum, embedding_table(node, GAMMA, IR_NONE), embedding_table(node, BETA, IR_NONE));
  ir_value ones = mask ? ir_cast(g, with(g, IR_EQUAL, mask, 1), TN_TYPE_I32)
                       : ir_full(g, TN_TYPE_I32, ir_shape(g, ids), 0);
  onnx_output(node, 0, ir_cast(g, y, type));
  onnx_output(node, 1, ir_squeeze(g, ir_reduce(g, ones, IR_COMBINE_SUM, 1u << 1), 1u << 1));
  onnx_output(node, 2, ir_cast(g, sum, type));
}

static ir_value transposed_operand(onnx_node *node, int index, const char *batch_flag, const char *flag) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, index);
  int rank = ir_rank(g, x);
  if (rank < 2) return x;
  if (onnx_flag(node, batch_flag, false)) x = ir_move_axis(g, x, 0, rank - 2);
  return onnx_flag(node, flag, false) ? ir_swap_axes(g, x, rank - 2, rank - 1) : x;
}

static void lower_fused_matmul(onnx_node *node) {
  ir_value a = transposed_operand(node, 0, "transBatchA", "transA"),
           b = transposed_operand(node, 1, "transBatchB", "transB");
  onnx_output(node, 0, times(node->graph, onnx_matmul(node, a, b), onnx_float(node, "alpha", 1)));
}

static void lower_fused_gemm(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value product = onnx_transposed_product(node, onnx_input(node, 0), onnx_input(node, 1));
  ir_value y = times(g, product, onnx_float(node, "alpha", 1));
  double beta = onnx_float(node, "beta", 1);
  if (onnx_has_input(node, 2) && beta != 0) y = ir_add(g, y, times(g, onnx_input(node, 2), beta));
  onnx_require_shape_kept(node, y, product, "bias");
  if (onnx_has(node, "activation")) {
    onnx_activation f = onnx_activation_named(node, onnx_string(node, "activation", ""));
    if (f.parameter_count > 0) f.alpha = onnx_float(node, "activation_alpha", f.alpha);
    if (f.parameter_count > 1)
      f.beta = onnx_float(node, "activation_beta", onnx_float(node, "activation_gamma", f.beta));
    y = onnx_activate(g, &f, y);
  }
  onnx_output(node, 0, y);
}

static void lower_fused_conv(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value y = onnx_convolve(node, onnx_input(node, 0), onnx_input(node, 1)),
           residual = onnx_optional_input(node, 3);
  if (onnx_has_input(node, 2)) y = ir_add(g, y, onnx_per_channel(node, 2, y));
  onnx_require_shape(node, residual, ir_shape(g, y), "Z");
  y = add_optional(g, y, residual);
  if (onnx_has(node, "activation")) {
    onnx_activation f = onnx_activation_named(node, onnx_string(node, "activation", ""));
    onnx_float_list parameters = onnx_floats(node, "activation_params");
    if (f.parameter_count > 0 && parameters.count > 0) f.alpha = parameters.items[0];
    if (f.parameter_count > 1 && parameters.count > 1) f.beta = parameters.items[1];
    y = onnx_activate(g, &f, y);
  }
  onnx_output(node, 0, y);
}

static const onnx_operator operators[] = {
    // ONNX Runtime puts this one in the default domain.
    {"SimplifiedLayerNormalization", lower_simplified_normalization, 1, 2, "axis epsilon stash_type"},
    {"com.microsoft.BiasGelu", lower_gelu, 1, 2, NULL, EXACT},
    {"com.microsoft.EmbedLayerNormalization", lower_embed_normalization, 1, 9, "epsilon mask_index_type"},
    {"com.microsoft.FastGelu", lower_gelu, 1, 2, NULL, APPROXIMATE},
    {"com.microsoft.FusedConv", lower_fused_conv, 1, 4,
     "activation activation_params auto_pad dilations group kernel_shape pads strides"},
    {"com.microsoft.FusedGemm", lower_fused_gemm, 1, 3,
     "activation activation_alpha activation_beta activation_gamma alpha beta transA transB"},
    {"com.microsoft.FusedMatMul", lower_fused_matmul, 1, 2, "alpha transA transB transBatchA transBatchB"},
    {"com.microsoft.Gelu", lower_gelu, 1, 1, NULL, EXACT},
    {"com.microsoft.GemmFastGelu", lower_gemm_gelu, 1, 3, NULL, APPROXIMATE},
    {"com.microsoft.QEmbedLayerNormalization", lower_embed_normalization, 1, 18, "epsilon mask_index_type",
     QUANTIZED},
    {"com.microsoft.QuickGelu", lower_quick_gelu, 1, 1, "alpha"},
    {"com.microsoft.SimplifiedLayerNormalization", lower_simplified_normalization, 1, 2,
     "axis epsilon stash_type"},
    {"com.microsoft.SkipLayerNormalization", lower_skip_normalization, 1, 5, "epsilon", CENTRED},
    {"com.microsoft.SkipSimplifiedLayerNormalization", lower_skip_normalization, 1, 4, "epsilon", SIMPLIFIED},
    {"com.microsoft.TransposeMatMul", lower_fused_matmul, 1, 2, "alpha transA transB"},
};
ONNX_DEFINE_FAMILY(fused, operators);
