// ONNX Runtime's attention for decoders: heads that share keys, a length for each sequence, and a cache.
#include "frontend/onnx/operators/heads.h"

#include "base/number.h"

#include <float.h>
#include <math.h>

enum {
  QUERY,
  KEY,
  VALUE,
  PAST_KEY,
  PAST_VALUE,
  LAST_KEYS,
  TOTAL,
  COSINES,
  SINES,
  PLACES,
  BIAS,
  SINKS,
  KEY_SCALE,
  VALUE_SCALE,
  QUERY_GAIN,
  KEY_GAIN,
  NEW_COUNTS,
  INPUT_COUNT
};

typedef struct decoding {
  int64_t batch, heads, shared, queries, keys;
  ir_value qkv[3];
  ir_value ends;   // int64 [batch, 1]: how many keys count
  ir_value places; // int64 [batch, queries]: where each query lies among them
} decoding;

static void refuse_other_caches(onnx_node *node) {
  if (onnx_flag(node, "sliding_window_cache", false))
    onnx_unsupported(node, "sliding_window_cache is not supported. Export the model with a whole cache");
  if (onnx_has_input(node, KEY_SCALE) || onnx_has_input(node, VALUE_SCALE))
    onnx_unsupported(node, "a quantised cache is not supported. Export the model with a cache of floats");
}

static void split_projections(onnx_node *node, decoding *d) {
  static const char *const names[] = {"query", "key", "value"};
  ir_graph *g = node->graph;
  int64_t counts[] = {d->heads, d->shared, d->shared}, start = 0;
  ir_value packed = onnx_has_input(node, KEY)
                        ? IR_NONE
                        : onnx_split_heads(node, onnx_input(node, QUERY), d->heads + 2 * d->shared, "query");
  for (int i = 0; i < 3; start += counts[i++]) {
    d->qkv[i] = packed ? ir_narrow(g, packed, 1, start, counts[i])
                       : onnx_split_heads(node, onnx_input(node, i), counts[i], names[i]);
    onnx_require_shape(node, d->qkv[i], SHAPE(d->batch, counts[i], d->queries, ir_dim(g, d->qkv[0], 3)),
                       names[i]);
  }
}

static ir_value per_sequence(onnx_node *node, const decoding *d, int index) {
  return ir_cast(node->graph, ir_reshape(node->graph, onnx_input(node, index), SHAPE(d->batch, 1)),
                 TN_TYPE_I64);
}

// A first prompt is padded behind, and has no past.
static void find_places(onnx_node *node, decoding *d) {
  ir_graph *g = node->graph;
  d->ends = plus(g, per_sequence(node, d, LAST_KEYS), 1);
  ir_value added = onnx_has_input(node, NEW_COUNTS) ? per_sequence(node, d, NEW_COUNTS)
                                                    : ir_integer(g, TN_TYPE_I64, d->queries);
  d->places = ir_add(g, with(g, IR_MAX, ir_sub(g, d->ends, added), 0), ir_iota(g, d->queries));
}

static ir_value normalized(onnx_node *node, ir_value x, int gain, const char *own_epsilon) {
  ir_graph *g = node->graph;
  if (!onnx_has_input(node, gain)) return x;
  onnx_require_shape(node, onnx_input(node, gain), SHAPE(ir_dim(g, x, 3)), "a norm's weight");
  double epsilon = onnx_float(node, own_epsilon, onnx_float(node, "qk_norm_epsilon", 1e-6f));
  return ir_mul(g, ir_normalize(g, x, 1u << 3, false, epsilon), onnx_input(node, gain));
}

static void rotate(onnx_node *node, decoding *d) {
  ir_graph *g = node->graph;
  ir_value places = onnx_has_input(node, PLACES) ? onnx_input(node, PLACES) : d->places;
  onnx_rotation turn = {.is_interleaved = onnx_flag(node, "rotary_interleaved", false)};
  onnx_require_rank(node, places, 2, "position_ids");
  onnx_require_rank(node, onnx_input(node, COSINES), 2, "cos_cache");
  turn.cosines = ir_take(g, onnx_input(node, COSINES), places, 0);
  turn.sines = ir_take(g, onnx_input(node, SINES), places, 0);
  for (int i = QUERY; i <= KEY; i++) d->qkv[i] = onnx_rotate(node, d->qkv[i], &turn);
}

