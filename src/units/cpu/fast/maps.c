// Fused maps. A run of them is a short program, which works on a chunk at a time that stays in the cache.
#include "units/cpu/fast/builder.h"
#include "units/cpu/fast/vectors.h"
#include "units/cpu/portable/arithmetic.h"
#include "units/cpu/portable/copy.h"

#include <string.h>

#define CHUNK 512
#define MAX_NODES 14
#define MAX_SLOTS (MAX_NODES + FAST_MAX_READS)

typedef struct map_group {
  ir_value nodes[MAX_NODES]; // the root first, and each before its operands
  int count;
  int reads; // at most this many operands come from memory
} map_group;

// The first slots hold the operands, and each instruction has the next for its result.
typedef struct instruction {
  lane_loop *loop; // NULL for `scalar` by the portable loop
  ir_scalar scalar;
  int operands[3];
} instruction;

typedef struct map_read {
  cpu_walk walk;
  size_t size;
  lane_loop *widen; // NULL if its elements are lanes
  bool is_dense, is_uniform;
} map_read;

typedef struct map_program {
  map_read reads[FAST_MAX_READS];
  instruction code[MAX_NODES];
  int read_count, length;
  lane_loop *narrow; // NULL if the result's elements are lanes
  int64_t count;
} map_program;

static bool is_byte(tn_type type) { return type == TN_TYPE_U8 || type == TN_TYPE_I8 || type == TN_TYPE_BOOL; }

static void keep_lanes(int64_t count, void *out, const void *x, const void *y, const void *z) {
  (void)y, (void)z;
  memcpy(out, x, (size_t)count * sizeof(int32_t));
}

// A cast to a byte wraps as it is stored, so only a group's root may be one.
static lane_loop *cast_loop(tn_type to, tn_type from) {
  const vector_kernels *kernels = vector_kernels_get();
  bool from_integer = from == TN_TYPE_I32 || is_byte(from);
  bool to_integer = to == TN_TYPE_I32 || to == TN_TYPE_U8 || to == TN_TYPE_I8;
  if (from == TN_TYPE_BOOL && to == TN_TYPE_U32) return keep_lanes; // a predicate
  if (from == TN_TYPE_F32) return to_integer ? kernels->floats[IR_CAST] : NULL;
  if (from_integer && to == TN_TYPE_F32) return kernels->integers[IR_CAST];
  return from_integer && to_integer ? keep_lanes : NULL;
}

// False if the node can't be computed in lanes.
static bool find_instruction(const ir_graph *g, const ir_node *node, instruction *found) {
  if (node->op != IR_MAP) return false;
  const vector_kernels *kernels = vector_kernels_get();
  ir_scalar scalar = node->scalar;
  tn_type type = ir_type(g, node->operands[scalar == IR_SELECT]);
  *found = (instruction){.scalar = scalar};
  if (scalar == IR_CAST)
    found->loop = cast_loop(node->type, type);
  else if (scalar == IR_BITCAST && (type == TN_TYPE_F32 || type == TN_TYPE_I32) && node->type != TN_TYPE_U32)
    found->loop = keep_lanes;
  else if (type == TN_TYPE_F32 || type == TN_TYPE_I32)
    found->loop = (type == TN_TYPE_F32 ? kernels->floats : kernels->integers)[scalar];
  bool is_arithmetic = scalar >= IR_NEG && scalar <= IR_POW;
  return found->loop || (is_arithmetic && type == TN_TYPE_F32 && node->type == TN_TYPE_F32);
}

typedef struct map_job {
  const map_program *program;
  const fast_call *call;
} map_job;

static const void *read_chunk(const map_read *read, const char *data, int64_t at, int64_t count, void *slot) {
  if (read->is_dense && !read->widen) return data + at * (int64_t)read->size;
  char bytes[CHUNK];
  if (!read->is_dense)
    cpu_copy_range(read->size, &read->walk, at, at + count, read->widen ? bytes : slot, data);
  if (read->widen) read->widen(count, slot, read->is_dense ? data + at : bytes, NULL, NULL);
  return slot;
}

static void map_chunks(void *context, int64_t begin, int64_t end, int worker) {
  (void)worker;
  const map_job *job = context;
  const map_program *p = job->program;
  _Alignas(FAST_ALIGNMENT) int32_t room[MAX_SLOTS][CHUNK];
  const void *slots[MAX_SLOTS] = {0};
  for (int64_t chunk = begin; chunk < end; chunk++) {
    int64_t at = chunk * CHUNK, count = min_i64(CHUNK, p->count - at);
    for (int i = 0; i < p->read_count; i++)
      if (chunk == begin || !p->reads[i].is_uniform)
        slots[i] = read_chunk(&p->reads[i], job->call->in[i], at, count, room[i]);
    void *out = NULL;
    for (int i = 0; i < p->length; i++) {
      const instruction *code = &p->code[i];
      const void *x = slots[code->operands[0]], *y = slots[code->operands[1]];
      out = i + 1 == p->length && !p->narrow ? (int32_t *)job->call->out + at : room[p->read_count + i];
      if (code->loop)
        code->loop(count, out, x, y, slots[code->operands[2]]);
      else
        cpu_apply(code->scalar, TN_TYPE_F32, count, out, x, y);
      slots[p->read_count + i] = out;
    }
    if (p->narrow) p->narrow(count, (char *)job->call->out + at, out, NULL, NULL);
  }
}

static tn_status run_map(const fast_step *step, const fast_call *call) {
  const map_program *p = step->detail;
  parallel_for(call->program->options.threads, divide_up(p->count, CHUNK),
               fast_grain((int64_t)CHUNK * p->length), map_chunks, &(map_job){p, call});
  return TN_OK;
}

