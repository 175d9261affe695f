// Views, written out.
#include "units/cpu/portable/copy.h"

tn_status cpu_iota(const cpu_task *task) {
  int64_t *out = task->out;
  for (int64_t i = 0; i < task->node->shape.dims[0]; i++) out[i] = i;
  return TN_OK;
}

tn_status cpu_reshape(const cpu_task *task) {
  cpu_convert(task, task->node->type, task->out, task->in[0]);
  return TN_OK;
}

cpu_strides cpu_view_strides(const ir_node *view, const cpu_strides *source, int64_t *offset) {
  cpu_strides strides = {0};
  for (int axis = 0; axis < view->shape.rank; axis++) {
    bool is_window = view->op == IR_UNFOLD && axis == view->shape.rank - 1;
    int64_t stride = source->of[view->op == IR_TRANSPOSE ? view->order[axis]
                                : is_window              ? view->unfold.axis
                                                         : axis];
    if (view->op == IR_SLICE) *offset += view->slice.start[axis] * stride;
    if (view->shape.dims[axis] == 1) continue; // a step that is never taken may be of any size
    if (view->op == IR_SLICE) stride *= view->slice.step[axis];
    if (view->op == IR_UNFOLD && axis == view->unfold.axis) stride *= view->unfold.stride;
    strides.of[axis] = is_window ? stride * view->unfold.dilation : stride;
  }
  return strides;
}

tn_status cpu_view(const cpu_task *task) {
  const ir_node *node = task->node;
  int64_t first = 0;
  cpu_strides dense = cpu_dense_strides(task->in[0].shape), strides = cpu_view_strides(node, &dense, &first);
  cpu_copy(task, tn_type_size(node->type), &node->shape, task->out, cpu_dense_strides(&node->shape),
           cpu_at(task->in[0].data, node->type, first), strides);
  return TN_OK;
}

tn_status cpu_concat(const cpu_task *task) {
  const ir_node *node = task->node;
  cpu_strides strides = cpu_dense_strides(&node->shape);
  int64_t start = 0;
  for (int i = 0; i < node->operand_count; i++) {
    cpu_operand part = task->in[i];
    cpu_copy(task, tn_type_size(node->type), part.shape,
             cpu_at(task->out, node->type, start * strides.of[node->axis]), strides, part.data,
             cpu_dense_strides(part.shape));
    start += part.shape->dims[node->axis];
  }
  return TN_OK;
}
