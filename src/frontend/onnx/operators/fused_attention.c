// ONNX Runtime's attention operators.
#include "frontend/onnx/operators/heads.h"
#include "frontend/onnx/operators/quantize.h"

#include "base/number.h"

#include <math.h>

// Which keys count. The mask is a flag for each key, or for each query and key, or it gives each sequence's
// end and then perhaps each one's start.
static ir_value visible_keys(onnx_node *node, ir_value mask, int64_t batch, int64_t queries, int64_t keys) {
  ir_graph *g = node->graph;
  int rank = ir_rank(g, mask);
  if (rank == 2 || rank == 3) {
    mask = ir_reshape(g, mask,
                      SHAPE(ir_dim(g, mask, 0), 1, rank == 3 ? ir_dim(g, mask, 1) : 1, ir_dim(g, mask, -1)));
    return at_least(g, mask, 1);
  }
  if (rank != 1 || (ir_dim(g, mask, 0) != batch && ir_dim(g, mask, 0) != 2 * batch))
    return onnx_unsupported(node, "a mask of the shape %s is not supported; %s is",
                            shape_describe(ir_shape(g, mask)).chars,
                            shape_describe(SHAPE(batch, queries, keys)).chars);
  ir_value key = ir_cast(g, ir_iota(g, keys), ir_type(g, mask));
  ir_value visible = ir_less(g, key, ir_along(g, ir_narrow(g, mask, 0, 0, batch), 0, 4));
  if (ir_dim(g, mask, 0) == batch) return visible;
  return both(g, visible,
              ir_binary(g, IR_LESS_EQUAL, ir_along(g, ir_narrow(g, mask, 0, batch, batch), 0, 4), key));
}

// `k` and `v` start with `past` keys from earlier runs. `mask` and `bias` may be IR_NONE.
static ir_value attend(onnx_node *node, const ir_value qkv[3], int64_t past, ir_value mask, ir_value bias) {
  ir_graph *g = node->graph;
  ir_value q = qkv[0], k = qkv[1], v = qkv[2];
  tn_type type = ir_type(g, q);
  int64_t queries = ir_dim(g, q, 2), keys = ir_dim(g, k, 2);
  // A finite value must stay so in fp16, or a row that is wholly masked would give NaN.
  double masked = onnx_float(node, "mask_filter_value", -10000);
  if (type == TN_TYPE_F16 && isfinite(masked)) masked = fmax(masked, -HALF_MAX);
  if (mask)
    bias = onnx_add_bias(g, bias, visible_keys(node, mask, ir_dim(g, q, 0), queries, keys), type, masked);
  if (onnx_flag(node, "unidirectional", false) && queries > 1) {
    ir_value lead = onnx_key_lead(g, queries, keys, ir_integer(g, TN_TYPE_I64, past));
    bias = onnx_add_bias(g, bias, with(g, IR_LESS_EQUAL, lead, 0), type, -INFINITY);
  }
  if (!onnx_match_heads(node, q, &k, &v, bias)) return IR_NONE;
  double scale = onnx_float(node, "scale", 0);
  return onnx_merge_heads(
      g, ir_attention(g, q, k, v, bias, scale != 0 ? scale : 1 / sqrt((double)ir_dim(g, q, 3)), 0));
}

