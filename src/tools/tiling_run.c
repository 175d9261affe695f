// Where each pane lies, and a run through all of them.
#include "base/number.h"
#include "ir/shape.h"
#include "runtime/execute/run.h"
#include "runtime/pipeline/profiles.h"
#include "tools/tiling.h"

#include <inttypes.h>
#include <string.h>

typedef struct pane_run {
  tn_tiling *tiling;
  tn_run_desc desc;
  tn_result *result;
  arena scratch;
  uint8_t **wholes, **panes; // for each binding
  tn_host_tensor *inputs;    // of a pane
  tn_host_buffer *outputs;
} pane_run;

// The last window ends with the image.
static int64_t window_start(const pane_row *row, int64_t place) {
  return min_i64(place * row->step, row->pixels - row->window);
}

static tn_tile_box box_of(const tn_tiling *tiling, size_t pane, size_t binding) {
  tn_tile_box box = {tiling->bindings[binding].whole};
  memcpy(box.extent, box.whole.dims, sizeof box.extent);
  for (int cut = 0; cut < tiling->row_count; cut++) {
    const pane_row *row = &tiling->rows[cut];
    const pane_reach *reach = &tiling->bindings[binding].reaches[cut];
    int64_t place = (int64_t)(pane % row->count);
    pane /= row->count;
    if (reach->axis < 0) continue;
    int64_t start = pane_scale(reach, window_start(row, place)), first = start,
            end = box.whole.dims[reach->axis];
    if (binding < tiling->input_count) {
      end += start - pane_scale(reach, row->pixels - row->window);
    } else {
      if (place > 0) first += reach->ahead;
      if (place + 1 < row->count) end = pane_scale(reach, window_start(row, place + 1)) + reach->ahead;
    }
    box.whole_origin[reach->axis] = first;
    box.tile_origin[reach->axis] = first - start;
    box.extent[reach->axis] = end - first;
  }
  return box;
}

tn_status tn_tiling_box(const tn_tiling *tiling, size_t pane, size_t binding, tn_tile_box *box) {
  TRY(object_check(tiling, "tiling"));
  TRY(index_check(pane, tiling->info.tile_count, "tile"));
  TRY(index_check(binding, tiling->binding_count, "binding"));
  if (!box) return fail(TN_ERROR_ARGUMENT, "the pointer that takes the box is NULL");
  *box = box_of(tiling, pane, binding);
  return TN_OK;
}

static void copy_box(const pane_run *run, size_t pane, const tn_binding *binding) {
  tn_tile_box box = box_of(run->tiling, pane, binding->index);
  if (!binding->bytes) return;
  // Trailing axes that are whole join the run.
  int last = box.whole.rank - 1;
  while (last > 0 && box.extent[last] == box.whole.dims[last]) last--;
  int64_t whole_strides[TN_MAX_RANK], pane_strides[TN_MAX_RANK], runs = 1;
  shape_strides(&box.whole, whole_strides);
  shape_strides(&binding->shape, pane_strides);
  size_t size = tn_type_size(binding->type),
         bytes = last < 0 ? size : box.extent[last] * pane_strides[last] * size;
  for (int axis = 0; axis < last; axis++) runs *= box.extent[axis];
  for (int64_t i = 0; i < runs; i++) {
    uint8_t *whole = run->wholes[binding->index], *part = run->panes[binding->index];
    int64_t rest = i;
    for (int axis = last; axis >= 0; axis--) {
      int64_t at = axis == last ? 0 : rest % box.extent[axis];
      if (axis < last) rest /= box.extent[axis];
      whole += (box.whole_origin[axis] + at) * whole_strides[axis] * size;
      part += (box.tile_origin[axis] + at) * pane_strides[axis] * size;
    }
    memcpy(binding->is_output ? whole : part, binding->is_output ? part : whole, bytes);
  }
}

static tn_status take_input(pane_run *run, const tn_host_tensor *input, size_t index) {
  const tn_tiling *tiling = run->tiling;
  if (input->name) TRY(input_find(tiling->graph, input->name, &index));
  tn_port port = {tiling->graph->ports[index].name, tiling->bindings[index].type,
                  tiling->bindings[index].whole};
  uint64_t bytes;
  TRY(input_check(&port, input->type, &input->shape, &bytes));
  if (run->wholes[index]) return fail(TN_ERROR_ARGUMENT, "input \"%s\" was given twice", port.name);
  if (bytes && !input->data) return fail(TN_ERROR_ARGUMENT, "the data of input \"%s\" is NULL", port.name);
  run->wholes[index] = bytes ? (uint8_t *)input->data : run->panes[index];
  return TN_OK;
}

static uint64_t whole_bytes(const cut_binding *binding) {
  return shape_elements(&binding->whole) * tn_type_size(binding->type);
}

