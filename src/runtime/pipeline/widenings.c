#include "base/number.h"
#include "base/type.h"
#include "compiler/passes.h"
#include "runtime/pipeline/pipeline.h"

#include <stdlib.h>
#include <string.h>

#define NEED_BITS 4
// A model is known by the start of each weight. Smaller constants may depend on the shapes.
#define FEWEST_ELEMENTS 256
#define SAMPLED_BYTES 256

void widenings_add(tn_pipeline *pipeline, tn_widening added, widening_origin origin) {
  widenings *all = &pipeline->widenings;
  for (size_t i = 0; i < all->list.count && origin != WIDENED_BY_CALLER; i++) {
    const tn_widening *known = &all->list.items[i]->shown;
    if (known->need == added.need && known->reach == added.reach && strcmp(known->layer, added.layer) == 0)
      return;
  }
  added.layer = arena_string(&pipeline->memory, added.layer);
  if (added.note) added.note = arena_string(&pipeline->memory, added.note);
  widening *kept = arena_copy(&pipeline->memory, &(widening){added, origin}, sizeof *kept);
  size_t capacity = all->list.capacity;
  widening **items = (widening **)array_reserve(&pipeline->memory, (void *)all->list.items, all->list.count,
                                                &capacity, sizeof *items);
  mutex_lock(pipeline->cache_lock);
  all->list.items = items;
  all->list.capacity = capacity;
  items[all->list.count++] = kept;
  mutex_unlock(pipeline->cache_lock);
}

static bool is_need(tn_need need) { return need > 0 && need < 1 << NEED_BITS && !(need & (need - 1)); }

tn_status widenings_take_options(tn_pipeline *pipeline, const tn_compile_desc *desc) {
  for (size_t i = 0; i < desc->widening_count; i++) {
    if (!desc->widenings || !desc->widenings[i].layer)
      return fail(TN_ERROR_ARGUMENT, "the layer of widening %zu is NULL", i);
    tn_widening given = desc->widenings[i];
    if (!is_need(given.need))
      return fail(TN_ERROR_ARGUMENT, "widening %zu has the need %d, which is none", i, (int)given.need);
    given.note = NULL;
    widenings_add(pipeline, given, WIDENED_BY_CALLER);
  }
  return TN_OK;
}

// An entry is a row of strings, "need reach layer". The first is no widening, so that no entry is empty.
void widenings_remember(tn_pipeline *pipeline, hash128 key, widening_origin origin, arena *scratch) {
  text out = {.memory = scratch};
  text_add(&out, "0");
  for (size_t i = 0; i < pipeline->widenings.list.count; i++) {
    const widening *each = pipeline->widenings.list.items[i];
    if (each->origin != origin) continue;
    out.length++; // keeps the last string's zero
    text_format(&out, "%d %d %s", (int)each->shown.need, each->shown.reach, each->shown.layer);
  }
  disk_cache_write(device_disk_cache(pipeline->base.device), key, (blob){out.chars, out.length});
}

bool widenings_recall(tn_pipeline *pipeline, hash128 key, widening_origin origin, arena *scratch) {
  blob found = disk_cache_read(device_disk_cache(pipeline->base.device), key);
  char *kept = found.data ? arena_try_alloc(scratch, found.bytes + 2, 1) : NULL;
  if (kept) memcpy(kept, found.data, found.bytes);
  free(found.data);
  for (char *at = kept; at && *at; at += strlen(at) + 1) {
    tn_widening known = {.need = (tn_need)strtol(at, &at, 10)};
    known.reach = (int32_t)strtol(at, &at, 10);
    known.layer = at + (*at == ' ');
    known.note = arena_format(
        scratch, "layer \"%s\" is wider than fp16, as the cache folder says it must be.", known.layer);
    if (is_need(known.need)) widenings_add(pipeline, known, origin);
  }
  return kept != NULL;
}

