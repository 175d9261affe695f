#include "units/vulkan/kernels/extent.h"

#include "ir/shape.h"

#include <inttypes.h>
#include <string.h>

static const plan_extent *extent_at(const shader *s, uint32_t extent) {
  return &s->plan->extents->all.items[extent];
}

expr *extent_index(shader *s, uint32_t extent) {
  const plan_extent *own = extent_at(s, extent);
  expr draft = {EXPR_EXTENT, .number = extent, .low = 1, .high = own->most / own->multiple};
  return index_affine(&s->pool, expr_intern(&s->pool, draft), own->multiple, 0);
}

const char *extent_spell(shader *s, uint32_t extent) {
  kernel_sizing *sizing = s->sizing;
  int place = 0;
  while (place < sizing->passed_count && sizing->passed[place] != extent) place++;
  if (place == 2 * (PLAN_MAX_READS - s->step->read_count - (s->step->key_parts > 1))) {
    sizing->reads_extents = true;
    return arena_format(s->memory, "int(Read4(args.sizes).at[%" PRIu32 "])", extent);
  }
  if (place == sizing->passed_count) sizing->passed[sizing->passed_count++] = extent;
  return arena_format(s->memory, "int(args.tensors[%d].%c)", PLAN_MAX_READS - place / 2, "xy"[place % 2]);
}

expr *extent_guard(shader *s, ir_value v, const coordinates *place, expr *guard) {
  for (int axis = 0; s->sizing && axis < ir_rank(s->graph, v); axis++) {
    uint32_t extent = s->plan->extents->needed[v].of[axis];
    if (extent) index_under(&s->pool, place->at[axis], extent_index(s, extent), &guard);
  }
  return guard;
}

expr *extent_mask(shader *s, const ir_node *mask, const coordinates *place) {
  expr *inside = expr_true(&s->pool);
  for (int axis = 0; axis < mask->shape.rank; axis++) {
    uint32_t extent = s->plan->extents->of_number[mask->pad.extents.of[axis]];
    if (extent) index_under(&s->pool, place->at[axis], extent_index(s, extent), &inside);
  }
  return inside;
}

bool extent_sets_strides(const shader *s, const plan_tensor *tensor) {
  if (!s->sizing || (tensor->space != PLAN_INPUT && tensor->space != PLAN_OUTPUT) || tensor->is_image)
    return false;
  // Where images are timed, a buffer with their layout stands in for them.
  plan_layout dense = plan_dense_layout(ir_shape(s->graph, tensor->value));
  return tensor->layout.inner_axis == dense.inner_axis && tensor->layout.inner_pitch == dense.inner_pitch &&
         memcmp(&s->plan->extents->needed[tensor->value], &(ir_extents){0}, sizeof(ir_extents)) != 0;
}

expr *extent_address(shader *s, const plan_tensor *tensor, const coordinates *place) {
  const tn_shape *shape = ir_shape(s->graph, tensor->value);
  expr *address = index_constant(&s->pool, 0);
  for (int axis = 0; axis < shape->rank; axis++) {
    uint32_t extent = s->plan->extents->needed[tensor->value].of[axis];
    expr *length = extent ? extent_index(s, extent) : index_constant(&s->pool, shape->dims[axis]);
    address = index_mul_add(&s->pool, index_times(&s->pool, address, length), 1, place->at[axis]);
  }
  return address;
}

uint64_t extent_granule(const shader *s, const plan_tensor *tensor) {
  if (!extent_sets_strides(s, tensor)) return tensor->bytes;
  tn_shape least = *ir_shape(s->graph, tensor->value);
  for (int axis = 0; axis < least.rank; axis++) {
    uint32_t extent = s->plan->extents->needed[tensor->value].of[axis];
    if (extent) least.dims[axis] = extent_at(s, extent)->multiple;
  }
  return (uint64_t)shape_elements(&least) * tn_type_size(tensor->type);
}

const char *extent_add_grid_axis(shader *s, const tile_count *count, int64_t most) {
  const char *type = s->largest_int ? "int64_t" : "int";
  text places = {.memory = s->memory};
  text_format(&places, "%s(%" PRId64 ")", type, count->scale);
  for (int i = 0; i < TN_MAX_RANK; i++) {
    uint32_t extent = count->extents.of[i];
    if (extent)
      text_format(&places, " * over(%s * %" PRId64 " + %" PRId64 ", %" PRId64 ")", extent_spell(s, extent),
                  extent_at(s, extent)->multiple, count->units[i] - 1, count->units[i]);
  }
  const char *tiles = arena_format(s->memory, "int((%s + %" PRId64 ") / %" PRId64 ")", text_string(&places),
                                   count->tile - 1, count->tile);
  s->sizing->axes[s->sizing->axis_count++] = *count;
  s->most_tiles *= most;
  text_format(&s->tiles, " * %s", tiles);
  return tiles;
}
