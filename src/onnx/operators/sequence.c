// Sequences inside a model. Their lengths and the places in them are known when it is lowered, so a sequence
// is only a list of values.
#include "onnx/operators/terms.h"

#include "base/number.h"

#include <inttypes.h>

#define LONGEST_SEQUENCE 65536

static void lower_construct(onnx_node *node) {
  ir_value *items = ARENA_NEW(node->graph->memory, ir_value, node->input_count);
  for (int i = 0; i < node->input_count; i++) items[i] = onnx_input(node, i);
  onnx_output_sequence(node, 0, (onnx_sequence){items, (size_t)node->input_count});
}

// The place that an input names, which may count from the end. False on failure.
static bool read_place(onnx_node *node, int index, size_t count, int64_t last, size_t *place) {
  int64_t given = onnx_known_int(node, index, last), from_front = given < 0 ? given + (int64_t)count : given;
  *place = (size_t)from_front;
  return onnx_require(node, from_front >= 0 && from_front <= last,
                      "the position %" PRId64 " is outside a sequence of %zu", given, count);
}

static void lower_at(onnx_node *node) {
  onnx_sequence list = onnx_sequence_input(node, 0);
  size_t place = 0;
  onnx_input(node, 1);
  if (read_place(node, 1, list.count, (int64_t)list.count - 1, &place))
    onnx_output(node, 0, list.items[place]);
}

static void lower_insert(onnx_node *node) {
  onnx_sequence list = onnx_sequence_input(node, 0);
  size_t place = 0;
  if (!read_place(node, 2, list.count, (int64_t)list.count, &place)) return;
  ir_value *items = ARENA_NEW(node->graph->memory, ir_value, list.count + 1);
  for (size_t i = 0; i < list.count; i++) items[i + (i >= place)] = list.items[i];
  items[place] = onnx_input(node, 1);
  onnx_output_sequence(node, 0, (onnx_sequence){items, list.count + 1});
}

static void lower_erase(onnx_node *node) {
  onnx_sequence list = onnx_sequence_input(node, 0);
  size_t place = 0;
  if (!read_place(node, 1, list.count, (int64_t)list.count - 1, &place)) return;
  ir_value *items = ARENA_NEW(node->graph->memory, ir_value, list.count - 1);
  for (size_t i = 0; i + 1 < list.count; i++) items[i] = list.items[i + (i >= place)];
  onnx_output_sequence(node, 0, (onnx_sequence){items, list.count - 1});
}

static void lower_length(onnx_node *node) {
  onnx_output(node, 0, ir_integer(node->graph, TN_TYPE_I64, (int64_t)onnx_sequence_input(node, 0).count));
}

// `split` lists the parts' sizes, or is one size for all but the last.
static void lower_split(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0);
  int axis = onnx_axis(node, "axis", 0, ir_rank(g, x));
  bool listed = ir_rank(g, onnx_optional_input(node, 1)) > 0;
  bool squeezed = !onnx_has_input(node, 1) && !onnx_flag(node, "keepdims", true);
  onnx_int_list sizes = listed ? onnx_known_ints(node, 1) : (onnx_int_list){0};
  int64_t each = listed ? 1 : onnx_known_int(node, 1, 1), left = ir_dim(g, x, axis);
  if (!onnx_require(node, each > 0, "split must be 1 or more")) return;
  int64_t count = listed ? (int64_t)sizes.count : divide_up(left, each);
  if (count > LONGEST_SEQUENCE) {
    onnx_unsupported(node, "it makes %" PRId64 " parts, and the most is %d", count, LONGEST_SEQUENCE);
    return;
  }
  ir_value *parts = ARENA_NEW(g->memory, ir_value, count);
  for (int64_t i = 0; i < count; i++) {
    int64_t size = listed ? sizes.items[i] : min_i64(each, left);
    if (!onnx_require(node, size >= 0 && size <= left, "the parts' sizes don't add up to the axis's")) return;
    parts[i] =
        ir_squeeze(g, ir_narrow(g, x, axis, ir_dim(g, x, axis) - left, size), squeezed ? 1u << axis : 0);
    left -= size;
  }
  onnx_require(node, left == 0, "the parts' sizes don't add up to the axis's");
  onnx_output_sequence(node, 0, (onnx_sequence){parts, (size_t)count});
}

static void lower_concat(onnx_node *node) {
  ir_graph *g = node->graph;
  onnx_sequence list = onnx_sequence_input(node, 0);
  bool stacked = onnx_flag(node, "new_axis", false);
  onnx_require_attribute(node, "axis");
  if (!onnx_require(node, list.count > 0, "the sequence is empty")) return;
  int axis = onnx_axis(node, "axis", 0, ir_rank(g, list.items[0]) + stacked);
  ir_value *parts = ARENA_NEW(g->memory, ir_value, list.count);
  for (size_t i = 0; i < list.count; i++)
    parts[i] = stacked ? ir_unsqueeze(g, list.items[i], axis) : list.items[i];
  onnx_output(node, 0, ir_concat(g, parts, list.count, axis));
}

// No value of an optional type is ever made, so these two meet only the element itself, or no input.
static void lower_has_element(onnx_node *node) {
  onnx_output(node, 0, ir_number(node->graph, TN_TYPE_BOOL, onnx_has_input(node, 0)));
}

static void lower_get_element(onnx_node *node) {
  if (onnx_is_sequence(node, 0))
    onnx_output_sequence(node, 0, onnx_sequence_input(node, 0));
  else
    onnx_output(node, 0, onnx_input(node, 0));
}

static const onnx_operator operators[] = {
    {"ConcatFromSequence", lower_concat, 11, 1, "axis new_axis"},
    {"OptionalGetElement", lower_get_element, 15, 1, .traits = ONNX_MOVES_ELEMENTS},
    {"OptionalHasElement", lower_has_element, 15, 1},
    {"SequenceAt", lower_at, 11, 2},
    {"SequenceConstruct", lower_construct, 11, ONNX_ANY_COUNT},
    {"SequenceEmpty", lower_construct, 11, 0, "dtype"},
    {"SequenceErase", lower_erase, 11, 2},
    {"SequenceInsert", lower_insert, 11, 3},
    {"SequenceLength", lower_length, 11, 1},
    {"SplitToSequence", lower_split, 11, 2, "axis keepdims"},
};
ONNX_DEFINE_FAMILY(sequence, operators);
