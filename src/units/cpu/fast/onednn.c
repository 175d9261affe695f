#include "units/cpu/fast/product.h"

#ifdef TENON_ONEDNN
#include "base/file.h"
#include "base/simd.h"
#include "base/system.h"
#include "units/cpu/fast/onednn.h"
#include "units/cpu/fast/onednn_pool.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifndef LIBRARY // a wheel has its own
#define LIBRARY "libdnnl.so.3"
#endif
#define LARGEST_WHOLE_FLOAT (1 << 24)
#define SCAN_GRAIN 16384

static bool load(onednn *api) {
  const char *chosen = getenv("TENON_ONEDNN");
  void *library = chosen && !chosen[0] ? NULL : library_open(chosen ? chosen : LIBRARY);
  if (!library) return false;
  bool is_whole = true;
#define FIND(name) is_whole &= (*(void **)&api->name = library_symbol(library, "dnnl_" #name)) != NULL;
  ONEDNN_FUNCTIONS(FIND)
  if (!is_whole) return false;
  const dnnl_version_t *version = api->version();
  snprintf(api->name, sizeof api->name, "oneDNN %d.%d.%d", version->major, version->minor, version->patch);
  return version->major == DNNL_VERSION_MAJOR && version->minor >= DNNL_VERSION_MINOR &&
         api->engine_create(&api->engine, dnnl_cpu, 0) == dnnl_success;
}

const onednn *onednn_get(void) {
  enum { UNTRIED, LOADING, PRESENT, ABSENT };
  static atomic_int state;
  static onednn api;
  if (state == UNTRIED && atomic_compare_exchange_strong(&state, &(int){UNTRIED}, LOADING))
    state = load(&api) ? PRESENT : ABSENT;
  while (state == LOADING) sleep_seconds(1e-3);
  return state == PRESENT ? &api : NULL;
}

const char *fast_library_name(void) { return onednn_get() ? onednn_get()->name : NULL; }

tn_status onednn_check(dnnl_status_t status, const char *action) {
  if (status == dnnl_success) return TN_OK;
  return fail(status == dnnl_out_of_memory ? TN_ERROR_MEMORY : TN_ERROR_DEVICE,
              "oneDNN could not %s (status %d). With TENON_ONEDNN empty, Tenon does without it.", action,
              (int)status);
}

int onednn_swap_threads(int threads) {
  int before = 1;
  onednn_get()->threadpool_interop_get_max_concurrency(&before);
  onednn_get()->threadpool_interop_set_max_concurrency(threads);
  return before;
}

bool onednn_notices_nan(void) { return SIMD_X86; }

// Reads and clears this thread's flag for an invalid operation. x86 raises it for a maximum with NaN too.
static bool take_invalid_flag(void) {
#if SIMD_X86
  unsigned status = __builtin_ia32_stmxcsr();
  if (status & 1) __builtin_ia32_ldmxcsr(status & ~1U);
  return status & 1;
#else
  return false;
#endif
}

static void raise_invalid_flag(void) {
#if SIMD_X86
  __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 1);
#endif
}

typedef struct execution {
  const_dnnl_primitive_t primitive;
  dnnl_exec_arg_t arguments[ONEDNN_MAX_ARGUMENTS];
  int count;
  thread_pool *threads;
  atomic_bool met_nan;
} execution;

typedef struct task_list {
  execution *owner;
  void (*task)(const void *work, int index, int count);
  const void *work;
  int count;
} task_list;

static void run_tasks(void *context, int64_t begin, int64_t end, int worker) {
  (void)worker;
  const task_list *list = context;
  take_invalid_flag();
  for (int64_t i = begin; i < end; i++) list->task(list->work, (int)i, list->count);
  if (take_invalid_flag()) list->owner->met_nan = true;
}

static void spread(void *context, int count, void (*task)(const void *work, int index, int count),
                   const void *work) {
  execution *run = context;
  if (take_invalid_flag()) run->met_nan = true;
  parallel_for(run->threads, count, 1, run_tasks, &(task_list){run, task, work, count});
}

static int execute(void *context, void *threadpool) {
  const onednn *api = onednn_get();
  execution *run = context;
  dnnl_stream_t stream = NULL;
  dnnl_status_t status = api->threadpool_interop_stream_create(&stream, api->engine, threadpool);
  if (status != dnnl_success) return (int)status;
  bool was_raised = take_invalid_flag(); // by the application, which may yet look
  status = api->primitive_execute(run->primitive, stream, run->count, run->arguments);
  if (take_invalid_flag()) run->met_nan = true;
  if (was_raised) raise_invalid_flag();
  api->stream_destroy(stream);
  return (int)status;
}

