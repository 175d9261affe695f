#include "runtime/objects/ports.h"

#include "ir/shape.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tenon/ports.h>

#define NOT_GIVEN INT64_MIN

phrase port_spell_shape(const tn_port *port) {
  phrase out = {"["};
  for (int axis = 0; axis < port->shape.rank; axis++) {
    char size[24] = "?";
    if (port->shape.dims[axis] >= 0) snprintf(size, sizeof size, "%" PRId64, port->shape.dims[axis]);
    phrase_add(&out, axis ? ", " : "", port->dim_names[axis] ? port->dim_names[axis] : size, "");
  }
  phrase_add(&out, "", "]", "");
  return out;
}

const char *tn_graph_default_input(const tn_graph *graph, size_t index) {
  const onnx_summary *summary = graph && graph->model ? onnx_summarise(graph->model) : NULL;
  return summary && index < summary->default_count ? summary->defaults[index].name : NULL;
}

static int64_t find_default(const tn_graph *graph, const char *name) {
  for (size_t i = 0; tn_graph_default_input(graph, i); i++)
    if (strcmp(tn_graph_default_input(graph, i), name) == 0) return (int64_t)i;
  return -1;
}

tn_status input_find(const tn_graph *graph, const char *name, size_t *index) {
  if (!name) return fail(TN_ERROR_ARGUMENT, "an input's name is NULL");
  size_t low = 0, high = graph->info.input_count;
  while (low < high) {
    size_t middle = low + (high - low) / 2;
    if (strcmp(graph->inputs_by_name[middle]->name, name) < 0)
      low = middle + 1;
    else
      high = middle;
  }
  if (low < graph->info.input_count && strcmp(graph->inputs_by_name[low]->name, name) == 0) {
    *index = (size_t)(graph->inputs_by_name[low] - graph->ports);
    return TN_OK;
  }
  if (find_default(graph, name) >= 0)
    return fail(TN_ERROR_ARGUMENT,
                "input \"%s\" has an initializer, and was compiled as a weight. To feed it, compile the "
                "graph that tn_graph_with_inputs gives.",
                name);
  phrase names = {""};
  for (size_t i = 0; i < graph->info.input_count; i++)
    phrase_add(&names, i ? ", \"" : "\"", graph->ports[i].name, "\"");
  return fail(TN_ERROR_ARGUMENT, "the model has no input \"%s\". It has %s.", name,
              names.chars[0] ? names.chars : "none");
}

tn_status input_check(const tn_port *port, tn_type type, const tn_shape *shape, uint64_t *bytes) {
  if (type != port->type)
    return fail(TN_ERROR_ARGUMENT, "input \"%s\" is %s, but the model takes %s", port->name,
                tn_type_name(type), tn_type_name(port->type));
  TRY(fail_context(tensor_bytes(type, shape, bytes), "input \"%s\"", port->name));
  bool fits = port->shape.rank < 0 || port->shape.rank == shape->rank;
  for (int axis = 0; fits && axis < port->shape.rank; axis++)
    fits = port->shape.dims[axis] < 0 || port->shape.dims[axis] == shape->dims[axis];
  if (fits) return TN_OK;
  return fail(TN_ERROR_ARGUMENT, "input \"%s\" has the shape %s, but the model takes %s", port->name,
              shape_describe(shape).chars, port_spell_shape(port).chars);
}

tn_status graph_of_view(tn_graph *source, onnx_model *view, tn_graph **graph) {
  TRY(graph_from_onnx(view, source, graph));
  (*graph)->limits = source->limits;
  (*graph)->extension = source->extension;
  (*graph)->definitions = object_retain(source->definitions);
  return TN_OK;
}

tn_port_kind tn_graph_input_kind(const tn_graph *graph, size_t index) {
  if (!tn_graph_input(graph, index) || !graph->model) return TN_PORT_TENSOR;
  return onnx_summarise(graph->model)->inputs[index].kind;
}