static int index_in(const ir_value *values, int count, ir_value v) {
  int at = 0;
  while (at < count && values[at] != v) at++;
  return at;
}

static int list_reads(const ir_graph *g, const map_group *group, ir_value *reads) {
  int count = 0;
  for (int i = group->count - 1; i >= 0; i--) {
    const ir_node *node = ir_at(g, group->nodes[i]);
    for (int k = 0; k < node->operand_count; k++)
      if (index_in(group->nodes, group->count, node->operands[k]) == group->count &&
          index_in(reads, count, node->operands[k]) == count)
        reads[count++] = node->operands[k];
  }
  return count;
}

// The result lies as the operand with the most elements does.
static fast_order choose_order(const fast_view *in, int count) {
  const fast_view *lead = in;
  for (int i = 1; i < count; i++) {
    int64_t more = shape_elements(&in[i].shape) - shape_elements(&lead->shape);
    if (more > 0 || (more == 0 && lead->buffer->space != FAST_HEAP)) lead = &in[i];
  }
  return fast_order_of(lead);
}

static map_read describe_read(const fast_view *view, const tn_shape *shape, const fast_order *order) {
  const vector_kernels *kernels = vector_kernels_get();
  fast_view spread = *view;
  spread.shape = *shape;
  fast_view laid = fast_permuted(&spread, order);
  map_read read = {cpu_walk_create(&laid.shape, 1, &laid.strides), tn_type_size(view->type)};
  if (is_byte(view->type))
    read.widen = view->type == TN_TYPE_I8 ? kernels->from_signed_bytes : kernels->from_unsigned_bytes;
  read.is_dense = fast_is_dense_in(&spread, order);
  read.is_uniform = read.walk.rank == 1 && cpu_walk_step(&read.walk, 0) == 0;
  return read;
}

// A map on an image that lies in blocks keeps it so. Fills in the operands' views, and returns the result's.
static fast_view lay_out(fast_builder *b, ir_value v, const ir_value *reads, int count, fast_view *in) {
  bool is_blocked = false;
  for (int i = 0; i < count; i++)
    is_blocked |= !b->values[reads[i]].view.buffer && b->values[reads[i]].blocked.buffer &&
                  shape_equal(ir_shape(b->graph, reads[i]), ir_shape(b->graph, v));
  for (int i = 0; i < count; i++) {
    in[i] = b->values[reads[i]].blocked;
    if (is_blocked && in[i].buffer) continue;
    in[i] = fast_view_of(b, reads[i]);
    if (is_blocked) in[i] = fast_split_channels(&in[i]);
  }
  if (is_blocked) return b->values[v].blocked = fast_blocked_tensor_for(b, v);
  fast_order order = choose_order(in, count);
  return b->values[v].view = fast_tensor_for(b, v, &order);
}

static void emit_map(fast_builder *b, ir_value v, void *match) {
  static const fast_kernel kernel = {"map", run_map};
  const ir_graph *g = b->graph;
  const map_group *group = match;
  map_program *p = ARENA_NEW(b->memory, map_program, 1);
  ir_value held[MAX_SLOTS] = {0};
  fast_view in[FAST_MAX_READS] = {0};
  p->read_count = list_reads(g, group, held);
  fast_view out = lay_out(b, v, held, p->read_count, in);
  fast_order order = fast_order_of(&out);
  for (int i = 0; i < p->read_count; i++) p->reads[i] = describe_read(&in[i], &out.shape, &order);
  for (; p->length < group->count; p->length++) {
    int slot = p->read_count + p->length;
    held[slot] = group->nodes[group->count - 1 - p->length];
    const ir_node *node = ir_at(g, held[slot]);
    find_instruction(g, node, &p->code[p->length]);
    for (int k = 0; k < node->operand_count; k++)
      p->code[p->length].operands[k] = index_in(held, slot, node->operands[k]);
    if (held[slot] != v) ARRAY_PUSH(b->memory, b->pending, held[slot]);
  }
  p->narrow = is_byte(ir_type(g, v)) ? vector_kernels_get()->to_bytes : NULL;
  p->count = ir_elements(g, v);
  fast_step *step = fast_add_step(b, &kernel, in, p->read_count, &out);
  step->detail = p;
  step->overwritable = p->read_count;
}

// The group that alone reads the value, if it has room for it.
static map_group *group_to_join(const fast_builder *b, ir_value v) {
  const fast_value *value = &b->values[v], *root = &b->values[value->reader];
  const ir_node *node = ir_at(b->graph, v);
  if (value->is_shared || value->is_captured || root->emit != emit_map) return NULL;
  map_group *group = root->match;
  bool fits = group->count < MAX_NODES && group->reads - 1 + node->operand_count <= FAST_MAX_READS;
  bool wraps = node->type == TN_TYPE_U8 || node->type == TN_TYPE_I8;
  return fits && !wraps && shape_equal(&node->shape, ir_shape(b->graph, value->reader)) ? group : NULL;
}

bool fast_match_map(fast_builder *b, ir_value v) {
  const ir_node *node = ir_at(b->graph, v);
  if (!find_instruction(b->graph, node, &(instruction){0})) return false;
  map_group *group = group_to_join(b, v);
  if (!group) {
    b->values[v].emit = emit_map;
    group = b->values[v].match = ARENA_NEW(&b->scratch, map_group, 1);
    group->reads = 1;
  }
  group->nodes[group->count++] = v;
  group->reads += node->operand_count - 1;
  for (int i = 0; i < node->operand_count; i++) fast_need(b, group->nodes[0], node->operands[i]);
  return true;
}