tn_status onednn_execute(const_dnnl_primitive_t primitive, const onednn_argument *arguments, int count,
                         thread_pool *threads, bool *met_nan) {
  const onednn *api = onednn_get();
  execution run = {primitive, .threads = threads};
  onednn_pool pool = {thread_pool_size(threads), spread, &run};
  int threads_before = onednn_swap_threads(pool.threads);
  dnnl_status_t status = dnnl_success;
  for (; run.count < count && status == dnnl_success; run.count++) {
    run.arguments[run.count].arg = arguments[run.count].role;
    status = api->memory_create(&run.arguments[run.count].memory, arguments[run.count].layout, api->engine,
                                (void *)arguments[run.count].data);
  }
  if (status == dnnl_success) status = (dnnl_status_t)onednn_pool_lend(&pool, execute);
  for (int i = 0; i < run.count; i++)
    if (run.arguments[i].memory) api->memory_destroy(run.arguments[i].memory);
  onednn_swap_threads(threads_before);
  if (met_nan) *met_nan = run.met_nan;
  return onednn_check(status, "run a product");
}

typedef struct sum_scan {
  const int32_t *sums;
  atomic_bool may_be_rounded;
} sum_scan;

static void scan_sums(void *context, int64_t begin, int64_t end, int worker) {
  (void)worker;
  sum_scan *scan = context;
  const int32_t *sums = scan->sums;
  uint32_t bits = 0;
  for (int64_t i = begin; i < end; i++) bits |= sums[i] < 0 ? -(uint32_t)sums[i] : (uint32_t)sums[i];
  if (bits >= LARGEST_WHOLE_FLOAT) scan->may_be_rounded = true;
}

static onednn_argument *find_role(onednn_argument *arguments, int count, int role) {
  for (int i = 0; i < count; i++)
    if (arguments[i].role == role) return &arguments[i];
  return NULL;
}

// The product is linear in the left factor less its zero point, and with one bit of each no sum is rounded.
static tn_status sum_bit_by_bit(const_dnnl_primitive_t primitive, onednn_argument *arguments, int count,
                                thread_pool *threads) {
  const onednn *api = onednn_get();
  onednn_argument *left = find_role(arguments, count, DNNL_ARG_SRC),
                  *result = find_role(arguments, count, DNNL_ARG_DST),
                  *zero = find_role(arguments, count, DNNL_ARG_ATTR_ZERO_POINTS | DNNL_ARG_SRC);
  dnnl_data_type_t type = dnnl_u8;
  api->memory_desc_query(left->layout, dnnl_query_data_type, &type);
  size_t left_bytes = api->memory_desc_get_size(left->layout),
         sum_bytes = api->memory_desc_get_size(result->layout);
  const uint8_t *bytes = left->data;
  uint32_t whole_zero = zero ? *(const uint32_t *)zero->data : 0, zero_bit;
  uint32_t *sums = (uint32_t *)result->data, *parts = malloc(sum_bytes + left_bytes);
  if (!parts) return fail(TN_ERROR_MEMORY, "the host has no memory left for a product");
  uint8_t *bits = (uint8_t *)parts + sum_bytes;
  left->data = bits;
  result->data = parts;
  if (zero) zero->data = &zero_bit;
  memset(sums, 0, sum_bytes);
  tn_status status = TN_OK;
  for (int bit = 0; bit < 8 && status == TN_OK; bit++) {
    for (size_t i = 0; i < left_bytes; i++) bits[i] = bytes[i] >> bit & 1;
    zero_bit = whole_zero >> bit & 1;
    status = onednn_execute(primitive, arguments, count, threads, NULL);
    uint32_t worth = bit == 7 && type == dnnl_s8 ? (uint32_t)INT8_MIN : 1U << bit;
    for (size_t i = 0; status == TN_OK && i < sum_bytes / sizeof *sums; i++) sums[i] += worth * parts[i];
  }
  free(parts);
  return status;
}

tn_status onednn_execute_exactly(const_dnnl_primitive_t primitive, const onednn_argument *arguments,
                                 int count, thread_pool *threads, int64_t depth) {
  TRY(onednn_execute(primitive, arguments, count, threads, NULL));
  if (depth * UINT8_MAX * -INT8_MIN <= LARGEST_WHOLE_FLOAT) return TN_OK;
  onednn_argument own[ONEDNN_MAX_ARGUMENTS];
  memcpy(own, arguments, (size_t)count * sizeof *own);
  const onednn_argument *result = find_role(own, count, DNNL_ARG_DST);
  sum_scan scan = {result->data};
  size_t sum_count = onednn_get()->memory_desc_get_size(result->layout) / sizeof *scan.sums;
  parallel_for(threads, (int64_t)sum_count, SCAN_GRAIN, scan_sums, &scan);
  return scan.may_be_rounded ? sum_bit_by_bit(primitive, own, count, threads) : TN_OK;
}

#else

const char *fast_library_name(void) { return NULL; }

#endif
