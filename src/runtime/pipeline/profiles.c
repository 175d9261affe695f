#include "runtime/pipeline/profiles.h"

#include "ir/shape.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define MOST_PROFILES 4096

typedef struct expansion {
  const tn_graph *graph;
  bool just_in_time;
  arena *memory;
  profile_list *profiles;
  hash_table seen;
  // Of the entry in hand.
  const tn_shape **given; // for each input; NULL if it has none
  ARRAY(tn_dim) dims;
  const tn_compile_desc *desc;
} expansion;

hash128 shapes_key(const tn_shape *shapes, size_t count) {
  hash128 key = hash_string((hash128){0}, "shapes");
  for (size_t i = 0; i < count; i++) {
    key = hash_bytes(key, &shapes[i].rank, sizeof shapes[i].rank);
    key = hash_bytes(key, shapes[i].dims, shapes[i].rank * sizeof(int64_t));
  }
  return key;
}

static bool is_named(const tn_port *port, int axis, const char *name) {
  return port->dim_names[axis] && strcmp(port->dim_names[axis], name) == 0;
}

static tn_status check_dim(const tn_graph *graph, const tn_dim *dim) {
  if (!dim->name) return fail(TN_ERROR_ARGUMENT, "a dimension's name is NULL");
  if (!dim->values || !dim->value_count)
    return fail(TN_ERROR_ARGUMENT, "the dimension \"%s\" has no sizes", dim->name);
  for (size_t i = 0; i < dim->value_count; i++)
    if (dim->values[i] < 0)
      return fail(TN_ERROR_ARGUMENT, "the dimension \"%s\" has the negative size %" PRId64, dim->name,
                  dim->values[i]);
  phrase inputs = {""};
  for (const tn_port *port = graph->ports; port < graph->ports + graph->info.input_count; port++) {
    for (int axis = 0; axis < port->shape.rank; axis++)
      if (is_named(port, axis, dim->name)) return TN_OK;
    phrase_add(&inputs, inputs.chars[0] ? ", \"" : " Its inputs are \"", port->name, "\" ");
    phrase_add(&inputs, "", port_spell_shape(port).chars, "");
  }
  return fail(TN_ERROR_ARGUMENT, "the model has no open dimension \"%s\".%s%s", dim->name, inputs.chars,
              inputs.chars[0] ? "." : "");
}

// What comes later replaces what came before under the same name.
static tn_status add_to_entry(expansion *e, const tn_profile *part) {
  if ((part->shape_count && !part->shapes) || (part->dim_count && !part->dims))
    return fail(TN_ERROR_ARGUMENT, "a list of shapes or dimensions is NULL, but its count is not 0");
  for (const tn_input_shape *shape = part->shapes; shape && shape < part->shapes + part->shape_count;
       shape++) {
    size_t index = 0;
    uint64_t bytes;
    TRY(input_find(e->graph, shape->name, &index));
    TRY(input_check(&e->graph->ports[index], e->graph->ports[index].type, &shape->shape, &bytes));
    e->given[index] = &shape->shape;
  }
  for (const tn_dim *dim = part->dims; dim && dim < part->dims + part->dim_count; dim++) {
    TRY(check_dim(e->graph, dim));
    size_t at = 0;
    while (at < e->dims.count && strcmp(e->dims.items[at].name, dim->name) != 0) at++;
    if (at < e->dims.count)
      e->dims.items[at] = *dim;
    else
      ARRAY_PUSH(e->memory, e->dims, *dim);
  }
  return TN_OK;
}

// The size that the first given shape has for a named dimension, or -1. Exporters often give one name to axes
// that differ, so shapes that disagree with each other are left for the model's operators to judge.
static int64_t size_from_shapes(const expansion *e, const char *name, const tn_port **port) {
  for (size_t i = 0; i < e->graph->info.input_count; i++) {
    *port = &e->graph->ports[i];
    for (int axis = 0; e->given[i] && axis < (*port)->shape.rank; axis++)
      if (is_named(*port, axis, name)) return e->given[i]->dims[axis];
  }
  return -1;
}