// `projected` holds the queries, the keys and the values side by side.
static void attend_to_self(onnx_node *node, ir_value projected, ir_value mask, ir_value past, ir_value bias) {
  static const char *const refused[] = {"do_rotary", "past_present_share_buffer"};
  ir_graph *g = node->graph;
  for (size_t i = 0; i < COUNT_OF(refused); i++)
    if (onnx_flag(node, refused[i], false)) onnx_unsupported(node, "%s is not supported", refused[i]);
  int64_t heads = onnx_size_attribute(node, "num_heads", 0, 1), width = ir_dim(g, projected, 2);
  int64_t widths[3] = {width / 3, width / 3, width / 3};
  if (onnx_has(node, "qkv_hidden_sizes"))
    onnx_sizes(node, onnx_ints(node, "qkv_hidden_sizes"), 3, 1, "qkv_hidden_sizes", widths);
  onnx_require_rank(node, projected, 3, "input");
  onnx_require(node, widths[0] + widths[1] + widths[2] == width,
               "the weights don't split into queries, keys and values");
  if (past)
    onnx_require_shape(
        node, past, SHAPE(2, ir_dim(g, projected, 0), heads, ir_dim(g, past, 3), widths[1] / heads), "past");

  ir_value qkv[3];
  for (int64_t i = 0, start = 0; i < 3; start += widths[i++]) {
    qkv[i] = onnx_split_heads(node, ir_narrow(g, projected, 2, start, widths[i]), heads, "a projection");
    if (past && i > 0) qkv[i] = joined(g, item(g, past, 0, i - 1), qkv[i], 2);
  }
  onnx_output(node, 0, attend(node, qkv, past ? ir_dim(g, past, 3) : 0, mask, bias));
  if (onnx_wants_output(node, 1))
    onnx_output(node, 1, joined(g, ir_unsqueeze(g, qkv[1], 0), ir_unsqueeze(g, qkv[2], 0), 0));
}

static void lower_attention(onnx_node *node) {
  ir_value projected = onnx_matmul(node, onnx_input(node, 0), onnx_input(node, 1));
  attend_to_self(node, add_optional(node->graph, projected, onnx_optional_input(node, 2)),
                 onnx_optional_input(node, 3), onnx_optional_input(node, 4), onnx_optional_input(node, 5));
}

static void lower_quantized_attention(onnx_node *node) {
  ir_graph *g = node->graph;
  onnx_quantized sums =
      onnx_quantized_matmul(node, onnx_quantized_input(node, 0, 3, 6), onnx_quantized_input(node, 1, 4, 7));
  ir_value bias = onnx_input(node, 2), projected = add_optional(g, onnx_dequantize(g, sums), bias);
  attend_to_self(node, ir_cast(g, projected, ir_type(g, bias)), onnx_optional_input(node, 5),
                 onnx_optional_input(node, 8), IR_NONE);
}

// The queries (0), keys (1) or values (2), whether they come apart or packed as [batch, sequence, heads, n,
// size].
static ir_value unpacked_heads(onnx_node *node, int index, int64_t heads) {
  static const char *const names[] = {"query", "key", "value"};
  ir_graph *g = node->graph;
  for (int holder = 0; holder <= index && holder < 2; holder++) {
    ir_value packed = onnx_input(node, holder);
    if (ir_rank(g, packed) != 5) continue;
    onnx_require_shape(
        node, packed,
        SHAPE(ir_dim(g, packed, 0), ir_dim(g, packed, 1), heads, 3 - holder, ir_dim(g, packed, 4)),
        names[holder]);
    return ir_swap_axes(g, item(g, packed, 3, index - holder), 1, 2);
  }
  return onnx_split_heads(node, onnx_input(node, index), heads, names[index]);
}