static ir_value with_past(onnx_node *node, const decoding *d, int index) {
  ir_graph *g = node->graph;
  int past = PAST_KEY + index - KEY;
  ir_value x = d->qkv[index],
           room = ir_full(g, ir_type(g, x), SHAPE(d->batch, d->shared, d->keys, ir_dim(g, x, 3)), 0);
  if (onnx_has_input(node, past) && onnx_require_rank(node, onnx_input(node, past), 4, "the past"))
    room = onnx_with_room(node, past, 2, d->keys);
  // What lies past a sequence's end in a caller's buffer may be anything.
  if (!onnx_grows(node, past, 2)) {
    ir_value first = ir_reshape(g, ir_narrow(g, d->places, 1, 0, 1), SHAPE(d->batch, 1, 1, 1));
    room = kept_or(g, ir_less(g, positions(g, d->keys, 2, 4), first), room, 0);
  }
  return ir_put(g, room, ir_reshape(g, d->places, SHAPE(d->batch, 1, d->queries, 1)), x, 2);
}

// [batch, heads or 1, queries, keys]
static ir_value score_bias(onnx_node *node, const decoding *d) {
  ir_graph *g = node->graph;
  ir_value key = ir_iota(g, d->keys), seen = ir_less(g, key, ir_unsqueeze(g, d->ends, 2));
  ir_value lead = ir_sub(g, key, ir_unsqueeze(g, d->places, 2)), bias = onnx_optional_input(node, BIAS);
  int64_t window = onnx_int(node, "local_window_size", -1);
  if (onnx_flag(node, "causal", true)) seen = both(g, seen, with(g, IR_LESS_EQUAL, lead, 0));
  // A query in the padding sees the last keys, so that its row stays finite.
  lead = ir_sub(g, key, ir_unsqueeze(g, ir_min(g, d->places, plus(g, d->ends, -1)), 2));
  if (window > 0) seen = both(g, seen, at_least(g, lead, 1 - (double)window));
  if (bias && onnx_require_rank(node, bias, 4, "attention_bias"))
    bias = onnx_pad_axis(g, bias, 3, 0, d->keys - ir_dim(g, bias, 3), 0);
  return onnx_add_bias(g, bias, ir_unsqueeze(g, seen, 1), ir_type(g, d->qkv[QUERY]), -INFINITY);
}

// [batch, heads or 1, queries or 1, ..] as [batch, shared, group, queries, ..]. One query's heads are its
// rows.
static ir_value grouped(ir_graph *g, const decoding *d, ir_value x) {
  bool has_heads = ir_dim(g, x, 1) == d->heads;
  int64_t shared = has_heads ? d->shared : 1, group = has_heads ? d->heads / d->shared : 1;
  if (d->queries == 1) return ir_reshape(g, x, SHAPE(ir_dim(g, x, 0), shared, 1, group, ir_dim(g, x, 3)));
  return ir_reshape(g, x, SHAPE(ir_dim(g, x, 0), shared, group, ir_dim(g, x, 2), ir_dim(g, x, 3)));
}

// For the options that IR_ATTENTION lacks. A sink is one more score, whose weight goes nowhere.
static ir_value attend_in_stages(onnx_node *node, const decoding *d, const ir_value qkv[3], ir_value bias,
                                 double scale) {
  ir_graph *g = node->graph;
  double cap = onnx_float(node, "softcap", 0);
  ir_value scores =
      ir_matmul(g, onnx_widen_half(g, qkv[QUERY]), ir_swap_axes(g, onnx_widen_half(g, qkv[KEY]), 3, 4));
  scores = times(g, scores, scale);
  if (cap > 0) scores = times(g, ir_unary(g, IR_TANH, over(g, scores, cap)), cap);
  ir_value masked = add_optional(g, scores, bias), all = masked;
  if (onnx_has_input(node, SINKS) || onnx_int(node, "smooth_softmax", 0) == 1) {
    ir_value sink =
        onnx_has_input(node, SINKS) ? onnx_input(node, SINKS) : ir_full(g, TN_TYPE_F32, SHAPE(d->heads), 0);
    sink = grouped(g, d, ir_reshape(g, ir_cast(g, sink, ir_type(g, scores)), SHAPE(1, d->heads, 1, 1)));
    all = joined(g, masked, ir_broadcast(g, sink, ir_shape(g, ir_narrow(g, masked, 4, 0, 1))), 4);
  }
  ir_value weights =
      ir_cast(g, ir_narrow(g, ir_softmax(g, all, 4, false), 4, 0, d->keys), ir_type(g, qkv[VALUE]));
  if (onnx_wants_output(node, 3)) {
    ir_value shown =
        onnx_int(node, "qk_output", 0) == 2 ? weights : kept_or(g, at_least(g, masked, -FLT_MAX), masked, 0);
    shown =
        ir_reshape(g, ir_cast(g, shown, ir_type(g, weights)), SHAPE(d->batch, d->heads, d->queries, d->keys));
    onnx_output(node, 3, ir_narrow(g, shown, 3, 0, onnx_known_int(node, TOTAL, 0)));
  }
  return ir_matmul(g, weights, qkv[VALUE]);
}

