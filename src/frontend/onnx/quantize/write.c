// Copies the model's message, with new nodes ahead of their first readers, and without the float weights.
#include "base/common/onnx_fields.h"
#include "frontend/onnx/quantize/scheme.h"

#include <string.h>

// From this version on, an initializer need not be an input too.
#define LEAST_IR_VERSION 4
#define BLOCKS_DOMAIN "com.microsoft"

typedef struct writing {
  scheme *scheme;
  const onnx_model *model;
  arena *memory;
  wire_writer graph;
  hash_table names;     // all in the file, and the new ones
  hash_table weights;   // those that are written, by their data and their axis
  size_t *readers;      // for each slot
  bool *is_dropped;     // for each slot
  const char **rounded; // for each value: its name after rounding, once that is written
} writing;

static void note_names(writing *w, source_names names, bool are_read) {
  for (size_t i = 0; i < names.count; i++) {
    hash_table_set(&w->names, hash_name(names.items[i]), 1);
    w->readers[program_find(&w->model->program, names.items[i])] += are_read;
  }
}

// Nodes that nothing needs count as readers too, since they stay in the file.
static void note_graph(writing *w, const source_graph *graph) {
  for (size_t i = 0; i < graph->input_count; i++)
    note_names(w, (source_names){&graph->inputs[i].name, 1}, false);
  for (size_t i = 0; i < graph->output_count; i++)
    note_names(w, (source_names){&graph->outputs[i].name, 1}, true);
  for (size_t i = 0; i < graph->initializer_count; i++)
    note_names(w, (source_names){&graph->initializers[i].name, 1}, false);
  for (const source_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
    hash_table_set(&w->names, hash_name(node->name), 1);
    note_names(w, node->inputs, true);
    note_names(w, node->outputs, false);
    for (const source_attribute *each = node->attributes; each < node->attributes + node->attribute_count;
         each++)
      if (each->type == ATTRIBUTE_GRAPH && each->graph) note_graph(w, each->graph);
  }
}

// A constant loses a reader. With its last, it goes, and so does what it was passed on from.
static void release_constant(writing *w, const char *name) {
  const program *p = &w->model->program;
  for (slot_id id = program_find(p, name); id && --w->readers[id] == 0;) {
    const program_step *producer = p->slots.items[id].producer;
    if (producer && producer->is_function_result) return;
    w->is_dropped[id] = true;
    id = producer && producer->inputs.count ? producer->inputs.items[0] : 0;
  }
}

static const char *new_name(writing *w, const char *stem, const char *ending) {
  const char *name = arena_format(w->memory, "%s_%s", stem, ending);
  for (size_t i = w->names.count; !hash_table_add(&w->names, hash_name(name), 1); i++)
    name = arena_format(w->memory, "%s_%s_%zu", stem, ending, i);
  return name;
}

static const char *put_tensor(writing *w, const char *name, tn_type type, const tn_shape *shape,
                              const void *data) {
  wire_writer head = wire_writer_in(w->memory);
  wire_span elements = {data, (size_t)shape_elements(shape) * tn_type_size(type)};
  for (int axis = 0; axis < shape->rank; axis++) wire_put_integer(&head, TENSOR_DIMS, shape->dims[axis]);
  wire_put_integer(&head, TENSOR_TYPE, onnx_element_of(type));
  wire_put_string(&head, TENSOR_NAME, name);
  wire_put_length(&head, TENSOR_RAW_DATA, elements.bytes);
  wire_put_length(&w->graph, GRAPH_INITIALIZER, head.bytes + elements.bytes);
  wire_put_raw(&w->graph, wire_written(&head));
  wire_put_raw(&w->graph, elements);
  return name;
}

static void put_attribute(const writing *w, wire_writer *node, const char *name, int64_t value) {
  wire_writer attribute = wire_writer_in(w->memory);
  wire_put_string(&attribute, ATTRIBUTE_NAME, name);
  wire_put_integer(&attribute, ATTRIBUTE_INT_FIELD, value);
  wire_put_integer(&attribute, ATTRIBUTE_TYPE_FIELD, ATTRIBUTE_INT);
  wire_put_bytes(node, NODE_ATTRIBUTE, wire_written(&attribute));
}

// `operands` are the tensor, its scale and its zero point. Gives the result's name.
static const char *put_conversion(writing *w, const char *kind, const char *const *operands, int axis,
                                  const char *result) {
  wire_writer node = wire_writer_in(w->memory);
  for (int i = 0; i < 3; i++) wire_put_string(&node, NODE_INPUT, operands[i]);
  wire_put_string(&node, NODE_OUTPUT, result);
  wire_put_string(&node, NODE_NAME, result);
  wire_put_string(&node, NODE_KIND, kind);
  if (axis >= 0) put_attribute(w, &node, "axis", axis);
  wire_put_bytes(&w->graph, GRAPH_NODE, wire_written(&node));
  return result;
}

static levels levels_of(const scheme *s, size_t value) {
  return s->values.items[s->values.items[value].measured].grid;
}

