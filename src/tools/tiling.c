// Chooses the size of a pane, and compiles for it.
#include "tools/tiling.h"

#include "base/number.h"
#include "ir/shape.h"
#include "runtime/pipeline/profiles.h"
#include "runtime/placement/placement.h"
#include "units/cpu/portable/cpu.h"

#include <inttypes.h>
#include <string.h>

// The search sees one plan. The pipeline may hold others, and then it starts again with less.
#define MOST_SEARCHES 4

// Makes the graph of one pane. The pipeline keeps it alive.
typedef struct pane_source {
  object base;
  tn_graph *graph;
  arena memory;
  const tn_shape *whole_shapes;
  int64_t window[MOST_CUTS];
} pane_source;

typedef struct search {
  tn_tiling *tiling;
  tn_compile_desc desc;
  uint64_t budget;
  pane_source *source;
  onnx_request request;
  compile_options options;
  const char *obstacle;
  arena scratch;
} search;

static void clear_source(void *self) {
  pane_source *source = self;
  arena_free(&source->memory);
  object_release(source->graph);
}

static void clear_tiling(void *self) {
  tn_tiling *tiling = self;
  object_release(tiling->info.pipeline);
  arena_free(&tiling->memory);
  object_release(tiling->graph);
}

static tn_status lower_whole(const pane_source *source, const onnx_request *request, ir_graph *g) {
  onnx_request whole = *request;
  whole.input_shapes = source->whole_shapes;
  tn_status status = graph_lower(source->graph, &whole, g);
  return g->question == IR_NONE ? status : fail_context(status, "the model can't run in tiles");
}

static tn_status lower_pane(void *context, const onnx_request *request, ir_graph *g) {
  const pane_source *source = context;
  TRY(lower_whole(source, request, g));
  pane_cuts cuts = pane_find_cuts(g);
  pane_rebuild(g, &cuts, source->window);
  return g->status;
}

static ir_graph *fresh_graph(search *s) {
  arena_free(&s->scratch);
  return ir_graph_create(&s->scratch, cpu_folder(s->tiling->base.device->threads));
}

static const ir_port *port_at(const ir_graph *g, size_t index) {
  return index < g->inputs.count ? &g->inputs.items[index] : &g->outputs.items[index - g->inputs.count];
}

static tn_status study(search *s) {
  tn_tiling *tiling = s->tiling;
  ir_graph *g = fresh_graph(s);
  TRY(lower_whole(s->source, &s->request, g));
  pane_cuts cuts = pane_find_cuts(g);
  s->obstacle = cuts.obstacle ? arena_string(&tiling->memory, cuts.obstacle) : NULL;
  tiling->row_count = cuts.count;
  for (int c = 0; c < cuts.count; c++)
    tiling->rows[c] = (pane_row){cuts.items[c].pixels, cuts.items[c].alignment, cuts.items[c].smallest};
  tiling->input_count = g->inputs.count;
  tiling->binding_count = g->inputs.count + g->outputs.count;
  tiling->bindings = ARENA_NEW(&tiling->memory, cut_binding, tiling->binding_count);
  for (size_t i = 0; i < tiling->binding_count; i++) {
    ir_value v = port_at(g, i)->value;
    tiling->bindings[i] = (cut_binding){*ir_shape(g, v), ir_type(g, v)};
    for (int c = 0; c < cuts.count; c++) tiling->bindings[i].reaches[c] = cuts.items[c].of[v];
  }
  return g->status;
}

// A window moves on by as much as every output has unspoiled.
static void set_window(tn_tiling *tiling, int cut, int64_t window) {
  pane_row *row = &tiling->rows[cut];
  int64_t shrink = row->pixels - window, step = window;
  for (size_t i = tiling->input_count; i < tiling->binding_count; i++) {
    const pane_reach *reach = &tiling->bindings[i].reaches[cut];
    if (reach->axis < 0) continue;
    int64_t length = tiling->bindings[i].whole.dims[reach->axis] - pane_scale(reach, shrink);
    step = min_i64(step, (length - reach->ahead - reach->behind) / reach->gain * reach->per);
  }
  row->window = window;
  row->step = max_i64(step / row->alignment, 1) * row->alignment;
  row->count = 1 + divide_up(shrink, row->step);
}

