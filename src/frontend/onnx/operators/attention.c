// Attention, and rotary position embeddings.
#include "frontend/onnx/operators/heads.h"

#include "base/type.h"

#include <inttypes.h>
#include <math.h>

ir_value onnx_split_heads(onnx_node *node, ir_value x, int64_t heads, const char *name) {
  ir_graph *g = node->graph;
  if (ir_rank(g, x) == 4) return x;
  int64_t width = ir_dim(g, x, 2);
  onnx_require_rank(node, x, 3, name);
  if (!onnx_require(node, heads > 0 && width % heads == 0,
                    "the width of %s, %" PRId64 ", can't be split into %" PRId64 " heads", name, width,
                    heads))
    return IR_NONE;
  return ir_swap_axes(g, ir_reshape(g, x, SHAPE(ir_dim(g, x, 0), ir_dim(g, x, 1), heads, width / heads)), 1,
                      2);
}

ir_value onnx_merge_heads(ir_graph *g, ir_value x) {
  return ir_reshape(g, ir_swap_axes(g, x, 1, 2),
                    SHAPE(ir_dim(g, x, 0), ir_dim(g, x, 2), ir_dim(g, x, 1) * ir_dim(g, x, 3)));
}

ir_value onnx_key_lead(ir_graph *g, int64_t queries, int64_t keys, ir_value offset) {
  return ir_sub(g, positions(g, keys, 1, 2), ir_add(g, positions(g, queries, 0, 2), offset));
}

ir_value onnx_add_bias(ir_graph *g, ir_value bias, ir_value term, tn_type type, double masked) {
  if (!term) return bias;
  if (ir_type(g, term) == TN_TYPE_BOOL) term = kept_or(g, term, ir_number(g, type, 0), masked);
  return add_optional(g, ir_cast(g, term, type), bias);
}

bool onnx_match_heads(onnx_node *node, ir_value q, ir_value *k, ir_value *v, ir_value bias) {
  ir_graph *g = node->graph;
  int64_t batch = ir_dim(g, q, 0), heads = ir_dim(g, q, 1), shared = ir_dim(g, *k, 1),
          keys = ir_dim(g, *k, 2);
  onnx_require_shape(node, *k, SHAPE(batch, shared, keys, ir_dim(g, q, 3)), "the key, split into heads,");
  onnx_require_shape(node, *v, SHAPE(batch, shared, keys, ir_dim(g, *v, 3)), "the value, split into heads,");
  if (bias) ir_broadcast(g, bias, SHAPE(batch, heads, ir_dim(g, q, 2), keys));
  if (!onnx_require(node, shared > 0 && heads % shared == 0,
                    "%" PRId64 " heads of queries can't share %" PRId64 " of keys", heads, shared))
    return false;
  if (shared > 1 && shared < heads) {
    *k = ir_repeat(g, *k, 1, heads / shared);
    *v = ir_repeat(g, *v, 1, heads / shared);
  }
  return !onnx_failed(node);
}

enum { Q, K, V, MASK, PAST_KEY, PAST_VALUE, VALID_KEYS };

// A mask that is too short hides the last keys. Opset 23 has no such rule, so there one column broadcasts.
static ir_value mask_bias(onnx_node *node, tn_type type, int64_t keys) {
  ir_graph *g = node->graph;
  ir_value mask = onnx_optional_input(node, MASK);
  if (type_is_integer(ir_type(g, mask)))
    return onnx_unsupported(node, "the standard gives no meaning to a mask of %s. Cast it to bool or a float",
                            tn_type_name(ir_type(g, mask)));
  ir_value bias = onnx_add_bias(g, IR_NONE, mask, type, -INFINITY);
  int64_t columns = ir_dim(g, bias, -1);
  if (ir_rank(g, bias) == 0 || columns >= keys || (columns == 1 && node->opset < 24)) return bias;
  return onnx_pad_axis(g, bias, ir_rank(g, bias) - 1, 0, keys - columns, -INFINITY);
}

