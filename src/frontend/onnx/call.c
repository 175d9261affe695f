// Lowers a model, or one operator, on another graph's values.
#include "frontend/onnx/binding.h"

#include <inttypes.h>
#include <string.h>

static bool fits_shape(const tn_shape *declared, const tn_shape *shape) {
  if (declared->rank < 0) return true;
  for (int axis = 0; axis < declared->rank; axis++)
    if (declared->dims[axis] >= 0 && declared->dims[axis] != shape->dims[axis]) return false;
  return declared->rank == shape->rank;
}

static void check_given(ir_graph *g, const char *role, const char *name, tn_type type, const tn_shape *shape,
                        ir_value given) {
  if (!given) {
    ir_fail(g, TN_ERROR_ARGUMENT, "the model's %s \"%s\" was not given", role, name);
  } else if (ir_type(g, given) != type || !fits_shape(shape, ir_shape(g, given))) {
    ir_fail(g, TN_ERROR_ARGUMENT, "the model's %s \"%s\" is %s %s, but was given %s %s", role, name,
            tn_type_name(type), shape->rank < 0 ? "of any shape" : shape_describe(shape).chars,
            tn_type_name(ir_type(g, given)), shape_describe(ir_shape(g, given)).chars);
  }
}

static void bind_arguments(lowering *l, const onnx_call *call) {
  const onnx_summary *summary = &l->model->summary;
  for (size_t i = 0; i < summary->input_count; i++) {
    const onnx_port *port = &summary->inputs[i];
    check_given(l->graph, "input", port->name, port->type, &port->shape, call->inputs[i]);
  }
  ir_value *inputs = ARENA_NEW(l->graph->memory, ir_value, summary->input_count);
  for (size_t i = 0; i < summary->input_count; i++) inputs[i] = call->inputs[i];
  onnx_bind_inputs(l, inputs);
  for (size_t i = 0; call->weights && i < summary->weight_count; i++) {
    const tn_host_tensor *weight = &summary->weights[i].tensor;
    if (!call->weights[i]) continue;
    check_given(l->graph, "weight", weight->name, weight->type, &weight->shape, call->weights[i]);
    l->slots[l->model->weight_slots[i]].value = call->weights[i];
  }
}

static void clear_on_failure(const ir_graph *g, ir_value *outputs, size_t count) {
  for (size_t i = 0; i < count && g->status != TN_OK; i++) outputs[i] = IR_NONE;
}

void onnx_lower_call(ir_graph *g, const onnx_model *model, const onnx_call *call, ir_value *outputs) {
  const onnx_request request = {.extension = call->extension};
  lowering l = onnx_begin_lowering(g, model, &model->program, &request);
  l.prefix = call->prefix;
  uint32_t layer = g->current_layer;
  if (g->status == TN_OK) g->status = onnx_check_extended(model, call->extension);
  onnx_require_lengths(&l);
  bind_arguments(&l, call);
  onnx_lower_steps(&l, &model->program.main);
  for (size_t i = 0; i < model->summary.output_count && g->status == TN_OK; i++) {
    outputs[i] = onnx_read_result(&l, i).value;
    if (!outputs[i])
      ir_fail(g, TN_ERROR_UNSUPPORTED,
              "the model's output \"%s\" is a sequence or an optional, which a call can't give",
              model->summary.outputs[i].name);
  }
  clear_on_failure(g, outputs, model->summary.output_count);
  // A question names the layer that asks it.
  if (g->status == TN_OK) g->current_layer = layer;
}

static const source_attribute *to_source(arena *memory, const onnx_attribute *given) {
  source_attribute *made = ARENA_NEW(memory, source_attribute, 1);
  *made = (source_attribute){.name = given->name, .type = given->type, .count = 1};
  if (given->type >= ATTRIBUTE_FLOATS) made->count = given->count;
  if (given->type == ATTRIBUTE_FLOAT || given->type == ATTRIBUTE_FLOATS) made->floats = given->floats;
  if (given->type == ATTRIBUTE_INT || given->type == ATTRIBUTE_INTS) made->ints = given->ints;
  if (given->type == ATTRIBUTE_STRING || given->type == ATTRIBUTE_STRINGS) made->strings = given->strings;
  if (given->type != ATTRIBUTE_TENSOR) return made;
  const tn_host_tensor *from = given->tensor;
  onnx_tensor tensor = {given->name, onnx_element_of(from->type), from->shape, from->data,
                        (size_t)shape_elements(&from->shape) * tn_type_size(from->type)};
  made->tensor = arena_copy(memory, &tensor, sizeof tensor);
  return made;
}

