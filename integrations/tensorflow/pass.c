// Runs a compiled part. It calls nothing of TensorFlow's, so a replay runs the same code.
#include "plugin.h"

#include <stdlib.h>

void tenon_weight_forget(tenon_weight *weight) {
  tn_watch_release(weight->watch);
  weight->watch = NULL;
}

// TensorFlow may free the memory and use it again between calls, so the watch goes by its content.
static tn_status watch_source(tn_device *device, tenon_weight *weight, const void *source) {
  tenon_weight_forget(weight);
  weight->source = source;
  tn_watch_range range = {source, tn_tensor_get_info(weight->copy)->bytes, .is_pinned = true};
  return tn_watch_create(device, &range, 1, &weight->watch);
}

static tn_status refresh(tenon_pass *pass, tenon_weight *weight, const void *data) {
  bool has_changed = false;
  if (weight->watch && weight->source == data && tn_watch_check(weight->watch, &has_changed) == TN_OK &&
      !has_changed)
    return TN_OK;
  uint64_t bytes = tn_tensor_get_info(weight->copy)->bytes;
  pass->sent_weight_bytes += bytes;
  tn_status status = watch_source(pass->device, weight, data);
  if (status == TN_OK) status = tn_tensor_write(weight->copy, NULL, data, bytes);
  if (status != TN_OK) tenon_weight_forget(weight);
  return status;
}

static tn_status run_with(tenon_pass *pass, tenon_call *call, tn_host_tensor *inputs, tn_host_buffer *rooms) {
  tn_status status = TN_OK;
  size_t output_count = pass->output_count;
  for (size_t i = 0; i < pass->weight_count && status == TN_OK; i++)
    status = refresh(pass, pass->weights[i], call->inputs[pass->weights[i]->input].data);
  if (status != TN_OK) return status;
  for (size_t i = 0; i < pass->feed_count; i++) {
    inputs[i] = call->inputs[pass->feeds[i]];
    inputs[i].type = tn_pipeline_binding(pass->pipeline, i)->type;
  }
  for (size_t i = 0; i < output_count; i++) {
    const tenon_output *output = &pass->outputs[i];
    rooms[i].bytes = output->bytes;
    if (!call->allocate(call, i, &output->shape, output->bytes, &rooms[i].data)) return TN_ERROR_MEMORY;
    if (output->assigned) tenon_weight_forget(output->assigned);
  }
  rooms[output_count] = (tn_host_buffer){&pass->is_mistaken, sizeof pass->is_mistaken};
  status = tn_run(pass->pipeline,
                  TN_DESC(tn_run_desc, .inputs = inputs, .input_count = pass->feed_count, .outputs = rooms,
                          .output_count = output_count + pass->checks_data),
                  NULL);
  // A variable takes over the memory that is assigned to it, so the next call finds the copy current.
  for (size_t i = 0; i < output_count && status == TN_OK && !pass->is_mistaken; i++)
    if (pass->outputs[i].assigned)
      status = watch_source(pass->device, pass->outputs[i].assigned, rooms[i].data);
  return status;
}

tn_status tenon_pass_run(tenon_pass *pass, tenon_call *call) {
  pass->is_mistaken = false;
  pass->sent_weight_bytes = 0;
  tn_host_tensor *inputs = calloc(pass->feed_count + 1, sizeof *inputs);
  tn_host_buffer *rooms = calloc(pass->output_count + 1, sizeof *rooms);
  tn_status status = inputs && rooms ? run_with(pass, call, inputs, rooms) : TN_ERROR_MEMORY;
  free(inputs);
  free(rooms);
  return status;
}
