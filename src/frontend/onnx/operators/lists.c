// ONNX's sequences and optionals. Their lengths are known when a model is lowered, so each is only a list of
// values.
#include "frontend/onnx/control.h"
#include "frontend/onnx/operators/terms.h"

#include "base/number.h"

#include <inttypes.h>

// Lists that grew from one another share their items, so a loop that appends takes linear time.
typedef struct onnx_list_room {
  ir_values filled;
} onnx_list_room;

static void lower_construct(onnx_node *node) {
  ir_value *items = ARENA_NEW(node->graph->memory, ir_value, node->input_count);
  for (int i = 0; i < node->input_count; i++) items[i] = onnx_input(node, i);
  onnx_output_list(node, 0, (onnx_list){items, (size_t)node->input_count});
}

// The place that an input names, which may count from the end. False on failure.
static bool read_place(onnx_node *node, int index, size_t count, int64_t last, size_t *place) {
  int64_t given = onnx_known_int(node, index, last), from_front = given < 0 ? given + (int64_t)count : given;
  *place = (size_t)from_front;
  return onnx_require(node, from_front >= 0 && from_front <= last,
                      "the position %" PRId64 " is outside a sequence of %zu", given, count);
}

static bool has_one_shape(const ir_graph *g, onnx_list list) {
  for (size_t i = 1; i < list.count; i++)
    if (!shape_equal(ir_shape(g, list.items[i]), ir_shape(g, list.items[0]))) return false;
  return list.count > 0 && ir_rank(g, list.items[0]) < TN_MAX_RANK;
}

static ir_value stack(ir_graph *g, onnx_list list, int axis) {
  ir_value *parts = ARENA_NEW(g->memory, ir_value, list.count);
  for (size_t i = 0; i < list.count; i++) parts[i] = ir_unsqueeze(g, list.items[i], axis);
  return ir_concat(g, parts, list.count, axis);
}

// Among elements of one shape, a position that is computed needs no wait for the host.
static void lower_at(onnx_node *node) {
  onnx_list list = onnx_list_input(node, 0);
  size_t place = 0;
  ir_graph *g = node->graph;
  if (!ir_at(g, onnx_input(node, 1))->is_constant && has_one_shape(g, list))
    onnx_output(node, 0, ir_take(g, stack(g, list, 0), onnx_scalar_input(node, 1, "position"), 0));
  else if (read_place(node, 1, list.count, (int64_t)list.count - 1, &place))
    onnx_output(node, 0, list.items[place]);
}

static onnx_list append(arena *memory, onnx_list list, ir_value last) {
  if (!list.room || list.room->filled.count != list.count) {
    list.room = ARENA_NEW(memory, onnx_list_room, 1);
    for (size_t i = 0; i < list.count; i++) ARRAY_PUSH(memory, list.room->filled, list.items[i]);
  }
  ARRAY_PUSH(memory, list.room->filled, last);
  return (onnx_list){list.room->filled.items, list.count + 1, list.room};
}

static void lower_insert(onnx_node *node) {
  onnx_list list = onnx_list_input(node, 0);
  size_t place = 0;
  if (!read_place(node, 2, list.count, (int64_t)list.count, &place)) return;
  if (place == list.count) {
    onnx_output_list(node, 0, append(node->graph->memory, list, onnx_input(node, 1)));
    return;
  }
  ir_value *items = ARENA_NEW(node->graph->memory, ir_value, list.count + 1);
  for (size_t i = 0; i < list.count; i++) items[i + (i >= place)] = list.items[i];
  items[place] = onnx_input(node, 1);
  onnx_output_list(node, 0, (onnx_list){items, list.count + 1});
}

static void lower_erase(onnx_node *node) {
  onnx_list list = onnx_list_input(node, 0);
  size_t place = 0;
  if (!read_place(node, 1, list.count, (int64_t)list.count - 1, &place)) return;
  ir_value *items = ARENA_NEW(node->graph->memory, ir_value, list.count - 1);
  for (size_t i = 0; i + 1 < list.count; i++) items[i] = list.items[i + (i >= place)];
  onnx_output_list(node, 0, (onnx_list){items, list.count - 1});
}

static void lower_length(onnx_node *node) {
  onnx_output(node, 0, ir_integer(node->graph, TN_TYPE_I64, (int64_t)onnx_list_input(node, 0).count));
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
  if (count > ONNX_LONGEST_LIST) {
    onnx_unsupported(node, "it makes %" PRId64 " parts, and the most is %d", count, ONNX_LONGEST_LIST);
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
  onnx_output_list(node, 0, (onnx_list){parts, (size_t)count});
}

static void lower_concat(onnx_node *node) {
  ir_graph *g = node->graph;
  onnx_list list = onnx_list_input(node, 0);
  bool stacked = onnx_flag(node, "new_axis", false);
  onnx_require_attribute(node, "axis");
  if (!onnx_require(node, list.count > 0, "the sequence is empty")) return;
  int axis = onnx_axis(node, "axis", 0, ir_rank(g, list.items[0]) + stacked);
  onnx_output(node, 0, stacked ? stack(g, list, axis) : ir_concat(g, list.items, list.count, axis));
}

static void lower_optional(onnx_node *node) {
  onnx_output_any(node, 0,
                  onnx_has_input(node, 0) ? onnx_any_input(node, 0) : (onnx_value){.is_absent = true});
}

static void lower_has_element(onnx_node *node) {
  bool has = onnx_has_input(node, 0) && !onnx_any_input(node, 0).is_absent;
  onnx_output(node, 0, ir_number(node->graph, TN_TYPE_BOOL, has));
}

static void lower_get_element(onnx_node *node) {
  onnx_value held = onnx_any_input(node, 0);
  if (onnx_require(node, !held.is_absent, "the optional is empty")) onnx_output_any(node, 0, held);
}

static const onnx_operator operators[] = {
    {"ConcatFromSequence", lower_concat, 11, 1, "axis new_axis"},
    {"Optional", lower_optional, 15, 1, "type"},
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
ONNX_DEFINE_FAMILY(lists, operators);
