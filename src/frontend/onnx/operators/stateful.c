// Layers that mix a sequence through a state of fixed size, which the caller carries from run to run.
#include "frontend/onnx/operators/heads.h"

#include <math.h>

static void lower_causal_conv(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0), weights = onnx_input(node, 1), bias = onnx_optional_input(node, 2);
  ir_value past = onnx_optional_input(node, 3);
  int64_t channels = ir_dim(g, x, 1), length = ir_dim(g, x, 2),
          dilation = onnx_size_attribute(node, "dilation", 1, 1);
  int64_t taps = onnx_size(node, ir_dim(g, weights, 2), 1, "the kernel's size"),
          history = (taps - 1) * dilation;
  bool activated = onnx_choice(node, "activation", "none silu swish") != 0;
  onnx_require_rank(node, x, 3, "input");
  onnx_require_shape(node, weights, SHAPE(channels, 1, taps), "weight");
  onnx_require_shape(node, bias, SHAPE(channels), "bias");
  if (!onnx_require_shape(node, past, SHAPE(ir_dim(g, x, 0), channels, history), "past_state")) return;

  ir_value all = past ? joined(g, past, x, 2) : onnx_pad_axis(g, x, 2, history, 0, 0);
  onnx_output(node, 1, ir_narrow(g, all, 2, length, history));
  if (ir_elements(g, x) == 0) {
    onnx_output(node, 0, x);
    return;
  }
  ir_conv_attributes depthwise = {.groups = channels, .stride = {1}, .dilation = {dilation}};
  ir_value y = ir_conv(g, onnx_widen_half(g, all), onnx_widen_half(g, weights), &depthwise);
  if (bias) y = add_optional(g, y, ir_unsqueeze(g, bias, 1));
  onnx_output(node, 0, ir_cast(g, activated ? ir_mul(g, y, ir_unary(g, IR_SIGMOID, y)) : y, ir_type(g, x)));
}

enum { QUERY, KEY, VALUE, PAST_STATE, DECAY, BETA };

// Each is fp32 [batch, heads of the state, time, size].
typedef struct token_streams {
  ir_value keys, values;
  ir_value decay, rate; // IR_NONE if the rule has none
} token_streams;

static ir_value float_heads(onnx_node *node, int index, int64_t heads, const char *name) {
  ir_value x = onnx_input(node, index);
  onnx_require_rank(node, x, 3, name);
  return ir_cast(node->graph, onnx_split_heads(node, x, heads, name), TN_TYPE_F32);
}

static token_streams read_streams(onnx_node *node, ir_value queries, int64_t key_heads, int64_t heads) {
  enum { GATED_DELTA, LINEAR, GATED, DELTA };
  ir_graph *g = node->graph;
  int rule = onnx_choice(node, "update_rule", "gated_delta linear gated delta");
  int64_t batch = ir_dim(g, queries, 0), time = ir_dim(g, queries, 2), depth = ir_dim(g, queries, 3);
  token_streams s = {float_heads(node, KEY, key_heads, "key"), float_heads(node, VALUE, heads, "value")};
  onnx_require_shape(node, s.keys, SHAPE(batch, key_heads, time, depth), "the key, split into heads,");
  onnx_require_shape(node, s.values, SHAPE(batch, heads, time, ir_dim(g, s.values, 3)),
                     "the value, split into heads,");
  s.keys = ir_repeat(g, s.keys, 1, heads / key_heads);
  onnx_require(node, onnx_has_input(node, DECAY) == (rule == GATED || rule == GATED_DELTA),
               "decay must be given for the gated rules, and only for them");
  onnx_require(node, onnx_has_input(node, BETA) == (rule == DELTA || rule == GATED_DELTA),
               "beta must be given for the delta rules, and only for them");
  if (onnx_has_input(node, DECAY)) {
    s.decay = ir_unary(g, IR_EXP, float_heads(node, DECAY, heads, "decay"));
    onnx_require_shape(node, s.decay, SHAPE(batch, heads, time, ir_dim(g, s.decay, 3) == 1 ? 1 : depth),
                       "decay, split into heads,");
  }
  if (onnx_has_input(node, BETA)) {
    int64_t rates = ir_dim(g, onnx_input(node, BETA), 2) == 1 ? 1 : heads;
    s.rate = float_heads(node, BETA, rates, "beta");
    onnx_require_shape(node, s.rate, SHAPE(batch, rates, time, 1), "beta, split into heads,");
  }
  return s;
}

