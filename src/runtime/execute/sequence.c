// Recording: each operation is checked, and given its barrier and its stretch.
#include "runtime/execute/sequence.h"

#include "base/number.h"
#include "ir/shape.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

ENDS_WITH(tn_dispatch_desc, push_bytes);
ENDS_WITH(tn_sequence_step_desc, user);

// A full list counts as a hazard, which keeps recording linear.
#define MOST_USES 512
#define STAGING_ALIGNMENT 64

typedef struct use_list {
  memory_use items[MOST_USES];
  size_t count; // may be more than it holds
} use_list;

struct tn_sequence {
  object base;
  operation **operations;
  size_t capacity;
  tn_sequence_info info;
  uint64_t staging_bytes;
  script *script;                    // NULL until it is played as it is now
  use_list since_barrier, downloads; // the second has the host's memory, in this stretch
  tn_status status;
  phrase message;
};

static void add_use(use_list *list, memory_use use) {
  if (list->count < MOST_USES) list->items[list->count] = use;
  list->count++;
}

static bool conflicts(const use_list *list, memory_use use) {
  if (list->count > MOST_USES) return true;
  for (const memory_use *other = list->items; other < list->items + list->count; other++)
    if ((use.writes || other->writes) && ranges_overlap(use.address, use.bytes, other->address, other->bytes))
      return true;
  return false;
}

static memory_use use_of(const operation *op, size_t index) {
  const tn_tensor *tensor = op->tensors[index];
  bool writes = op->kernel ? op->kernel->facts.bindings[index].is_written : index >= op->read_count;
  return (memory_use){region_address(&tensor->memory), tensor->info.bytes, writes};
}

static void place_in_stretch(tn_sequence *s, operation *op) {
  const operation *last = s->info.operation_count ? s->operations[s->info.operation_count - 1] : NULL;
  memory_use host = {(uintptr_t)op->host, op->host ? op->tensors[0]->info.bytes : 0,
                     op->kind == OPERATION_DOWNLOAD};
  op->starts_stretch = !last || last->is_on_host || op->is_on_host ||
                       (op->kind == OPERATION_UPLOAD && conflicts(&s->downloads, host));
  if (op->starts_stretch) s->since_barrier.count = s->downloads.count = 0;
  s->info.host_waits += op->starts_stretch && last && !last->is_on_host;
  if (host.writes) add_use(&s->downloads, host);
}

static void place_barrier(tn_sequence *s, operation *op) {
  op->needs_barrier = op->touches_all && !op->starts_stretch;
  for (size_t i = 0; i < op->tensor_count; i++)
    op->needs_barrier |= conflicts(&s->since_barrier, use_of(op, i));
  if (op->needs_barrier) s->since_barrier.count = 0;
  s->info.barriers += op->needs_barrier;
  if (op->touches_all) add_use(&s->since_barrier, ALL_MEMORY(true));
  for (size_t i = 0; i < op->tensor_count; i++) add_use(&s->since_barrier, use_of(op, i));
}

static tn_status append(tn_sequence *s, operation *op) {
  if (s->info.operation_count == s->capacity) {
    operation **grown = (operation **)realloc((void *)s->operations, (2 * s->capacity + 16) * sizeof *grown);
    if (!grown) return fail(TN_ERROR_MEMORY, "the host has no memory left for a sequence");
    s->operations = grown;
    s->capacity = 2 * s->capacity + 16;
  }
  op->is_on_host |= !s->base.device->vulkan;
  place_in_stretch(s, op);
  place_barrier(s, op);
  uint64_t staged = op->is_on_host ? 0
                    : op->host     ? op->tensors[0]->info.bytes
                    : op->table    ? sizeof(uint32_t)
                                   : 0;
  op->staging = s->staging_bytes;
  s->staging_bytes += round_up(staged, STAGING_ALIGNMENT);
  s->operations[s->info.operation_count++] = object_retain(op);
  tn_sequence_rerecord(s);
  return TN_OK;
}

