// A value is rounded where a product reads it: after the bias, the residual sum and the activation, which the
// kernel before it does in floating point as it stores.
#include "frontend/onnx/quantize/scheme.h"

#include <inttypes.h>
#include <string.h>

#define FIRST_QDQ_OPSET 10
#define FIRST_PER_CHANNEL_OPSET 13
// An image's first convolution has few weights, fills no integer tile, and feels rounding most.
#define MOST_IMAGE_CHANNELS 4

static bool is_kind(const program_step *step, const char *kind) {
  return step && strcmp(step->kind, kind) == 0;
}

static const source_attribute *attribute_of(const program_step *step, const char *name, attribute_type type) {
  for (size_t i = 0; i < step->attribute_count; i++)
    if (strcmp(step->attributes[i].name, name) == 0 && step->attributes[i].value->type == (int)type)
      return step->attributes[i].value;
  return NULL;
}

static int64_t integer_of(const program_step *step, const char *name, int64_t fallback) {
  const source_attribute *found = attribute_of(step, name, ATTRIBUTE_INT);
  return found ? found->ints[0] : fallback;
}

static bool is_one(const program_step *step, const char *name) {
  const source_attribute *found = attribute_of(step, name, ATTRIBUTE_FLOAT);
  return !found || found->floats[0] == 1;
}

static const program_slot *input_of(const program *p, const program_step *step, size_t index) {
  const program_slot *slot = &p->slots.items[index < step->inputs.count ? step->inputs.items[index] : 0];
  while (is_kind(slot->producer, "Identity") && slot->producer->inputs.count == 1)
    slot = &p->slots.items[slot->producer->inputs.items[0]];
  return slot;
}

// NULL unless the input is a tensor in the file, of a type that the scheme rounds.
static const onnx_tensor *constant_input(const scheme *s, const program_step *step, size_t index) {
  const program_slot *slot = input_of(&s->model->program, step, index);
  const source_attribute *value =
      is_kind(slot->producer, "Constant") ? attribute_of(slot->producer, "value", ATTRIBUTE_TENSOR) : NULL;
  const onnx_tensor *tensor = value ? value->tensor : slot->initializer;
  if (!tensor || !tensor->bytes) return NULL;
  return tensor->element == ONNX_FLOAT || (s->weight_bits && tensor->element == ONNX_FLOAT16) ? tensor : NULL;
}

// False unless MatMulNBits can stand for the step.
static bool read_dense_layer(const scheme *s, const program_step *step, scheme_layer *layer) {
  const program *p = &s->model->program;
  bool is_gemm = is_kind(step, "Gemm");
  if (!is_gemm && !is_kind(step, "MatMul")) return false;
  if (is_gemm && (integer_of(step, "transA", 0) || !is_one(step, "alpha") || !is_one(step, "beta")))
    return false;
  // A language model's last layer often reads its table of embeddings.
  const program_step *turn = input_of(p, step, 1)->producer;
  const source_attribute *order =
      is_kind(turn, "Transpose") ? attribute_of(turn, "perm", ATTRIBUTE_INTS) : NULL;
  bool is_turned = is_kind(turn, "Transpose") && (!order || (order->count == 2 && order->ints[0] == 1));
  const onnx_tensor *weights = is_turned ? constant_input(s, turn, 0) : constant_input(s, step, 1);
  if (!weights || weights->shape.rank != 2) return false;
  int axis = is_turned == (is_gemm && integer_of(step, "transB", 0));
  const onnx_tensor *bias = constant_input(s, step, 2);
  if (step->inputs.count > 2 && step->inputs.items[2] &&
      !(bias && shape_equal(&bias->shape, SHAPE(weights->shape.dims[axis]))))
    return false;
  *layer = (scheme_layer){step->name, step->kind, p->slots.items[step->outputs.items[0]].name,
                          .weights = weights, .output_axis = axis};
  return weights->shape.dims[1 - axis] >= BLOCK_WEIGHTS;
}