static ir_value attention_bias(onnx_node *node, ir_value q, int64_t keys) {
  ir_graph *g = node->graph;
  tn_type type = ir_type(g, q);
  int64_t queries = ir_dim(g, q, 2);
  ir_value bias = mask_bias(node, type, keys);
  ir_value past = onnx_optional_input(node, PAST_KEY), valid = onnx_optional_input(node, VALID_KEYS);
  ir_value offset = past ? onnx_true_size(node, PAST_KEY, 2) : ir_integer(g, TN_TYPE_I64, 0);
  int key_axis = ir_rank(g, onnx_input(node, K)) - 2;
  if (onnx_grows(node, PAST_KEY, 2) || onnx_grows(node, K, key_axis)) {
    ir_value end = ir_add(g, offset, onnx_true_size(node, K, key_axis));
    bias = onnx_add_bias(g, bias, ir_less(g, ir_iota(g, keys), end), type, -INFINITY);
  }
  if (valid) {
    onnx_require(node, !past, "nonpad_kv_seqlen can't be given with past_key");
    onnx_require_shape(node, valid, SHAPE(ir_dim(g, q, 0)), "nonpad_kv_seqlen");
    valid = ir_along(g, valid, 0, 4);
    offset = plus(g, valid, -(double)queries);
    bias = onnx_add_bias(g, bias, ir_less(g, ir_iota(g, keys), valid), type, -INFINITY);
  }
  int64_t left = onnx_int(node, "left_window_size", -1), right = onnx_int(node, "right_window_size", -1);
  onnx_require(node, left >= -1 && right >= -1, "a window's size must be -1 or more");
  if (onnx_flag(node, "is_causal", false)) right = 0;
  if (left < 0 && right < 0) return bias;
  ir_value lead = onnx_key_lead(g, queries, keys, offset);
  ir_value seen = right < 0 ? IR_NONE : with(g, IR_LESS_EQUAL, lead, (double)right);
  if (left >= 0)
    seen = seen ? both(g, seen, at_least(g, lead, -(double)left)) : at_least(g, lead, -(double)left);
  return onnx_add_bias(g, bias, seen, type, -INFINITY);
}

// For the options that IR_ATTENTION lacks. Also sets qk_matmul_output.
static ir_value attend_in_stages(onnx_node *node, const ir_value qkv[3], ir_value bias, double scale) {
  ir_graph *g = node->graph;
  double cap = onnx_float(node, "softcap", 0);
  int64_t shown = onnx_int(node, "qk_matmul_output_mode", 0);
  if (shown < 0 || shown > 3) return onnx_invalid(node, "qk_matmul_output_mode must be from 0 to 3");
  ir_value keys = ir_swap_axes(g, onnx_widen_half(g, qkv[K]), 2, 3), stages[4];
  stages[0] = times(g, ir_matmul(g, onnx_widen_half(g, qkv[Q]), keys), scale);
  stages[1] = cap > 0 ? times(g, ir_unary(g, IR_TANH, over(g, stages[0], cap)), cap) : stages[0];
  stages[2] = add_optional(g, stages[1], bias);
  // Scores may be too large for a softmax_precision of fp16, so that only rounds the weights.
  tn_type precision = onnx_type(node, "softmax_precision", ir_type(g, keys));
  stages[3] =
      ir_softmax(g, ir_cast(g, stages[2], precision == TN_TYPE_F16 ? TN_TYPE_F32 : precision), 3, false);
  stages[3] = ir_cast(g, stages[3], precision);
  if (bias) {
    ir_value hidden = with(g, IR_EQUAL, ir_reduce(g, stages[2], IR_COMBINE_MAX, 1u << 3), -INFINITY);
    stages[3] = kept_or(g, ir_unary(g, IR_NOT, hidden), stages[3], 0);
  }
  tn_type type = ir_type(g, qkv[Q]);
  onnx_output(node, 3, ir_cast(g, stages[shown], type));
  return ir_matmul(g, ir_cast(g, stages[3], type), qkv[V]);
}

static void lower_attention(onnx_node *node) {
  ir_graph *g = node->graph;
  int64_t shared = onnx_int(node, "kv_num_heads", 0);
  ir_value q = onnx_split_heads(node, onnx_input(node, Q), onnx_int(node, "q_num_heads", 0), "Q");
  ir_value k = onnx_split_heads(node, onnx_input(node, K), shared, "K");
  ir_value v = onnx_split_heads(node, onnx_input(node, V), shared, "V");
  onnx_require(node, onnx_has_input(node, PAST_KEY) == onnx_has_input(node, PAST_VALUE),
               "past_key and past_value must be given together");
  k = onnx_append(node, PAST_KEY, k, 2);
  v = onnx_append(node, PAST_VALUE, v, 2);
  onnx_output(node, 1, k);
  onnx_output(node, 2, v);
  ir_value bias = attention_bias(node, q, ir_dim(g, k, 2));
  if (!onnx_match_heads(node, q, &k, &v, bias)) return;

  tn_type type = ir_type(g, q), sums = ir_type(g, onnx_widen_half(g, q));
  tn_type precision = onnx_type(node, "softmax_precision", type);
  double scale = onnx_float(node, "scale", 1 / sqrt((double)ir_dim(g, q, 3)));
  v = ir_cast(g, v, type);
  bool whole = onnx_float(node, "softcap", 0) <= 0 && !onnx_wants_output(node, 3) &&
               (precision == type || precision == sums);
  ir_value y = whole ? ir_attention(g, q, k, v, bias, scale, bias ? IR_ZEROES_MASKED_ROWS : 0)
                     : attend_in_stages(node, (ir_value[]){q, k, v}, bias, scale);
  onnx_output(node, 0, ir_rank(g, onnx_input(node, Q)) == 3 ? onnx_merge_heads(g, y) : y);
}

