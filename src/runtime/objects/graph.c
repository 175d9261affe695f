#include "runtime/objects/graph.h"

#include "frontend/onnx/call.h"

#include <stdlib.h>
#include <string.h>

static void clear_graph(void *self) {
  tn_graph *graph = self;
  free(graph->operators);
  free(graph->ports);
  free((void *)graph->inputs_by_name);
  onnx_free(graph->model);
  object_release(graph->definitions);
  if (graph->draft) graph->drafter->destroy(graph->draft);
  object_release(graph->context);
  object_release(graph->source);
}

tn_graph *graph_create_empty(void) {
  tn_graph *made = object_create(sizeof *made, clear_graph, NULL);
  if (made) made->limits = limits_in_force();
  return made;
}

static int compare_names(const void *a, const void *b) {
  const tn_port *x = *(const tn_port *const *)a, *y = *(const tn_port *const *)b;
  int order = strcmp(x->name, y->name);
  return order ? order : (x > y) - (x < y);
}

static tn_status sort_inputs(tn_graph *graph) {
  size_t count = graph->info.input_count;
  const tn_port **sorted = graph->inputs_by_name = (const tn_port **)calloc(count + 1, sizeof *sorted);
  if (!sorted) return fail(TN_ERROR_MEMORY, "the host has no memory left for a graph");
  for (size_t i = 0; i < count; i++) sorted[i] = &graph->ports[i];
  qsort((void *)sorted, count, sizeof *sorted, compare_names);
  return TN_OK;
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

tn_status graph_from_onnx(onnx_model *model, void *keeps, tn_graph **graph) {
  tn_graph *made = graph_create_empty();
  if (!made) {
    onnx_free(model);
    return TN_ERROR_MEMORY;
  }
  made->model = model;
  made->context = object_retain(keeps);
  tn_status status = summarise(made);
  if (status == TN_OK) status = sort_inputs(made);
  return OBJECT_FINISH(status, made, graph);
}

tn_status graph_create_derived(tn_graph *source, const tn_graph_info *info, const tn_port *ports,
                               graph_lowering lower, void *context, tn_graph **graph) {
  if (source && source->is_state)
    return fail(TN_ERROR_UNSUPPORTED, "a graph with state can only be compiled as it is");
  tn_graph *made = graph_create_empty();
  if (!made) return TN_ERROR_MEMORY;
  made->info = *info;
  made->lower = lower;
  made->context = object_retain(context);
  made->source = object_retain(source);
  if (source) made->limits = source->limits;
  made->variables = source ? source->variables : NULL;
  made->variable_count = source ? source->variable_count : 0;
  size_t count = info->input_count + info->output_count;
  made->ports = calloc(count + 1, sizeof *ports);
  if (made->ports && count) memcpy(made->ports, ports, count * sizeof *ports);
  tn_status status =
      made->ports ? sort_inputs(made) : fail(TN_ERROR_MEMORY, "the host has no memory left for a graph");
  return OBJECT_FINISH(status, made, graph);
}

tn_status graph_derive(tn_graph *source, const tn_port *ports, graph_lowering lower, void *context,
                       tn_graph **graph) {
  tn_graph_info info = source->info;
  return graph_create_derived(source, &info, ports, lower, context, graph);
}

tn_status graph_settle(tn_graph *graph, tn_graph **settled) {
  if (graph->draft) return graph->drafter->settle(graph, settled);
  *settled = object_retain(graph);
  return TN_OK;
}

void tn_graph_retain(tn_graph *graph) { object_retain(graph); }
void tn_graph_release(tn_graph *graph) { object_release(graph); }

const tn_graph_info *tn_graph_get_info(const tn_graph *graph) {
  return object_check(graph, "graph") == TN_OK ? &graph->info : NULL;
}

const tn_port *tn_graph_input(const tn_graph *graph, size_t index) {
  if (!tn_graph_get_info(graph) || index_check(index, graph->info.input_count, "input") != TN_OK) return NULL;
  return graph->draft ? graph->drafter->port(graph->draft, false, index) : &graph->ports[index];
}

const tn_port *tn_graph_output(const tn_graph *graph, size_t index) {
  if (!tn_graph_get_info(graph) || index_check(index, graph->info.output_count, "output") != TN_OK)
    return NULL;
  return graph->draft ? graph->drafter->port(graph->draft, true, index)
                      : &graph->ports[graph->info.input_count + index];
}

const tn_operator_use *tn_graph_operator(const tn_graph *graph, size_t index) {
  if (!tn_graph_get_info(graph) || index_check(index, graph->info.operator_count, "operator") != TN_OK)
    return NULL;
  while (!graph->operators && graph->source) graph = graph->source;
  return &graph->operators[index];
}

const char *tn_graph_side_file(const tn_graph *graph, size_t index) {
  if (!tn_graph_get_info(graph)) return NULL;
  while (!graph->model && graph->source) graph = graph->source;
  return graph->model ? onnx_side_file(graph->model, index) : NULL;
}

tn_status tn_graph_check(const tn_graph *graph) {
  TRY(object_check(graph, "graph"));
  if (graph->draft) return graph->drafter->check(graph->draft);
  return graph->model ? onnx_check_extended(graph->model, graph->extension) : TN_OK;
}

tn_status graph_lower(const tn_graph *graph, const onnx_request *request, ir_graph *g) {
  if (graph->draft) return fail(TN_ERROR_ARGUMENT, "the graph is still being built: use tn_graph_extract");
  if (!graph->model) return graph->lower(graph->context, request, g);
  onnx_request extended = *request;
  extended.extension = graph->extension;
  return onnx_lower(graph->model, &extended, g);
}
