// Tiles whose results fade into each other.
#include "base/number.h"
#include "base/type.h"
#include "ir/shape.h"
#include "runtime/execute/run.h"
#include "runtime/pipeline/profiles.h"
#include "tools/tiling.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

// An axis that is not cut has one pane.
typedef struct blend_axis {
  int64_t whole, window, step, count;
} blend_axis;

typedef struct blend_binding {
  const tn_binding *pane;
  tn_shape whole;
  const uint8_t *data;        // of a whole input
  void *room;                 // for a pane's elements
  float *sums;                // of a whole output
  float *totals[TN_MAX_RANK]; // of all the panes' weights, at each place along an axis of an output
} blend_binding;

typedef struct blend {
  tn_pipeline *pipeline;
  tn_run_desc desc;
  int64_t overlap;
  blend_binding *bindings;
  size_t input_count, output_count;
  int rank; // of the inputs that are cut; 0 if none is
  blend_axis axes[TN_MAX_RANK];
  int64_t places[TN_MAX_RANK]; // of the pane in hand
  tn_result *result;
  arena scratch;
} blend;

static int64_t start_of(const blend_axis *a, int64_t place) {
  return min_i64(place * a->step, a->whole - a->window);
}

static int64_t gain_of(const blend *b, const blend_binding *binding, int axis) {
  return b->axes[axis].count > 1 ? binding->pane->shape.dims[axis] / b->axes[axis].window : 1;
}

static float weight_at(const blend *b, const blend_binding *output, int axis, int64_t place, int64_t at) {
  double overlap = (double)(b->overlap * gain_of(b, output, axis)), to_edge = INFINITY;
  if (place > 0) to_edge = (double)at + 0.5;
  if (place + 1 < b->axes[axis].count)
    to_edge = fmin(to_edge, (double)(output->pane->shape.dims[axis] - at) - 0.5);
  return to_edge >= overlap ? 1 : (float)fmin(fmax(2 * to_edge / overlap - 0.5, 0), 1);
}

static tn_status cut_input(blend *b, const blend_binding *input) {
  const tn_shape *whole = &input->whole, *window = &input->pane->shape;
  bool leads = !b->rank, fits = whole->rank == window->rank && (leads || whole->rank == b->rank);
  for (int axis = 0; fits && axis < whole->rank; axis++) {
    blend_axis *a = &b->axes[axis], own = {whole->dims[axis], window->dims[axis], .count = 1};
    if (own.whole == own.window && (leads || a->count == 1)) {
      if (leads) *a = own;
      continue;
    }
    fits =
        leads ? own.window > 0 && own.whole > own.window : own.whole == a->whole && own.window == a->window;
    if (!fits || !leads) continue;
    if (b->overlap < 0 || b->overlap > own.window / 2)
      return fail(TN_ERROR_ARGUMENT,
                  "tiles of %" PRId64 " can't overlap by %" PRId64 ". Give at most half of a tile.",
                  own.window, b->overlap);
    own.step = own.window - b->overlap;
    own.count = 1 + divide_up(own.whole - own.window, own.step);
    *a = own;
  }
  b->rank = whole->rank;
  if (fits) return TN_OK;
  return fail(TN_ERROR_ARGUMENT, "input \"%s\" has the shape %s, which can't be cut into tiles of %s%s",
              input->pane->name, shape_describe(whole).chars, shape_describe(window).chars,
              leads ? "" : " as the others are");
}

static tn_status take_input(blend *b, const tn_host_tensor *given, size_t index) {
  if (given->name) TRY(input_find(b->pipeline->graph, given->name, &index));
  blend_binding *input = &b->bindings[index];
  const char *name = input->pane->name;
  uint64_t bytes;
  TRY(input_check(&(tn_port){name, input->pane->type, {-1}}, given->type, &given->shape, &bytes));
  if (input->data) return fail(TN_ERROR_ARGUMENT, "input \"%s\" was given twice", name);
  if (bytes && !given->data) return fail(TN_ERROR_ARGUMENT, "the data of input \"%s\" is NULL", name);
  input->data = given->data;
  input->whole = given->shape;
  if (shape_equal(&input->whole, &input->pane->shape)) return TN_OK;
  input->room = arena_alloc(&b->scratch, input->pane->bytes + 1, 1);
  return cut_input(b, input);
}

