// Keeps what was measured in the cache folder.
#include "plan/traits.h"
#include "runtime/placement/placement.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// It is followed by a stored_layer for each layer.
typedef struct record {
  uint64_t candidate_count;
  candidate_result results[MOST_CANDIDATES];
} record;

typedef struct stored_layer {
  double ms[UNIT_COUNT];
  tn_units measured, chosen;
} stored_layer;

// The keys of large constants hold addresses, so this goes by the nodes' forms alone. Time does not depend on
// the weights' values.
hash128 placement_key(const compile_job *job, const ir_graph *g, const placement *p, arena *scratch) {
  const tn_pipeline *pipeline = job->pipeline;
  const char *library = tn_cpu_library();
  int64_t options[] = {pipeline->options.precision,
                       pipeline->options.no_fusion,
                       (int64_t)pipeline->options.fp32_layer_count,
                       pipeline->tune,
                       pipeline->steering.mode,
                       (int64_t)pipeline->steering.budget_ms,
                       p->allowed};
  hash128 key = hash_bytes(hash_string(cost_machine_key(pipeline), library ? library : "portable"), options,
                           sizeof options);
  const uint32_t *uses = ir_count_uses(g, scratch);
  for (ir_value v = 1; v < g->nodes.count; v++) {
    const ir_node *node = ir_at(g, v);
    if (!uses[v] || node->is_constant) continue;
    int64_t form[] = {node->type, node->layer, p->layers[node->layer].units, (int64_t)node_flops(g, v),
                      g->layers.items[node->layer].needs};
    key = hash_bytes(hash_string(key, ir_node_name(node)), form, sizeof form);
    key = hash_bytes(key, node->shape.dims, (size_t)node->shape.rank * sizeof *node->shape.dims);
    key = hash_bytes(key, node->operands, (size_t)node->operand_count * sizeof *node->operands);
  }
  return key;
}

static size_t record_bytes(const placement *p) {
  return sizeof(record) + p->layer_count * sizeof(stored_layer);
}

static bool can_take(const placement *p, const placed_layer *layer, tn_units units) {
  bool is_choice =
      units == TN_UNIT_CPU || units == TN_UNIT_NPU || units == TN_UNIT_GPU || units == DEVICE_UNITS;
  if (!is_choice || !(units & p->allowed) || (units == DEVICE_UNITS && !(p->allowed & TN_UNIT_MATRIX)))
    return false;
  return !layer->is_live ||
         (units & layer->units && (layer->pinned_to != TN_UNIT_GPU || units == TN_UNIT_GPU));
}

// A package may carry a record, so one is checked as any input is.
static bool is_sound(const placement *p, blob found) {
  const record *head = found.data;
  if (found.bytes != record_bytes(p) || head->candidate_count > MOST_CANDIDATES) return false;
  size_t chosen = 0;
  for (size_t i = 0; i < head->candidate_count; i++) {
    if (head->results[i].outcome >= CANDIDATE_FAILED) return false;
    chosen += head->results[i].is_chosen != 0;
  }
  const stored_layer *layers = (const stored_layer *)(head + 1);
  tn_units side = side_of(layers[0].chosen);
  bool has_live = false;
  for (size_t i = 0; i < p->layer_count; i++) {
    if (!can_take(p, &p->layers[i], layers[i].chosen)) return false;
    if (p->layers[i].is_live && side_of(layers[i].chosen) != side && (p->stays_whole || !has_live))
      return false;
    has_live |= p->layers[i].is_live;
  }
  return chosen == 1;
}

bool placement_recall(tn_device *device, hash128 key, placement *p) {
  tn_units *assignment = ARENA_NEW(&p->memory, tn_units, p->layer_count);
  blob found = disk_cache_read(device_disk_cache(device), key);
  bool is_known = is_sound(p, found);
  const record *head = found.data;
  if (is_known) p->candidate_count = head->candidate_count;
  for (size_t i = 0; is_known && i < p->candidate_count; i++)
    p->candidates[i] = (candidate){head->results[i].is_chosen ? assignment : NULL, head->results[i]};
  for (size_t i = 0; is_known && i < p->layer_count; i++) {
    const stored_layer *layer = (const stored_layer *)(head + 1) + i;
    memcpy(p->layers[i].times.ms, layer->ms, sizeof layer->ms);
    p->layers[i].times.measured = layer->measured;
    assignment[i] = layer->chosen;
  }
  free(found.data);
  return is_known;
}

void placement_remember(tn_device *device, hash128 key, const placement *p, arena *scratch) {
  record *head = arena_alloc(scratch, record_bytes(p), 1);
  stored_layer *layers = (stored_layer *)(head + 1);
  head->candidate_count = p->candidate_count;
  for (size_t k = 0; k < p->candidate_count; k++) {
    const candidate *one = &p->candidates[k];
    head->results[k] = one->result;
    for (size_t i = 0; one->result.is_chosen && i < p->layer_count; i++) {
      layers[i] = (stored_layer){.measured = p->layers[i].times.measured, .chosen = one->assignment[i]};
      memcpy(layers[i].ms, p->layers[i].times.ms, sizeof layers[i].ms);
    }
  }
  disk_cache_write(device_disk_cache(device), key, (blob){head, record_bytes(p)});
}
