#include "device_pass.h"

#include "memory.h"

// Gives the table's tensor: a view of what is on the device, or else a new one, with the host's elements if
// any.
static tn_tensor *set_binding(task *t, const device_pass *pass, size_t index, const tn_host_tensor *value) {
  tn_tensor *tensor = NULL;
  tn_tensor_desc desc = {sizeof desc, value->type, value->shape, value->data};
  if (memory_is_on_device(value->data))
    tensor = memory_view(t, value);
  else if (!t->status)
    task_check(t, tn_tensor_create(pass->device, &desc, &tensor));
  if (tensor) task_check(t, tn_arguments_set_at(pass->arguments, index, tensor));
  tn_tensor_release(tensor);
  return t->status ? NULL : tensor;
}

bool device_pass_prepare(task *t, device_pass *pass) {
  if (t->status || tn_pipeline_get_info(pass->pipeline)->needs_host ||
      !task_check(t, tn_arguments_create(pass->pipeline, &pass->arguments)))
    return false;
  for (size_t i = 0; i < pass->run->input_count; i++) set_binding(t, pass, i, &pass->run->inputs[i]);
  if (t->status) return false;
  tn_status status = tn_arguments_prepare(pass->arguments);
  return status != TN_ERROR_UNSUPPORTED && task_check(t, status);
}

static tn_status submit_and_wait(task *t, const device_pass *pass, tn_heap **heap) {
  uint64_t heap_bytes = tn_arguments_heap_size(pass->arguments);
  if (!*heap || tn_heap_size(*heap) < heap_bytes) {
    tn_heap_release(*heap);
    if (!task_check(t, tn_heap_create(pass->device, heap_bytes, heap))) return TN_ERROR_MEMORY;
  }
  tn_status status = tn_submit(pass->device, TN_DESC(tn_submit_desc, .pipeline = pass->pipeline,
                                                     .arguments = pass->arguments, .heap = *heap));
  if (status == TN_OK) status = tn_device_wait(pass->device, TN_FOREVER);
  return status == TN_OK ? tn_arguments_check_fault(pass->arguments) : status;
}

tn_status device_pass_run(task *t, const device_pass *pass, const tn_host_buffer *rooms, size_t count,
                          bool spares_rooms, tn_heap **heap) {
  size_t first = pass->run->input_count;
  tn_tensor **apart = (tn_tensor **)task_alloc(t, count, sizeof(void *));
  for (size_t i = 0; apart && i < count; i++) {
    const tn_binding *output = tn_arguments_binding(pass->arguments, first + i);
    void *direct = !spares_rooms && memory_is_on_device(rooms[i].data) ? rooms[i].data : NULL;
    tn_tensor *bound =
        set_binding(t, pass, first + i, &(tn_host_tensor){NULL, output->type, output->shape, direct});
    if (!direct) apart[i] = bound;
  }
  if (!apart || t->status) return TN_ERROR_ARGUMENT;
  tn_status status = submit_and_wait(t, pass, heap);
  for (size_t i = 0; status == TN_OK && i < count; i++)
    if (apart[i]) memory_store(t, rooms[i].data, apart[i]);
  return status;
}
