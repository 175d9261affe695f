// Gather and scatter.
#include "units/cpu/portable/arithmetic.h"
#include "units/cpu/portable/copy.h"

#include <inttypes.h>

enum { DATA, INDICES, UPDATES };

typedef struct indexed_job {
  cpu_walk walk;
  tn_type type;
  const int64_t *indices;
  int64_t dim, stride; // of the data, along the axis
  void *out;
  const void *source; // a gather's data, or a scatter's updates
  // Scatter only: its walk leaves out the axis, which these describe.
  ir_combine combine;
  int64_t update_count, update_stride, index_stride;
} indexed_job;

static tn_status prepare(const cpu_task *task, int axis, indexed_job *job) {
  job->indices = cpu_operand_as(task, task->in[1], TN_TYPE_I64).data;
  job->dim = task->in[0].shape->dims[axis];
  job->stride = cpu_dense_strides(task->in[0].shape).of[axis];
  for (int64_t i = 0, count = shape_elements(task->in[1].shape); i < count; i++)
    if (job->indices[i] < -job->dim || job->indices[i] >= job->dim)
      return fail(TN_ERROR_ARGUMENT,
                  "the index %" PRId64 " is out of range for an axis of %" PRId64 " elements",
                  job->indices[i], job->dim);
  return TN_OK;
}

static int64_t indexed_offset(const indexed_job *job, int64_t at) {
  int64_t index = job->indices[at];
  return (index < 0 ? index + job->dim : index) * job->stride;
}

// Where one index serves a whole run, the run moves as one piece.
static int64_t piece_length(const indexed_job *job, const cpu_span *run) {
  return cpu_walk_step(&job->walk, INDICES) == 0 ? run->length : 1;
}

static void gather_range(const void *context, int64_t begin, int64_t end, void *buffer) {
  (void)buffer;
  const indexed_job *job = context;
  const cpu_walk *walk = &job->walk;
  int64_t size = (int64_t)tn_type_size(job->type);
  for (cpu_span run = cpu_walk_first(walk, begin, end); run.length; cpu_walk_next(walk, &run)) {
    int64_t piece = piece_length(job, &run);
    for (int64_t i = 0; i < run.length; i += piece) {
      int64_t from = run.offsets[DATA] + i * cpu_walk_step(walk, DATA) +
                     indexed_offset(job, run.offsets[INDICES] + i * cpu_walk_step(walk, INDICES));
      cpu_copy_run((size_t)size, piece, (char *)job->out + (run.position + i) * size, 1,
                   (const char *)job->source + from * size, cpu_walk_step(walk, DATA));
    }
  }
}

tn_status cpu_gather(const cpu_task *task) {
  const ir_node *node = task->node;
  indexed_job job = {.type = node->type, .out = task->out, .source = task->in[0].data};
  TRY(prepare(task, node->axis, &job));
  cpu_strides tracks[] = {cpu_dense_strides(task->in[0].shape), cpu_dense_strides(task->in[1].shape)};
  tracks[DATA].of[node->axis] = 0;
  job.walk = cpu_walk_create(&node->shape, 2, tracks);
  cpu_parallel(task,
               (cpu_loop){.count = job.walk.count, .item_cost = 2, .body = gather_range, .context = &job});
  return TN_OK;
}

static void scatter_run(const indexed_job *job, const cpu_span *run, int64_t update) {
  const cpu_walk *walk = &job->walk;
  int64_t piece = cpu_walk_step(walk, DATA) == 1 ? piece_length(job, run) : 1;
  int64_t update_step = cpu_walk_step(walk, UPDATES);
  for (int64_t i = 0; i < run->length; i += piece) {
    int64_t index_at = run->offsets[INDICES] + update * job->index_stride + i * cpu_walk_step(walk, INDICES);
    void *to = cpu_at(job->out, job->type,
                      run->offsets[DATA] + i * cpu_walk_step(walk, DATA) + indexed_offset(job, index_at));
    const void *from =
        cpu_at(job->source, job->type, run->offsets[UPDATES] + update * job->update_stride + i * update_step);
    if (job->combine == IR_COMBINE_REPLACE)
      cpu_copy_run(tn_type_size(job->type), piece, to, 1, from, update_step);
    else
      cpu_combine_each(job->combine, job->type, piece, to, from, update_step);
  }
}

// Threads share out the other axes, so no two touch one element.
static void scatter_range(const void *context, int64_t begin, int64_t end, void *buffer) {
  (void)buffer;
  const indexed_job *job = context;
  for (cpu_span run = cpu_walk_first(&job->walk, begin, end); run.length; cpu_walk_next(&job->walk, &run))
    for (int64_t update = 0; update < job->update_count; update++) scatter_run(job, &run, update);
}

tn_status cpu_scatter(const cpu_task *task) {
  const ir_node *node = task->node;
  int axis = node->scatter.axis;
  tn_type type = node->scatter.combine == IR_COMBINE_REPLACE ? node->type : cpu_wide_type(node->type);
  cpu_strides tracks[WALK_TRACKS];
  for (int i = 0; i < WALK_TRACKS; i++) tracks[i] = cpu_dense_strides(task->in[i].shape);
  tn_shape others = node->shape;
  others.dims[axis] = 1;
  indexed_job job = {.walk = cpu_walk_create(&others, WALK_TRACKS, tracks),
                     .type = type,
                     .out = cpu_result_as(task, type),
                     .source = cpu_operand_as(task, task->in[UPDATES], type).data,
                     .combine = node->scatter.combine,
                     .update_count = task->in[UPDATES].shape->dims[axis],
                     .update_stride = tracks[UPDATES].of[axis],
                     .index_stride = tracks[INDICES].of[axis]};
  TRY(prepare(task, axis, &job));
  cpu_convert(task, type, job.out, task->in[DATA]);
  cpu_parallel(task, (cpu_loop){.count = job.walk.count,
                                .item_cost = job.update_count,
                                .body = scatter_range,
                                .context = &job});
  cpu_finish_result(task, type, job.out);
  return TN_OK;
}
