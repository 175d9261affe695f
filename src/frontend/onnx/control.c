// Values that may be lists or optionals, and the graphs that attributes hold.
#include "frontend/onnx/control.h"

onnx_value *onnx_any_inputs(onnx_node *node, int first) {
  onnx_value *values = ARENA_NEW(node->graph->memory, onnx_value, node->input_count);
  for (int i = first; i < node->input_count; i++) values[i - first] = onnx_any_input(node, i);
  return values;
}

ir_value onnx_tensor_of(onnx_node *node, onnx_value value, const char *role) {
  return onnx_require(node, value.value != IR_NONE, "%s must be a tensor", role) ? value.value : IR_NONE;
}

ir_value onnx_scalar_of(onnx_node *node, onnx_value value, tn_type type, const char *role) {
  ir_graph *g = node->graph;
  ir_value v = onnx_tensor_of(node, value, role);
  onnx_require(node, ir_type(g, v) == type && ir_elements(g, v) == 1, "%s must be one %s, not %s %s", role,
               tn_type_name(type), tn_type_name(ir_type(g, v)), shape_describe(ir_shape(g, v)).chars);
  return ir_reshape(g, v, SCALAR_SHAPE);
}

ir_values onnx_tensors_in(ir_graph *g, const onnx_value *values, size_t count) {
  ir_values tensors = {0};
  for (const onnx_value *each = values; each && each < values + count; each++) {
    if (each->value) ARRAY_PUSH(g->memory, tensors, each->value);
    for (size_t i = 0; each->list && i < each->list->count; i++)
      ARRAY_PUSH(g->memory, tensors, each->list->items[i]);
  }
  return tensors;
}

onnx_value *onnx_values_like(ir_graph *g, const onnx_value *models, size_t count, const ir_value *tensors) {
  onnx_value *values = ARENA_NEW(g->memory, onnx_value, count);
  for (size_t i = 0; i < count; i++) {
    values[i] = models[i];
    if (models[i].value) values[i].value = *tensors++;
    if (!models[i].list || !models[i].list->count) continue;
    onnx_list list = {tensors, models[i].list->count};
    values[i].list = arena_copy(g->memory, &list, sizeof list);
    tensors += list.count;
  }
  return values;
}

static bool tensors_agree(const ir_graph *g, ir_value a, ir_value b) {
  return !a == !b && ir_type(g, a) == ir_type(g, b) && shape_equal(ir_shape(g, a), ir_shape(g, b));
}

bool onnx_values_agree(const ir_graph *g, const onnx_value *a, const onnx_value *b, size_t count) {
  for (size_t i = 0; i < count; i++) {
    const onnx_list *x = a[i].list, *y = b[i].list;
    if (!tensors_agree(g, a[i].value, b[i].value) || a[i].widened != b[i].widened || !x != !y) return false;
    if (x && x->count != y->count) return false;
    for (size_t at = 0; x && at < x->count; at++)
      if (!tensors_agree(g, x->items[at], y->items[at])) return false;
  }
  return true;
}

const program_block *onnx_body(onnx_node *node, const char *name, size_t inputs, size_t outputs) {
  if (!onnx_require_attribute(node, name)) return NULL;
  const program_block *body = onnx_find_attribute(node, name)->block;
  bool fits = body && body->inputs.count == inputs && body->outputs.count == outputs;
  onnx_require(node, fits, "\"%s\" must be a graph with %zu inputs and %zu outputs", name, inputs, outputs);
  return fits ? body : NULL;
}

onnx_value *onnx_lower_body(onnx_node *node, const program_block *body, const onnx_value *inputs) {
  lowering *l = node->binding->lowering;
  ir_graph *g = l->graph;
  uint32_t layer = g->current_layer;
  // A branch that is not taken may hold anything, so each block answers for its own steps.
  if (g->status == TN_OK) g->status = program_check_block(l->model, body, l->request->extension);
  onnx_spend(l, 1 + body->steps.count + body->inputs.count + body->outputs.count);
  for (size_t i = 0; i < body->inputs.count; i++) l->slots[body->inputs.items[i]] = inputs[i];
  l->depth++;
  onnx_lower_steps(l, body);
  l->depth--;
  onnx_value *outputs = ARENA_NEW(g->memory, onnx_value, body->outputs.count);
  for (size_t i = 0; i < body->outputs.count && g->status == TN_OK; i++)
    outputs[i] = onnx_read_slot(l, body->outputs.items[i]);
  // A question names the layer that asks it.
  if (!g->question) g->current_layer = layer;
  return outputs;
}

void onnx_check_constants(ir_graph *g, ir_value first) {
  for (ir_value v = first; v < g->nodes.count && g->status == TN_OK; v++) {
    const ir_node *made = ir_at(g, v);
    bool can_fault =
        made->op == IR_GATHER || made->op == IR_SCATTER || (made->op == IR_MAP && made->scalar == IR_CHECK);
    if (can_fault && made->is_constant) ir_constant_data(g, v);
  }
}
