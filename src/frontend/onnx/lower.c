// Walks a model's steps, and gives each to its operator's lowering.
#include "base/limit.h"
#include "base/type.h"
#include "frontend/onnx/growth/sizes.h"

// Small constants are copied, so that equal ones merge. Weights are never touched.
#define MAX_COPIED_BYTES 256

onnx_value onnx_lower_tensor(ir_graph *g, const onnx_tensor *tensor) {
  const onnx_element_info *element = onnx_element_describe(tensor->element);
  if (!element->type) {
    return (onnx_value){ir_fail(g, TN_ERROR_UNSUPPORTED,
                                "the tensor \"%s\" has the type %s, which is not supported", tensor->name,
                                element->name)};
  }
  ir_value value = tensor->bytes <= MAX_COPIED_BYTES
                       ? ir_constant(g, element->type, &tensor->shape, tensor->data)
                       : ir_constant_borrowed(g, element->type, &tensor->shape, tensor->data);
  return (onnx_value){value, .widened = element->widened ? tensor->element : ONNX_UNDEFINED};
}

onnx_value onnx_read_slot(lowering *l, slot_id id) {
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
  onnx_value first = step->inputs.count ? l->slots[step->inputs.items[0]] : (onnx_value){0};
  for (int i = 0; i < node->output_count && !onnx_failed(node); i++) {
    if (!onnx_wants_output(node, i)) continue;
    onnx_value *output = &l->slots[step->outputs.items[i]];
    if (!output->value && !output->list && !output->is_absent)
      onnx_unsupported(node, "its output %d is not supported", i);
    if (output->value && !onnx_failed(node))
      l->graph->status =
          limit_check(LIMIT_RANK, (uint64_t)ir_rank(l->graph, output->value), "its output has");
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
  // A loop's body is lowered more than once.
  for (size_t i = 0; i < step->outputs.count; i++) l->slots[step->outputs.items[i]] = (onnx_value){0};
  if (!is_extended) check_against_row(&node, step);
  if (!onnx_failed(&node)) row->lower(&node);
  finish_outputs(l, &node, row->traits);
}

void onnx_hold(ir_graph *g, onnx_value value) {
  ir_hold(g, value.value);
  ir_hold(g, value.count);
  for (size_t i = 0; value.list && i < value.list->count; i++) ir_hold(g, value.list->items[i]);
}

static bool reads_only_shapes(const program_step *step) {
  return onnx_word_index("EyeLike RandomNormalLike RandomUniformLike Shape Size", step->kind) >= 0;
}

// Holds what the block will read from the step that has asked a question.
static void hold_for_later_steps(lowering *l, const program_block *block, size_t asker) {
  // An earlier trip of a loop may have left values in these.
  for (size_t i = asker; i < block->steps.count; i++) {
    slot_list outputs = block->steps.items[i]->outputs;
    for (size_t at = 0; at < outputs.count; at++) l->slots[outputs.items[at]] = (onnx_value){0};
  }
  for (size_t i = asker + l->asker_needs_no_inputs; i < block->steps.count; i++) {
    const program_step *step = block->steps.items[i];
    if (reads_only_shapes(step)) continue;
    for (size_t at = 0; at < step->reads.count; at++) onnx_hold(l->graph, l->slots[step->reads.items[at]]);
  }
  for (size_t i = 0; i < block->outputs.count; i++) onnx_hold(l->graph, l->slots[block->outputs.items[i]]);
  for (size_t i = 0; i < l->layer_outputs.count; i++) ir_hold(l->graph, l->layer_outputs.items[i].value);
  l->asker_needs_no_inputs = false;
}

void onnx_lower_steps(lowering *l, const program_block *block) {
  ir_graph *g = l->graph;
  for (size_t i = 0; i < block->steps.count && g->status == TN_OK; i++) {
    const program_step *step = block->steps.items[i];
    ir_begin_layer(g, l->prefix ? arena_format(g->memory, "%s/%s", l->prefix, step->name) : step->name,
                   step->kind);
    if (!l->depth && l->model->draws_in_bodies) {
      l->outer_seed = ir_seed(g);
      l->outer_layer = g->current_layer;
    }
    (l->growth ? growth_apply_step : onnx_apply_step)(l, step);
    if (g->question) hold_for_later_steps(l, block, i);
    // Naming every enclosing node would crowd the cause out of the message.
    if (l->depth < 4) fail_context(g->status, "node \"%s\" (%s)", step->name, step->kind);
    if (g->status == TN_OK && l->request->layer_outputs && !l->depth) note_layer_output(l, step);
  }
}

void onnx_spend(lowering *l, size_t work) {
  l->spent += work;
  if (l->graph->status == TN_OK)
    l->graph->status =
        limit_check(LIMIT_UNROLLED_NODES, l->spent, "its loops and branches unroll to at least");
}

lowering onnx_begin_lowering(ir_graph *g, const onnx_model *model, const program *p,
                             const onnx_request *request) {
  return (lowering){model, p, request, g, ARENA_NEW(g->memory, onnx_value, p->slots.count)};
}