static void lower_multi_head_attention(onnx_node *node) {
  enum { BIAS = 3, MASK, SCORE_BIAS, PAST_KEY, PAST_VALUE, PAST_LENGTH, BEAM_ORIGINS };
  ir_graph *g = node->graph;
  if (onnx_has_input(node, PAST_LENGTH) || onnx_has_input(node, BEAM_ORIGINS) || onnx_wants_output(node, 3))
    onnx_unsupported(node, "past_sequence_length, cache_indirection and the output qk are not supported");
  int64_t heads = onnx_size_attribute(node, "num_heads", 0, 1), start = 0;
  ir_value bias = onnx_optional_input(node, BIAS), past = onnx_optional_input(node, PAST_KEY), qkv[3];
  // Keys and values that come split into heads are from a cache, and have had their bias.
  bool cached = ir_rank(g, onnx_optional_input(node, 1)) == 4;
  for (int i = 0; i < 3; i++) {
    qkv[i] = unpacked_heads(node, i, heads);
    int64_t size = ir_dim(g, qkv[i], 3);
    if (!onnx_require(node, ir_dim(g, qkv[i], 1) == heads, "its input %d does not have num_heads heads", i))
      return;
    if (bias && (i == 0 || !cached))
      qkv[i] =
          ir_add(g, qkv[i], ir_reshape(g, ir_narrow(g, bias, 0, start, heads * size), SHAPE(heads, 1, size)));
    start += heads * size;
    if (i == 0) continue;
    qkv[i] = onnx_append(node, PAST_KEY + i - 1, qkv[i], 2);
    onnx_output(node, i, qkv[i]);
  }
  onnx_output(node, 0,
              attend(node, qkv, past ? ir_dim(g, past, 2) : 0, onnx_optional_input(node, MASK),
                     onnx_optional_input(node, SCORE_BIAS)));
}

// T5's buckets: near distances have one each, and the others share theirs on a logarithmic scale.
static int32_t bucket_of(int64_t distance, int64_t buckets, int64_t farthest) {
  int64_t exact = buckets / 2;
  if (distance < exact) return (int32_t)distance;
  float share = logf((float)distance / (float)exact) / (float)log((double)farthest / (double)exact);
  return (int32_t)min_i64(exact + (int64_t)(share * (float)(buckets - exact)), buckets - 1);
}

static void lower_relative_position_bias(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value table = onnx_input(node, 0);
  bool looks_ahead = onnx_flag(node, "is_bidirectional", false);
  int64_t queries = onnx_size(node, onnx_known_int(node, 1, 0), 1, "query_length"),
          keys = onnx_size(node, onnx_known_int(node, 2, 0), 1, "key_length");
  int64_t buckets = ir_dim(g, table, 0) / (looks_ahead ? 2 : 1),
          farthest = onnx_size_attribute(node, "max_distance", 0, 1);
  onnx_require_rank(node, table, 2, "bias_table");
  if (!onnx_require(node, buckets >= 2 && farthest > buckets / 2,
                    "it has too few buckets, or too many for max_distance"))
    return;
  // One bucket for each lead of a key over a query.
  int32_t *chosen = ARENA_NEW(g->memory, int32_t, queries + keys - 1);
  for (int64_t lead = 1 - queries; lead < keys; lead++)
    chosen[lead + queries - 1] = lead <= 0     ? bucket_of(-lead, buckets, farthest)
                                 : looks_ahead ? (int32_t)buckets + bucket_of(lead, buckets, farthest)
                                               : 0;
  ir_value by_lead = ir_take(g, ir_swap_axes(g, table, 0, 1),
                             ir_constant(g, TN_TYPE_I32, SHAPE(queries + keys - 1), chosen), 1);
  ir_value place =
      plus(g, ir_sub(g, positions(g, keys, 1, 2), positions(g, queries, 0, 2)), (double)queries - 1);
  onnx_output(node, 0, ir_unsqueeze(g, ir_take(g, by_lead, place, 1), 0));
}

#define SHARED_ATTRIBUTES "mask_filter_value num_heads scale unidirectional"

static const onnx_operator operators[] = {
    {"com.microsoft.Attention", lower_attention, 1, 7,
     SHARED_ATTRIBUTES " do_rotary past_present_share_buffer qkv_hidden_sizes rotary_embedding_dim"},
    {"com.microsoft.MultiHeadAttention", lower_multi_head_attention, 1, 10, SHARED_ATTRIBUTES},
    {"com.microsoft.QAttention", lower_quantized_attention, 1, 9,
     SHARED_ATTRIBUTES " do_rotary past_present_share_buffer"},
    {"com.microsoft.RelativePositionBias", lower_relative_position_bias, 1, 3,
     "is_bidirectional max_distance"},
};
ONNX_DEFINE_FAMILY(fused_attention, operators);
