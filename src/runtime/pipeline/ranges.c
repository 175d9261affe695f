#include "runtime/pipeline/ranges.h"

#include "ir/build.h"
#include "runtime/pipeline/pipeline.h"
#include "units/cpu/portable/cpu.h"
#include "units/vulkan/ranges/fit.h"

#include <inttypes.h>
#include <stdio.h>

tn_status ranges_take_options(tn_pipeline *pipeline, const tn_compile_desc *desc) {
  if (!desc->range_count) return TN_OK;
  TRY(profiles_check_ranges(desc));
  size_ranges *ranges = pipeline->ranges = ARENA_NEW(&pipeline->memory, size_ranges, 1);
  pipeline->options.has_ranges = true;
  ranges->members.memory = ranges->shortcuts.passed_up.memory = &pipeline->memory;
  for (; ranges->count < desc->range_count; ranges->count++) {
    tn_dim_range range = desc->ranges[ranges->count];
    ranges->dims[ranges->count] = (tn_dim_range){arena_string(&pipeline->memory, range.name), range.low,
                                                 range.high, range.step ? range.step : 1};
  }
  return TN_OK;
}

void ranges_free(size_ranges *ranges) {
  for (size_t i = 0; ranges && i < ranges->families.count; i++)
    arena_free(&ranges->families.items[i]->memory);
}

const ir_family *ranges_family(const tn_pipeline *pipeline, size_t profile) {
  const size_ranges *ranges = pipeline->ranges;
  return ranges && profile < ranges->families.count ? ranges->families.items[profile]->graphs : NULL;
}

phrase ranges_spell(const size_ranges *ranges, range_point point) {
  phrase sizes = {""};
  for (size_t i = 0; i < ranges->count; i++) {
    char size[24];
    snprintf(size, sizeof size, "=%" PRId64, point.at[i]);
    phrase_add(&sizes, i ? ", " : "", ranges->dims[i].name, size);
  }
  return sizes;
}

// The count of the ranges for an axis that has none.
static size_t range_of_axis(const tn_pipeline *pipeline, size_t input, int axis, int64_t *factor) {
  const size_ranges *ranges = pipeline->ranges;
  size_t range = 0;
  for (*factor = 0; range < ranges->count; range++) {
    *factor = range_factor(&ranges->dims[range], &pipeline->graph->ports[input], axis);
    if (*factor) break;
  }
  return range;
}

static tn_shape shape_at(const tn_pipeline *pipeline, const tn_shape *base, size_t input, range_point point) {
  tn_shape shape = base[input];
  for (int axis = 0; axis < shape.rank; axis++) {
    int64_t factor;
    size_t range = range_of_axis(pipeline, input, axis, &factor);
    if (factor) shape.dims[axis] = factor * point.at[range];
  }
  return shape;
}

tn_shape *ranges_shapes_at(const tn_pipeline *pipeline, const tn_shape *base, range_point point,
                           arena *memory) {
  tn_shape *shapes = ARENA_NEW(memory, tn_shape, pipeline->graph->info.input_count);
  for (size_t i = 0; i < pipeline->graph->info.input_count; i++)
    shapes[i] = shape_at(pipeline, base, i, point);
  return shapes;
}

static tn_status find_point(const tn_pipeline *pipeline, const tn_shape *shapes, range_point *point) {
  *point = (range_point){0};
  for (size_t input = 0; input < pipeline->graph->info.input_count; input++)
    for (int axis = 0; axis < shapes[input].rank; axis++) {
      int64_t factor;
      size_t index = range_of_axis(pipeline, input, axis, &factor);
      if (!factor) continue;
      const tn_dim_range *range = &pipeline->ranges->dims[index];
      const tn_port *port = &pipeline->graph->ports[input];
      int64_t size = shapes[input].dims[axis];
      TRY(range_check_size(range, port, axis, size));
      if (point->at[index] && point->at[index] != size / factor)
        return fail(TN_ERROR_ARGUMENT, "input \"%s\" has %s=%" PRId64 ", but an earlier axis has %s=%" PRId64,
                    port->name, port->dim_names[axis], size, range->name, point->at[index]);
      point->at[index] = size / factor;
    }
  return TN_OK;
}

static tn_status locate(const tn_pipeline *pipeline, const tn_shape *shapes, size_t *base,
                        range_point *point) {
  TRY(find_point(pipeline, shapes, point));
  const profile_list *bases = &pipeline->ranges->bases;
  size_t count = pipeline->graph->info.input_count, furthest = 0;
  for (*base = 0; *base < bases->count; ++*base)
    for (size_t input = 0; input < count; input++) {
      tn_shape shape = shape_at(pipeline, bases->items[*base], input, *point);
      if (input > furthest) furthest = input;
      if (!shape_equal(&shape, &shapes[input])) break;
      if (input + 1 == count) return TN_OK;
    }
  return fail(
      TN_ERROR_ARGUMENT,
      "input \"%s\" has the shape %s, which no profile has on its axes without a range. Add a profile, "
      "or compile just in time.",
      pipeline->graph->ports[furthest].name, shape_describe(&shapes[furthest]).chars);
}

