// oneDNN, which is loaded when a product first wants it, so that a program that never does pays nothing. Only
// builds with TENON_ONEDNN include this.
#pragma once

#include "base/thread.h"

#include <oneapi/dnnl/dnnl.h>
#include <oneapi/dnnl/dnnl_threadpool.h>

// clang-format off
#define ONEDNN_FUNCTIONS(F) \
  F(version) F(get_effective_cpu_isa) F(engine_create) F(stream_destroy) \
  F(threadpool_interop_stream_create) F(threadpool_interop_set_max_concurrency) \
  F(threadpool_interop_get_max_concurrency) \
  F(memory_desc_create_with_strides) F(memory_desc_create_with_tag) F(memory_desc_destroy) \
  F(memory_desc_get_size) F(memory_desc_query) F(memory_create) F(memory_destroy) F(post_ops_create) \
  F(post_ops_destroy) F(post_ops_append_binary) F(post_ops_append_eltwise) F(primitive_attr_create) \
  F(primitive_attr_destroy) F(primitive_attr_set_post_ops) F(primitive_attr_set_scratchpad_mode) \
  F(primitive_attr_set_fpmath_mode) F(primitive_attr_set_scales_mask) \
  F(primitive_attr_set_zero_points_mask) F(convolution_forward_primitive_desc_create) \
  F(matmul_primitive_desc_create) F(reorder_primitive_desc_create) F(primitive_desc_query) \
  F(primitive_desc_query_md) F(primitive_desc_destroy) F(primitive_create) F(primitive_execute) \
  F(primitive_destroy)
// clang-format on

typedef struct onednn {
  // NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member
#define ONEDNN_MEMBER(name) __typeof__(dnnl_##name) *name;
  ONEDNN_FUNCTIONS(ONEDNN_MEMBER)
  dnnl_engine_t engine;
  char name[48];
} onednn;

// NULL if the library is missing, or is not a build for the caller's own threads.
const onednn *onednn_get(void);
tn_status onednn_check(dnnl_status_t status, const char *action);

// The count is this thread's, and an application that uses oneDNN too shares it. So this returns the old one,
// for the caller to put back.
int onednn_swap_threads(int threads);

typedef struct onednn_argument {
  int role;
  const_dnnl_memory_desc_t layout;
  const void *data;
} onednn_argument;

#define ONEDNN_MAX_ARGUMENTS 10

// `threads` may be NULL. `met_nan` may be too; it is set if some arithmetic or comparison was invalid.
tn_status onednn_execute(const_dnnl_primitive_t primitive, const onednn_argument *arguments, int count,
                         thread_pool *threads, bool *met_nan);
// oneDNN passes int32 sums through fp32, which rounds those over 2^24. This is exact, for a product of bytes
// with an int32 result, no post-op, and at most ONEDNN_DEEPEST_EXACT terms in a sum.
tn_status onednn_execute_exactly(const_dnnl_primitive_t primitive, const onednn_argument *arguments,
                                 int count, thread_pool *threads, int64_t depth);
#define ONEDNN_DEEPEST_EXACT (1 << 17)
// Whether `met_nan` can be told on this processor.
bool onednn_notices_nan(void);