static void clear_operation(void *self) {
  operation *op = self;
  if (op->user.release) op->user.release(op->user.user);
  for (size_t i = 0; i < op->tensor_count; i++) object_release(op->tensors[i]);
  free((void *)op->tensors);
  free((void *)op->call.push);
  free(op->spans);
  mutex_destroy(op->table_lock);
  object_release(op->kernel);
  object_release(op->table);
  object_release(op->callers_table);
  object_release(op->heap);
}

static tn_status remember(tn_sequence *s, tn_status status, const char *function) {
  if (status == TN_OK) return TN_OK;
  s->status = fail_context(status, "operation %zu (%s)", s->info.operation_count, function);
  phrase_add(&s->message, "", tn_last_error(), "");
  return status;
}

// NULL if the sequence takes no more.
static operation *begin(tn_sequence *s, operation_kind kind, const char *function) {
  if (tn_sequence_check(s) != TN_OK) return NULL;
  operation *op = object_create(sizeof *op, clear_operation, s->base.device);
  if (op) op->kind = kind;
  remember(s, op ? TN_OK : TN_ERROR_MEMORY, function);
  return op;
}

static tn_sequence *end(tn_sequence *s, operation *op, tn_status status, const char *function) {
  remember(s, status == TN_OK ? append(s, op) : status, function);
  object_release(op);
  return s;
}

static tn_status take_tensors(operation *op, tn_tensor *const *tensors, size_t count) {
  if (!count) return TN_OK;
  if (!tensors || count > INT32_MAX) return fail(TN_ERROR_ARGUMENT, "there is no list of %zu tensors", count);
  tn_tensor **grown = (tn_tensor **)realloc((void *)op->tensors, (op->tensor_count + count) * sizeof *grown);
  if (!grown) return fail(TN_ERROR_MEMORY, "the host has no memory left for a sequence");
  op->tensors = grown;
  for (size_t i = 0; i < count; i++) {
    TRY(fail_context(object_check_on(tensors[i], "tensor", op->base.device), "tensor %zu", i));
    op->tensors[op->tensor_count++] = object_retain(tensors[i]);
  }
  return TN_OK;
}

static tn_status describe_transfer(operation *op, tn_tensor *tensor, const void *host, size_t bytes) {
  TRY(take_tensors(op, &tensor, 1));
  TRY(tensor_check_transfer(tensor, op->kind == OPERATION_UPLOAD));
  if (bytes != tensor->info.bytes)
    return fail(TN_ERROR_ARGUMENT, "the tensor has %" PRIu64 " bytes, and the host's memory %zu",
                tensor->info.bytes, bytes);
  if (bytes && !host) return fail(TN_ERROR_ARGUMENT, "the host's data is NULL");
  op->read_count = op->kind == OPERATION_DOWNLOAD;
  op->host = (void *)host;
  return TN_OK;
}

tn_sequence *tn_sequence_upload(tn_sequence *s, tn_tensor *to, const void *from, size_t bytes) {
  operation *op = begin(s, OPERATION_UPLOAD, __func__);
  return op ? end(s, op, describe_transfer(op, to, from, bytes), __func__) : s;
}

tn_sequence *tn_sequence_download(tn_sequence *s, void *to, tn_tensor *from, size_t bytes) {
  operation *op = begin(s, OPERATION_DOWNLOAD, __func__);
  return op ? end(s, op, describe_transfer(op, from, to, bytes), __func__) : s;
}

static tn_status describe_copy(operation *op, tn_tensor *to, tn_tensor *from) {
  TRY(take_tensors(op, (tn_tensor *[]){from, to}, 2));
  op->read_count = 1;
  if (to->info.type != from->info.type || to->info.bytes != from->info.bytes)
    return fail(TN_ERROR_ARGUMENT, "a tensor of %s %s can't be copied to one of %s %s",
                tn_type_name(from->info.type), shape_describe(&from->info.shape).chars,
                tn_type_name(to->info.type), shape_describe(&to->info.shape).chars);
  if (ranges_overlap(region_address(&to->memory), to->info.bytes, region_address(&from->memory),
                     from->info.bytes))
    return fail(TN_ERROR_ARGUMENT, "the two tensors overlap");
  TRY(tensor_check_transfer(from, false));
  return tensor_check_transfer(to, true);
}

