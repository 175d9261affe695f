// What a model takes, gives and uses.
#include "base/type.h"
#include "frontend/onnx/program.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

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

typedef struct refusal {
  const onnx_model *model;
  const onnx_extension *extension;
  arena memory;
} refusal;

static tn_status refuse(void *context) {
  refusal *r = context;
  step_array left = {0};
  for (size_t i = 0; i < r->model->refused.count; i++) {
    const program_step *step = r->model->refused.items[i];
    if (!extension_takes(r->extension, step->kind)) ARRAY_PUSH(&r->memory, left, step);
  }
  return fail(TN_ERROR_UNSUPPORTED, "%s", describe_refusal(&r->memory, left, r->model->summary.opset));
}

tn_status program_check_block(const onnx_model *model, const program_block *block,
                              const onnx_extension *extension) {
  for (size_t i = 0; i < block->steps.count; i++) {
    const program_step *step = block->steps.items[i];
    if (step->row || extension_takes(extension, step->kind)) continue;
    refusal r = {model, extension};
    tn_status status = arena_guard(refuse, &r);
    arena_free(&r.memory);
    return status;
  }
  return TN_OK;
}

static void list_operators(onnx_model *model, step_array steps) {
  arena *memory = &model->memory;
  if (steps.count) qsort((void *)steps.items, steps.count, sizeof *steps.items, compare_steps);
  ARRAY(onnx_operator_use) uses = {0};
  for (size_t i = 0; i < steps.count; i++) {
    const program_step *step = steps.items[i];
    if (i == 0 || strcmp(step->kind, steps.items[i - 1]->kind) != 0) {
      ARRAY_PUSH(memory, uses, (onnx_operator_use){step->kind, 0, step->row != NULL});
      if (!step->row) ARRAY_PUSH(memory, model->refused, step);
    }
    uses.items[uses.count - 1].count++;
  }
  model->summary.operators = uses.items;
  model->summary.operator_count = uses.count;
}

// Bit i is set if the operator's input i is a setting, which training leaves alone.
static uint32_t settings_of(const char *kind) {
  static const struct {
    const char *kind;
    uint32_t inputs;
  } rows[] = {
      {"BatchNormalization", 0x18},
      {"Clip", 0x6},
      {"DequantizeLinear", 0x2},
      {"Dropout", 0x2},
      {"NonMaxSuppression", 0x18},
      {"OneHot", 0x6},
      {"Pad", 0x4},
      {"Pow", 0x2},
      {"QuantizeLinear", 0x2},
      {"Range", 0x7},
      {"Resize", 0x6},
      {"RotaryEmbedding", 0x6},
      {"STFT", 0x4},
      {"Upsample", 0x2},
  };
  for (size_t i = 0; i < COUNT_OF(rows); i++)
    if (strcmp(rows[i].kind, kind) == 0) return rows[i].inputs;
  return 0;
}

static bool *find_settings(onnx_model *model, step_array steps) {
  const program *p = &model->program;
  bool *is_setting = ARENA_NEW(&model->memory, bool, p->slots.count);
  // Backwards, since exporters pass equal initializers on through an Identity.
  for (size_t i = steps.count; i-- > 0;) {
    const program_step *step = steps.items[i];
    uint32_t settings = settings_of(step->kind);
    if (strcmp(step->kind, "Identity") == 0) settings = is_setting[step->outputs.items[0]];
    for (size_t at = 0; settings && at < step->inputs.count; at++, settings >>= 1)
      is_setting[step->inputs.items[at]] |= settings & 1;
  }
  return is_setting;
}

static void list_weights(onnx_model *model, step_array steps) {
  const program *p = &model->program;
  bool *is_setting = find_settings(model, steps);
  ARRAY(onnx_weight) weights = {0};
  ARRAY(slot_id) slots = {0};
  for (slot_id id = 1; id < p->slots.count; id++) {
    const onnx_tensor *tensor = p->slots.items[id].initializer;
    if (!tensor || !p->slots.items[id].wanted) continue;
    const onnx_element_info *element = onnx_element_describe(tensor->element);
    if (element->widened || !type_is_float(element->type)) continue;
    ARRAY_PUSH(&model->memory, slots, id);
    ARRAY_PUSH(&model->memory, weights,
               (onnx_weight){{tensor->name, element->type, tensor->shape, tensor->data},
                             tensor->shape.rank > 0 && tensor->bytes && !is_setting[id]});
  }
  model->summary.weights = weights.items;
  model->summary.weight_count = weights.count;
  model->weight_slots = slots.items;
}

static bool draws_in_bodies(const program *p, step_array steps) {
  static const char drawing[] =
      "Bernoulli Dropout Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike";
  for (size_t i = 0; i < steps.count; i++) {
    const program_step *step = steps.items[i];
    for (size_t at = 0; at < step->outputs.count; at++)
      if (step->outputs.items[at] && p->slots.items[step->outputs.items[at]].block != &p->main &&
          onnx_word_index(drawing, step->kind) >= 0)
        return true;
  }
  return false;
}

static void list_ports(onnx_model *model) {
  const source_graph *graph = &model->source.graph;
  const program *p = &model->program;
  onnx_port *inputs = ARENA_NEW(&model->memory, onnx_port, p->main.inputs.count);
  onnx_port *defaults = ARENA_NEW(&model->memory, onnx_port, graph->input_count - p->main.inputs.count);
  size_t count = 0;
  for (const onnx_port *port = graph->inputs; port && port < graph->inputs + graph->input_count; port++) {
    const onnx_tensor *initializer = p->slots.items[program_find(p, port->name)].initializer;
    *(initializer ? &defaults[model->summary.default_count++] : &inputs[count++]) = *port;
  }
  model->summary.defaults = defaults;
  model->summary.inputs = model->declared_inputs = inputs;
  model->summary.input_count = count;
  onnx_port *outputs = arena_copy(&model->memory, graph->outputs, graph->output_count * sizeof *outputs);
  for (onnx_port *port = outputs; port < outputs + graph->output_count; port++)
    if (port->kind)
      *port = (onnx_port){port->name, TN_TYPE_I64, .unsupported = port->unsupported, .kind = port->kind};
  model->summary.outputs = outputs;
  model->summary.output_count = graph->output_count;
}

void program_summarise(onnx_model *model) {
  model->summary.opset = source_opset(&model->source.opsets, "");
  model->summary.producer = model->source.producer;
  list_ports(model);
  step_array steps = {0};
  collect_steps(&model->program.main, &model->memory, &steps);
  model->draws_in_bodies = draws_in_bodies(&model->program, steps);
  list_weights(model, steps);
  list_operators(model, steps);
}

const onnx_summary *onnx_summarise(const onnx_model *model) { return &model->summary; }
