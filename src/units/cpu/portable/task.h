// One node being computed, and the kernels that compute each kind of node.
#pragma once

#include "base/number.h"
#include "base/thread.h"
#include "base/type.h"
#include "ir/graph.h"
#include "ir/shape.h"

// Dense and row-major.
typedef struct cpu_operand {
  tn_type type;
  const tn_shape *shape;
  const void *data;
} cpu_operand;

typedef struct cpu_task {
  thread_pool *threads;
  arena *scratch; // under a guard, so only the calling thread allocates from it
  const ir_node *node;
  cpu_operand in[IR_MAX_OPERANDS];
  void *out;
  uint32_t seed;
  const void *context; // for work that is no node's kernel
} cpu_task;

// The result has at least one element. The order of arithmetic never depends on the count of threads.
typedef tn_status cpu_kernel(const cpu_task *task);

// Lends the task its scratch, under a guard.
tn_status cpu_run_task(cpu_task *task, cpu_kernel *work);

// Computes one node from dense operands. Needs no arena guard.
tn_status cpu_compute(thread_pool *threads, uint32_t seed, const ir_graph *g, ir_value value,
                      const void *const *operands, void *result);
// Has a failure name the value's layer.
tn_status cpu_in_layer(const ir_graph *g, ir_value value, tn_status status);

cpu_kernel cpu_map;
cpu_kernel cpu_iota, cpu_reshape, cpu_view, cpu_pad, cpu_concat;
cpu_kernel cpu_gather, cpu_scatter;
cpu_kernel cpu_matmul, cpu_conv, cpu_attention;
cpu_kernel cpu_stencil, cpu_reduce, cpu_softmax, cpu_normalize, cpu_moments, cpu_scan, cpu_sort, cpu_suppress;

typedef struct cpu_loop {
  int64_t count;
  int64_t item_cost; // in elements touched, roughly; cheap loops stay on one thread
  size_t buffer_bytes;
  // `buffer` is this call's alone, holds anything, and is aligned to a cache line.
  void (*body)(const void *context, int64_t begin, int64_t end, void *buffer);
  const void *context;
} cpu_loop;

// Calls the body on ranges that cover [0, count).
void cpu_parallel(const cpu_task *task, cpu_loop loop);

// type_convert, on threads. Does nothing if `to` is `from`.
void cpu_convert(const cpu_task *task, tn_type to_type, void *to, cpu_operand from);
// The operand itself if it has this type, or else a converted copy.
cpu_operand cpu_operand_as(const cpu_task *task, cpu_operand operand, tn_type type);
// Where to compute the result in `type`. Hand it to cpu_finish_result afterwards.
void *cpu_result_as(const cpu_task *task, tn_type type);
void cpu_finish_result(const cpu_task *task, tn_type type, const void *result);

// fp64, int64 or uint64: whichever holds every value of `type`.
tn_type cpu_wide_type(tn_type type);

static inline void *cpu_at(const void *data, tn_type type, int64_t index) {
  return (char *)data + index * (int64_t)tn_type_size(type);
}