static tn_status take_output(pane_run *run, const tn_binding *binding) {
  const cut_binding *all = run->tiling->bindings, *own = &all[binding->index];
  size_t index = binding->index - run->tiling->input_count;
  tn_host_buffer room = index < run->desc.output_count ? run->desc.outputs[index] : (tn_host_buffer){0};
  if (!room.data)
    room = (tn_host_buffer){arena_alloc(&run->result->memory, whole_bytes(own), 1), whole_bytes(own)};
  if (room.bytes < whole_bytes(own))
    return fail(TN_ERROR_ARGUMENT, "output \"%s\" takes %" PRIu64 " bytes, but has room for %zu",
                binding->name, whole_bytes(own), room.bytes);
  for (size_t i = 0; i < binding->index; i++)
    if (ranges_overlap((uintptr_t)room.data, whole_bytes(own), (uintptr_t)run->wholes[i],
                       whole_bytes(&all[i])))
      return fail(TN_ERROR_ARGUMENT, "the room for output \"%s\" overlaps another tensor", binding->name);
  run->wholes[binding->index] = room.data;
  run->result->tensors[index] =
      (tn_host_tensor){arena_string(&run->result->memory, binding->name), own->type, own->whole, room.data};
  return TN_OK;
}

static tn_status take_tensors(pane_run *run) {
  const tn_tiling *tiling = run->tiling;
  size_t input_count = tiling->input_count, output_count = tiling->binding_count - input_count;
  if (run->desc.input_count != input_count || (input_count && !run->desc.inputs))
    return fail(TN_ERROR_ARGUMENT, "the model has %zu inputs. Give each once.", input_count);
  if (run->desc.output_count > output_count || (run->desc.output_count && !run->desc.outputs))
    return fail(TN_ERROR_ARGUMENT, "the list of room for the %zu outputs is too long, or NULL", output_count);
  run->wholes = ARENA_NEW(&run->scratch, uint8_t *, tiling->binding_count);
  run->panes = ARENA_NEW(&run->scratch, uint8_t *, tiling->binding_count);
  run->inputs = ARENA_NEW(&run->scratch, tn_host_tensor, input_count);
  run->outputs = ARENA_NEW(&run->scratch, tn_host_buffer, output_count);
  run->result->tensors = ARENA_NEW(&run->result->memory, tn_host_tensor, output_count);
  run->result->count = output_count;
  for (size_t i = 0; i < tiling->binding_count; i++) {
    const tn_binding *binding = tn_pipeline_binding(tiling->info.pipeline, i);
    run->panes[i] = arena_alloc(&run->scratch, binding->bytes + 1, 1);
    if (binding->is_output)
      run->outputs[i - input_count] = (tn_host_buffer){run->panes[i], binding->bytes};
    else
      run->inputs[i] = (tn_host_tensor){NULL, binding->type, binding->shape, run->panes[i]};
  }
  for (size_t i = 0; i < input_count; i++) TRY(take_input(run, &run->desc.inputs[i], i));
  for (size_t i = input_count; i < tiling->binding_count; i++)
    TRY(take_output(run, tn_pipeline_binding(tiling->info.pipeline, i)));
  return TN_OK;
}

static tn_status run_panes(void *context) {
  pane_run *run = context;
  const tn_tiling *tiling = run->tiling;
  tn_pipeline *pipeline = tiling->info.pipeline;
  TRY(take_tensors(run));
  tn_run_desc desc = run->desc;
  desc.struct_size = sizeof desc;
  desc.inputs = run->inputs;
  desc.outputs = run->outputs;
  desc.output_count = run->result->count;
  desc.seed = device_choose_seed(tiling->base.device, desc.seed);
  for (size_t pane = 0; pane < tiling->info.tile_count; pane++) {
    for (size_t i = 0; i < tiling->input_count; i++) copy_box(run, pane, tn_pipeline_binding(pipeline, i));
    tn_result *part;
    TRY(tn_run(pipeline, &desc, &part));
    run->result->units |= part->units;
    object_release(part);
    for (size_t i = tiling->input_count; i < tiling->binding_count; i++)
      copy_box(run, pane, tn_pipeline_binding(pipeline, i));
  }
  return TN_OK;
}

tn_status tn_tiling_run(tn_tiling *tiling, const tn_run_desc *desc, tn_result **result) {
  if (result) *result = NULL;
  pane_run run = {tiling};
  TRY(object_check(tiling, "tiling"));
  TRY(DESC_READ(tn_run_desc, desc, &run.desc));
  run.result = result_create();
  if (!run.result) return TN_ERROR_MEMORY;
  tn_status status = arena_guard(run_panes, &run);
  arena_free(&run.scratch);
  if (status == TN_OK && result)
    *result = run.result;
  else
    object_release(run.result);
  return status;
}