static void choose_row(ir_graph *g, program_step *step) {
  for (int64_t opset = ONNX_NEWEST_OPSET; opset > 0 && !step->opset; opset--)
    if (onnx_find_operator(step->kind, opset, &step->other_opsets)) step->opset = opset;
  step->row = onnx_find_operator(step->kind, step->opset, &step->other_opsets);
  if (step->row) return;
  if (step->other_opsets)
    ir_fail(g, TN_ERROR_UNSUPPORTED, "the operator %s is not supported in opset %" PRId64, step->kind,
            step->opset);
  else
    ir_fail(g, TN_ERROR_UNSUPPORTED, "the operator %s is unknown or not supported", step->kind);
}

static slot_list add_slots(arena *memory, program *p, size_t count) {
  slot_list list = {ARENA_NEW(memory, slot_id, count), count};
  for (size_t i = 0; i < count; i++) {
    list.items[i] = (slot_id)p->slots.count;
    ARRAY_PUSH(memory, p->slots, (program_slot){"", .wanted = true, .needs_true_size = true});
  }
  return list;
}

void onnx_lower_operation(ir_graph *g, const onnx_operation *operation, ir_value *outputs) {
  program p = {0};
  ARRAY_PUSH(g->memory, p.slots, (program_slot){""});
  program_attribute *attributes = ARENA_NEW(g->memory, program_attribute, operation->attribute_count);
  for (size_t i = 0; i < operation->attribute_count; i++) {
    const onnx_attribute *given = &operation->attributes[i];
    attributes[i] = (program_attribute){given->name, to_source(g->memory, given)};
  }
  program_step step = {operation->kind, operation->kind, operation->opset, .attributes = attributes,
                       .attribute_count = operation->attribute_count};
  step.inputs = add_slots(g->memory, &p, operation->input_count);
  step.outputs = add_slots(g->memory, &p, operation->output_count);
  const onnx_request request = {0};
  lowering l = onnx_begin_lowering(g, NULL, &p, &request);
  for (size_t i = 0; i < operation->input_count; i++) {
    l.slots[step.inputs.items[i]].value = operation->inputs[i];
    if (!operation->inputs[i]) step.inputs.items[i] = 0;
  }
  choose_row(g, &step);
  if (g->status == TN_OK) onnx_apply_step(&l, &step);
  for (size_t i = 0; i < operation->output_count; i++) {
    const onnx_value *result = &l.slots[step.outputs.items[i]];
    if (!result->value || result->widened)
      ir_fail(g, TN_ERROR_UNSUPPORTED, "its output %zu is not a tensor of a supported type", i);
    outputs[i] = result->value;
  }
  clear_on_failure(g, outputs, operation->output_count);
}

static onnx_attribute from_source(onnx_node *node, const program_attribute *attribute) {
  const source_attribute *from = attribute->value;
  onnx_attribute made = {attribute->name, (attribute_type)from->type, from->count};
  if (from->type == ATTRIBUTE_FLOAT || from->type == ATTRIBUTE_FLOATS) {
    made.floats = from->floats;
  } else if (from->type == ATTRIBUTE_INT || from->type == ATTRIBUTE_INTS) {
    made.ints = from->ints;
  } else if (from->type == ATTRIBUTE_STRING || from->type == ATTRIBUTE_STRINGS) {
    made.strings = from->strings;
  } else if (from->type == ATTRIBUTE_TENSOR && from->tensor->data) {
    tn_host_tensor tensor = {from->tensor->name, onnx_element_describe(from->tensor->element)->type,
                             from->tensor->shape, from->tensor->data};
    made.tensor = arena_copy(node->graph->memory, &tensor, sizeof tensor);
  } else {
    onnx_unsupported(node, "a kernel can't take the attribute \"%s\": it is not numbers or text", made.name);
  }
  return made;
}

void onnx_lower_by_extension(onnx_node *node) {
  ir_graph *g = node->graph;
  const program_step *step = node->binding->step;
  const onnx_extension *extension = node->binding->lowering->request->extension;
  ir_value *inputs = ARENA_NEW(g->memory, ir_value, node->input_count);
  ir_value *outputs = ARENA_NEW(g->memory, ir_value, node->output_count);
  onnx_attribute *attributes = ARENA_NEW(g->memory, onnx_attribute, step->attribute_count);
  for (int i = 0; i < node->input_count; i++) inputs[i] = onnx_optional_input(node, i);
  for (size_t i = 0; i < step->attribute_count; i++) attributes[i] = from_source(node, &step->attributes[i]);
  if (onnx_failed(node)) return;
  onnx_operation operation = {step->kind,         step->opset,        inputs,
                              attributes,         step->inputs.count, step->attribute_count,
                              step->outputs.count};
  extension->lower(extension->context, g, &operation, outputs);
  for (int i = 0; i < node->output_count; i++) onnx_output(node, i, outputs[i]);
}