static hash128 key_of_model(const ir_graph *g) {
  hash128 key = hash_string(hash_string((hash128){0}, "widenings"), tn_version());
  for (size_t i = 0; i < g->layers.count; i++)
    key = hash_string(hash_string(key, g->layers.items[i].name), g->layers.items[i].kind);
  for (ir_value v = 1; v < g->nodes.count; v++) {
    const ir_node *node = ir_at(g, v);
    bool is_weight = type_is_float(node->type) || tn_type_size(node->type) == 1;
    if (node->op == IR_CONSTANT && is_weight && ir_elements(g, v) >= FEWEST_ELEMENTS)
      key = hash_bytes(key, node->data, SAMPLED_BYTES);
  }
  return key;
}

typedef struct named_widening {
  const tn_widening *widening;
  const struct named_widening *next; // with the same name
} named_widening;

static bool has_halves(const ir_graph *g) {
  for (ir_value v = 1; v < g->nodes.count; v++)
    if (ir_type(g, v) == TN_TYPE_F16) return true;
  return false;
}

// A layer of a later stage may reach back into this one, so it counts as the next after the last.
static void reach_back(const widenings *all, ir_graph *g) {
  hash_table names = {.memory = g->memory};
  for (size_t i = 0; i < g->layers.count; i++) hash_table_set(&names, hash_name(g->layers.items[i].name), 1);
  for (size_t i = 0; i < all->list.count; i++) {
    const tn_widening *each = &all->list.items[i]->shown;
    if (hash_table_get(&names, hash_name(each->layer))) continue;
    int64_t count = (int64_t)g->layers.count;
    for (int64_t at = max_i64(count + each->reach, 0); at < count; at++)
      g->layers.items[at].needs |= each->need;
  }
}

void widenings_apply(tn_pipeline *pipeline, ir_graph *g) {
  widenings *all = &pipeline->widenings;
  bool narrows = precision_narrows(pipeline->options.precision);
  if (!narrows && !(pipeline->options.precision == TN_PRECISION_MODEL && has_halves(g))) return;
  if (!all->has_model_key) {
    all->model_key = narrows ? key_of_model(g) : hash_string(key_of_model(g), "in its own types");
    all->has_model_key = true;
    if (!pipeline->is_described) widenings_recall(pipeline, all->model_key, WIDENED_BY_FAULT, g->memory);
  }
  if (!all->list.count) return;
  if (g->is_partial) reach_back(all, g);
  hash_table by_name = {.memory = g->memory};
  for (size_t i = 0; i < all->list.count; i++) {
    hash128 name = hash_string((hash128){0}, all->list.items[i]->shown.layer);
    named_widening link = {&all->list.items[i]->shown,
                           (const named_widening *)hash_table_get(&by_name, name)};
    hash_table_set(&by_name, name, (uintptr_t)arena_copy(g->memory, &link, sizeof link));
  }
  // For each layer and need: where the furthest stretch that starts there ends.
  int64_t count = (int64_t)g->layers.count, (*ends)[NEED_BITS] = arena_alloc(g->memory, count, sizeof *ends);
  for (int64_t i = 0; i < count; i++) {
    const named_widening *link =
        (const named_widening *)hash_table_get(&by_name, hash_string((hash128){0}, g->layers.items[i].name));
    for (; link; link = link->next) {
      int64_t reach = link->widening->reach;
      int64_t *end = &ends[max_i64(i + min_i64(reach, 0), 0)][lowest_bit(link->widening->need)];
      *end = max_i64(*end, reach == INT32_MIN ? count : i + max_i64(reach, 0) + 1);
    }
  }
  for (int bit = 0; bit < NEED_BITS; bit++)
    for (int64_t i = 0, end = 0; i < count; i++) {
      end = max_i64(end, ends[i][bit]);
      if (i < end) g->layers.items[i].needs |= 1U << bit;
    }
}

const tn_widening *tn_pipeline_widening(const tn_pipeline *pipeline, size_t index) {
  if (object_check(pipeline, "pipeline") != TN_OK) return NULL;
  mutex_lock(pipeline->cache_lock);
  const widenings *all = &pipeline->widenings;
  const tn_widening *found = index < all->list.count ? &all->list.items[index]->shown : NULL;
  mutex_unlock(pipeline->cache_lock);
  return found;
}
