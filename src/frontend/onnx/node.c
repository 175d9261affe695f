// A node's failures, inputs and outputs.
#include "base/limit.h"
#include "base/type.h"
#include "frontend/onnx/control.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

static void fail_node(onnx_node *node, tn_status status, const char *format, va_list arguments)
    PRINTF_LIKE(3, 0);

static void fail_node(onnx_node *node, tn_status status, const char *format, va_list arguments) {
  char message[1024];
  if (vsnprintf(message, sizeof message, format, arguments) < 0) message[0] = '\0';
  ir_fail(node->graph, status, "%s", message);
}

ir_value onnx_invalid(onnx_node *node, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fail_node(node, TN_ERROR_MODEL, format, arguments);
  va_end(arguments);
  return IR_NONE;
}

ir_value onnx_unsupported(onnx_node *node, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fail_node(node, TN_ERROR_UNSUPPORTED, format, arguments);
  va_end(arguments);
  return IR_NONE;
}

bool onnx_require(onnx_node *node, bool condition, const char *format, ...) {
  if (condition) return !onnx_failed(node);
  va_list arguments;
  va_start(arguments, format);
  fail_node(node, TN_ERROR_MODEL, format, arguments);
  va_end(arguments);
  return false;
}

static slot_id slot_at(slot_list list, int index) {
  return index >= 0 && (size_t)index < list.count ? list.items[index] : 0;
}

static onnx_value read_input(onnx_node *node, int index) {
  return onnx_read_slot(node->binding->lowering, slot_at(node->binding->step->inputs, index));
}

bool onnx_has_input(const onnx_node *node, int index) {
  return slot_at(node->binding->step->inputs, index) != 0;
}

ir_value onnx_optional_input(onnx_node *node, int index) {
  if (onnx_is_list(node, index)) return onnx_invalid(node, "its input %d is a sequence, not a tensor", index);
  if (read_input(node, index).is_absent)
    return onnx_invalid(node, "its input %d is an empty optional, not a tensor", index);
  return onnx_failed(node) ? IR_NONE : read_input(node, index).value;
}

onnx_value onnx_any_input(onnx_node *node, int index) {
  bool is_given = onnx_require(node, onnx_has_input(node, index), "its input %d is missing", index);
  return is_given ? read_input(node, index) : (onnx_value){0};
}

ir_value onnx_input(onnx_node *node, int index) {
  onnx_require(node, onnx_has_input(node, index), "its input %d is missing", index);
  return onnx_optional_input(node, index);
}

onnx_element onnx_input_element(onnx_node *node, int index) {
  onnx_value input = read_input(node, index);
  if (!input.value) return ONNX_UNDEFINED;
  return input.widened ? input.widened : onnx_element_of(ir_type(node->graph, input.value));
}

// The elements of an input as `type`. Sets `count` to 0 if it is left out or can't be known yet.
static const void *known_elements(onnx_node *node, int index, tn_type type, size_t *count) {
  ir_graph *g = node->graph;
  ir_value input = onnx_optional_input(node, index);
  const void *data = input && ir_elements(g, input) ? ir_known_data(g, input) : NULL;
  *count = data ? (size_t)ir_elements(g, input) : 0;
  if (data && ir_type(g, input) == type) return data;
  void *converted = arena_alloc(g->memory, *count, tn_type_size(type));
  if (data) type_convert(type, converted, ir_type(g, input), data, *count);
  return converted;
}

onnx_int_list onnx_known_ints(onnx_node *node, int index) {
  onnx_int_list list;
  list.items = known_elements(node, index, TN_TYPE_I64, &list.count);
  return list;
}

onnx_float_list onnx_known_floats(onnx_node *node, int index) {
  onnx_float_list list;
  list.items = known_elements(node, index, TN_TYPE_F64, &list.count);
  return list;
}

static bool has_single(onnx_node *node, int index) {
  ir_value input = onnx_optional_input(node, index);
  return input && onnx_require(node, ir_elements(node->graph, input) == 1,
                               "its input %d must have one element, not the shape %s", index,
                               shape_describe(ir_shape(node->graph, input)).chars);
}