tn_sequence *tn_sequence_copy(tn_sequence *s, tn_tensor *to, tn_tensor *from) {
  operation *op = begin(s, OPERATION_COPY, __func__);
  return op ? end(s, op, describe_copy(op, to, from), __func__) : s;
}

static tn_status bind_kernel(operation *op, const tn_dispatch_desc *desc) {
  const shader_facts *facts = &op->kernel->facts;
  if (desc->tensor_count != facts->binding_count)
    return fail(TN_ERROR_ARGUMENT, "it has %u bindings, and %zu tensors were given", facts->binding_count,
                desc->tensor_count);
  TRY(take_tensors(op, desc->tensors, desc->tensor_count));
  TRY(kernel_check_push(facts, desc->push_bytes));
  if (desc->push_bytes && !desc->push) return fail(TN_ERROR_ARGUMENT, "the push constants are NULL");
  void *push = malloc(desc->push_bytes + 1);
  op->call.push = push;
  op->spans = calloc(op->tensor_count + 1, sizeof *op->spans);
  if (!push || !op->spans) return fail(TN_ERROR_MEMORY, "the host has no memory left for a sequence");
  if (desc->push_bytes) memcpy(push, desc->push, desc->push_bytes);
  const tn_shape *covered = &(tn_shape){0};
  for (size_t i = op->tensor_count; i-- > 0;) {
    op->spans[i] = (kernel_span){region_address(&op->tensors[i]->memory), op->tensors[i]->info.bytes};
    if (facts->bindings[i].is_written) covered = &op->tensors[i]->info.shape;
  }
  memcpy(op->call.groups, desc->groups, sizeof desc->groups);
  TRY(kernel_choose_groups(facts, covered, op->call.groups));
  op->touches_all = facts->uses_addresses;
  return vulkan_kernel_encode(op->base.device->vulkan, op->kernel->compiled, VK_NULL_HANDLE, &op->call,
                              op->spans, (VkDescriptorBufferInfo){0});
}

static tn_status describe_dispatch(operation *op, const tn_dispatch_desc *given) {
  tn_dispatch_desc desc;
  TRY(DESC_READ(tn_dispatch_desc, given, &desc));
  TRY(object_check_on(desc.kernel, "kernel", op->base.device));
  op->kernel = object_retain(desc.kernel);
  return fail_context(bind_kernel(op, &desc), "%s", desc.kernel->name);
}

tn_sequence *tn_sequence_dispatch(tn_sequence *s, const tn_dispatch_desc *desc) {
  operation *op = begin(s, OPERATION_DISPATCH, __func__);
  return op ? end(s, op, describe_dispatch(op, desc), __func__) : s;
}

static tn_status describe_pass(operation *op, tn_pipeline *pipeline, tn_arguments *arguments, tn_heap *heap) {
  TRY(object_check_on(pipeline, "pipeline", op->base.device));
  TRY(object_check_on(arguments, "argument table", op->base.device));
  TRY(arguments_copy(arguments, &op->table));
  TRY(arguments_resolve(op->table, pipeline, heap, &op->pass));
  op->callers_table = object_retain(arguments);
  op->heap = object_retain(heap);
  // Its variables and images are not among its tensors' bytes.
  op->touches_all = true;
  op->is_on_host = !specialisation_is_recordable(op->table->chosen);
  return op->is_on_host ? mutex_create(&op->table_lock) : pass_check_encoding(op->table->chosen, &op->pass);
}

tn_sequence *tn_sequence_pass(tn_sequence *s, tn_pipeline *pipeline, tn_arguments *arguments, tn_heap *heap) {
  operation *op = begin(s, OPERATION_PASS, __func__);
  return op ? end(s, op, describe_pass(op, pipeline, arguments, heap), __func__) : s;
}