// A shape picks one of the sizes of each dimension in it.
static tn_status narrow_dims(expansion *e) {
  for (size_t i = 0; i < e->dims.count; i++) {
    tn_dim *dim = &e->dims.items[i];
    const tn_port *port = NULL;
    int64_t size = size_from_shapes(e, dim->name, &port);
    if (size < 0) continue;
    size_t at = 0;
    while (at < dim->value_count && dim->values[at] != size) at++;
    if (at == dim->value_count)
      return fail(TN_ERROR_ARGUMENT,
                  "input \"%s\" has %s=%" PRId64 ", which is not among the sizes given for that dimension",
                  port->name, dim->name, size);
    *dim = (tn_dim){dim->name, &dim->values[at], 1};
  }
  return TN_OK;
}

// Combinations are numbered with the last dimension changing fastest.
static int64_t size_of_dim(const expansion *e, const char *name, size_t combination) {
  for (size_t i = e->dims.count; i-- > 0;) {
    const tn_dim *dim = &e->dims.items[i];
    if (strcmp(dim->name, name) == 0) return dim->values[combination % dim->value_count];
    combination /= dim->value_count;
  }
  const tn_port *port;
  return size_from_shapes(e, name, &port);
}

static tn_status fill_shape(const expansion *e, const tn_port *port, size_t combination, tn_shape *shape) {
  *shape = port->shape;
  if (shape->rank < 0)
    return fail(TN_ERROR_ARGUMENT, "input \"%s\" declares no shape. Give it one, or compile just in time.",
                port->name);
  for (int axis = 0; axis < shape->rank; axis++) {
    const char *name = port->dim_names[axis];
    if (shape->dims[axis] < 0 && name) shape->dims[axis] = size_of_dim(e, name, combination);
    if (shape->dims[axis] >= 0) continue;
    if (name)
      return fail(TN_ERROR_ARGUMENT,
                  "input \"%s\" has the open dimension \"%s\". Give it a size, or compile just in time.",
                  port->name, name);
    return fail(TN_ERROR_ARGUMENT,
                "input \"%s\" has an open dimension with no name: %s. Give the input a shape, or compile "
                "just in time.",
                port->name, port_spell_shape(port).chars);
  }
  return TN_OK;
}

static tn_status add_combination(expansion *e, size_t combination) {
  size_t count = e->graph->info.input_count;
  tn_shape *shapes = ARENA_NEW(e->memory, tn_shape, count);
  for (size_t i = 0; i < count; i++) {
    const tn_port *port = &e->graph->ports[i];
    if (e->given[i])
      shapes[i] = *e->given[i];
    else if (fill_shape(e, port, combination, &shapes[i]) != TN_OK)
      return e->just_in_time ? TN_OK : TN_ERROR_ARGUMENT;
    uint64_t bytes;
    TRY(input_check(port, port->type, &shapes[i], &bytes));
  }
  if (hash_table_add(&e->seen, shapes_key(shapes, count), 1)) ARRAY_PUSH(e->memory, *e->profiles, shapes);
  return TN_OK;
}

tn_status profiles_check_ranges(const tn_compile_desc *desc) {
  if (desc->range_count && !desc->ranges)
    return fail(TN_ERROR_ARGUMENT, "the list of ranges is NULL, but its count is not 0");
  if (desc->range_count > MAX_RANGES)
    return fail(TN_ERROR_UNSUPPORTED, "%zu dimensions have ranges, and at most %d may", desc->range_count,
                MAX_RANGES);
  for (size_t i = 0; i < desc->range_count; i++) {
    const tn_dim_range *range = &desc->ranges[i];
    if (!range->name) return fail(TN_ERROR_ARGUMENT, "a range's name is NULL");
    if (range->low < 1 || range->high < range->low || range->high > INT32_MAX || range->step < 0 ||
        range->step > INT32_MAX)
      return fail(TN_ERROR_ARGUMENT,
                  "the range of \"%s\" is from %" PRId64 " to %" PRId64 " in steps of %" PRId64
                  ". It must go up, from 1 or more, to less than 2^31.",
                  range->name, range->low, range->high, range->step ? range->step : 1);
    if (range->step && (range->high - range->low) % range->step)
      return fail(TN_ERROR_ARGUMENT,
                  "the range of \"%s\" does not reach %" PRId64 " from %" PRId64 " in steps of %" PRId64,
                  range->name, range->high, range->low, range->step);
  }
  return TN_OK;
}

