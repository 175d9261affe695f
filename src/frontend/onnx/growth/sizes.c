#include "frontend/onnx/growth/sizes.h"

#include "frontend/onnx/growth/growth.h"
#include "frontend/onnx/operators/terms.h"

#include <string.h>

static const tn_shape *shape_in(const lowering *l, slot_id id) {
  return ir_shape(l->graph, l->slots[id].value);
}

ir_axes growth_axes(const lowering *l, slot_id id) {
  if (!l->growth) return 0;
  const tn_shape *least = shape_in(&l->growth->shortest, id), *most = shape_in(&l->growth->longest, id);
  ir_axes axes = 0;
  for (int axis = 0; axis < most->rank; axis++)
    axes |= (ir_axes)(least->dims[axis] != most->dims[axis]) << axis;
  return axes;
}

ir_value growth_size(lowering *l, slot_id id, int axis) {
  ir_graph *g = l->graph;
  int64_t most = ir_dim(g, onnx_read_slot(l, id).value, axis);
  ir_value size = ir_integer(g, TN_TYPE_I64, most);
  if (!(growth_axes(l, id) >> axis & 1)) return size;
  int64_t rate = (most - shape_in(&l->growth->shortest, id)->dims[axis]) / l->growth->span;
  return ir_sub(g, size, times(g, l->growth->spare, (double)rate));
}

static bool is_constant(const lowering *l, slot_id id) {
  return l->slots[id].value && ir_at(l->graph, l->slots[id].value)->is_constant;
}

bool growth_is_derived(const lowering *l, slot_id id) {
  return id && l->slots[id].value && !is_constant(l, id) && is_constant(&l->growth->longest, id) &&
         is_constant(&l->growth->shortest, id);
}

ir_value growth_at_longest(lowering *l, slot_id id) {
  lowering *longest = &l->growth->longest;
  ir_value v = longest->slots[id].value;
  const void *data = ir_constant_data(longest->graph, v);
  if (data) return ir_constant(l->graph, ir_type(longest->graph, v), ir_shape(longest->graph, v), data);
  l->graph->status = longest->graph->status;
  return IR_NONE;
}

bool growth_is_steady(lowering *l, slot_id id) {
  lowering *ends[] = {&l->growth->shortest, &l->growth->longest};
  if (growth_axes(l, id)) return false;
  const void *data[2];
  for (int i = 0; i < 2; i++) data[i] = ir_constant_data(ends[i]->graph, ends[i]->slots[id].value);
  ir_value v = l->slots[id].value;
  size_t bytes = (size_t)ir_elements(l->graph, v) * tn_type_size(ir_type(l->graph, v));
  return data[0] && data[1] && memcmp(data[0], data[1], bytes) == 0;
}

static slot_id slot_of(const onnx_node *node, int index) {
  return index < node->input_count ? node->binding->step->inputs.items[index] : 0;
}

bool onnx_grows(const onnx_node *node, int index, int axis) {
  return axis >= 0 && growth_axes(node->binding->lowering, slot_of(node, index)) >> axis & 1;
}

ir_value onnx_true_size(onnx_node *node, int index, int axis) {
  return growth_size(node->binding->lowering, slot_of(node, index), axis);
}

// A past that is the front of its cache gets the cache itself, which can then be written in place.
static ir_value with_room(ir_graph *g, ir_value x, int axis, int64_t size, bool grows) {
  int64_t own = ir_dim(g, x, axis);
  ir_value whole = ir_at(g, x)->operands[0];
  if (grows && ir_at(g, x)->op == IR_SLICE && ir_dim(g, whole, axis) == size &&
      ir_narrow(g, whole, axis, 0, own) == x)
    return whole;
  return onnx_pad_axis(g, x, axis, 0, size - own, 0);
}

ir_value onnx_with_room(onnx_node *node, int index, int axis, int64_t size) {
  return with_room(node->graph, onnx_input(node, index), axis, size, onnx_grows(node, index, axis));
}

ir_value onnx_append(onnx_node *node, int index, ir_value x, int axis) {
  ir_graph *g = node->graph;
  if (!onnx_has_input(node, index)) return x;
  if (!onnx_grows(node, index, axis)) return joined(g, onnx_input(node, index), x, axis);
  int64_t count = ir_dim(g, x, axis);
  ir_value room = onnx_with_room(node, index, axis, ir_dim(g, onnx_input(node, index), axis) + count);
  ir_value places = ir_add(g, onnx_true_size(node, index, axis), positions(g, count, axis, ir_rank(g, x)));
  return ir_put(g, room, places, x, axis);
}

static void lower_model(lowering *l, const ir_value *inputs) {
  ir_graph *g = l->graph;
  if (g->status == TN_OK) g->status = onnx_check_extended(l->model, l->request->extension);
  onnx_require_lengths(l);
  if (g->status == TN_OK) onnx_bind_inputs(l, inputs);
  onnx_lower_steps(l, &l->program->main);
}

// In a graph of its own, which is never compiled.
static lowering lower_for_past(const lowering *real, const onnx_growing_call *call, int64_t past) {
  ir_graph *from = real->graph, *g = ir_graph_create(from->memory, from->folder);
  const onnx_summary *summary = &real->model->summary;
  g->status = from->status;
  ir_value *inputs = ARENA_NEW(g->memory, ir_value, summary->input_count);
  for (size_t i = 0; i < summary->input_count && g->status == TN_OK; i++) {
    const ir_node *given = ir_at(from, call->inputs[i]);
    tn_shape shape = given->shape;
    for (int axis = 0; axis < shape.rank; axis++)
      if (call->axes[i] >> axis & 1) shape.dims[axis] -= call->longest - past;
    inputs[i] = given->is_constant && !call->axes[i]
                    ? ir_constant(g, given->type, &shape, ir_constant_data(from, call->inputs[i]))
                    : ir_input(g, summary->inputs[i].name, given->type, &shape);
  }
  lowering l = onnx_begin_lowering(g, real->model, real->program, real->request);
  lower_model(&l, inputs);
  if (from->status == TN_OK)
    from->status = fail_context(g->status, "%s",
                                past == call->longest ? "a text of the whole capacity" : "a short text");
  return l;
}

void onnx_lower_growing(ir_graph *g, const onnx_model *model, const onnx_growing_call *call,
                        ir_value *outputs) {
  const onnx_request request = {.extension = call->extension};
  lowering l = onnx_begin_lowering(g, model, &model->program, &request);
  growth sizes = {.span = call->longest - ONNX_SHORT_PAST};
  sizes.shortest = lower_for_past(&l, call, ONNX_SHORT_PAST);
  sizes.longest = lower_for_past(&l, call, call->longest);
  sizes.spare = ir_sub(g, ir_integer(g, TN_TYPE_I64, call->longest), call->length);
  sizes.is_zero_padded = ARENA_NEW(g->memory, bool, model->program.slots.count);
  sizes.holds_sizes = ARENA_NEW(g->memory, bool, model->program.slots.count);
  l.growth = &sizes;
  lower_model(&l, call->inputs);
  for (size_t i = 0; i < model->summary.output_count; i++)
    outputs[i] = g->status == TN_OK ? onnx_read_result(&l, i).value : IR_NONE;
}
