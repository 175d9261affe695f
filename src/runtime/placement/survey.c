// Finds, for each layer, the units that can run it, its cost on each, and the bytes that a cut before it
// moves.
#include "ir/block.h"
#include "plan/traits.h"
#include "runtime/placement/placement.h"

typedef struct surveyor {
  const tn_pipeline *pipeline;
  const ir_graph *graph;
  placement *p;
  arena scratch;
  const uint32_t *uses;
  double *trips; // for each scope
} surveyor;

static bool is_computed(const surveyor *s, ir_value v) {
  return s->uses[v] && !ir_at(s->graph, v)->is_constant && ir_at(s->graph, v)->op != IR_INPUT;
}

static void note_loop(surveyor *s, ir_value v) {
  ir_loop_parts loop = ir_read_loop(s->graph, v);
  bool is_counted = loop.most_trips >= 0 && loop.head.count &&
                    ir_at(s->graph, loop.head.count)->is_constant &&
                    ir_at(s->graph, loop.body.results.items[loop.body.results.count - 1])->is_constant;
  s->p->has_open_loops |= !is_counted;
  if (is_counted) s->trips[loop.body.scope] = (double)loop.most_trips;
}

static void note_control(surveyor *s) {
  const ir_graph *g = s->graph;
  placement *p = s->p;
  s->trips = ARENA_NEW(&s->scratch, double, g->scopes.count + 1);
  for (size_t i = 0; i <= g->scopes.count; i++) s->trips[i] = 1;
  p->has_effects = g->variables.count || s->pipeline->options.image_count;
  for (ir_value v = 1; v < g->nodes.count; v++) {
    ir_op op = s->uses[v] ? ir_at(g, v)->op : IR_CONSTANT;
    if (op == IR_LOOP) note_loop(s, v);
    if (op == IR_LOOP || op == IR_IF) p->stays_whole = "a graph with loops or branches stays on one side";
    p->has_effects |= op == IR_CUSTOM;
  }
  if (p->has_effects) p->stays_whole = "a graph with variables, images or its own kernels stays on one side";
  for (size_t i = 1; i < g->scopes.count; i++) s->trips[i] *= s->trips[g->scopes.items[i].parent];
}

static obstacle find_obstacle(surveyor *s, tn_unit asked, ir_value v) {
  if (asked == TN_UNIT_NPU && s->p->stays_whole)
    return (obstacle){"is in a graph with control flow or state", "allow another unit"};
  unit_view view = pipeline_view(s->pipeline, asked, s->graph);
  return unit_of_side(asked)->find_obstacle(&view, v, is_computed(s, v), &s->p->memory);
}

static void note_source(surveyor *s, uint32_t reader, ir_value operand) {
  placed_layer *layer = &s->p->layers[reader];
  uint32_t source = ir_at(s->graph, operand)->layer;
  enum { LOOKED_BACK = 16 }; // a reader of very many layers may list one twice
  if (!(is_computed(s, operand) || ir_was_kept(s->graph, operand)) || source == reader) return;
  for (size_t i = 1; i <= layer->sources.count && i <= LOOKED_BACK; i++)
    if (layer->sources.items[layer->sources.count - i] == source) return;
  ARRAY_PUSH(&s->p->memory, layer->sources, source);
}

// A layer may compute what the device can't hold, but can't hand that on.
static void note_handing_on(surveyor *s, ir_value v) {
  obstacle *found = &s->p->layers[ir_at(s->graph, v)->layer].obstacles[AT_GPU];
  if (!(s->p->present & TN_UNIT_GPU) || !is_computed(s, v) || found->cause) return;
  unit_view view = pipeline_view(s->pipeline, TN_UNIT_GPU, s->graph);
  *found = vulkan_unit.find_obstacle(&view, v, false, &s->p->memory);
}

// For a value that is computed, or is an output.
static void note_value(surveyor *s, ir_value v) {
  const ir_node *node = ir_at(s->graph, v);
  placed_layer *layer = &s->p->layers[node->layer];
  layer->is_live = true;
  layer->type = node->type;
  for (int unit = 0; unit < UNIT_COUNT; unit++)
    if (s->p->present & unit_at(unit) && unit != AT_MATRIX && !layer->obstacles[unit].cause)
      layer->obstacles[unit] = find_obstacle(s, unit_at(unit), v);
  cost_add_node(s->pipeline, s->graph, v, s->trips[node->scope], layer);
  for (int i = 0; i < node->operand_count; i++) {
    note_source(s, node->layer, node->operands[i]);
    if (ir_at(s->graph, node->operands[i])->layer != node->layer) note_handing_on(s, node->operands[i]);
  }
}

static void note_products_of_earlier_stages(surveyor *s) {
  for (ir_value v = 1; v < s->graph->nodes.count; v++) {
    const ir_node *node = ir_at(s->graph, v);
    if (!node->is_constant && (node->op == IR_ATTENTION || node_is_product(s->graph, node)))
      s->p->layers[node->layer].has_product = true;
  }
}

