// A model's inputs and outputs, and the tensors that stand for those that are lists or optionals.
#include "frontend/onnx/binding.h"

static tn_status check_port(const char *role, const onnx_port *port) {
  if (!port->unsupported) return TN_OK;
  return fail(TN_ERROR_UNSUPPORTED, "%s \"%s\" is %s, which is not supported", role, port->name,
              port->unsupported);
}

tn_status onnx_check(const onnx_model *model) { return onnx_check_extended(model, NULL); }

tn_status onnx_check_extended(const onnx_model *model, const onnx_extension *extension) {
  const onnx_summary *summary = &model->summary;
  TRY(program_check_block(model, &model->program.main, extension));
  for (const onnx_port *port = summary->inputs; port < summary->inputs + summary->input_count; port++) {
    TRY(check_port("input", port));
    if (!port->type) return fail(TN_ERROR_MODEL, "input \"%s\" has no type", port->name);
  }
  for (size_t i = 0; i < summary->output_count; i++) TRY(check_port("output", &summary->outputs[i]));
  return TN_OK;
}

void onnx_require_lengths(const lowering *l) {
  const onnx_summary *summary = &l->model->summary;
  for (size_t i = 0; i < summary->input_count; i++)
    if (summary->inputs[i].kind & TN_PORT_SEQUENCE)
      ir_fail(l->graph, TN_ERROR_ARGUMENT,
              "input \"%s\" is a sequence. Give its length with tn_graph_with_lengths",
              summary->inputs[i].name);
}

void onnx_bind_inputs(lowering *l, const ir_value *tensors) {
  const onnx_model *model = l->model;
  arena *memory = l->graph->memory;
  for (size_t i = 0; i < l->program->main.inputs.count; i++) {
    onnx_value *input = &l->slots[l->program->main.inputs.items[i]];
    int64_t length = model->lengths ? model->lengths[i] : 1;
    input->is_absent = length == TN_ABSENT;
    if (input->is_absent) continue;
    onnx_list list = {tensors, (size_t)length};
    if (model->declared_inputs[i].kind & TN_PORT_SEQUENCE)
      input->list = arena_copy(memory, &list, sizeof list);
    else
      input->value = *tensors;
    tensors += length;
  }
}

static void check_tensor(ir_graph *g, const onnx_port *port, ir_value v) {
  if (port->type && port->type != ir_type(g, v))
    ir_fail(g, TN_ERROR_MODEL, "output \"%s\" is declared as %s, but the model computes %s", port->name,
            tn_type_name(port->type), tn_type_name(ir_type(g, v)));
}

onnx_value onnx_read_result(lowering *l, size_t index) {
  ir_graph *g = l->graph;
  const onnx_port *port = &l->model->source.graph.outputs[index];
  onnx_value result = onnx_read_slot(l, l->program->main.outputs.items[index]);
  bool is_declared = port->type || port->kind;
  if (result.widened) {
    ir_fail(g, TN_ERROR_UNSUPPORTED, "output \"%s\" is a tensor of the type %s, which is not supported",
            port->name, onnx_element_describe(result.widened)->name);
  } else if (is_declared && (result.is_absent ? !(port->kind & TN_PORT_OPTIONAL)
                                              : !result.list != !(port->kind & TN_PORT_SEQUENCE))) {
    ir_fail(g, TN_ERROR_MODEL, "output \"%s\" is %s, which is not what the model declares", port->name,
            result.is_absent ? "an empty optional"
            : result.list    ? "a sequence"
                             : "a tensor");
  }
  if (result.value) check_tensor(g, port, result.value);
  for (size_t i = 0; result.list && i < result.list->count; i++) check_tensor(g, port, result.list->items[i]);
  if (result.value && (port->kind & TN_PORT_OPTIONAL)) {
    onnx_list only = {arena_copy(g->memory, &result.value, sizeof result.value), 1};
    result = (onnx_value){.list = arena_copy(g->memory, &only, sizeof only)};
  }
  return result;
}

static void lower_inputs(lowering *l) {
  ir_graph *g = l->graph;
  const onnx_summary *summary = &l->model->summary;
  ir_value *tensors = ARENA_NEW(g->memory, ir_value, summary->input_count);
  for (size_t i = 0; i < summary->input_count && g->status == TN_OK; i++) {
    tensors[i] = ir_input(g, summary->inputs[i].name, summary->inputs[i].type, &l->request->input_shapes[i]);
    fail_context(g->status, "input \"%s\"", summary->inputs[i].name);
  }
  onnx_bind_inputs(l, tensors);
}

static void lower_outputs(lowering *l) {
  ir_graph *g = l->graph;
  const onnx_port *ports = l->model->summary.outputs;
  size_t count = l->model->summary.output_count;
  onnx_value *results = ARENA_NEW(g->memory, onnx_value, count);
  for (size_t i = 0; i < count; i++) {
    results[i] = onnx_read_result(l, i);
    int64_t length = results[i].list ? (int64_t)results[i].list->count : TN_ABSENT;
    ir_output(g, ports[i].name, results[i].value ? results[i].value : ir_integer(g, TN_TYPE_I64, length));
  }
  for (size_t i = 0; i < count; i++) {
    for (size_t at = 0; results[i].list && at < results[i].list->count; at++)
      ir_output(g, arena_format(g->memory, "%s[%zu]", ports[i].name, at), results[i].list->items[at]);
  }
  for (size_t i = 0; i < count; i++)
    if (results[i].count) ir_output(g, arena_format(g->memory, "%s.count", ports[i].name), results[i].count);
  for (size_t i = 0; i < l->layer_outputs.count; i++)
    ir_output(g, l->layer_outputs.items[i].name, l->layer_outputs.items[i].value);
}

tn_status onnx_lower(const onnx_model *model, const onnx_request *request, ir_graph *g) {
  lowering l = onnx_begin_lowering(g, model, &model->program, request);
  g->status = onnx_check_extended(model, request->extension);
  onnx_require_lengths(&l);
  lower_inputs(&l);
  onnx_lower_steps(&l, &model->program.main);
  if (g->status == TN_OK) lower_outputs(&l);
  return g->status;
}
