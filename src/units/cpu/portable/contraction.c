// Matrix products and convolutions, as views for the GEMM.
#include "units/cpu/portable/copy.h"
#include "units/cpu/portable/gemm.h"

static tn_status multiply(const cpu_task *task, const gemm *g, const cpu_walk *batches, cpu_operand a,
                          cpu_operand b) {
  void *result = cpu_result_as(task, g->type);
  gemm_batches(task, g, batches, cpu_operand_as(task, a, g->type).data, cpu_operand_as(task, b, g->type).data,
               result);
  cpu_finish_result(task, g->type, result);
  return TN_OK;
}

tn_status cpu_matmul(const cpu_task *task) {
  cpu_operand a = task->in[0];
  cpu_operand b = task->in[1];
  tn_shape leading = task->node->shape;
  leading.rank -= 2;
  int64_t columns = leading.dims[leading.rank + 1];
  gemm g = {gemm_type(task->node->type), leading.dims[leading.rank],
            gemm_axis(b.shape->dims[leading.rank], columns), gemm_axis(columns, 1)};
  // Batches that share one B are more rows of A.
  while (leading.rank > 0 && b.shape->dims[leading.rank - 1] == 1) g.rows *= leading.dims[--leading.rank];
  cpu_walk batches =
      cpu_walk_create(&leading, 2, (cpu_strides[]){cpu_dense_strides(a.shape), cpu_dense_strides(b.shape)});
  return multiply(task, &g, &batches, a, b);
}

// With its zeros written out, every window of the image is a plain strided view.
static tn_status pad_image(const cpu_task *task, cpu_operand *image, tn_shape *padded) {
  const ir_conv_attributes *conv = &task->node->conv;
  int64_t before[TN_MAX_RANK] = {0};
  *padded = *image->shape;
  int64_t elements = padded->dims[0] * padded->dims[1];
  bool has_padding = false;
  for (int axis = 2; axis < padded->rank; axis++) {
    before[axis] = conv->before[axis - 2];
    padded->dims[axis] += before[axis] + conv->after[axis - 2];
    has_padding |= before[axis] || conv->after[axis - 2];
    if (!checked_mul(elements, padded->dims[axis], &elements))
      return fail(TN_ERROR_MEMORY, "the host has no memory for the padded input");
  }
  if (!has_padding) return TN_OK;
  void *copy = arena_alloc(task->scratch, (size_t)elements, tn_type_size(image->type));
  cpu_copy_padded(task, padded, copy, *image, (cpu_padding){IR_EDGE_FILL, before, &(uint64_t){0}});
  *image = (cpu_operand){image->type, padded, copy};
  return TN_OK;
}

// For each image and group, [outputs, inputs * window] x [inputs * window, places].
tn_status cpu_conv(const cpu_task *task) {
  const ir_conv_attributes *conv = &task->node->conv;
  cpu_operand image = task->in[0];
  cpu_operand weights = task->in[1];
  tn_shape padded;
  TRY(pad_image(task, &image, &padded));

  tn_shape window = *weights.shape;
  tn_shape places = task->node->shape;
  window.dims[0] = places.dims[0] = places.dims[1] = 1;
  cpu_strides strides = cpu_dense_strides(&padded);
  cpu_strides window_strides = strides;
  cpu_strides place_strides = strides;
  for (int axis = 2; axis < padded.rank; axis++) {
    window_strides.of[axis] *= window.dims[axis] > 1 ? conv->dilation[axis - 2] : 0;
    place_strides.of[axis] *= places.dims[axis] > 1 ? conv->stride[axis - 2] : 0;
  }
  gemm g = {gemm_type(task->node->type), weights.shape->dims[0] / conv->groups,
            cpu_walk_create(&window, 1, &window_strides), cpu_walk_create(&places, 1, &place_strides)};
  cpu_strides tracks[] = {{{0, g.rows * g.depth.count}}, {{strides.of[0], window.dims[1] * strides.of[1]}}};
  cpu_walk batches = cpu_walk_create(SHAPE(padded.dims[0], conv->groups), 2, tracks);
  return multiply(task, &g, &batches, weights, image);
}