static void note_cuts(surveyor *s) {
  const ir_graph *g = s->graph;
  placement *p = s->p;
  // For each value, the layer after its last reader.
  size_t *ends = ARENA_NEW(&s->scratch, size_t, g->nodes.count);
  for (size_t i = 0; i < g->outputs.count; i++) ends[g->outputs.items[i].value] = p->layer_count + 1;
  uint64_t *changes = ARENA_NEW(&s->scratch, uint64_t, p->layer_count + 2);
  for (ir_value v = (ir_value)g->nodes.count - 1; v > IR_NONE; v--) {
    const ir_node *node = ir_at(g, v);
    if (!s->uses[v] || node->is_constant) continue;
    for (int i = 0; i < node->operand_count; i++)
      if (ends[node->operands[i]] <= node->layer) ends[node->operands[i]] = node->layer + 1;
    size_t first = node->op == IR_INPUT ? 0 : node->layer + 1;
    uint64_t bytes = (uint64_t)ir_elements(g, v) * tn_type_size(node->type);
    if (ends[v] <= first) continue;
    changes[first] += bytes;
    changes[ends[v]] -= bytes;
  }
  uint64_t alive = 0;
  for (size_t i = 0; i < p->layer_count; i++) p->layers[i].cut_bytes = alive += changes[i];
  p->output_bytes = alive + changes[p->layer_count];
}

static obstacle matrix_obstacle(const placed_layer *layer) {
  if (layer->obstacles[AT_GPU].cause) return layer->obstacles[AT_GPU];
  if (layer->times.ms[AT_MATRIX] > 0) return (obstacle){0};
  if (layer->times.ms[AT_MATRIX] < 0)
    return (obstacle){"is fp32: this unit takes fp16 and int8", "use the fp16 precision"};
  return (obstacle){"is not a matrix product", "allow the gpu unit too"};
}

// A layer that is not a product may yet be fused into one, so only the device's obstacles keep it from the
// matrix unit here.
static void settle_units(const placement *p, placed_layer *layer) {
  layer->obstacles[AT_MATRIX] = matrix_obstacle(layer);
  layer->units = p->allowed;
  for (int unit = 0; unit < UNIT_COUNT; unit++) {
    if (layer->obstacles[unit].cause) layer->times.ms[unit] = NO_TIME;
    if (layer->obstacles[unit == AT_MATRIX ? AT_GPU : unit].cause) layer->units &= ~(tn_units)unit_at(unit);
  }
  // The matrix unit alone can take a whole graph, but not a share of one.
  if (!(p->allowed & TN_UNIT_GPU) && p->allowed != TN_UNIT_MATRIX && layer->pinned_to != TN_UNIT_MATRIX)
    layer->units &= ~(tn_units)TN_UNIT_MATRIX;
  if (layer->pinned_to) layer->units &= layer->pinned_to;
}

static tn_status note_pins(surveyor *s) {
  placement *p = s->p;
  bool *is_live = ARENA_NEW(&s->scratch, bool, p->layer_count);
  const tn_pin **pins = ARENA_NEW(&s->scratch, const tn_pin *, p->layer_count);
  for (size_t i = 0; i < p->layer_count; i++) is_live[i] = p->layers[i].is_live;
  TRY(steering_match_pins(&s->pipeline->steering, s->graph, is_live, pins));
  for (size_t i = 0; i < p->layer_count; i++) {
    p->layers[i].pin = pins[i];
    if (pins[i]) p->layers[i].pinned_to = pins[i]->unit;
    settle_units(p, &p->layers[i]);
  }
  return TN_OK;
}

static tn_status survey(void *context) {
  surveyor *s = context;
  const ir_graph *g = s->graph;
  placement *p = s->p;
  p->layers = ARENA_NEW(&p->memory, placed_layer, g->layers.count);
  p->layer_count = g->layers.count;
  p->allowed = s->pipeline->steering.allowed;
  if (s->pipeline->options.image_count) p->allowed &= DEVICE_UNITS;
  p->present = s->pipeline->steering.present;
  p->matrix_is_slow = s->pipeline->steering.matrix_is_slow;
  for (int unit = AT_GPU; unit < UNIT_COUNT; unit++)
    if (p->present & unit_at(unit)) p->crossings[unit] = cost_of_crossing(s->pipeline, unit);
  s->uses = ir_count_uses(g, &s->scratch);
  note_control(s);
  for (ir_value v = 1; v < g->nodes.count; v++)
    if (is_computed(s, v)) note_value(s, v);
  for (size_t i = 0; i < g->outputs.count; i++) {
    if (!is_computed(s, g->outputs.items[i].value)) note_value(s, g->outputs.items[i].value);
    note_handing_on(s, g->outputs.items[i].value);
  }
  if (g->answers.count) note_products_of_earlier_stages(s);
  note_cuts(s);
  return note_pins(s);
}

static void clear_placement(void *self) { arena_free(&((placement *)self)->memory); }

tn_status placement_survey(const compile_job *job, const ir_graph *g, placement **p) {
  tn_pipeline *pipeline = job->pipeline;
  *p = object_create(sizeof **p, clear_placement, NULL);
  if (!*p) return TN_ERROR_MEMORY;
  cost_calibrate(pipeline);
  surveyor s = {pipeline, g, *p};
  tn_status status = arena_guard(survey, &s);
  arena_free(&s.scratch);
  return status;
}

tn_status placement_rehearse(ir_graph *g, const compile_options *options, plan **result) {
  TRY(compile_prepare(g, options));
  compile_options one_side = *options;
  one_side.is_prepared = true;
  bool fits_device = options->target.units & DEVICE_UNITS &&
                     unit_takes_graph(&vulkan_unit, &(unit_view){g, options}, g->memory);
  one_side.target.units &= fits_device ? DEVICE_UNITS : TN_UNIT_CPU;
  return one_side.target.units ? compile_graph(g, &one_side, result)
                               : fail(TN_ERROR_UNSUPPORTED, "no allowed unit takes it");
}