static tn_status take_output(blend *b, size_t index) {
  blend_binding *output = &b->bindings[b->input_count + index];
  const tn_binding *pane = output->pane;
  bool follows = pane->shape.rank == b->rank && pane->bytes;
  for (int axis = 0; follows && axis < b->rank; axis++)
    follows = b->axes[axis].count == 1 || pane->shape.dims[axis] % b->axes[axis].window == 0;
  if (!follows)
    return fail(TN_ERROR_UNSUPPORTED,
                "tiles can't be blended: output \"%s\" (%s) is not a tile's size, or a multiple of it",
                pane->name, shape_describe(&pane->shape).chars);
  bool fits_fp32 = type_is_float(pane->type) ? pane->type != TN_TYPE_F64
                                             : pane->type == TN_TYPE_U8 || pane->type == TN_TYPE_U16;
  if (!fits_fp32)
    return fail(TN_ERROR_UNSUPPORTED, "tiles can't be blended: output \"%s\" is %s", pane->name,
                tn_type_name(pane->type));
  output->whole = pane->shape;
  for (int axis = 0; axis < b->rank; axis++) {
    const blend_axis *a = &b->axes[axis];
    int64_t gain = gain_of(b, output, axis);
    if (a->count > 1) output->whole.dims[axis] = a->whole * gain;
    output->totals[axis] = ARENA_NEW(&b->scratch, float, output->whole.dims[axis]);
    for (int64_t place = 0; place < a->count; place++)
      for (int64_t at = 0; at < pane->shape.dims[axis]; at++)
        output->totals[axis][start_of(a, place) * gain + at] += weight_at(b, output, axis, place, at);
  }
  uint64_t count = shape_elements(&output->whole), bytes = count * tn_type_size(pane->type);
  tn_host_buffer room = index < b->desc.output_count ? b->desc.outputs[index] : (tn_host_buffer){0};
  if (room.data && room.bytes < bytes)
    return fail(TN_ERROR_ARGUMENT, "output \"%s\" takes %" PRIu64 " bytes, but has room for %zu", pane->name,
                bytes, room.bytes);
  void *data = room.data ? room.data : arena_alloc(&b->result->memory, bytes, 1);
  output->sums = !room.data && pane->type == TN_TYPE_F32 ? data : ARENA_NEW(&b->scratch, float, count);
  output->room = arena_alloc(&b->scratch, pane->bytes, 1);
  b->result->tensors[index] =
      (tn_host_tensor){arena_string(&b->result->memory, pane->name), pane->type, output->whole, data};
  return TN_OK;
}

// Where a row of the pane, along its last axis, starts in the whole; and for an output, that row's weight.
static int64_t locate_row(const blend *b, const blend_binding *binding, int64_t row, float *share) {
  int64_t offset = 0, stride = 1;
  for (int axis = b->rank - 1; axis >= 0; axis--) {
    int64_t length = axis == b->rank - 1 ? 1 : binding->pane->shape.dims[axis], at = row % length;
    int64_t place = start_of(&b->axes[axis], b->places[axis]) * gain_of(b, binding, axis) + at;
    if (share && axis < b->rank - 1)
      *share *= weight_at(b, binding, axis, b->places[axis], at) / binding->totals[axis][place];
    row /= length;
    offset += place * stride;
    stride *= binding->whole.dims[axis];
  }
  return offset;
}

static void fetch_pane(const blend *b, const blend_binding *input) {
  size_t size = tn_type_size(input->pane->type), bytes = input->pane->shape.dims[b->rank - 1] * size;
  for (int64_t row = 0; row * bytes < input->pane->bytes; row++)
    memcpy((uint8_t *)input->room + row * bytes, input->data + locate_row(b, input, row, NULL) * size, bytes);
}

// `line` and `weights` have room for a row.
static void add_pane(const blend *b, const blend_binding *output, float *line, float *weights) {
  int last = b->rank - 1;
  int64_t length = output->pane->shape.dims[last];
  const float *totals =
      output->totals[last] + start_of(&b->axes[last], b->places[last]) * gain_of(b, output, last);
  for (int64_t at = 0; at < length; at++)
    weights[at] = weight_at(b, output, last, b->places[last], at) / totals[at];
  size_t bytes = length * tn_type_size(output->pane->type);
  for (int64_t row = 0; row * bytes < output->pane->bytes; row++) {
    float share = 1, *sums = output->sums + locate_row(b, output, row, &share);
    if (share == 0) continue;
    type_convert(TN_TYPE_F32, line, output->pane->type, (uint8_t *)output->room + row * bytes, length);
    for (int64_t at = 0; at < length; at++) sums[at] += weights[at] > 0 ? line[at] * share * weights[at] : 0;
  }
}