tn_port_kind tn_graph_output_kind(const tn_graph *graph, size_t index) {
  if (!tn_graph_output(graph, index) || !graph->model) return TN_PORT_TENSOR;
  return onnx_summarise(graph->model)->outputs[index].kind;
}

static tn_status list_lengths(const tn_graph *graph, const tn_input_length *given, size_t count,
                              int64_t *lengths) {
  size_t inputs = graph->info.input_count;
  for (size_t i = 0; i < inputs; i++) lengths[i] = NOT_GIVEN;
  for (size_t i = 0, index = 0; i < count; i++) {
    TRY(input_find(graph, given[i].name, &index));
    if (lengths[index] != NOT_GIVEN)
      return fail(TN_ERROR_ARGUMENT, "input \"%s\" was given two lengths", given[i].name);
    lengths[index] = given[i].length;
  }
  for (size_t i = 0; i < inputs; i++) {
    if (lengths[i] != NOT_GIVEN) continue;
    if (tn_graph_input_kind(graph, i) & TN_PORT_SEQUENCE)
      return fail(TN_ERROR_ARGUMENT, "input \"%s\" is a sequence, and was given no length",
                  graph->ports[i].name);
    lengths[i] = 1;
  }
  return TN_OK;
}

tn_status tn_graph_with_lengths(tn_graph *graph, const tn_input_length *lengths, size_t count,
                                tn_graph **result) {
  CLEAR_RESULT(result);
  TRY(object_check(graph, "graph"));
  if (!graph->model) return fail(TN_ERROR_ARGUMENT, "only a loaded ONNX model has sequences and optionals");
  if (count && !lengths)
    return fail(TN_ERROR_ARGUMENT, "the list of lengths is NULL, but its count is not 0");
  int64_t *all = calloc(graph->info.input_count + 1, sizeof *all);
  if (!all) return fail(TN_ERROR_MEMORY, "the host has no memory left for a graph");
  onnx_model *view = NULL;
  tn_status status = list_lengths(graph, lengths, count, all);
  if (status == TN_OK) status = onnx_with_lengths(graph->model, all, &view);
  free(all);
  return status == TN_OK ? graph_of_view(graph, view, result) : status;
}

tn_status tn_graph_with_inputs(tn_graph *graph, const char *const *names, size_t count, tn_graph **result) {
  CLEAR_RESULT(result);
  TRY(object_check(graph, "graph"));
  if (!graph->model) return fail(TN_ERROR_ARGUMENT, "only a loaded ONNX model has initializers");
  if (count && !names) return fail(TN_ERROR_ARGUMENT, "the list of names is NULL, but its count is not 0");
  int64_t *places = calloc(count + 1, sizeof *places);
  if (!places) return fail(TN_ERROR_MEMORY, "the host has no memory left for a graph");
  tn_status status = TN_OK;
  for (size_t i = 0; i < count && status == TN_OK; i++) {
    places[i] = names[i] ? find_default(graph, names[i]) : -1;
    if (places[i] < 0)
      status = fail(TN_ERROR_ARGUMENT, "the model has no input \"%s\" with an initializer",
                    names[i] ? names[i] : "");
  }
  onnx_model *view = NULL;
  if (status == TN_OK) status = onnx_with_inputs(graph->model, places, count, &view);
  free(places);
  return status == TN_OK ? graph_of_view(graph, view, result) : status;
}

tn_status tn_split_onnx_value(const void *data, size_t bytes, tn_port_kind kind,
                              tn_onnx_tensor_bytes *tensors, size_t capacity, int64_t *length) {
  if ((bytes && !data) || (capacity && !tensors) || !length)
    return fail(TN_ERROR_ARGUMENT, "the value's data, or the room for its tensors or its length, is NULL");
  if (kind < TN_PORT_SEQUENCE || kind > TN_PORT_OPTIONAL_SEQUENCE)
    return fail(TN_ERROR_ARGUMENT, "the kind %d is not a sequence or an optional", (int)kind);
  return onnx_split_value(data, bytes, kind, tensors, capacity, length);
}