// False if the step stays in floating point.
static bool read_layer(const scheme *s, const program_step *step, scheme_layer *layer) {
  const program *p = &s->model->program;
  if (s->weight_bits) return read_dense_layer(s, step, layer);
  const onnx_tensor *weights = constant_input(s, step, 1), *bias = constant_input(s, step, 2);
  if (!weights || weights->shape.rank < 2 || !step->inputs.items[0]) return false;
  int axis = weights->shape.rank - 1;
  if (is_kind(step, "Conv")) {
    if (integer_of(step, "group", 1) == 1 && weights->shape.dims[1] <= MOST_IMAGE_CHANNELS) return false;
    axis = 0;
  } else if (is_kind(step, "Gemm")) {
    if (integer_of(step, "transB", 0)) axis = 0;
    if (!is_one(step, "alpha") || !is_one(step, "beta")) bias = NULL;
  } else if (!is_kind(step, "MatMul")) {
    return false;
  }
  if (bias && !shape_equal(&bias->shape, SHAPE(weights->shape.dims[axis]))) bias = NULL;
  // ONNX Runtime's integer product takes a scale for each column of one matrix only.
  bool per_channel = s->per_channel && (axis == 0 || weights->shape.rank == 2);
  *layer = (scheme_layer){step->name,
                          step->kind,
                          p->slots.items[step->outputs.items[0]].name,
                          .weights = weights,
                          .bias = bias,
                          .output_axis = axis,
                          .axis = per_channel ? axis : -1};
  return true;
}

static size_t add_value(scheme *s, slot_id id) {
  if (s->value_of[id]) return s->value_of[id] - 1;
  size_t place = s->values.count;
  ARRAY_PUSH(s->memory, s->values, (scheme_value){s->model->program.slots.items[id].name, place});
  s->value_of[id] = place + 1;
  return place;
}

// True if the value is a quantised convolution's result, or that result normalised.
static bool ends_convolution(const program *p, const bool *is_result, slot_id id) {
  const program_step *step = p->slots.items[id].producer;
  if (is_kind(step, "BatchNormalization") && step->inputs.count) id = step->inputs.items[0];
  return is_result[id];
}

// Of two convolutions that are added, one does the sum as it stores. The other, a shortcut, is stored as
// int8.
static void round_shortcuts(scheme *s) {
  const program *p = &s->model->program;
  bool *is_result = ARENA_NEW(s->memory, bool, p->slots.count);
  size_t *depths = ARENA_NEW(s->memory, size_t, p->slots.count);
  for (size_t i = 0; i < s->layers.count; i++)
    is_result[program_find(p, s->layers.items[i].output)] = strcmp(s->layers.items[i].kind, "Conv") == 0;
  for (size_t i = 0; i < p->main.steps.count; i++) {
    const program_step *step = p->main.steps.items[i];
    const slot_id *reads = step->reads.items;
    size_t depth = 0;
    for (size_t at = 0; at < step->reads.count; at++)
      if (depths[reads[at]] > depth) depth = depths[reads[at]];
    for (size_t at = 0; at < step->outputs.count; at++)
      if (step->outputs.items[at]) depths[step->outputs.items[at]] = depth + 1;
    if (!is_kind(step, "Add") || step->reads.count != 2 || !ends_convolution(p, is_result, reads[0]) ||
        !ends_convolution(p, is_result, reads[1]))
      continue;
    slot_id shortcut = reads[depths[reads[1]] <= depths[reads[0]]];
    // A value inside a function has no name in the main graph.
    if (program_find(p, p->slots.items[shortcut].name) != shortcut) continue;
    size_t place = add_value(s, shortcut);
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): add_value has given a place
    s->values.items[place].serves_all = true;
  }
}

