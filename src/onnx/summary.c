// What a model takes, gives and uses.
#include "onnx/program.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef ARRAY(const program_step *) step_array;

static void collect_steps(const program_block *block, arena *memory, step_array *steps) {
  for (size_t i = 0; i < block->steps.count; i++) {
    const program_step *step = block->steps.items[i];
    if (!step->is_function_result) ARRAY_PUSH(memory, *steps, step);
    for (size_t a = 0; a < step->attribute_count; a++) {
      if (step->attributes[a].block) collect_steps(step->attributes[a].block, memory, steps);
    }
  }
}

// Among the steps of one operator, those that are unsupported come first.
static int compare_steps(const void *a, const void *b) {
  const program_step *x = *(const program_step *const *)a, *y = *(const program_step *const *)b;
  int order = strcmp(x->kind, y->kind);
  if (!order) order = (x->row != NULL) - (y->row != NULL);
  return order ? order : strcmp(x->name, y->name);
}

static const char *describe_refusal(arena *memory, step_array refused, int64_t opset) {
  if (!refused.count) return NULL;
  if (opset > ONNX_NEWEST_OPSET) {
    return arena_format(memory,
                        "the model uses opset %" PRId64
                        ", and the newest supported is %d. Export it with an older opset",
                        opset, ONNX_NEWEST_OPSET);
  }
  text message = {.memory = memory};
  text_add(&message, refused.count == 1 ? "unsupported operator: " : "unsupported operators: ");
  bool has_other_opsets = true;
  for (size_t i = 0; i < refused.count; i++) {
    const program_step *step = refused.items[i];
    text_format(&message, "%s%s", i ? ", " : "", step->kind);
    has_other_opsets &= step->other_opsets;
    if (step->other_opsets) text_format(&message, " in opset %" PRId64, step->opset);
    // With many, the room in the message goes to the operators' names.
    if (refused.count <= 3) text_format(&message, " (node \"%.100s\")", step->name);
  }
  text_add(&message, has_other_opsets     ? ". Export the model with another opset"
                     : refused.count == 1 ? ". Export the model without it"
                                          : ". Export the model without them");
  return text_string(&message);
}

static void list_operators(onnx_model *model) {
  arena *memory = &model->memory;
  step_array steps = {0}, refused = {0};
  collect_steps(&model->program.main, memory, &steps);
  if (steps.count) qsort((void *)steps.items, steps.count, sizeof *steps.items, compare_steps);
  ARRAY(onnx_operator_use) uses = {0};
  for (size_t i = 0; i < steps.count; i++) {
    const program_step *step = steps.items[i];
    if (i == 0 || strcmp(step->kind, steps.items[i - 1]->kind) != 0) {
      ARRAY_PUSH(memory, uses, (onnx_operator_use){step->kind, 0, step->row != NULL});
      if (!step->row) ARRAY_PUSH(memory, refused, step);
    }
    uses.items[uses.count - 1].count++;
  }
  model->summary.operators = uses.items;
  model->summary.operator_count = uses.count;
  model->refusal = describe_refusal(memory, refused, model->summary.opset);
}

static void list_ports(onnx_model *model) {
  const source_graph *graph = &model->source.graph;
  const program *p = &model->program;
  onnx_port *inputs = ARENA_NEW(&model->memory, onnx_port, p->main.inputs.count);
  size_t count = 0;
  for (size_t i = 0; i < graph->input_count && count < p->main.inputs.count; i++) {
    if (strcmp(graph->inputs[i].name, p->slots.items[p->main.inputs.items[count]].name) != 0) continue;
    inputs[count++] = graph->inputs[i];
  }
  model->summary.inputs = inputs;
  model->summary.input_count = count;
  model->summary.outputs = graph->outputs;
  model->summary.output_count = graph->output_count;
}

void program_summarise(onnx_model *model) {
  model->summary.opset = source_opset(&model->source.opsets, "");
  model->summary.producer = model->source.producer;
  list_ports(model);
  list_operators(model);
}

const onnx_summary *onnx_summarise(const onnx_model *model) { return &model->summary; }