// [.., rows, key size] times the state. A few rows would leave a matmul's tiles almost empty.
static ir_value recall(ir_graph *g, ir_value rows, ir_value state) {
  ir_value terms = ir_mul(g, ir_unsqueeze(g, rows, 4), ir_unsqueeze(g, state, 2));
  return ir_squeeze(g, ir_reduce(g, terms, IR_COMBINE_SUM, 1u << 3), 1u << 3);
}

// The state is [batch, heads, key size, value size].
static ir_value absorb_token(ir_graph *g, const token_streams *s, ir_value state, int64_t t) {
  ir_value key = ir_narrow(g, s->keys, 2, t, 1), value = ir_narrow(g, s->values, 2, t, 1);
  if (s->decay) state = ir_mul(g, state, ir_swap_axes(g, ir_narrow(g, s->decay, 2, t, 1), 2, 3));
  if (s->rate) value = ir_mul(g, ir_narrow(g, s->rate, 2, t, 1), ir_sub(g, value, recall(g, key, state)));
  return ir_add(g, state, ir_mul(g, ir_swap_axes(g, key, 2, 3), value));
}

static void lower_linear_attention(onnx_node *node) {
  ir_graph *g = node->graph;
  int64_t query_heads = onnx_size_attribute(node, "q_num_heads", 0, 1),
          key_heads = onnx_size_attribute(node, "kv_num_heads", 0, 1);
  int64_t value_heads = onnx_size_attribute(node, "v_num_heads", 0, 0),
          heads = value_heads ? value_heads : key_heads;
  if (!onnx_require(node,
                    value_heads ? query_heads == key_heads && heads % key_heads == 0
                                : query_heads % key_heads == 0,
                    "q_num_heads, or else v_num_heads, must be a multiple of kv_num_heads"))
    return;
  ir_value queries = ir_repeat(g, float_heads(node, QUERY, query_heads, "query"), 1, heads / key_heads);
  token_streams streams = read_streams(node, queries, key_heads, heads);
  int64_t batch = ir_dim(g, queries, 0), time = ir_dim(g, queries, 2), readers = query_heads / key_heads;
  int64_t depth = ir_dim(g, queries, 3), width = ir_dim(g, streams.values, 3);
  ir_value past = onnx_optional_input(node, PAST_STATE);
  onnx_require_shape(node, past, SHAPE(batch, heads, depth, width), "past_state");
  if (!onnx_spend_steps(node, time)) return;

  tn_type type = ir_type(g, onnx_input(node, QUERY)), state_type = past ? ir_type(g, past) : type;
  ir_value state =
      past ? ir_cast(g, past, TN_TYPE_F32) : ir_full(g, TN_TYPE_F32, SHAPE(batch, heads, depth, width), 0);
  // Each list starts with an empty part, for a sequence with no tokens.
  ir_value *outputs = ARENA_NEW(g->memory, ir_value, time + 1),
           *states = ARENA_NEW(g->memory, ir_value, time + 1);
  outputs[0] = ir_full(g, TN_TYPE_F32, SHAPE(batch, 0, heads, readers, width), 0);
  states[0] = ir_full(g, TN_TYPE_F32, SHAPE(batch, 0, heads, depth, width), 0);
  for (int64_t t = 0; t < time; t++) {
    state = absorb_token(g, &streams, state, t);
    ir_value query = ir_reshape(g, ir_narrow(g, queries, 2, t, 1), SHAPE(batch, heads, readers, depth));
    outputs[t + 1] = ir_unsqueeze(g, recall(g, query, state), 1);
    states[t + 1] = ir_unsqueeze(g, state, 1);
  }
  double scale = onnx_float(node, "scale", 0);
  ir_value y =
      times(g, ir_concat(g, outputs, (size_t)time + 1, 1), scale != 0 ? scale : 1 / sqrt((double)depth));
  onnx_output(
      node, 0,
      ir_cast(g, ir_reshape(g, y, SHAPE(batch, time, shape_span(ir_shape(g, y), 2, ir_rank(g, y)))), type));
  onnx_output(node, 1, ir_cast(g, state, state_type));
  if (onnx_wants_output(node, 2))
    onnx_output(node, 2, ir_cast(g, ir_concat(g, states, (size_t)time + 1, 1), state_type));
}

static const onnx_operator operators[] = {
    {"CausalConvWithState", lower_causal_conv, 27, 4, "activation dilation"},
    {"LinearAttention", lower_linear_attention, 27, 6,
     "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads"},
};
ONNX_DEFINE_FAMILY(stateful, operators);