static const char *put_value(writing *w, size_t value) {
  if (w->rounded[value]) return w->rounded[value];
  const char *name = w->scheme->values.items[value].name;
  levels grid = levels_of(w->scheme, value);
  const char *operands[3] = {name};
  operands[1] = put_tensor(w, new_name(w, name, "scale"), TN_TYPE_F32, SCALAR_SHAPE, &grid.scale);
  operands[2] = put_tensor(w, new_name(w, name, "zero_point"), TN_TYPE_I8, SCALAR_SHAPE, &grid.zero);
  operands[0] = put_conversion(w, "QuantizeLinear", operands, -1, new_name(w, name, "quantized"));
  return w->rounded[value] =
             put_conversion(w, "DequantizeLinear", operands, -1, new_name(w, name, "dequantized"));
}

static const char *put_constant(writing *w, tn_host_tensor integers, const float *scales, int axis) {
  const char *name = integers.name, *operands[3];
  tn_shape each = {axis >= 0, {axis >= 0 ? integers.shape.dims[axis] : 0}};
  const int32_t *zeros = ARENA_NEW(w->memory, int32_t, shape_elements(&each));
  operands[0] = put_tensor(w, new_name(w, name, "quantized"), integers.type, &integers.shape, integers.data);
  operands[1] = put_tensor(w, new_name(w, name, "scale"), TN_TYPE_F32, &each, scales);
  operands[2] = put_tensor(w, new_name(w, name, "zero_point"), integers.type, &each, zeros);
  return put_conversion(w, "DequantizeLinear", operands, axis, new_name(w, name, "dequantized"));
}

// Replaces the names of the layer's inputs.
static tn_status put_operands(writing *w, scheme_layer *layer, const char **inputs) {
  rounded_layer made;
  TRY(scheme_round(layer, levels_of(w->scheme, layer->input).scale, w->memory, &made));
  layer->weight_error = made.error;
  inputs[0] = put_value(w, layer->input);
  // Layers that share weights, and round them alike, still share them.
  const uintptr_t identity[] = {(uintptr_t)layer->weights, (uintptr_t)layer->axis};
  hash128 key = hash_bytes(hash_bytes((hash128){0}, identity, sizeof identity), made.scales,
                           made.channels * sizeof(float));
  const char *shared = (const char *)hash_table_get(&w->weights, key); // NOLINT(performance-no-int-to-ptr)
  tn_host_tensor weights = {inputs[1], TN_TYPE_I8, layer->weights->shape, made.weights};
  inputs[1] = shared ? shared : put_constant(w, weights, made.scales, layer->axis);
  hash_table_set(&w->weights, key, (uintptr_t)inputs[1]);
  if (layer->bias)
    inputs[2] = put_constant(w, (tn_host_tensor){inputs[2], TN_TYPE_I32, layer->bias->shape, made.bias},
                             made.bias_scales, layer->axis < 0 ? -1 : 0);
  return TN_OK;
}

static tn_status put_blocks(writing *w, const scheme_layer *layer, const char *name, blocked_weights **made) {
  const uintptr_t identity[] = {(uintptr_t)layer->weights, (uintptr_t)layer->output_axis};
  hash128 key = hash_bytes((hash128){0}, identity, sizeof identity);
  *made = (blocked_weights *)hash_table_get(&w->weights, key); // NOLINT(performance-no-int-to-ptr)
  if (*made) return TN_OK;
  *made = ARENA_NEW(w->memory, blocked_weights, 1);
  TRY(scheme_round_blocks(layer, w->scheme->weight_bits, w->memory, *made));
  tn_host_tensor *codes = &(*made)->codes, *scales = &(*made)->scales;
  codes->name = put_tensor(w, new_name(w, name, "quantized"), codes->type, &codes->shape, codes->data);
  scales->name = put_tensor(w, new_name(w, name, "scale"), scales->type, &scales->shape, scales->data);
  hash_table_set(&w->weights, key, (uintptr_t)*made);
  return TN_OK;
}

static tn_status put_blocked_product(writing *w, const source_node *node, scheme_layer *layer) {
  blocked_weights *made;
  TRY(put_blocks(w, layer, node->inputs.items[1], &made));
  layer->weight_error = made->error;
  const char *bias = node->inputs.count > 2 ? node->inputs.items[2] : "";
  const char *inputs[] = {node->inputs.items[0], made->codes.name, made->scales.name, "", "", bias};
  wire_writer product = wire_writer_in(w->memory);
  for (size_t i = 0; i < (*bias ? COUNT_OF(inputs) : 3); i++)
    wire_put_string(&product, NODE_INPUT, inputs[i]);
  wire_put_string(&product, NODE_OUTPUT, node->outputs.items[0]);
  wire_put_string(&product, NODE_NAME, node->name);
  wire_put_string(&product, NODE_KIND, "MatMulNBits");
  wire_put_string(&product, NODE_DOMAIN, BLOCKS_DOMAIN);
  put_attribute(w, &product, "K", layer->weights->shape.dims[1 - layer->output_axis]);
  put_attribute(w, &product, "N", layer->weights->shape.dims[layer->output_axis]);
  put_attribute(w, &product, "bits", w->scheme->weight_bits);
  put_attribute(w, &product, "block_size", BLOCK_WEIGHTS);
  wire_put_bytes(&w->graph, GRAPH_NODE, wire_written(&product));
  return TN_OK;
}