tn_status ranges_check(const tn_pipeline *pipeline, const tn_shape *shapes) {
  size_t base;
  range_point point;
  return locate(pipeline, shapes, &base, &point);
}

tn_status ranges_lower(const tn_pipeline *pipeline, const tn_shape *shapes, arena *memory, ir_graph **g) {
  *g = ir_graph_create(memory, cpu_folder(pipeline->base.device->threads));
  (*g)->shortcuts = &pipeline->ranges->shortcuts;
  (*g)->loop_bound = pipeline->loop_bound;
  onnx_request request = pipeline->lowering;
  request.input_shapes = shapes;
  TRY(graph_lower(pipeline->graph, &request, *g));
  compile_options options = pipeline->options;
  options.constant_magnitudes = NULL; // other threads may be using them
  return compile_prepare(*g, &options);
}

bool range_family_spans(const range_family *family, size_t base, range_point point) {
  for (size_t i = 0; i < MAX_RANGES; i++)
    if (point.at[i] < family->low.at[i] || point.at[i] > family->high.at[i]) return false;
  return family->base == base;
}

tn_status ranges_find_member(const tn_pipeline *pipeline, size_t base, range_point point, arena *scratch,
                             range_member *member) {
  const size_ranges *ranges = pipeline->ranges;
  ir_graph *g;
  tn_status status = ranges_lower(
      pipeline, ranges_shapes_at(pipeline, ranges->bases.items[base], point, scratch), scratch, &g);
  *member = (range_member){0};
  for (size_t i = 0; status == TN_OK && i < ranges->families.count; i++) {
    const range_family *family = ranges->families.items[i];
    if (!range_family_spans(family, base, point)) continue;
    *member = (range_member){i, arena_alloc(scratch, family->graphs->table_bytes, 1)};
    if (family_fill_table(family->graphs, g, member->table) == TN_OK) return TN_OK;
  }
  if (status == TN_OK) {
    member->family = NO_FAMILY;
    status = TN_ERROR_UNSUPPORTED;
  }
  fail_context(status, "the ranges can't serve %s", ranges_spell(ranges, point).chars);
  return status;
}

typedef struct fitting {
  tn_pipeline *pipeline;
  const specialisation_request *request;
  arena scratch;
  specialisation *made;
} fitting;

static void fit_bindings(specialisation *s, const int32_t *numbers) {
  size_t count = s->input_count + s->output_count;
  s->bindings = arena_copy(&s->memory, s->largest->bindings, count * sizeof *s->bindings);
  for (size_t i = 0; i < count; i++) {
    tn_binding *binding = &s->bindings[i];
    const uint32_t *dims = s->ir->sizing->bindings[i].of;
    for (int axis = 0; axis < binding->shape.rank; axis++)
      if (dims[axis]) binding->shape.dims[axis] = numbers[dims[axis]];
    binding->bytes = shape_elements(&binding->shape) * tn_type_size(binding->type);
  }
}

static tn_status fit(void *context) {
  fitting *f = context;
  tn_pipeline *pipeline = f->pipeline;
  const range_member *member =
      (const range_member *)hash_table_get(&pipeline->ranges->members, f->request->key);
  range_member found;
  if (!member) {
    size_t base = 0;
    range_point point;
    TRY(locate(pipeline, f->request->shapes, &base, &point));
    TRY(ranges_find_member(pipeline, base, point, &f->scratch, &found));
    member = &found;
  }
  specialisation_request whole = {pipeline->profiles[member->family]->key,
                                  pipeline->ranges->families.items[member->family]->shapes,
                                  .keeps_profile = f->request->keeps_profile};
  specialisation *largest;
  TRY(pipeline_specialise(pipeline, &whole, &largest));
  specialisation *s = f->made = specialisation_share(largest);
  object_release(largest);
  if (!s) return TN_ERROR_MEMORY;
  s->key = f->request->key;
  s->profile = member->family;
  fit_bindings(s, member->table);
  vulkan_program *program = ARENA_NEW(&s->memory, vulkan_program, 1);
  s->program = &program->base;
  return vulkan_program_fit(device_program(s->largest), member->table, program);
}

tn_status ranges_fit(tn_pipeline *pipeline, const specialisation_request *request, specialisation **result) {
  fitting f = {pipeline, request};
  tn_status status = limits_guard(&pipeline->graph->limits, fit, &f);
  arena_free(&f.scratch);
  return OBJECT_FINISH(status, f.made, result);
}
