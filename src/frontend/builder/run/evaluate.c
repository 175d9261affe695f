// Runs a part of a built graph, through a pipeline that the graph keeps.
#include "frontend/builder/calls/excerpt.h"
#include "frontend/builder/calls/kinds.h"
#include "frontend/builder/run/pipeline_cache.h"
#include "runtime/pipeline/pipeline.h"

typedef struct evaluation {
  tn_device *device;
  tn_graph *graph;
  tn_evaluate_desc desc;
  tn_result **result;
  tn_pipeline *pipeline;
  arena scratch;
} evaluation;

static tn_status extract_targets(void *context, tn_graph **graph) {
  const evaluation *e = context;
  return tn_graph_extract(e->graph,
                          TN_DESC(tn_extract_desc, .targets = e->desc.targets,
                                  .target_count = e->desc.target_count, .operations = e->desc.operations,
                                  .operation_count = e->desc.operation_count),
                          graph);
}

static tn_status find_pipeline(evaluation *e) {
  const tn_evaluate_desc *desc = &e->desc;
  if ((desc->feed_count && !desc->feeds) || (desc->target_count && !desc->targets) ||
      (desc->operation_count && !desc->operations))
    return fail(TN_ERROR_ARGUMENT, "a list of feeds, targets or operations is NULL, but its count is not 0");
  hash128 key = hash_bytes((hash128){0}, &desc->target_count, sizeof desc->target_count);
  if (desc->target_count) key = hash_bytes(key, desc->targets, desc->target_count * sizeof(tn_value));
  if (desc->operation_count)
    key = hash_bytes(key, desc->operations, desc->operation_count * sizeof(tn_value));
  return pipeline_cache_get(
      e->graph->draft->pipelines,
      &(cached_compile){key, e->device, desc->units, desc->precision, extract_targets, e}, &e->pipeline);
}

// A feed that is not needed is left out.
static tn_status take_feed(const draft *d, const tn_feed *feed, const excerpt *part, tn_host_tensor *inputs) {
  value_id id;
  TRY(draft_resolve(d, feed->input, "a feed", &id));
  if (draft_call(d, id)->kind != &input_call)
    return fail(TN_ERROR_ARGUMENT, "a feed is for a value from %s, and not from tn_input",
                draft_call(d, id)->function);
  for (size_t i = 0; i < part->input_count; i++) {
    if (part->drafted_inputs[i] != id) continue;
    if (inputs[i].type) return fail(TN_ERROR_ARGUMENT, "input \"%s\" is fed twice", part->ports[i].name);
    inputs[i] = (tn_host_tensor){NULL, part->ports[i].type, feed->shape, feed->data};
  }
  return TN_OK;
}

static tn_status evaluate(void *context) {
  evaluation *e = context;
  TRY(find_pipeline(e));
  const excerpt *part = e->pipeline->graph->context;
  tn_host_tensor *inputs = ARENA_NEW(&e->scratch, tn_host_tensor, part->input_count);
  for (size_t i = 0; i < e->desc.feed_count; i++)
    TRY(take_feed(e->graph->draft, &e->desc.feeds[i], part, inputs));
  for (size_t i = 0; i < part->input_count; i++)
    if (!inputs[i].type)
      return fail(TN_ERROR_ARGUMENT, "input \"%s\" is needed, but has no feed", part->ports[i].name);
  return tn_run(e->pipeline,
                TN_DESC(tn_run_desc, .inputs = inputs, .input_count = part->input_count, .seed = e->desc.seed,
                        .timeout_ns = e->desc.timeout_ns),
                e->result);
}

tn_status tn_evaluate(tn_device *device, tn_graph *g, const tn_evaluate_desc *desc, tn_result **result) {
  if (result) *result = NULL;
  evaluation e = {device, g, .result = result};
  TRY(device_check(device));
  TRY(object_check(g, "graph"));
  if (!g->draft) return fail(TN_ERROR_ARGUMENT, "only a graph from tn_graph_create can be evaluated");
  TRY(draft_check(g->draft));
  TRY(DESC_READ(tn_evaluate_desc, desc, &e.desc));
  tn_status status = arena_guard(evaluate, &e);
  tn_pipeline_release(e.pipeline);
  arena_free(&e.scratch);
  return status;
}