// Rounding commutes with a maximum, so the larger tensor ahead of a pool can be int8 at no cost.
static void round_ahead_of_pools(scheme *s) {
  const program *p = &s->model->program;
  size_t *readers = ARENA_NEW(s->memory, size_t, p->slots.count);
  for (size_t i = 0; i < p->main.outputs.count; i++) readers[p->main.outputs.items[i]]++;
  for (size_t i = 0; i < p->main.steps.count; i++) {
    slot_list reads = p->main.steps.items[i]->reads;
    for (size_t at = 0; at < reads.count; at++) readers[reads.items[at]]++;
  }
  for (size_t i = p->main.steps.count; i-- > 0;) {
    const program_step *step = p->main.steps.items[i];
    if (!is_kind(step, "MaxPool") || step->inputs.count != 1 || step->outputs.count != 1) continue;
    slot_id from = step->inputs.items[0], to = step->outputs.items[0];
    if (!s->value_of[to] || readers[from] != 1 || !p->slots.items[from].producer) continue;
    scheme_value pooled = s->values.items[s->value_of[to] - 1];
    if (!pooled.serves_all) continue;
    size_t place = add_value(s, from);
    s->values.items[place].measured = pooled.measured;
    s->values.items[place].serves_all = true;
  }
}

static tn_status mark_kept(const program *p, const char *const *kept, size_t count, hash_table *names) {
  hash_table layers = {.memory = names->memory};
  for (size_t i = 0; i < p->main.steps.count; i++)
    hash_table_set(&layers, hash_name(p->main.steps.items[i]->name), 1);
  for (size_t i = 0; i < count; i++) {
    if (!kept || !kept[i]) return fail(TN_ERROR_ARGUMENT, "the name of fp32 layer %zu is NULL", i);
    hash128 key = hash_name(kept[i]);
    if (!hash_table_get(&layers, key))
      return fail(TN_ERROR_ARGUMENT, "the model has no layer \"%s\" to keep in fp32", kept[i]);
    hash_table_set(names, key, 1);
  }
  return TN_OK;
}

tn_status scheme_choose(const onnx_model *model, const char *const *kept, size_t kept_count, int weight_bits,
                        arena *memory, scheme *s) {
  const program *p = &model->program;
  int64_t opset = model->summary.opset;
  if (opset < FIRST_QDQ_OPSET && !weight_bits)
    return fail(TN_ERROR_UNSUPPORTED,
                "the model uses opset %" PRId64
                ", which has no QuantizeLinear. Export it with opset 13 or later",
                opset);
  *s = (scheme){model, memory, .value_of = ARENA_NEW(memory, size_t, p->slots.count),
                .per_channel = weight_bits || opset >= FIRST_PER_CHANNEL_OPSET, .weight_bits = weight_bits};
  hash_table floats = {.memory = memory};
  TRY(mark_kept(p, kept, kept_count, &floats));
  for (size_t i = 0; i < model->source.graph.node_count; i++) {
    const source_node *node = &model->source.graph.nodes[i];
    const program_slot *result =
        &p->slots.items[node->outputs.count ? program_find(p, node->outputs.items[0]) : 0];
    const program_step *step = result->producer;
    scheme_layer layer;
    if (!step || !result->wanted || !read_layer(s, step, &layer) ||
        hash_table_get(&floats, hash_name(step->name)))
      continue;
    layer.node = i;
    if (!weight_bits) {
      layer.input = add_value(s, step->inputs.items[0]);
      // A transformer's residual stream keeps its precision; a convolution's input is stored once.
      // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): add_value has given a place
      s->values.items[layer.input].serves_all |= is_kind(step, "Conv");
    }
    ARRAY_PUSH(memory, s->layers, layer);
  }
  if (weight_bits)
    return s->layers.count ? TN_OK
                           : fail(TN_ERROR_UNSUPPORTED,
                                  "there is nothing to quantise: that takes a Gemm or a MatMul of at least "
                                  "%d inputs, with fp32 or fp16 weights, in the main graph",
                                  BLOCK_WEIGHTS);
  if (!s->layers.count)
    return fail(TN_ERROR_UNSUPPORTED, "there is nothing to quantise: that takes a Gemm, a MatMul or a Conv "
                                      "of more than 4 channels, with fp32 weights, in the main graph");
  round_shortcuts(s);
  round_ahead_of_pools(s);
  return TN_OK;
}
