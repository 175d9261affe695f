#include "units/vulkan/kernels/access.h"

#include "plan/texels.h"
#include "units/vulkan/kernels/extent.h"

#define WIDEST_BYTES 16

typedef ARRAY(expr *) expr_list;

typedef struct bundle {
  uint32_t lanes; // those that are used
  expr *guard;
  expr *words;
} bundle;

static void collect_loads(shader *s, expr *e, hash_table *seen, expr_list *loads) {
  if (!e->reads_memory || hash_table_get(seen, expr_key(e, 0))) return;
  hash_table_set(seen, expr_key(e, 0), 1);
  for (int i = 0; i < e->count; i++) collect_loads(s, e->args[i], seen, loads);
  if (e->kind == EXPR_LOAD) ARRAY_PUSH(s->memory, *loads, e);
}

static bool split_address(shader *s, expr *load, int width, expr **group, int *lane) {
  const plan_tensor *tensor = shader_tensor(s, (int)load->number);
  if (tensor->is_image) {
    expr *channel = index_remainder(&s->pool, load->args[0], TEXEL_CHANNELS);
    *group = index_divide(&s->pool, load->args[0], TEXEL_CHANNELS);
    *lane = index_is_constant(channel) ? (int)channel->number : -1;
    return width == TEXEL_CHANNELS;
  }
  uint64_t bytes = (uint64_t)width * tn_type_size(tensor->type);
  if (bytes > WIDEST_BYTES || extent_granule(s, tensor) % bytes != 0 || (bytes == 2 && !s->caps->storage16))
    return false;
  return index_split(&s->pool, load->args[0], width, group, lane);
}

// Returns the bundle of `width` elements that holds the load's, or NULL if it can't be in one.
static bundle *bundle_of(shader *s, hash_table *bundles, expr *load, int width, expr **group, int *lane) {
  if (!split_address(s, load, width, group, lane)) return NULL;

  // A guard that reads memory stays by itself: merged, it could come to depend on its own load.
  expr *guard = load->args[1];
  int64_t words[] = {load->number, (*group)->id, guard->reads_memory || width == 1 ? guard->id : 0};
  hash128 key = hash_bytes((hash128){0}, words, sizeof words);
  bundle *b = (bundle *)hash_table_get(bundles, key);
  if (!b) {
    b = ARENA_NEW(s->memory, bundle, 1);
    b->guard = guard;
    hash_table_set(bundles, key, (uintptr_t)b);
  }
  return b;
}

static void group_at_width(shader *s, expr *const *loads, size_t count, int width, int fewest,
                           access_plan *result) {
  hash_table bundles = {.memory = s->memory};
  expr *group;
  int lane;
  for (size_t i = 0; i < count; i++) {
    bundle *b = access_of(result, loads[i]) ? NULL : bundle_of(s, &bundles, loads[i], width, &group, &lane);
    if (!b) continue;
    // A texel is read and written whole, however few of its channels count.
    b->lanes |=
        lane < 0 || shader_tensor(s, (int)loads[i]->number)->is_image ? (1u << width) - 1 : 1u << lane;
    b->guard = expr_or(&s->pool, b->guard, loads[i]->args[1]);
  }
  for (size_t i = 0; i < count; i++) {
    bundle *b = access_of(result, loads[i]) ? NULL : bundle_of(s, &bundles, loads[i], width, &group, &lane);
    if (!b || count_bits(b->lanes) < fewest) continue;
    if (!b->words) {
      expr *args[] = {group, b->guard};
      b->words = expr_intern(
          &s->pool, (expr){EXPR_WORDS, .number = loads[i]->number, .lanes = width, .args = args, .count = 2});
      ARRAY_PUSH(s->memory, result->words, b->words);
    }
    hash_table_set(&result->by_load, expr_key(loads[i], 0),
                   (uintptr_t)arena_copy(s->memory, &(access){b->words, lane}, sizeof(access)));
  }
}

access_plan access_group_loads(shader *s, expr *const *roots, int count) {
  hash_table seen = {.memory = s->memory};
  expr_list loads = {0};
  for (int i = 0; i < count; i++) collect_loads(s, roots[i], &seen, &loads);
  access_plan result = {.by_load = {.memory = s->memory}};
  for (int width = count == MAX_FACTOR_LANES ? count : MAX_LANES; width >= 1; width /= 2)
    group_at_width(s, loads.items, loads.count, width, width / 2 + 1, &result);
  return result;
}

access_plan access_group_stores(shader *s, expr *const *stores, int count) {
  access_plan result = {.by_load = {.memory = s->memory}};
  for (int width = MAX_LANES; width >= 1; width /= 2)
    group_at_width(s, stores, (size_t)count, width, width, &result);
  return result;
}

const access *access_of(const access_plan *accesses, const expr *load) {
  return (const access *)hash_table_get(&accesses->by_load, expr_key(load, 0));
}