// Gives each window about `side` pixels more than its least, and then as few as keep its count of panes. An
// axis that needs no overlap, such as a batch, shrinks in proportion.
static void set_side(tn_tiling *tiling, int64_t side) {
  for (int cut = 0; cut < tiling->row_count; cut++) {
    pane_row *row = &tiling->rows[cut];
    int64_t more = row->smallest > 1
                       ? side
                       : (int64_t)((double)side / (double)tiling->rows[0].pixels * (double)row->pixels);
    int64_t low = 0, high = min_i64(more, row->pixels - row->smallest) / row->alignment;
    set_window(tiling, cut, row->smallest + high * row->alignment);
    for (int64_t count = row->count; low < high;) {
      int64_t middle = (low + high) / 2;
      set_window(tiling, cut, row->smallest + middle * row->alignment);
      if (row->count > count)
        low = middle + 1;
      else
        high = middle;
    }
    set_window(tiling, cut, row->smallest + high * row->alignment);
  }
}

static tn_shape shape_in_pane(const tn_tiling *tiling, size_t binding) {
  tn_shape shape = tiling->bindings[binding].whole;
  for (int cut = 0; cut < tiling->row_count; cut++) {
    const pane_reach *reach = &tiling->bindings[binding].reaches[cut];
    if (reach->axis >= 0)
      shape.dims[reach->axis] -= pane_scale(reach, tiling->rows[cut].pixels - tiling->rows[cut].window);
  }
  return shape;
}

static uint64_t binding_bytes(const tn_tiling *tiling) {
  uint64_t bytes = 0;
  for (size_t i = 0; i < tiling->binding_count; i++) {
    tn_shape shape = shape_in_pane(tiling, i);
    bytes += shape_elements(&shape) * tn_type_size(tiling->bindings[i].type);
  }
  return bytes;
}

static void choose_side(search *s, int64_t side) {
  set_side(s->tiling, side);
  for (int cut = 0; cut < s->tiling->row_count; cut++) s->source->window[cut] = s->tiling->rows[cut].window;
}

// A pane that has no plan, perhaps because a tensor is too large for the device, does not fit.
static bool fits(search *s, int64_t side, uint64_t budget) {
  choose_side(s, side);
  uint64_t bound = binding_bytes(s->tiling);
  if (bound > budget) return false;
  ir_graph *g = fresh_graph(s);
  plan *p = NULL;
  return lower_pane(s->source, &s->request, g) == TN_OK && placement_rehearse(g, &s->options, &p) == TN_OK &&
         p->heap_bytes <= budget - bound;
}

// 0 if nothing fits.
static int64_t find_side(search *s, uint64_t budget) {
  int64_t low = 0, high = s->tiling->row_count ? s->tiling->rows[0].pixels : 0;
  if (high && fits(s, high, budget)) return high;
  while (high - low > 1 + low / 32) {
    int64_t middle = (low + high) / 2;
    if (fits(s, middle, budget))
      low = middle;
    else
      high = middle;
  }
  return low;
}

static tn_status compile_pane(search *s) {
  tn_tiling *tiling = s->tiling;
  size_t port_count = tiling->graph->info.input_count + tiling->graph->info.output_count;
  tn_port *ports = arena_copy(&s->scratch, tiling->graph->ports, port_count * sizeof *ports);
  for (size_t i = 0; i < port_count; i++)
    ports[i] = (tn_port){ports[i].name, tiling->bindings[i].type, shape_in_pane(tiling, i)};
  tn_compile_desc desc = s->desc;
  desc.struct_size = sizeof desc;
  desc.shape_count = desc.dim_count = desc.profile_count = desc.range_count = 0;
  desc.just_in_time = false;
  tn_graph *pane = NULL;
  TRY(graph_derive(tiling->graph, ports, lower_pane, s->source, &pane));
  tn_status status = tn_compile(tiling->base.device, pane, &desc, &tiling->info.pipeline);
  object_release(pane);
  TRY(status);
  tiling->info.memory_bytes = binding_bytes(tiling) + tn_pipeline_heap_size(tiling->info.pipeline);
  tiling->info.tile_count = 1;
  for (int cut = 0; cut < tiling->row_count; cut++) tiling->info.tile_count *= tiling->rows[cut].count;
  return TN_OK;
}