int64_t onnx_known_int(onnx_node *node, int index, int64_t fallback) {
  if (!has_single(node, index)) return fallback;
  onnx_int_list list = onnx_known_ints(node, index);
  return list.count ? list.items[0] : fallback;
}

double onnx_known_float(onnx_node *node, int index, double fallback) {
  if (!has_single(node, index)) return fallback;
  onnx_float_list list = onnx_known_floats(node, index);
  return list.count ? list.items[0] : fallback;
}

static const program_slot *output_slot(const onnx_node *node, int index) {
  return &node->binding->lowering->program->slots.items[slot_at(node->binding->step->outputs, index)];
}

bool onnx_names_output(const onnx_node *node, int index) {
  return slot_at(node->binding->step->outputs, index) != 0;
}

bool onnx_wants_output(const onnx_node *node, int index) { return output_slot(node, index)->wanted; }

void onnx_output_any(onnx_node *node, int index, onnx_value result) {
  if (onnx_wants_output(node, index))
    node->binding->lowering->slots[node->binding->step->outputs.items[index]] = result;
}

void onnx_output(onnx_node *node, int index, ir_value v) { onnx_output_any(node, index, (onnx_value){v}); }

void onnx_output_widened(onnx_node *node, int index, ir_value v, onnx_element element) {
  onnx_output_any(
      node, index,
      (onnx_value){v, .widened = onnx_element_describe(element)->widened ? element : ONNX_UNDEFINED});
}

bool onnx_may_pad_from(const onnx_node *node, int first_output) {
  for (int i = first_output; i < node->output_count; i++) {
    if (output_slot(node, i)->needs_true_size) return false;
  }
  return node->binding->lowering->request->bounded_outputs;
}

void onnx_hold_instead(onnx_node *node, const ir_value *values, size_t count) {
  for (size_t i = 0; i < count; i++) ir_hold(node->graph, values[i]);
  node->binding->lowering->asker_needs_no_inputs = node->graph->question != IR_NONE;
}

void onnx_output_padded(onnx_node *node, int index, ir_value padded, ir_value count) {
  onnx_output_any(node, index, (onnx_value){padded, count});
}

static const onnx_list *list_at(const onnx_node *node, int index) {
  return node->binding->lowering->slots[slot_at(node->binding->step->inputs, index)].list;
}

bool onnx_is_list(const onnx_node *node, int index) { return list_at(node, index) != NULL; }

onnx_list onnx_list_input(onnx_node *node, int index) {
  const onnx_list *list = list_at(node, index);
  if (!list) onnx_invalid(node, "its input %d must be a sequence", index);
  return list && !onnx_failed(node) ? *list : (onnx_list){0};
}

void onnx_output_list(onnx_node *node, int index, onnx_list list) {
  onnx_output_any(node, index, (onnx_value){.list = arena_copy(node->graph->memory, &list, sizeof list)});
}

ir_axes onnx_axes_of(onnx_node *node, onnx_int_list axes, int rank) {
  ir_axes set = 0;
  for (size_t i = 0; i < axes.count; i++) {
    ir_axes bit = 1u << ir_resolve_axis(node->graph, axes.items[i], rank);
    if (!onnx_require(node, !(set & bit), "the axis %" PRId64 " is named twice", axes.items[i])) return 0;
    set |= bit;
  }
  return set;
}

bool onnx_require_rank_fits(onnx_node *node, size_t rank, const char *subject) {
  if (rank > TN_MAX_RANK && !onnx_failed(node)) node->graph->status = limit_check(LIMIT_RANK, rank, subject);
  return !onnx_failed(node);
}

tn_shape onnx_shape_of(onnx_node *node, onnx_int_list dims) {
  if (!onnx_require_rank_fits(node, dims.count, "its result has")) return (tn_shape){0};
  tn_shape shape = {.rank = (int32_t)dims.count};
  for (size_t i = 0; i < dims.count; i++) {
    if (!onnx_require(node, dims.items[i] >= 0, "the size %" PRId64 " is negative", dims.items[i]))
      return (tn_shape){0};
    shape.dims[i] = dims.items[i];
  }
  return shape;
}