int64_t range_factor(const tn_dim_range *range, const tn_port *port, int axis) {
  const char *name = axis < port->shape.rank && port->shape.dims[axis] < 0 ? port->dim_names[axis] : NULL;
  if (!name) return 0;
  if (strcmp(name, range->name) == 0) return 1;
  char *rest;
  int64_t factor = strtoll(name, &rest, 10);
  return factor > 0 && factor <= INT32_MAX && *rest == '*' && strcmp(rest + 1, range->name) == 0 ? factor : 0;
}

tn_status range_check_size(const tn_dim_range *range, const tn_port *port, int axis, int64_t size) {
  int64_t factor = range_factor(range, port, axis), low = factor * range->low, high = factor * range->high;
  int64_t step = factor * (range->step ? range->step : 1);
  if (step && size >= low && size <= high && (size - low) % step == 0) return TN_OK;
  return fail(TN_ERROR_ARGUMENT,
              "input \"%s\" has %s=%" PRId64 ", but the range is from %" PRId64 " to %" PRId64
              " in steps of %" PRId64,
              port->name, port->dim_names[axis], size, low, high, step);
}

// Gives the input's axes that follow the range their largest sizes. A shape may have any, and stands for them
// all.
static tn_status stretch_input(expansion *e, size_t input, const tn_dim_range *range) {
  const tn_port *port = &e->graph->ports[input];
  tn_shape *shape = e->given[input] ? arena_copy(e->memory, e->given[input], sizeof *shape) : NULL;
  e->given[input] = shape;
  for (int axis = 0; axis < port->shape.rank; axis++) {
    int64_t most = range_factor(range, port, axis) * range->high;
    if (!most) continue;
    tn_dim dim = {port->dim_names[axis], arena_copy(e->memory, &most, sizeof most), 1};
    TRY(add_to_entry(e, &(tn_profile){.dims = &dim, .dim_count = 1}));
    if (!shape) continue;
    TRY(range_check_size(range, port, axis, shape->dims[axis]));
    shape->dims[axis] = most;
  }
  return TN_OK;
}

static tn_status add_ranges(expansion *e) {
  for (size_t i = 0; i < e->desc->range_count; i++) {
    const tn_dim_range *range = &e->desc->ranges[i];
    size_t earlier = e->dims.count;
    TRY(add_to_entry(e, &(tn_profile){.dims = &(tn_dim){range->name, &range->high, 1}, .dim_count = 1}));
    if (e->dims.count == earlier)
      return fail(TN_ERROR_ARGUMENT, "the dimension \"%s\" has a range, and is given again", range->name);
    for (size_t input = 0; input < e->graph->info.input_count; input++) TRY(stretch_input(e, input, range));
  }
  return TN_OK;
}

static tn_status expand_entry(expansion *e, const tn_profile *common, const tn_profile *entry) {
  e->given = ARENA_NEW(e->memory, const tn_shape *, e->graph->info.input_count);
  e->dims.count = 0;
  TRY(add_to_entry(e, common));
  TRY(add_to_entry(e, entry));
  TRY(narrow_dims(e));
  TRY(add_ranges(e));
  size_t combinations = 1;
  for (size_t i = 0; i < e->dims.count && combinations <= MOST_PROFILES; i++)
    combinations *= e->dims.items[i].value_count;
  if (combinations > MOST_PROFILES - e->profiles->count)
    return fail(TN_ERROR_ARGUMENT,
                "the dimensions make more than %d profiles. List fewer, or compile just in time.",
                MOST_PROFILES);
  for (size_t i = 0; i < combinations; i++) TRY(add_combination(e, i));
  return TN_OK;
}

tn_status profiles_expand(const tn_graph *graph, const tn_compile_desc *desc, arena *memory,
                          profile_list *profiles) {
  expansion e = {graph, desc->just_in_time, memory, profiles, {.memory = memory}, .desc = desc};
  TRY(profiles_check_ranges(desc));
  tn_profile common = {desc->shapes, desc->shape_count, desc->dims, desc->dim_count};
  if (!desc->profile_count) return expand_entry(&e, &common, &(tn_profile){0});
  if (!desc->profiles) return fail(TN_ERROR_ARGUMENT, "the list of profiles is NULL, but its count is not 0");
  for (size_t i = 0; i < desc->profile_count; i++)
    TRY(fail_context(expand_entry(&e, &common, &desc->profiles[i]), "profile %zu", i));
  return TN_OK;
}
