// Walks a model's steps, and gives each to its operator's lowering.
#include "base/type.h"
#include "onnx/binding.h"

// Small constants are copied, so that equal ones merge. Weights are never touched.
#define MAX_COPIED_BYTES 256

lowered_slot onnx_lower_tensor(ir_graph *g, const onnx_tensor *tensor) {
  const onnx_element_info *element = onnx_element_describe(tensor->element);
  if (!element->type) {
    return (lowered_slot){ir_fail(g, TN_ERROR_UNSUPPORTED,
                                  "the tensor \"%s\" has the type %s, which is not supported", tensor->name,
                                  element->name)};
  }
  ir_value value = tensor->bytes <= MAX_COPIED_BYTES
                       ? ir_constant(g, element->type, &tensor->shape, tensor->data)
                       : ir_constant_borrowed(g, element->type, &tensor->shape, tensor->data);
  return (lowered_slot){value, .widened = element->widened ? tensor->element : ONNX_UNDEFINED};
}

lowered_slot onnx_read_slot(lowering *l, slot_id id) {
  const onnx_tensor *initializer = l->program->slots.items[id].initializer;
  if (initializer && !l->slots[id].value) l->slots[id] = onnx_lower_tensor(l->graph, initializer);
  return l->slots[id];
}

static void check_against_row(onnx_node *node, const program_step *step) {
  for (size_t i = (size_t)step->row->max_inputs; i < step->inputs.count; i++) {
    if (!step->inputs.items[i]) continue;
    onnx_invalid(node, "it has %zu inputs, and takes at most %d", step->inputs.count, step->row->max_inputs);
  }
  for (size_t i = 0; i < step->attribute_count && !onnx_failed(node); i++) {
    const program_attribute *attribute = &step->attributes[i];
    if (onnx_word_index(step->row->attributes, attribute->name) < 0) {
      onnx_unsupported(node, "the attribute \"%s\" is not supported", attribute->name);
    } else if (onnx_find_attribute(node, attribute->name) != attribute) {
      onnx_invalid(node, "the attribute \"%s\" is given twice", attribute->name);
    }
  }
}

static void finish_outputs(lowering *l, onnx_node *node, unsigned traits) {
  const program_step *step = node->binding->step;
  lowered_slot first = step->inputs.count ? l->slots[step->inputs.items[0]] : (lowered_slot){0};
  for (int i = 0; i < node->output_count && !onnx_failed(node); i++) {
    if (!onnx_wants_output(node, i)) continue;
    lowered_slot *output = &l->slots[step->outputs.items[i]];
    if (!output->value && !output->sequence) onnx_unsupported(node, "its output %d is not supported", i);
    if (traits & ONNX_MOVES_ELEMENTS) output->widened = first.widened;
    if (traits & ONNX_KEEPS_PADDING) output->count = first.count;
  }
}

static void note_layer_output(lowering *l, const program_step *step) {
  ir_value first = l->slots[step->outputs.items[0]].value;
  const ir_node *result = ir_at(l->graph, first);
  if (!first || !type_is_float(result->type) || result->is_constant) return;
  ARRAY_PUSH(l->graph->memory, l->layer_outputs, (ir_port){step->name, first});
}

void onnx_apply_step(lowering *l, const program_step *step) {
  static const onnx_operator extended = {.lower = onnx_lower_by_extension};
  bool is_extended = !step->is_function_result && extension_takes(l->request->extension, step->kind);
  const onnx_operator *row = is_extended ? &extended : step->row;
  onnx_binding binding = {l, step};
  onnx_node node = {
      l->graph, step->kind, step->opset, row->variant, (int)step->inputs.count, (int)step->outputs.count,
      &binding};
  if (!is_extended) check_against_row(&node, step);
  if (!onnx_failed(&node)) row->lower(&node);
  finish_outputs(l, &node, row->traits);
}

void onnx_lower_steps(lowering *l, const program_block *block) {
  ir_graph *g = l->graph;
  for (size_t i = 0; i < block->steps.count && g->status == TN_OK; i++) {
    const program_step *step = block->steps.items[i];
    ir_begin_layer(g, l->prefix ? arena_format(g->memory, "%s/%s", l->prefix, step->name) : step->name,
                   step->kind);
    onnx_apply_step(l, step);
    fail_context(g->status, "node \"%s\" (%s)", step->name, step->kind);
    if (g->status == TN_OK && l->request->layer_outputs) note_layer_output(l, step);
  }
}