// Each pair lies along an axis of two, so that flipping that axis gives each element its partner.
ir_value onnx_rotate(onnx_node *node, ir_value x, const onnx_rotation *turn) {
  ir_graph *g = node->graph;
  int64_t size = ir_dim(g, x, 3), rotated = 2 * ir_dim(g, turn->cosines, 2);
  if (!onnx_require(node, rotated <= size, "it can't rotate %" PRId64 " of a head's %" PRId64 " elements",
                    rotated, size))
    return IR_NONE;
  int axis = turn->is_interleaved ? 4 : 3;
  ir_value front = ir_narrow(g, x, 3, 0, rotated);
  tn_shape shape = {5, {ir_dim(g, x, 0), ir_dim(g, x, 1), ir_dim(g, x, 2), rotated / 2, rotated / 2}};
  shape.dims[axis] = 2;
  ir_value pairs = ir_reshape(g, onnx_widen_half(g, front), &shape);
  ir_value cosine = ir_unsqueeze(g, ir_unsqueeze(g, onnx_widen_half(g, turn->cosines), 1), axis);
  ir_value sine = ir_unsqueeze(g, ir_unsqueeze(g, onnx_widen_half(g, turn->sines), 1), axis);
  sine = ir_select(g, with(g, IR_EQUAL, positions(g, 2, axis, 5), 0), ir_unary(g, IR_NEG, sine), sine);
  ir_value y = ir_add(g, ir_mul(g, pairs, cosine), ir_mul(g, ir_flip(g, pairs, axis), sine));
  y = ir_cast(g, ir_reshape(g, y, ir_shape(g, front)), ir_type(g, x));
  return joined(g, y, ir_narrow(g, x, 3, rotated, size - rotated), 3);
}

static ir_value rotation_table(onnx_node *node, int index, int64_t pairs) {
  ir_graph *g = node->graph;
  ir_value table = onnx_input(node, index), places = onnx_optional_input(node, 3);
  const char *name = index == 1 ? "cos_cache" : "sin_cache";
  onnx_require_rank(node, table, places ? 2 : 3, name);
  onnx_require(node, ir_dim(g, table, -1) == pairs,
               "the last axis of %s must have %" PRId64 " elements, one for each rotated pair", name, pairs);
  return places && onnx_require_rank(node, places, 2, "position_ids") ? ir_take(g, table, places, 0) : table;
}

static void lower_rotary_embedding(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value input = onnx_input(node, 0),
           x = onnx_split_heads(node, input, onnx_int(node, "num_heads", 0), "X");
  int64_t size = ir_dim(g, x, 3), rotated = onnx_size_attribute(node, "rotary_embedding_dim", 0, 0);
  if (rotated == 0) rotated = size;
  if (!onnx_require(node, rotated % 2 == 0 && rotated <= size,
                    "it can't rotate %" PRId64 " of a head's %" PRId64 " elements in pairs", rotated, size))
    return;
  onnx_rotation turn = {.is_interleaved = onnx_flag(node, "interleaved", false)};
  turn.cosines = rotation_table(node, 1, rotated / 2);
  turn.sines = rotation_table(node, 2, rotated / 2);
  ir_value y = onnx_rotate(node, x, &turn);
  onnx_output(node, 0, ir_rank(g, input) == 3 ? onnx_merge_heads(g, y) : y);
}

static const onnx_operator operators[] = {
    {"Attention", lower_attention, 23, 7,
     "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size scale "
     "softcap softmax_precision"},
    {"RotaryEmbedding", lower_rotary_embedding, 23, 4, "interleaved num_heads rotary_embedding_dim"},
};
ONNX_DEFINE_FAMILY(attention, operators);
