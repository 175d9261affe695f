// Primitives that work along a set of axes. Those axes are moved last, so that each line is dense, and lines
// are computed in the wide type.
#include "units/cpu/portable/arithmetic.h"
#include "units/cpu/portable/copy.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define REDUCE_CHUNK 1024

typedef union wide_value {
  double number;
  uint64_t bits;
} wide_value;

typedef struct line_job line_job;

// Rewrites a line in place. Room for `spare_lines` more follows it.
typedef void line_function(const line_job *job, void *line);

struct line_job {
  const ir_node *node;
  tn_type type, wide; // of the operand
  int64_t count, length;
  const void *in;
  void *out;
  // The operand with its axes in their new order, and where those lie in the operand and the result.
  tn_shape moved_shape;
  cpu_strides original_strides;
  bool is_moved;
  line_function *function;
};

static line_job arrange_lines(const cpu_task *task, ir_axes axes) {
  cpu_operand x = task->in[0];
  line_job job = {task->node, x.type, cpu_wide_type(x.type), 1, 1, x.data, task->out};
  cpu_strides dense = cpu_dense_strides(x.shape);
  for (ir_axes along = 0; along < 2; along++) {
    for (int axis = 0; axis < x.shape->rank; axis++) {
      if (((axes >> axis) & 1) != along) continue;
      *(along ? &job.length : &job.count) *= x.shape->dims[axis];
      job.original_strides.of[job.moved_shape.rank] = dense.of[axis];
      job.moved_shape.dims[job.moved_shape.rank++] = x.shape->dims[axis];
    }
  }
  job.is_moved = cpu_walk_create(&job.moved_shape, 1, &job.original_strides).rank > 1;
  if (job.is_moved) {
    void *moved = arena_alloc(task->scratch, (size_t)(job.count * job.length), tn_type_size(x.type));
    cpu_copy(task, tn_type_size(x.type), &job.moved_shape, moved, cpu_dense_strides(&job.moved_shape), x.data,
             job.original_strides);
    job.in = moved;
  }
  return job;
}

// An unsigned number that orders as the value does, with NaN the largest and the two zeros equal.
static uint64_t order_key(tn_type wide, const void *values, int64_t index) {
  const uint64_t sign = (uint64_t)1 << 63;
  if (wide != TN_TYPE_F64) return ((const uint64_t *)values)[index] ^ (wide == TN_TYPE_I64 ? sign : 0);
  wide_value value = {((const double *)values)[index]};
  if (isnan(value.number)) return UINT64_MAX;
  return value.number < 0 ? ~value.bits : value.bits | sign;
}

static int64_t widen_chunk(const line_job *job, int64_t line, int64_t at, void *chunk) {
  int64_t count = min_i64(REDUCE_CHUNK, job->length - at);
  type_convert(job->wide, chunk, job->type, cpu_at(job->in, job->type, line * job->length + at),
               (size_t)count);
  return count;
}

static void find_extremes(const void *context, int64_t begin, int64_t end, void *chunk) {
  const line_job *job = context;
  bool wants_least = job->node->reduce.combine == IR_COMBINE_ARG_MIN;
  for (int64_t line = begin; line < end; line++) {
    uint64_t best = 0;
    int64_t best_index = 0;
    for (int64_t at = 0; at < job->length; at += REDUCE_CHUNK) {
      for (int64_t i = 0, count = widen_chunk(job, line, at, chunk); i < count; i++) {
        uint64_t key = order_key(job->wide, chunk, i);
        bool is_nan = job->wide == TN_TYPE_F64 && key == UINT64_MAX;
        if (wants_least && !is_nan) key = ~key;
        if (key <= best) continue;
        best = key;
        best_index = at + i;
      }
    }
    ((int64_t *)job->out)[line] = best_index;
  }
}

// Each chunk has a total of its own, which keeps long fp64 sums accurate too.
static void reduce_lines(const void *context, int64_t begin, int64_t end, void *chunk) {
  const line_job *job = context;
  ir_combine combine = job->node->reduce.combine;
  char *rest = (char *)chunk + sizeof(wide_value);
  for (int64_t line = begin; line < end; line++) {
    wide_value total = {0};
    for (int64_t at = 0; at < job->length; at += REDUCE_CHUNK) {
      int64_t count = widen_chunk(job, line, at, chunk);
      cpu_combine_all(combine, job->wide, count - 1, chunk, rest);
      if (at == 0)
        memcpy(&total, chunk, sizeof total);
      else
        cpu_combine_all(combine, job->wide, 1, &total, chunk);
    }
    type_convert(job->type, cpu_at(job->out, job->type, line), job->wide, &total, 1);
  }
}

tn_status cpu_reduce(const cpu_task *task) {
  ir_combine combine = task->node->reduce.combine;
  bool gives_index = combine == IR_COMBINE_ARG_MIN || combine == IR_COMBINE_ARG_MAX;
  line_job job = arrange_lines(task, task->node->reduce.axes);
  cpu_parallel(task, (cpu_loop){job.count, job.length + 16, REDUCE_CHUNK * sizeof(wide_value),
                                gives_index ? find_extremes : reduce_lines, &job});
  return TN_OK;
}