static bool next_pane(blend *b) {
  for (int axis = b->rank - 1; axis >= 0; axis--) {
    if (++b->places[axis] < b->axes[axis].count) return true;
    b->places[axis] = 0;
  }
  return false;
}

static void finish_output(const blend_binding *output, const tn_host_tensor *tensor) {
  uint64_t count = shape_elements(&output->whole);
  for (uint64_t i = 0; !type_is_float(tensor->type) && i < count; i++)
    output->sums[i] = rintf(output->sums[i]);
  if (tensor->data != output->sums)
    type_convert(tensor->type, (void *)tensor->data, TN_TYPE_F32, output->sums, count);
}

static tn_status run_panes(blend *b) {
  blend_binding *outputs = b->bindings + b->input_count;
  tn_host_tensor *inputs = ARENA_NEW(&b->scratch, tn_host_tensor, b->input_count);
  tn_host_buffer *rooms = ARENA_NEW(&b->scratch, tn_host_buffer, b->output_count);
  int64_t longest = 0;
  for (size_t i = 0; i < b->input_count; i++) {
    const blend_binding *input = &b->bindings[i];
    inputs[i] = (tn_host_tensor){NULL, input->pane->type, input->pane->shape,
                                 input->room ? input->room : input->data};
  }
  for (size_t i = 0; i < b->output_count; i++) {
    rooms[i] = (tn_host_buffer){outputs[i].room, outputs[i].pane->bytes};
    longest = max_i64(longest, outputs[i].pane->shape.dims[b->rank - 1]);
  }
  float *lines = ARENA_NEW(&b->scratch, float, 2 * longest);
  tn_run_desc desc = b->desc;
  desc.struct_size = sizeof desc;
  desc.inputs = inputs;
  desc.outputs = rooms;
  desc.output_count = b->output_count;
  do {
    for (size_t i = 0; i < b->input_count; i++)
      if (b->bindings[i].room) fetch_pane(b, &b->bindings[i]);
    tn_result *part;
    TRY(tn_run(b->pipeline, &desc, &part));
    b->result->units |= part->units;
    object_release(part);
    for (size_t i = 0; i < b->output_count; i++) add_pane(b, &outputs[i], lines, lines + longest);
  } while (next_pane(b));
  for (size_t i = 0; i < b->output_count; i++) finish_output(&outputs[i], &b->result->tensors[i]);
  return TN_OK;
}

static tn_status run_blend(void *context) {
  blend *b = context;
  if (b->desc.input_count != b->input_count || (b->input_count && !b->desc.inputs))
    return fail(TN_ERROR_ARGUMENT, "the model has %zu inputs. Give each once.", b->input_count);
  if (b->desc.output_count > b->output_count || (b->desc.output_count && !b->desc.outputs))
    return fail(TN_ERROR_ARGUMENT, "the list of room for the %zu outputs is too long, or NULL",
                b->output_count);
  b->bindings = ARENA_NEW(&b->scratch, blend_binding, b->input_count + b->output_count);
  for (size_t i = 0; i < b->input_count + b->output_count; i++)
    b->bindings[i].pane = tn_pipeline_binding(b->pipeline, i);
  for (size_t i = 0; i < b->input_count; i++) TRY(take_input(b, &b->desc.inputs[i], i));
  if (!b->rank) return TN_OK;
  b->result->tensors = ARENA_NEW(&b->result->memory, tn_host_tensor, b->output_count);
  b->result->count = b->output_count;
  for (size_t i = 0; i < b->output_count; i++) TRY(take_output(b, i));
  return run_panes(b);
}

tn_status tn_run_blended(tn_pipeline *pipeline, const tn_run_desc *desc, int64_t overlap,
                         tn_result **result) {
  if (result) *result = NULL;
  TRY(object_check(pipeline, "pipeline"));
  const tn_pipeline_info *info = tn_pipeline_get_info(pipeline);
  blend b = {pipeline, .overlap = overlap, .input_count = info->input_count,
             .output_count = info->output_count};
  TRY(DESC_READ(tn_run_desc, desc, &b.desc));
  if (info->profile_count != 1 || info->needs_host)
    return fail(TN_ERROR_ARGUMENT,
                "blended tiles need a pipeline with one profile, and no size that depends on data");
  b.result = result_create();
  if (!b.result) return TN_ERROR_MEMORY;
  tn_status status = arena_guard(run_blend, &b);
  arena_free(&b.scratch);
  bool is_cut = status == TN_OK && b.rank;
  if (is_cut && result)
    *result = b.result;
  else
    object_release(b.result);
  return status != TN_OK || is_cut ? status : tn_run(pipeline, desc, result);
}
