#include "units/cpu/portable/task.h"

#include <stdatomic.h>

#define CACHE_LINE 64
// Less work than this is not worth waking a thread for.
#define RANGE_COST 32768
#define RANGES_PER_SLOT 8

typedef struct guarded_task {
  const cpu_task *task;
  cpu_kernel *work;
} guarded_task;

static tn_status do_work(void *context) {
  const guarded_task *guarded = context;
  return guarded->work(guarded->task);
}

tn_status cpu_run_task(cpu_task *task, cpu_kernel *work) {
  arena scratch = {0};
  task->scratch = &scratch;
  tn_status status = arena_guard(do_work, &(guarded_task){task, work});
  arena_free(&scratch);
  task->scratch = NULL;
  return status;
}

// A slot is one buffer, and the thread that takes ranges with it until none is left.
typedef struct shared_loop {
  cpu_loop loop;
  int64_t range_items;
  _Atomic int64_t next;
  char *buffers;
} shared_loop;

static void run_slots(void *context, int64_t first_slot, int64_t end_slot, int worker) {
  (void)end_slot;
  (void)worker;
  shared_loop *shared = context;
  const cpu_loop *loop = &shared->loop;
  void *buffer = shared->buffers + (size_t)first_slot * loop->buffer_bytes;
  for (;;) {
    int64_t begin = atomic_fetch_add(&shared->next, shared->range_items);
    if (begin >= loop->count) return;
    loop->body(loop->context, begin, min_i64(begin + shared->range_items, loop->count), buffer);
  }
}

void cpu_parallel(const cpu_task *task, cpu_loop loop) {
  if (loop.count == 0) return;
  int64_t grain = divide_up(RANGE_COST, max_i64(loop.item_cost, 1));
  int64_t slots = min_i64(thread_pool_size(task->threads), divide_up(loop.count, grain));
  loop.buffer_bytes = (loop.buffer_bytes + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
  char *buffers = arena_alloc(task->scratch, (size_t)slots, loop.buffer_bytes + CACHE_LINE);
  shared_loop shared = {.loop = loop,
                        .range_items = max_i64(grain, loop.count / (slots * RANGES_PER_SLOT)),
                        .buffers = buffers + (CACHE_LINE - (uintptr_t)buffers % CACHE_LINE)};
  parallel_for(task->threads, slots, 1, run_slots, &shared);
}

typedef struct conversion {
  tn_type to_type;
  void *to;
  cpu_operand from;
} conversion;

static void convert_range(const void *context, int64_t begin, int64_t end, void *buffer) {
  (void)buffer;
  const conversion *c = context;
  type_convert(c->to_type, cpu_at(c->to, c->to_type, begin), c->from.type,
               cpu_at(c->from.data, c->from.type, begin), (size_t)(end - begin));
}

void cpu_convert(const cpu_task *task, tn_type to_type, void *to, cpu_operand from) {
  if (to == from.data) return;
  conversion c = {to_type, to, from};
  cpu_parallel(task, (cpu_loop){.count = shape_elements(from.shape), .body = convert_range, .context = &c});
}

cpu_operand cpu_operand_as(const cpu_task *task, cpu_operand operand, tn_type type) {
  if (operand.type == type) return operand;
  void *copy = arena_alloc(task->scratch, (size_t)shape_elements(operand.shape), tn_type_size(type));
  cpu_convert(task, type, copy, operand);
  return (cpu_operand){type, operand.shape, copy};
}

void *cpu_result_as(const cpu_task *task, tn_type type) {
  if (type == task->node->type) return task->out;
  return arena_alloc(task->scratch, (size_t)shape_elements(&task->node->shape), tn_type_size(type));
}

void cpu_finish_result(const cpu_task *task, tn_type type, const void *result) {
  cpu_convert(task, task->node->type, task->out, (cpu_operand){type, &task->node->shape, result});
}

tn_type cpu_wide_type(tn_type type) {
  if (type_is_float(type)) return TN_TYPE_F64;
  return type == TN_TYPE_U64 ? TN_TYPE_U64 : TN_TYPE_I64;
}
