// Runs the passes in order.
#include "compiler/passes.h"
#include "compiler/rewrite/images.h"
#include "compiler/rewrite/training.h"

static tn_status verify_graph(compilation *c) { return ir_verify(c->graph); }
static tn_status verify_plan(compilation *c) { return plan_verify(c->plan, &c->scratch); }

static tn_status find_fp32_layers(compilation *c) {
  const ir_graph *g = c->graph;
  const compile_options *options = c->options;
  bool *keeps = ARENA_NEW(g->memory, bool, g->layers.count);
  c->layer_keeps_fp32 = keeps;
  for (size_t layer = 0; layer < g->layers.count; layer++)
    keeps[layer] = g->layers.items[layer].precision == IR_LAYER_WIDE;
  if (options->fp32_layer_count == 0) return TN_OK;
  enum { ASKED = 1, FOUND };
  hash_table names = {.memory = &c->scratch};
  for (size_t i = 0; i < options->fp32_layer_count; i++)
    hash_table_set(&names, hash_string((hash128){0}, options->fp32_layers[i]), ASKED);
  for (size_t layer = 0; layer < g->layers.count; layer++) {
    hash128 name = hash_string((hash128){0}, g->layers.items[layer].name);
    if (!hash_table_get(&names, name)) continue;
    keeps[layer] = true;
    hash_table_set(&names, name, FOUND);
  }
  for (size_t i = 0; i < options->fp32_layer_count && !g->is_partial && !options->is_prepared; i++)
    if (hash_table_get(&names, hash_string((hash128){0}, options->fp32_layers[i])) != FOUND)
      return fail(TN_ERROR_ARGUMENT,
                  "the model has no layer \"%s\" to keep in fp32. Use a name that `tenon explain` lists.",
                  options->fp32_layers[i]);
  return TN_OK;
}

typedef enum trace_subject { TRACE_NOTHING, TRACE_GRAPH, TRACE_PLAN } trace_subject;

typedef struct pass {
  const char *name;
  tn_status (*run)(compilation *c);
  trace_subject shows;
} pass;

static const pass preparing_passes[] = {
    {"lowering", find_fp32_layers, TRACE_GRAPH}, {"lower blocks", pass_lower_blocks, TRACE_NOTHING},
    {"int8", pass_int8, TRACE_NOTHING},          {"simplify", pass_simplify, TRACE_GRAPH},
    {"recognise", pass_recognise, TRACE_GRAPH},
};

static const pass planning_passes[] = {
    {"widen layers", pass_widen_layers, TRACE_NOTHING},
    {"share heads", pass_share_heads, TRACE_NOTHING},
    {"cached keys", pass_cached_keys, TRACE_NOTHING},
    {"scatters", pass_scatters, TRACE_NOTHING},
    {"long lines", pass_long_lines, TRACE_NOTHING},
    {"subnormal signs", pass_subnormal_signs, TRACE_NOTHING},
    {"bytes", pass_bytes, TRACE_NOTHING},
    {"early totals", pass_early_totals, TRACE_NOTHING},
    {"upsampled", pass_upsampled, TRACE_NOTHING},
    {"gates", pass_gates, TRACE_NOTHING},
    {"shape kernels", pass_shape_kernels, TRACE_GRAPH},
    {"summed products", pass_summed_products, TRACE_NOTHING},
    {"fold norms", pass_fold_norms, TRACE_NOTHING},
    {"packed weights", pass_packed_weights, TRACE_NOTHING},
    {"patches", pass_patches, TRACE_GRAPH},
    {"level weights", pass_level_weights, TRACE_NOTHING},
    {"copy weights", pass_copy_weights, TRACE_NOTHING},
    {"bool words", pass_bool_words, TRACE_NOTHING},
    {"images", pass_images, TRACE_NOTHING},
    {"isolate blocks", pass_isolate_blocks, TRACE_NOTHING},
    {"isolate outputs", pass_isolate_outputs, TRACE_GRAPH},
    {"verify graph", verify_graph, TRACE_NOTHING},
    {"keep constants", pass_keep_constants, TRACE_NOTHING},
    {"precision", pass_precision, TRACE_NOTHING},
    {"fuse", pass_fuse, TRACE_PLAN},
    {"order", pass_order, TRACE_NOTHING},
    {"place", pass_place, TRACE_NOTHING},
    {"pairs", pass_pairs, TRACE_NOTHING},
    {"layout", pass_layout, TRACE_PLAN},
    {"ready weights", pass_ready_weights, TRACE_PLAN},
    {"schedule", pass_schedule, TRACE_NOTHING},
    {"memory", pass_memory, TRACE_NOTHING},
    {"split keys", pass_split_keys, TRACE_NOTHING},
    {"watch", pass_watch, TRACE_PLAN},
    {"extents", pass_extents, TRACE_NOTHING},
    {"verify plan", verify_plan, TRACE_NOTHING},
};

static void trace(const compilation *c, const pass *done) {
  text *out = c->options->trace;
  if (!out || done->shows == TRACE_NOTHING) return;
  text_format(out, "== after %s ==\n", done->name);
  if (done->shows == TRACE_GRAPH)
    ir_print(c->graph, out);
  else
    plan_print(c->plan, out);
}

static tn_status run_passes(compilation *c, const pass *passes, size_t count) {
  for (size_t i = 0; i < count; i++) {
    TRY(passes[i].run(c));
    TRY(c->graph->status);
    arena_free(&c->scratch);
    trace(c, &passes[i]);
  }
  return TN_OK;
}

static tn_status prepare(void *context) {
  return run_passes(context, preparing_passes, COUNT_OF(preparing_passes));
}

static tn_status make_plan(void *context) {
  compilation *c = context;
  TRY(c->options->is_prepared ? find_fp32_layers(c) : prepare(c));
  return run_passes(c, planning_passes, COUNT_OF(planning_passes));
}

tn_status compile_prepare(ir_graph *g, const compile_options *options) {
  TRY(g->status);
  compilation c = {.graph = g, .options = options};
  tn_status status = arena_guard(prepare, &c);
  arena_free(&c.scratch);
  return status;
}

tn_status compile_graph(ir_graph *g, const compile_options *options, plan **result) {
  TRY(g->status);
  compilation c = {.graph = g, .options = options, .plan = ARENA_NEW(g->memory, plan, 1)};
  c.on_device = options->target.units != TN_UNIT_CPU;
  c.plan->graph = g;
  tn_status status = arena_guard(make_plan, &c);
  arena_free(&c.scratch);
  *result = status == TN_OK ? c.plan : NULL;
  return status;
}
