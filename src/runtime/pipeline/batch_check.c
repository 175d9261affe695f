// Lowers a model for a batch and for one item, for the proof in ir/analysis/items.h.
#include "runtime/pipeline/batch_check.h"

#include "ir/analysis/items.h"
#include "ir/shape.h"
#include "runtime/pipeline/pipeline.h"
#include "runtime/pipeline/profiles.h"
#include "units/cpu/portable/cpu.h"

#include <inttypes.h>

typedef struct batch_check {
  const tn_graph *graph;
  int64_t count;
  const tn_shape *shapes;
  const bool *has_items;
  onnx_request request;
  int64_t loop_bound;
  arena scratch;
  ir_graph *lowered;
} batch_check;

static tn_status lower(void *context) {
  batch_check *c = context;
  ir_graph *g = c->lowered = ir_graph_create(&c->scratch, cpu_folder(NULL));
  g->is_for_proof = true;
  g->loop_bound = c->loop_bound;
  tn_status status = graph_lower(c->graph, &c->request, g);
  if (g->question == IR_NONE) return status;
  const ir_layer *asker = &g->layers.items[g->current_layer];
  return fail(TN_ERROR_UNSUPPORTED, "layer \"%s\" (%s) has a size that depends on data", asker->name,
              asker->kind);
}

static tn_status lower_for(batch_check *c, const tn_shape *shapes) {
  c->request.input_shapes = shapes;
  return limits_guard(&c->graph->limits, lower, c);
}

static tn_status check(void *context) {
  batch_check *c = context;
  size_t input_count = c->graph->info.input_count;
  tn_shape *alone = ARENA_NEW(&c->scratch, tn_shape, input_count);
  bool is_fixed = false;
  for (size_t i = 0; i < input_count; i++) {
    const tn_port *port = &c->graph->ports[i];
    uint64_t bytes;
    TRY(input_check(port, port->type, &c->shapes[i], &bytes));
    alone[i] = c->shapes[i];
    if (!c->has_items[i]) continue;
    if (alone[i].rank == 0 || alone[i].dims[0] != c->count)
      return fail(TN_ERROR_ARGUMENT, "input \"%s\" has the shape %s, which is not a row for each item",
                  port->name, shape_describe(&alone[i]).chars);
    alone[i].dims[0] = 1;
    is_fixed |= port->shape.rank > 0 && port->shape.dims[0] >= 0;
  }
  if (c->count == 1) return TN_OK;
  TRY(lower_for(c, c->shapes));
  ir_graph *many = c->lowered;
  // A model may declare its batch open, and still hold its size in a constant.
  tn_status status = is_fixed ? TN_ERROR_MODEL : lower_for(c, alone);
  if (status != TN_OK && status != TN_ERROR_MODEL) return status;
  return ir_prove_items_apart(many, status == TN_OK ? c->lowered : many, c->count, c->has_items);
}

static tn_status run_check(batch_check *c) {
  tn_status status = limits_guard(&c->graph->limits, check, c);
  arena_free(&c->scratch);
  return fail_context(status, "in a batch of %" PRId64, c->count);
}

tn_status tn_graph_check_batch(tn_graph *graph, int64_t count, const tn_shape *shapes,
                               const bool *has_items) {
  TRY(tn_graph_check(graph));
  if (count < 1) return fail(TN_ERROR_ARGUMENT, "a batch needs an item, and this has %" PRId64, count);
  if (!shapes || !has_items) return fail(TN_ERROR_ARGUMENT, "the list of shapes or of split inputs is NULL");
  tn_graph *settled = NULL;
  TRY(graph_settle(graph, &settled));
  tn_status status = run_check(&(batch_check){settled, count, shapes, has_items});
  object_release(settled);
  return status;
}

static bool recall(tn_pipeline *pipeline, hash128 key, bool *is_apart) {
  const batch_verdicts *verdicts = &pipeline->batch_verdicts;
  mutex_lock(pipeline->cache_lock);
  size_t at = 0;
  while (at < BATCH_VERDICTS && !hash_equal(verdicts->latest[at].key, key)) at++;
  *is_apart = at < BATCH_VERDICTS && verdicts->latest[at].is_apart;
  mutex_unlock(pipeline->cache_lock);
  return at < BATCH_VERDICTS;
}

static void remember(tn_pipeline *pipeline, hash128 key, bool is_apart) {
  batch_verdicts *verdicts = &pipeline->batch_verdicts;
  mutex_lock(pipeline->cache_lock);
  size_t at = verdicts->count++ % BATCH_VERDICTS;
  verdicts->latest[at].key = key;
  verdicts->latest[at].is_apart = is_apart;
  mutex_unlock(pipeline->cache_lock);
}

tn_status pipeline_keeps_items_apart(tn_pipeline *pipeline, int64_t count, const tn_shape *shapes,
                                     const bool *has_items, bool *is_apart) {
  size_t input_count = pipeline->info.input_count;
  hash128 key = hash_bytes(shapes_key(shapes, input_count), has_items, input_count);
  if (recall(pipeline, key, is_apart)) return TN_OK;
  tn_status status = run_check(
      &(batch_check){pipeline->graph, count, shapes, has_items, pipeline->lowering, pipeline->loop_bound});
  if (status == TN_ERROR_MEMORY || status == TN_ERROR_INTERRUPTED) return status;
  *is_apart = status == TN_OK;
  remember(pipeline, key, *is_apart);
  return TN_OK;
}