static tn_status describe_own(operation *op) {
  if (op->user.record && !op->base.device->vulkan)
    return fail(TN_ERROR_UNSUPPORTED, "the cpu device has no command buffers");
  op->is_on_host = !op->user.record;
  op->read_count = op->user.read_count;
  TRY(fail_context(take_tensors(op, op->user.reads, op->user.read_count), "reads"));
  return fail_context(take_tensors(op, op->user.writes, op->user.write_count), "writes");
}

tn_sequence *tn_sequence_add(tn_sequence *s, const tn_sequence_step_desc *desc) {
  tn_sequence_step_desc own;
  operation *op = begin(s, OPERATION_USER, __func__);
  tn_status status = DESC_READ(tn_sequence_step_desc, desc, &own);
  if (!op) {
    if (own.release) own.release(own.user);
    return s;
  }
  op->user = own;
  return end(s, op, status == TN_OK ? describe_own(op) : status, __func__);
}

static void clear_sequence(void *self) {
  tn_sequence *s = self;
  tn_sequence_clear(s);
  free((void *)s->operations);
}

tn_status tn_sequence_create(tn_device *device, tn_sequence **sequence) {
  CLEAR_RESULT(sequence);
  TRY(device_check(device));
  *sequence = object_create(sizeof **sequence, clear_sequence, device);
  return *sequence ? TN_OK : TN_ERROR_MEMORY;
}

void tn_sequence_retain(tn_sequence *sequence) { object_retain(sequence); }
void tn_sequence_release(tn_sequence *sequence) { object_release(sequence); }

tn_sequence *tn_sequence_rerecord(tn_sequence *s) {
  if (!s) return NULL;
  object_release(s->script);
  s->script = NULL;
  return s;
}

tn_sequence *tn_sequence_clear(tn_sequence *s) {
  if (!tn_sequence_rerecord(s)) return NULL;
  for (size_t i = 0; i < s->info.operation_count; i++) object_release(s->operations[i]);
  s->info = (tn_sequence_info){0};
  s->staging_bytes = 0;
  s->status = TN_OK;
  s->message.chars[0] = '\0';
  return s;
}

tn_status tn_sequence_check(const tn_sequence *s) {
  TRY(object_check(s, "sequence"));
  return s->status == TN_OK ? TN_OK : fail(s->status, "%s", s->message.chars);
}

const tn_sequence_info *tn_sequence_get_info(const tn_sequence *s) {
  return object_check(s, "sequence") == TN_OK ? &s->info : NULL;
}

tn_status sequence_script(tn_sequence *s, script **result) {
  TRY(tn_sequence_check(s));
  if (!s->script)
    TRY(script_create(s->base.device, s->operations, s->info.operation_count, s->staging_bytes, &s->script));
  *result = object_retain(s->script);
  return TN_OK;
}

tn_status tn_sequence_evaluate(tn_sequence *s) {
  script *from;
  playback *started;
  TRY(sequence_script(s, &from));
  tn_status status = playback_start(from, &started);
  if (status == TN_OK) status = playback_finish(started);
  object_release(from);
  return status;
}

tn_status tn_sequence_evaluate_once(tn_sequence *s) {
  tn_status status = tn_sequence_evaluate(s);
  tn_sequence_clear(s);
  return status;
}

tn_status tn_dispatch(const tn_dispatch_desc *desc) {
  tn_dispatch_desc given;
  tn_sequence *s;
  TRY(DESC_READ(tn_dispatch_desc, desc, &given));
  TRY(object_check(given.kernel, "kernel"));
  TRY(tn_sequence_create(given.kernel->base.device, &s));
  operation *op = begin(s, OPERATION_DISPATCH, __func__);
  tn_status status = op ? describe_dispatch(op, &given) : TN_ERROR_MEMORY;
  if (status == TN_OK) status = append(s, op);
  if (status == TN_OK) status = tn_sequence_evaluate(s);
  object_release(op);
  object_release(s);
  return status;
}