void onnx_inline_graph(onnx_node *node, const char *attribute) {
  if (!onnx_require_attribute(node, attribute)) return;
  lowering *l = node->binding->lowering;
  const program_block *block = onnx_find_attribute(node, attribute)->block;
  if (!block || block->inputs.count || block->outputs.count != (size_t)node->output_count) {
    onnx_invalid(node, "\"%s\" must be a graph with no inputs and %d outputs", attribute, node->output_count);
    return;
  }
  // A branch that is not taken may hold anything, so each block answers for its own steps.
  if (l->graph->status == TN_OK)
    l->graph->status = program_check_block(l->model, block, l->request->extension);
  onnx_lower_steps(l, block);
  for (int i = 0; i < node->output_count && !onnx_failed(node); i++) {
    if (!onnx_wants_output(node, i)) continue;
    l->slots[node->binding->step->outputs.items[i]] = onnx_read_slot(l, block->outputs.items[i]);
  }
}

static tn_status check_port(const char *role, const onnx_port *port) {
  if (!port->unsupported) return TN_OK;
  return fail(TN_ERROR_UNSUPPORTED, "%s \"%s\" is %s, which is not supported", role, port->name,
              port->unsupported);
}

tn_status onnx_check(const onnx_model *model) { return onnx_check_extended(model, NULL); }

tn_status onnx_check_extended(const onnx_model *model, const onnx_extension *extension) {
  const onnx_summary *summary = &model->summary;
  TRY(program_check_block(model, &model->program.main, extension));
  for (size_t i = 0; i < summary->input_count; i++) {
    const onnx_port *port = &summary->inputs[i];
    TRY(check_port("input", port));
    if (!port->type) return fail(TN_ERROR_MODEL, "input \"%s\" has no type", port->name);
  }
  for (size_t i = 0; i < summary->output_count; i++) TRY(check_port("output", &summary->outputs[i]));
  return TN_OK;
}

static void lower_inputs(lowering *l) {
  ir_graph *g = l->graph;
  const program_block *top = &l->model->program.main;
  for (size_t i = 0; i < top->inputs.count && g->status == TN_OK; i++) {
    const onnx_port *port = &l->model->summary.inputs[i];
    l->slots[top->inputs.items[i]].value = ir_input(g, port->name, port->type, &l->request->input_shapes[i]);
    fail_context(g->status, "input \"%s\"", port->name);
  }
}

ir_value onnx_read_result(lowering *l, size_t index) {
  ir_graph *g = l->graph;
  const onnx_port *port = &l->model->summary.outputs[index];
  lowered_slot result = onnx_read_slot(l, l->program->main.outputs.items[index]);
  if (result.sequence) {
    ir_fail(g, TN_ERROR_UNSUPPORTED, "output \"%s\" is a sequence, which is not supported", port->name);
  } else if (result.widened) {
    ir_fail(g, TN_ERROR_UNSUPPORTED, "output \"%s\" is a tensor of the type %s, which is not supported",
            port->name, onnx_element_describe(result.widened)->name);
  } else if (port->type && port->type != ir_type(g, result.value)) {
    ir_fail(g, TN_ERROR_MODEL, "output \"%s\" is declared as %s, but the model computes %s", port->name,
            tn_type_name(port->type), tn_type_name(ir_type(g, result.value)));
  }
  return result.value;
}

static void lower_outputs(lowering *l) {
  ir_graph *g = l->graph;
  const onnx_port *ports = l->model->summary.outputs;
  slot_list outputs = l->model->program.main.outputs;
  for (size_t i = 0; i < outputs.count; i++) ir_output(g, ports[i].name, onnx_read_result(l, i));
  for (size_t i = 0; i < outputs.count; i++) {
    ir_value count = l->slots[outputs.items[i]].count;
    if (count) ir_output(g, arena_format(g->memory, "%s.count", ports[i].name), count);
  }
  for (size_t i = 0; i < l->layer_outputs.count; i++) {
    ir_output(g, l->layer_outputs.items[i].name, l->layer_outputs.items[i].value);
  }
}

lowering onnx_begin_lowering(ir_graph *g, const onnx_model *model, const program *p,
                             const onnx_request *request) {
  return (lowering){model, p, request, g, ARENA_NEW(g->memory, lowered_slot, p->slots.count)};
}

tn_status onnx_lower(const onnx_model *model, const onnx_request *request, ir_graph *g) {
  lowering l = onnx_begin_lowering(g, model, &model->program, request);
  g->status = onnx_check_extended(model, request->extension);
  lower_inputs(&l);
  onnx_lower_steps(&l, &model->program.main);
  if (g->status == TN_OK) lower_outputs(&l);
  return g->status;
}