static void lower_grouped_attention(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value query = onnx_input(node, QUERY);
  decoding d = {ir_dim(g, query, 0), onnx_size_attribute(node, "num_heads", 0, 1),
                onnx_size_attribute(node, "kv_num_heads", 0, 1), ir_dim(g, query, 1)};
  refuse_other_caches(node);
  onnx_require_rank(node, query, 3, "query");
  onnx_require(node, d.heads % d.shared == 0, "kv_num_heads must divide num_heads");
  onnx_input(node, TOTAL);
  d.keys = onnx_size(node, onnx_known_int(node, TOTAL, 0), d.queries, "total_sequence_length");
  if (onnx_has_input(node, PAST_KEY)) d.keys = max_i64(d.keys, ir_dim(g, onnx_input(node, PAST_KEY), 2));
  if (onnx_failed(node)) return;
  split_projections(node, &d);
  find_places(node, &d);
  d.qkv[QUERY] = normalized(node, d.qkv[QUERY], QUERY_GAIN, "q_norm_epsilon");
  d.qkv[KEY] = normalized(node, d.qkv[KEY], KEY_GAIN, "k_norm_epsilon");
  if (onnx_flag(node, "do_rotary", false)) rotate(node, &d);
  ir_value qkv[3] = {grouped(g, &d, d.qkv[QUERY])};
  for (int i = KEY; i <= VALUE; i++) {
    ir_value present = with_past(node, &d, i);
    onnx_output(node, i, present);
    qkv[i] = ir_unsqueeze(g, present, 2);
  }
  ir_value bias = grouped(g, &d, score_bias(node, &d));
  double scale = onnx_float(node, "scale", 0);
  if (scale == 0) scale = 1 / sqrt((double)ir_dim(g, d.qkv[QUERY], 3));
  bool is_plain = onnx_float(node, "softcap", 0) <= 0 && !onnx_has_input(node, SINKS) &&
                  onnx_int(node, "smooth_softmax", 0) != 1 && !onnx_wants_output(node, 3);
  ir_value y = is_plain ? ir_attention(g, qkv[QUERY], qkv[KEY], qkv[VALUE], bias, scale, 0)
                        : attend_in_stages(node, &d, qkv, bias, scale);
  onnx_output(node, 0, onnx_merge_heads(g, ir_reshape(g, y, ir_shape(g, d.qkv[QUERY]))));
}

// One position stands for the first of a run.
static void lower_rotary_embedding(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value input = onnx_input(node, 0), places = onnx_input(node, 1), cosines = onnx_input(node, 2);
  int64_t heads = onnx_int(node, "num_heads", 0), pairs = ir_dim(g, cosines, 1);
  int64_t rotated = onnx_size_attribute(node, "rotary_embedding_dim", 0, 0);
  if (onnx_float(node, "scale", 1) != 1 || onnx_flag(node, "is_packed_batching", false))
    onnx_unsupported(node, "scale and is_packed_batching are not supported");
  onnx_require_rank(node, cosines, 2, "cos_cache");
  if (!onnx_require(node, pairs > 0 && rotated <= 2 * pairs, "cos_cache is too narrow")) return;
  ir_value x = onnx_split_heads(node, input, heads ? heads : ir_dim(g, input, 2) / (2 * pairs), "input");
  if (ir_rank(g, places) < 2 && ir_elements(g, places) == 1)
    places = ir_add(g, ir_reshape(g, places, SHAPE(1, 1)), ir_iota(g, ir_dim(g, x, 2)));
  onnx_require_rank(node, places, 2, "position_ids");
  if (rotated) pairs = rotated / 2;
  onnx_rotation turn = {ir_take(g, ir_narrow(g, cosines, 1, 0, pairs), places, 0),
                        ir_take(g, ir_narrow(g, onnx_input(node, 3), 1, 0, pairs), places, 0),
                        onnx_flag(node, "interleaved", false)};
  ir_value y = onnx_rotate(node, x, &turn);
  onnx_output(node, 0, ir_rank(g, input) == 3 ? onnx_merge_heads(g, y) : y);
}

static const onnx_operator operators[] = {
    {"com.microsoft.GroupQueryAttention", lower_grouped_attention, 1, INPUT_COUNT,
     "causal do_rotary k_norm_epsilon k_quant_type kv_cache_bit_width kv_num_heads local_window_size "
     "num_heads "
     "q_norm_epsilon qk_norm_epsilon qk_output rotary_interleaved scale sliding_window_cache smooth_softmax "
     "softcap v_quant_type"},
    {"com.microsoft.RotaryEmbedding", lower_rotary_embedding, 1, 4,
     "interleaved is_packed_batching num_heads rotary_embedding_dim scale"},
};
ONNX_DEFINE_FAMILY(grouped_attention, operators);
