// Small codes, packed into words and back. A group of codes is the digits of one number, and the numbers lie
// end to end in a row of bits.
#include "frontend/onnx/operators/terms.h"

#include "base/number.h"

typedef struct packing {
  int64_t radix, digits; // of a group
  int bits;              // that a group takes
  ir_value places;       // int64 [digits]: the powers of the radix
} packing;

static packing read_packing(onnx_node *node) {
  packing p = {2, 1, 1};
  bool plain = onnx_has(node, "bits");
  int64_t bits = onnx_int(node, "bits", 1), radix = onnx_int(node, "radix", 2),
          digits = onnx_int(node, "group_size", 1);
  onnx_require(node, onnx_has(node, "radix") != plain && onnx_has(node, "group_size") != plain,
               "it needs either bits, or both radix and group_size");
  if (!onnx_require(node, bits >= 1 && bits <= 8 && radix >= 2 && radix <= 256 && digits >= 1 && digits < 63,
                    "bits must be from 1 to 8, radix from 2 to 256, and group_size from 1 to 62"))
    return p;
  p.radix = plain ? 1 << bits : radix;
  p.digits = digits;
  int64_t places[64] = {1};
  for (int64_t i = 0; i < digits; i++) places[i + 1] = onnx_size_product(node, places[i], p.radix);
  while ((places[digits] - 1) >> p.bits) p.bits++;
  p.places = ir_constant(node->graph, TN_TYPE_I64, SHAPE(digits), places);
  return p;
}

// Reads int64 [rows, n], numbers of `from` bits, as `count` numbers of `to` bits. Each is put together from
// the few that it overlaps.
static ir_value regroup_bits(ir_graph *g, ir_value numbers, int from, int to, int64_t count) {
  int overlapped = (to + from - 2) / from + 1;
  numbers = onnx_pad_axis(g, numbers, 1, 0, overlapped, 0);
  ir_value start = times(g, positions(g, count, 1, 2), to), first = over(g, start, from),
           skipped = with(g, IR_REM, start, from);
  ir_value result = ir_binary(g, IR_SHIFT_RIGHT, ir_gather(g, numbers, first, 1), skipped);
  for (int i = 1; i < overlapped; i++) {
    ir_value shift = ir_sub(g, ir_integer(g, TN_TYPE_I64, i * from), skipped);
    result =
        either(g, result, ir_binary(g, IR_SHIFT_LEFT, ir_gather(g, numbers, plus(g, first, i), 1), shift));
  }
  return both(g, result, ir_integer(g, TN_TYPE_I64, (int64_t)((UINT64_C(1) << to) - 1)));
}

// The input as int64 [rows, n], with the node's axis last.
static ir_value input_rows(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0);
  int last = ir_rank(g, x) - 1;
  x = ir_move_axis(g, ir_cast(g, x, TN_TYPE_I64), onnx_axis(node, "axis", -1, last + 1), last);
  if (onnx_failed(node)) return IR_NONE;
  return ir_reshape(
      g, x,
      SHAPE(shape_span(ir_shape(g, x), 0, last), onnx_size(node, ir_dim(g, x, last), 0, "the axis's size")));
}

static void output_rows(onnx_node *node, ir_value rows, tn_type type) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0);
  int last = ir_rank(g, x) - 1, axis = onnx_axis(node, "axis", -1, last + 1);
  tn_shape shape = *ir_shape(g, ir_move_axis(g, x, axis, last));
  if (onnx_failed(node)) return;
  shape.dims[last] = ir_dim(g, rows, 1);
  onnx_output(node, 0, ir_move_axis(g, ir_reshape(g, ir_cast(g, rows, type), &shape), last, axis));
}

static int word_bits(onnx_node *node, tn_type type) {
  onnx_require(node, type == TN_TYPE_U8 || type == TN_TYPE_U32, "words are uint8 or uint32, not %s",
               tn_type_name(type));
  return type == TN_TYPE_U8 ? 8 : 32;
}

static void lower_pack(onnx_node *node) {
  ir_graph *g = node->graph;
  packing p = read_packing(node);
  tn_type type = onnx_type(node, "output_type", TN_TYPE_U8);
  int word = word_bits(node, type);
  ir_value codes = input_rows(node);
  int64_t count = ir_dim(g, codes, 1), groups = divide_up(count, p.digits);
  codes = ir_reshape(g, onnx_pad_axis(g, codes, 1, 0, groups * p.digits - count, 0),
                     SHAPE(ir_dim(g, codes, 0), groups, p.digits));
  ir_value numbers =
      ir_squeeze(g, ir_reduce(g, ir_mul(g, codes, p.places), IR_COMBINE_SUM, 1u << 2), 1u << 2);
  output_rows(node, regroup_bits(g, numbers, p.bits, word, divide_up(groups * p.bits, word)), type);
}

static void lower_unpack(onnx_node *node) {
  ir_graph *g = node->graph;
  packing p = read_packing(node);
  int word = word_bits(node, ir_type(g, onnx_input(node, 0)));
  int64_t count = onnx_size(node, onnx_known_int(node, 1, -1), 0, "count"),
          groups = divide_up(count, p.digits);
  ir_value words = input_rows(node);
  if (!onnx_require(node, ir_dim(g, words, 1) == divide_up(groups * p.bits, word),
                    "the number of words doesn't fit the count of codes"))
    return;
  ir_value numbers = ir_unsqueeze(g, regroup_bits(g, words, word, p.bits, groups), 2);
  ir_value codes = with(g, IR_REM, ir_div(g, numbers, p.places), (double)p.radix);
  codes = ir_reshape(g, codes, SHAPE(ir_dim(g, words, 0), groups * p.digits));
  output_rows(node, ir_narrow(g, codes, 1, 0, count), TN_TYPE_U8);
}

static const onnx_operator operators[] = {
    {"Pack", lower_pack, 29, 1, "axis bits group_size output_type radix"},
    {"Unpack", lower_unpack, 29, 2, "axis bits group_size radix"},
};
ONNX_DEFINE_FAMILY(pack, operators);
