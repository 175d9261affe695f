// Maps, a chunk at a time: each operand's share is made dense and converted, and then one loop runs on it.
#include "units/cpu/portable/arithmetic.h"
#include "units/cpu/portable/copy.h"

#include <string.h>

#define MAX_ARITY 3
#define CHUNK 1024

typedef struct map_operand {
  cpu_operand source;
  tn_type used_as;
  cpu_walk walk;
  bool is_dense, is_uniform;
} map_operand;

typedef struct map_job {
  const cpu_task *task;
  int arity;
  size_t chunk_bytes; // no more than the tensor needs, since the room is cleared for each call
  map_operand operands[MAX_ARITY];
} map_job;

// `room` is two chunks.
static const void *load_chunk(const map_operand *operand, int64_t begin, int64_t count, char *room,
                              size_t chunk_bytes) {
  tn_type type = operand->source.type;
  const void *dense = room;
  if (operand->is_dense)
    dense = cpu_at(operand->source.data, type, begin);
  else
    cpu_copy_range(tn_type_size(type), &operand->walk, begin, begin + count, room, operand->source.data);
  if (operand->used_as == type) return dense;
  type_convert(operand->used_as, room + chunk_bytes, type, dense, (size_t)count);
  return room + chunk_bytes;
}

static inline void select_sized(size_t size, int64_t count, char *out, const void *const *in) {
  const uint8_t *conditions = in[0];
  for (size_t i = 0; i < (size_t)count; i++)
    memcpy(out + i * size, (const char *)in[conditions[i] ? 1 : 2] + i * size, size);
}

static void select_chunk(size_t size, int64_t count, void *out, const void *const *in) {
  if (size == 4)
    select_sized(4, count, out, in);
  else if (size == 2)
    select_sized(2, count, out, in);
  else if (size == 8)
    select_sized(8, count, out, in);
  else
    select_sized(1, count, out, in);
}

static void compute_chunk(const map_job *job, int64_t count, void *out, const void *const *in, void *room) {
  const ir_node *node = job->task->node;
  tn_type type = job->operands[0].source.type;
  switch (node->scalar) {
  case IR_COPY:
  case IR_DETACH:
  case IR_BITCAST:
  case IR_CHECK: type_convert(node->type, out, node->type, in[0], (size_t)count); return;
  case IR_CAST: type_convert(node->type, out, type, in[0], (size_t)count); return;
  case IR_SELECT: select_chunk(tn_type_size(node->type), count, out, in); return;
  default: break;
  }
  tn_type computed = job->operands[0].used_as;
  bool is_direct = computed == node->type || ir_scalar_describe(node->scalar)->gives_bool;
  cpu_apply(node->scalar, type, count, is_direct ? out : room, in[0], in[1]);
  if (!is_direct) type_convert(node->type, out, computed, room, (size_t)count);
}

static void map_range(const void *context, int64_t begin, int64_t end, void *buffer) {
  const map_job *job = context;
  char *operand_rooms = (char *)buffer + job->chunk_bytes;
  const void *in[MAX_ARITY] = {buffer, buffer, buffer}; // those past the arity go unread
  for (int64_t at = begin; at < end; at += CHUNK) {
    int64_t count = min_i64(CHUNK, end - at);
    for (int i = 0; i < job->arity; i++)
      if (at == begin || !job->operands[i].is_uniform)
        in[i] = load_chunk(&job->operands[i], at, count, operand_rooms + 2 * job->chunk_bytes * (size_t)i,
                           job->chunk_bytes);
    compute_chunk(job, count, cpu_at(job->task->out, job->task->node->type, at), in, buffer);
  }
}

static bool only_moves_or_casts(ir_scalar scalar) {
  return scalar == IR_COPY || scalar == IR_DETACH || scalar == IR_CAST || scalar == IR_BITCAST ||
         scalar == IR_CHECK || scalar == IR_SELECT;
}

tn_status cpu_map(const cpu_task *task) {
  const ir_node *node = task->node;
  int64_t count = shape_elements(&node->shape);
  map_job job = {task, node->scalar == IR_CHECK ? 1 : node->operand_count,
                 (size_t)min_i64(count, CHUNK) * sizeof(int64_t)};
  for (int i = 0; i < job.arity; i++) {
    cpu_operand source = task->in[i];
    cpu_strides strides = cpu_dense_strides(source.shape);
    job.operands[i] = (map_operand){
        .source = source,
        .used_as = only_moves_or_casts(node->scalar) ? source.type : cpu_compute_type(source.type),
        .walk = cpu_walk_create(&node->shape, 1, &strides),
        .is_dense = shape_elements(source.shape) == count,
        .is_uniform = shape_elements(source.shape) == 1};
  }
  cpu_parallel(task, (cpu_loop){.count = count,
                                .buffer_bytes = job.chunk_bytes * (1 + 2 * (size_t)job.arity),
                                .body = map_range,
                                .context = &job});
  if (node->scalar == IR_CHECK && memchr(task->in[1].data, 0, (size_t)shape_elements(task->in[1].shape)))
    return fail(TN_ERROR_ARGUMENT, "an index or another value that it was given is out of range");
  return TN_OK;
}
