#include "units/cpu_fast/product.h"

#ifdef TENON_ONEDNN
#include "base/file.h"
#include "base/simd.h"
#include "base/system.h"
#include "units/cpu_fast/onednn.h"
#include "units/cpu_fast/onednn_pool.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#define LIBRARY "libdnnl.so.3"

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
  take_invalid_flag();
  status = api->primitive_execute(run->primitive, stream, run->count, run->arguments);
  if (take_invalid_flag()) run->met_nan = true;
  api->stream_destroy(stream);
  return (int)status;
}

tn_status onednn_execute(const_dnnl_primitive_t primitive, const onednn_argument *arguments, int count,
                         thread_pool *threads, bool *met_nan) {
  const onednn *api = onednn_get();
  execution run = {primitive, .threads = threads};
  onednn_pool pool = {thread_pool_size(threads), spread, &run};
  dnnl_status_t status = api->threadpool_interop_set_max_concurrency(pool.threads);
  for (; run.count < count && status == dnnl_success; run.count++) {
    run.arguments[run.count].arg = arguments[run.count].role;
    status = api->memory_create(&run.arguments[run.count].memory, arguments[run.count].layout, api->engine,
                                (void *)arguments[run.count].data);
  }
  if (status == dnnl_success) status = (dnnl_status_t)onednn_pool_lend(&pool, execute);
  for (int i = 0; i < run.count; i++)
    if (run.arguments[i].memory) api->memory_destroy(run.arguments[i].memory);
  if (met_nan) *met_nan = run.met_nan;
  return onednn_check(status, "run a product");
}

#else

const char *fast_library_name(void) { return NULL; }

#endif
