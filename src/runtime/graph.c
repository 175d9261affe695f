#include "runtime/graph.h"

#include <stdlib.h>
#include <string.h>

static void clear_graph(void *self) {
  tn_graph *graph = self;
  free(graph->operators);
  free(graph->ports);
  onnx_free(graph->model);
}

static tn_status summarise(tn_graph *graph) {
  const onnx_summary *summary = onnx_summarise(graph->model);
  graph->info = (tn_graph_info){summary->input_count, summary->output_count, summary->operator_count,
                                summary->opset,       summary->producer,     summary->weight_bytes};
  size_t port_count = summary->input_count + summary->output_count;
  graph->ports = calloc(port_count + 1, sizeof *graph->ports);
  graph->operators = calloc(summary->operator_count + 1, sizeof *graph->operators);
  if (!graph->ports || !graph->operators)
    return fail(TN_ERROR_MEMORY, "the host has no memory left for a graph");
  for (size_t i = 0; i < port_count; i++) {
    const onnx_port *port =
        i < summary->input_count ? &summary->inputs[i] : &summary->outputs[i - summary->input_count];
    graph->ports[i] = (tn_port){port->name, port->type, port->shape};
    for (int axis = 0; axis < TN_MAX_RANK; axis++) graph->ports[i].dim_names[axis] = port->dim_names[axis];
  }
  for (size_t i = 0; i < summary->operator_count; i++) {
    const onnx_operator_use *use = &summary->operators[i];
    graph->operators[i] = (tn_operator_use){use->name, use->count, use->supported};
  }
  return TN_OK;
}

static tn_status adopt_model(onnx_model *model, tn_graph **graph) {
  tn_graph *made = object_create(sizeof *made, clear_graph, NULL);
  if (!made) {
    onnx_free(model);
    return TN_ERROR_MEMORY;
  }
  made->model = model;
  tn_status status = summarise(made);
  return OBJECT_FINISH(status, made, graph);
}

tn_status tn_graph_load(const char *path, tn_graph **graph) {
  CLEAR_RESULT(graph);
  if (!path) return fail(TN_ERROR_ARGUMENT, "the model's path is NULL");
  onnx_model *model;
  TRY(onnx_load_file(path, &model));
  return adopt_model(model, graph);
}

tn_status tn_graph_load_memory(const void *data, size_t bytes, tn_graph **graph) {
  CLEAR_RESULT(graph);
  if (!data && bytes) return fail(TN_ERROR_ARGUMENT, "the model's data is NULL");
  onnx_model *model;
  TRY(onnx_load_memory(data ? data : "", bytes, &model));
  return adopt_model(model, graph);
}

void tn_graph_retain(tn_graph *graph) { object_retain(graph); }
void tn_graph_release(tn_graph *graph) { object_release(graph); }

const tn_graph_info *tn_graph_get_info(const tn_graph *graph) {
  return object_check(graph, "graph") == TN_OK ? &graph->info : NULL;
}

const tn_port *tn_graph_input(const tn_graph *graph, size_t index) {
  if (!tn_graph_get_info(graph) || index_check(index, graph->info.input_count, "input") != TN_OK) return NULL;
  return &graph->ports[index];
}

const tn_port *tn_graph_output(const tn_graph *graph, size_t index) {
  if (!tn_graph_get_info(graph) || index_check(index, graph->info.output_count, "output") != TN_OK)
    return NULL;
  return &graph->ports[graph->info.input_count + index];
}

const tn_operator_use *tn_graph_operator(const tn_graph *graph, size_t index) {
  if (!tn_graph_get_info(graph) || index_check(index, graph->info.operator_count, "operator") != TN_OK)
    return NULL;
  return &graph->operators[index];
}

tn_status tn_graph_check(const tn_graph *graph) {
  TRY(object_check(graph, "graph"));
  return onnx_check(graph->model);
}

tn_status graph_lower(const tn_graph *graph, const onnx_request *request, ir_graph *g) {
  return onnx_lower(graph->model, request, g);
}
