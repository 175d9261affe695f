// Views, written out.
#include "units/cpu/portable/copy.h"

static tn_status write_view(const cpu_task *task, int64_t first, cpu_strides strides) {
  const ir_node *node = task->node;
  cpu_copy(task, tn_type_size(node->type), &node->shape, task->out, cpu_dense_strides(&node->shape),
           cpu_at(task->in[0].data, node->type, first), strides);
  return TN_OK;
}

tn_status cpu_iota(const cpu_task *task) {
  int64_t *out = task->out;
  for (int64_t i = 0; i < task->node->shape.dims[0]; i++) out[i] = i;
  return TN_OK;
}

tn_status cpu_reshape(const cpu_task *task) {
  cpu_convert(task, task->node->type, task->out, task->in[0]);
  return TN_OK;
}

tn_status cpu_transpose(const cpu_task *task) {
  cpu_strides dense = cpu_dense_strides(task->in[0].shape);
  cpu_strides strides = {0};
  for (int axis = 0; axis < task->node->shape.rank; axis++)
    strides.of[axis] = dense.of[task->node->order[axis]];
  return write_view(task, 0, strides);
}

tn_status cpu_slice(const cpu_task *task) {
  const ir_node *node = task->node;
  cpu_strides strides = cpu_dense_strides(task->in[0].shape);
  int64_t first = 0;
  for (int axis = 0; axis < node->shape.rank; axis++) {
    first += node->slice.start[axis] * strides.of[axis];
    // A step that is never taken may be of any size.
    strides.of[axis] *= node->shape.dims[axis] > 1 ? node->slice.step[axis] : 0;
  }
  return write_view(task, first, strides);
}

tn_status cpu_broadcast(const cpu_task *task) {
  return write_view(task, 0, cpu_dense_strides(task->in[0].shape));
}

tn_status cpu_unfold(const cpu_task *task) {
  const ir_node *node = task->node;
  cpu_strides strides = cpu_dense_strides(task->in[0].shape);
  strides.of[node->shape.rank - 1] = strides.of[node->unfold.axis] * node->unfold.dilation;
  strides.of[node->unfold.axis] *= node->unfold.stride;
  return write_view(task, 0, strides);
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