static tn_status prepare(search *s) {
  tn_device *device = s->tiling->base.device;
  profile_list profiles = {0};
  TRY(tn_graph_check(s->tiling->graph));
  TRY(profiles_expand(s->tiling->graph, &s->desc, &s->source->memory, &profiles));
  if (profiles.count != 1)
    return fail(TN_ERROR_ARGUMENT, "a tiling is for one set of shapes, and the options give %zu",
                profiles.count);
  s->source->whole_shapes = profiles.items[0];
  s->request =
      (onnx_request){.bounded_outputs = s->desc.bounded_outputs, .layer_outputs = s->desc.layer_outputs};
  s->options = (compile_options){.precision = s->desc.precision, .no_fusion = s->desc.no_fusion};
  plan_target *target = &s->options.target;
  device_describe_target(device, target);
  TRY(device_choose_units(device, s->desc.units ? s->desc.units : device->default_units, &target->units));
  return study(s);
}

static tn_status refuse(const search *s, uint64_t needed) {
  if (s->obstacle)
    return fail(TN_ERROR_UNSUPPORTED,
                "the model needs %" PRIu64 " bytes or more, the budget is %" PRIu64
                ", and it can't be cut into "
                "tiles: %s. Raise the budget, or give a smaller input.",
                needed, s->budget, s->obstacle);
  return fail(TN_ERROR_ARGUMENT,
              "the smallest tile needs %" PRIu64 " bytes or more, and the budget is %" PRIu64
              ". Raise the budget.",
              needed, s->budget);
}

static tn_status create(void *context) {
  search *s = context;
  tn_tiling_info *info = &s->tiling->info;
  TRY(prepare(s));
  uint64_t budget = s->budget;
  for (int attempt = 1;; attempt++) {
    int64_t side = attempt < MOST_SEARCHES ? find_side(s, budget) : 0;
    choose_side(s, side);
    if (binding_bytes(s->tiling) > s->budget) return refuse(s, binding_bytes(s->tiling));
    TRY(compile_pane(s));
    if (info->memory_bytes <= s->budget) return TN_OK;
    if (!side) return refuse(s, info->memory_bytes);
    budget = (uint64_t)((double)budget * 0.8 * (double)s->budget / (double)info->memory_bytes);
    object_release(info->pipeline);
    info->pipeline = NULL;
  }
}

tn_status tn_tiling_create(tn_device *device, tn_graph *graph, const tn_tiling_desc *desc,
                           tn_tiling **tiling) {
  CLEAR_RESULT(tiling);
  tn_tiling_desc given;
  search s = {0};
  TRY(device_check(device));
  TRY(object_check(graph, "graph"));
  TRY(DESC_READ(tn_tiling_desc, desc, &given));
  TRY(DESC_READ(tn_compile_desc, given.compile, &s.desc));
  if (s.desc.image_count) return fail(TN_ERROR_UNSUPPORTED, "a tiling can't have images as its bindings");
  s.budget = given.memory_budget;
  if (!s.budget) return fail(TN_ERROR_ARGUMENT, "tn_tiling_desc has no `memory_budget`");
  s.tiling = object_create(sizeof *s.tiling, clear_tiling, device);
  s.source = object_create(sizeof *s.source, clear_source, NULL);
  tn_status status = s.tiling && s.source ? TN_OK : TN_ERROR_MEMORY;
  if (status == TN_OK) status = graph_settle(graph, &s.tiling->graph);
  if (status == TN_OK) {
    s.source->graph = object_retain(s.tiling->graph);
    status = limits_guard(&graph->limits, create, &s);
  }
  arena_free(&s.scratch);
  object_release(s.source);
  return OBJECT_FINISH(status, s.tiling, tiling);
}

void tn_tiling_retain(tn_tiling *tiling) { object_retain(tiling); }
void tn_tiling_release(tn_tiling *tiling) { object_release(tiling); }

const tn_tiling_info *tn_tiling_get_info(const tn_tiling *tiling) {
  return object_check(tiling, "tiling") == TN_OK ? &tiling->info : NULL;
}