static void put_inline(void *context, wire_writer *tensor, wire_span elements) {
  (void)context;
  wire_put_bytes(tensor, TENSOR_RAW_DATA, elements);
}

// The new file has no side files.
static void copy_field(const writing *w, wire_writer *to, wire_field field) {
  wire_put_raw(to, stored_rewrite(&w->model->stored, field.whole, w->memory, put_inline, NULL));
}

static bool is_dropped(const writing *w, const char *name) {
  return w->is_dropped[program_find(&w->model->program, name)];
}

// `layer` is NULL for a node that stays in floating point.
static tn_status put_node(writing *w, const source_node *node, wire_span message, scheme_layer *layer) {
  const scheme *s = w->scheme;
  if (node->outputs.count && is_dropped(w, node->outputs.items[0])) return TN_OK;
  if (layer && s->weight_bits) return put_blocked_product(w, node, layer);
  const char **inputs = ARENA_NEW(w->memory, const char *, node->inputs.count);
  for (size_t i = 0; i < node->inputs.count; i++) {
    size_t value = s->value_of[program_find(&w->model->program, node->inputs.items[i])];
    inputs[i] =
        value && s->values.items[value - 1].serves_all ? put_value(w, value - 1) : node->inputs.items[i];
  }
  if (layer) TRY(put_operands(w, layer, inputs));
  wire_writer copy = wire_writer_in(w->memory);
  for (size_t i = 0; i < node->inputs.count; i++) wire_put_string(&copy, NODE_INPUT, inputs[i]);
  for (wire_field field; wire_take_field(&message, &field);)
    if (field.number != NODE_INPUT) copy_field(w, &copy, field);
  wire_put_bytes(&w->graph, GRAPH_NODE, wire_written(&copy));
  return TN_OK;
}

static tn_status put_graph(writing *w, wire_span message) {
  const source_graph *graph = &w->model->source.graph;
  scheme_layer *layers = w->scheme->layers.items;
  size_t layer = 0, node = 0, input = 0, dense = 0, sparse = wire_count(message, GRAPH_INITIALIZER);
  for (wire_field field; wire_take_field(&message, &field);) {
    uint32_t number = field.encoding == WIRE_WITH_LENGTH ? field.number : 0;
    const char *name = number == GRAPH_INPUT                ? graph->inputs[input++].name
                       : number == GRAPH_INITIALIZER        ? graph->initializers[dense++].name
                       : number == GRAPH_SPARSE_INITIALIZER ? graph->initializers[sparse++].name
                                                            : "";
    if (number == GRAPH_NODE) {
      scheme_layer *own =
          layers && layer < w->scheme->layers.count && layers[layer].node == node ? &layers[layer++] : NULL;
      TRY(put_node(w, &graph->nodes[node++], field.content, own));
    } else if (!is_dropped(w, name)) {
      copy_field(w, &w->graph, field);
    }
  }
  return TN_OK;
}

tn_status scheme_write(scheme *s, wire_span *file) {
  const onnx_model *model = s->model;
  arena *memory = s->memory;
  size_t slots = model->program.slots.count;
  writing w = {s,
               model,
               memory,
               wire_writer_in(memory),
               {.memory = memory},
               {.memory = memory},
               ARENA_NEW(memory, size_t, slots),
               ARENA_NEW(memory, bool, slots),
               ARENA_NEW(memory, const char *, s->values.count)};
  note_graph(&w, &model->source.graph);
  for (const scheme_layer *layer = s->layers.items; layer && layer < s->layers.items + s->layers.count;
       layer++)
    for (int i = 1; i <= (layer->bias ? 2 : 1); i++)
      release_constant(&w, model->source.graph.nodes[layer->node].inputs.items[i]);
  TRY(put_graph(&w, wire_last(model->message, MODEL_GRAPH)));
  wire_writer whole = wire_writer_in(memory);
  int64_t version = model->source.ir_version;
  wire_put_integer(&whole, MODEL_IR_VERSION, version < LEAST_IR_VERSION ? LEAST_IR_VERSION : version);
  wire_span rest = model->message;
  for (wire_field field; wire_take_field(&rest, &field);)
    if (field.number != MODEL_IR_VERSION && field.number != MODEL_GRAPH) copy_field(&w, &whole, field);
  if (s->weight_bits && !source_opset(&model->source.opsets, BLOCKS_DOMAIN)) {
    size_t start = wire_begin_message(&whole, MODEL_OPSET);
    wire_put_string(&whole, OPSET_DOMAIN, BLOCKS_DOMAIN);
    wire_put_integer(&whole, OPSET_VERSION, 1);
    wire_end_message(&whole, start);
  }
  if (whole.bytes + w.graph.bytes > INT32_MAX - 16)
    return fail(TN_ERROR_UNSUPPORTED,
                "the quantised model would be larger than 2 GiB, the most that one ONNX file holds");
  wire_put_bytes(&whole, MODEL_GRAPH, wire_written(&w.graph));
  *file = wire_written(&whole);
  return TN_OK;
}
