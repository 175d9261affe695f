// A window's sum, product, minimum or maximum is separable, so the axes are taken one at a time.
#include "units/cpu/portable/arithmetic.h"
#include "units/cpu/portable/copy.h"

#define WIDE_BYTES 8

// A slab is the part of a tensor that lies under one index of the leading axes that have no window.
typedef struct stencil_job {
  const cpu_task *task;
  tn_type wide;
  int first_axis;
  int64_t slab_in, slab_out;
} stencil_job;

static bool leaves_axis(const cpu_task *task, int axis) {
  return task->node->shape.dims[axis] == task->in[0].shape->dims[axis];
}

// The axes before `axis` already have the result's dimensions.
static void slide_along(const stencil_job *job, int axis, char *to, const char *from) {
  const ir_node *node = job->task->node;
  const tn_shape *shape = job->task->in[0].shape;
  int64_t outer = shape_span(&node->shape, job->first_axis, axis);
  int64_t inner = shape_span(shape, axis + 1, shape->rank);
  int64_t places = node->shape.dims[axis];
  int64_t stride = node->stencil.stride[axis];
  // Runs lie along the inner axes, or along this one if there are none.
  int64_t runs = inner > 1 ? places : 1;
  int64_t length = inner > 1 ? inner : places;
  int64_t step = inner > 1 ? 1 : stride;
  for (int64_t o = 0; o < outer; o++) {
    for (int64_t run = 0; run < runs; run++, to += length * WIDE_BYTES) {
      const char *first = from + (o * shape->dims[axis] + run * stride) * inner * WIDE_BYTES;
      cpu_copy_run(WIDE_BYTES, length, to, 1, first, step);
      for (int64_t tap = 1; tap < node->stencil.window[axis]; tap++)
        cpu_combine_each(node->stencil.combine, job->wide, length, to,
                         first + tap * node->stencil.dilation[axis] * inner * WIDE_BYTES, step);
    }
  }
}

static void slide_slabs(const void *context, int64_t begin, int64_t end, void *buffer) {
  const stencil_job *job = context;
  const cpu_task *task = job->task;
  tn_type type = task->node->type;
  char *halves[] = {buffer, (char *)buffer + job->slab_in * WIDE_BYTES};
  for (int64_t slab = begin; slab < end; slab++) {
    int current = 0;
    type_convert(job->wide, buffer, type, cpu_at(task->in[0].data, type, slab * job->slab_in),
                 (size_t)job->slab_in);
    for (int axis = job->first_axis; axis < task->node->shape.rank; axis++) {
      if (leaves_axis(task, axis)) continue;
      slide_along(job, axis, halves[!current], halves[current]);
      current = !current;
    }
    type_convert(type, cpu_at(task->out, type, slab * job->slab_out), job->wide, halves[current],
                 (size_t)job->slab_out);
  }
}

tn_status cpu_stencil(const cpu_task *task) {
  const tn_shape *shape = &task->node->shape;
  stencil_job job = {task, cpu_wide_type(task->node->type)};
  while (job.first_axis < shape->rank && leaves_axis(task, job.first_axis)) job.first_axis++;
  job.slab_in = shape_span(task->in[0].shape, job.first_axis, shape->rank);
  job.slab_out = shape_span(shape, job.first_axis, shape->rank);
  cpu_parallel(task, (cpu_loop){shape_span(shape, 0, job.first_axis), 4 * job.slab_in,
                                2 * (size_t)job.slab_in * WIDE_BYTES, slide_slabs, &job});
  return TN_OK;
}