static void rewrite_range(const void *context, int64_t begin, int64_t end, void *line) {
  const line_job *job = context;
  tn_type out_type = job->node->type;
  for (int64_t at = begin * job->length; at < end * job->length; at += job->length) {
    type_convert(job->wide, line, job->type, cpu_at(job->in, job->type, at), (size_t)job->length);
    job->function(job, line);
    type_convert(out_type, cpu_at(job->out, out_type, at), cpu_wide_type(out_type), line,
                 (size_t)job->length);
  }
}

static tn_status rewrite_lines(const cpu_task *task, ir_axes axes, line_function *function,
                               size_t spare_lines) {
  size_t size = tn_type_size(task->node->type);
  line_job job = arrange_lines(task, axes);
  job.function = function;
  if (job.is_moved) job.out = arena_alloc(task->scratch, (size_t)(job.count * job.length), size);
  cpu_parallel(task,
               (cpu_loop){job.count, 4 * job.length + 16,
                          (1 + spare_lines) * (size_t)job.length * sizeof(wide_value), rewrite_range, &job});
  if (job.is_moved)
    cpu_copy(task, size, &job.moved_shape, task->out, job.original_strides, job.out,
             cpu_dense_strides(&job.moved_shape));
  return TN_OK;
}

static void softmax_line(const line_job *job, void *line) {
  cpu_softmax_line(line, job->length, job->node->softmax.logarithm);
}

tn_status cpu_softmax(const cpu_task *task) {
  return rewrite_lines(task, 1U << task->node->softmax.axis, softmax_line, 0);
}

static double mean_of(const double *x, int64_t length) {
  double sum = 0;
  cpu_combine_all(IR_COMBINE_SUM, TN_TYPE_F64, length, &sum, x);
  return sum / (double)length;
}

static double variance_about(const double *x, int64_t length, double mean) {
  double squares = 0;
  for (int64_t i = 0; i < length; i++) squares += (x[i] - mean) * (x[i] - mean);
  return squares / (double)length;
}

static void find_moments(const void *context, int64_t begin, int64_t end, void *line) {
  const line_job *job = context;
  const tn_shape *shape = &job->node->shape;
  int64_t inner = shape_span(shape, ir_first_axis(job->node->reduce.axes) + 1, shape->rank);
  for (int64_t at = begin; at < end; at++) {
    type_convert(job->wide, line, job->type, cpu_at(job->in, job->type, at * job->length),
                 (size_t)job->length);
    double mean = mean_of(line, job->length),
           moments[] = {mean, sqrt(variance_about(line, job->length, mean))};
    for (int i = 0; i < 2; i++)
      type_convert(job->type, cpu_at(job->out, job->type, (at / inner * 2 + i) * inner + at % inner),
                   job->wide, &moments[i], 1);
  }
}

tn_status cpu_moments(const cpu_task *task) {
  line_job job = arrange_lines(task, task->node->reduce.axes);
  cpu_parallel(task, (cpu_loop){job.count, 2 * job.length + 16, (size_t)job.length * sizeof(wide_value),
                                find_moments, &job});
  return TN_OK;
}

static void normalize_line(const line_job *job, void *line) {
  double *x = line, mean = job->node->normalize.centre ? mean_of(x, job->length) : 0;
  double deviation = sqrt(variance_about(x, job->length, mean) + job->node->normalize.epsilon);
  for (int64_t i = 0; i < job->length; i++) x[i] = (x[i] - mean) / deviation;
}

tn_status cpu_normalize(const cpu_task *task) {
  return rewrite_lines(task, task->node->normalize.axes, normalize_line, 0);
}

static void scan_line(const line_job *job, void *line) {
  // In order, each element takes in the total before it.
  cpu_combine_each(job->node->scan.combine, job->wide, job->length - 1, (char *)line + sizeof(wide_value),
                   line, 1);
}

tn_status cpu_scan(const cpu_task *task) {
  return rewrite_lines(task, 1U << task->node->scan.axis, scan_line, 0);
}

typedef struct sort_entry {
  uint64_t key;
  int64_t index;
} sort_entry;

static int compare_entries(const void *first, const void *second) {
  const sort_entry *a = first;
  const sort_entry *b = second;
  if (a->key != b->key) return a->key < b->key ? -1 : 1;
  return (a->index > b->index) - (a->index < b->index);
}

static void sort_line(const line_job *job, void *line) {
  sort_entry *entries = cpu_at(line, job->wide, job->length);
  uint64_t flip = job->node->sort.descending ? UINT64_MAX : 0;
  for (int64_t i = 0; i < job->length; i++)
    entries[i] = (sort_entry){order_key(job->wide, line, i) ^ flip, i};
  qsort(entries, (size_t)job->length, sizeof *entries, compare_entries);
  for (int64_t i = 0; i < job->length; i++) ((int64_t *)line)[i] = entries[i].index;
}

tn_status cpu_sort(const cpu_task *task) {
  return rewrite_lines(task, 1U << task->node->sort.axis, sort_line, sizeof(sort_entry) / sizeof(wide_value));
}
