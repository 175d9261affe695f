#include "runtime/placement/split.h"

#include "base/number.h"
#include "ir/extract.h"
#include "runtime/placement/placement.h"

#include <stdlib.h>

#define LINK_ALIGNMENT 64

typedef struct ordered_value {
  uint32_t place; // the latest layer that it or its operands belong to
  ir_value value;
} ordered_value;

typedef struct split_value {
  uint32_t place;
  bool is_output;
  size_t segment, last_reader;
  segment_link link; // once its segment is made, if a later one reads it
} split_value;

typedef struct splitter {
  const compile_job *job;
  specialisation *whole;
  placement *p;
  const tn_units *assignment;
  arena scratch;
  split_value *values;
  ARRAY(ordered_value) order;
  ARRAY(size_t) * outputs_of; // for each segment: its places among the whole's outputs
  tn_units device_units;
  uint64_t heap_bytes;
} splitter;

static tn_status build_on(const splitter *split, specialisation *s, tn_units side) {
  const ir_graph *g = s->ir;
  tn_units *layer_units = ARENA_NEW(&s->memory, tn_units, g->layers.count);
  for (size_t i = 0; i < g->layers.count; i++) {
    uint32_t place = g->layers.items[i].place;
    bool has_no_choice =
        !(split->p->layers[place].units & TN_UNIT_GPU) && split->assignment[place] == DEVICE_UNITS;
    layer_units[i] = has_no_choice ? TN_UNIT_MATRIX : split->assignment[place];
  }
  plan *steps;
  tn_units units = side == DEVICE_UNITS ? split->device_units : side;
  TRY(specialisation_plan(split->job, s, units, layer_units, &steps));
  if (s->on_device) TRY(placement_check_steps(split->job, steps, split->p));
  return specialisation_finish(split->job, s, units, steps);
}

static bool is_source(const ir_node *node) { return node->is_constant || node->op == IR_INPUT; }

static tn_units side_at(const splitter *split, size_t at) {
  return side_of(split->assignment[ir_at(split->whole->ir, split->order.items[at].value)->layer]);
}

static int compare_places(const void *a, const void *b) {
  const ordered_value *x = a, *y = b;
  if (x->place != y->place) return x->place < y->place ? -1 : 1;
  return (x->value > y->value) - (x->value < y->value);
}

// Passes add nodes at the graph's end, so the layers' order has to be found again. An output that is a source
// is there too, as some segment must copy it.
static void order_values(splitter *split) {
  const ir_graph *g = split->whole->ir;
  const uint32_t *uses = ir_count_uses(g, &split->scratch);
  split_value *values = split->values = ARENA_NEW(&split->scratch, split_value, g->nodes.count);
  for (size_t i = 0; i < g->outputs.count; i++) values[g->outputs.items[i].value].is_output = true;
  for (ir_value v = 1; v < g->nodes.count; v++) {
    const ir_node *node = ir_at(g, v);
    if (node->op == IR_INPUT) values[v].link.binding = node->input;
    if (!uses[v] || (is_source(node) && !values[v].is_output)) continue;
    uint32_t place = node->layer;
    for (int i = 0; i < node->operand_count; i++)
      if (values[node->operands[i]].place > place) place = values[node->operands[i]].place;
    if (!is_source(node)) values[v].place = place;
    ARRAY_PUSH(&split->scratch, split->order, (ordered_value){place, v});
  }
  qsort(split->order.items, split->order.count, sizeof *split->order.items, compare_places);
  for (size_t at = 0, index = 0; at < split->order.count; at++) {
    const ir_node *node = ir_at(g, split->order.items[at].value);
    index += at && side_at(split, at) != side_at(split, at - 1);
    values[split->order.items[at].value].segment = index;
    for (int i = 0; i < node->operand_count && !is_source(node); i++)
      values[node->operands[i]].last_reader = index;
  }
}

static void group_outputs(splitter *split) {
  const ir_graph *g = split->whole->ir;
  split->outputs_of = arena_alloc(&split->scratch, split->order.count, sizeof *split->outputs_of);
  for (size_t i = 0; i < g->outputs.count; i++)
    ARRAY_PUSH(&split->scratch, split->outputs_of[split->values[g->outputs.items[i].value].segment], i);
}

static uint64_t reserve(splitter *split, uint64_t bytes) {
  uint64_t offset = split->heap_bytes;
  split->heap_bytes += (uint64_t)round_up((int64_t)bytes, LINK_ALIGNMENT);
  return offset;
}

typedef ARRAY(segment_link) link_list;

// A later segment reads one of the model's outputs from where the caller gets it.
static link_list add_outputs(splitter *split, ir_extraction *e, size_t first, size_t end) {
  const ir_graph *g = e->whole;
  size_t index = split->whole->segments.count - 1;
  link_list links = {0};
  for (size_t at = 0; at < split->outputs_of[index].count; at++) {
    size_t i = split->outputs_of[index].items[at];
    ir_value v = g->outputs.items[i].value;
    ir_output(e->part, g->outputs.items[i].name, ir_extract_value(e, v));
    ARRAY_PUSH(&split->scratch, links, (segment_link){g->inputs.count + i});
    if (!is_source(ir_at(g, v))) split->values[v].link = links.items[links.count - 1];
  }
  for (size_t at = first; at < end; at++) {
    ir_value v = split->order.items[at].value;
    split_value *value = &split->values[v];
    if (value->is_output || value->last_reader <= index) continue;
    ir_output(e->part, g->layers.items[ir_at(g, v)->layer].name, ir_extract_value(e, v));
    value->link =
        (segment_link){SIZE_MAX, reserve(split, (uint64_t)ir_elements(g, v) * tn_type_size(ir_type(g, v)))};
    ARRAY_PUSH(&split->scratch, links, value->link);
  }
  return links;
}

static tn_status add_segment(splitter *split, size_t first, size_t end) {
  specialisation *whole = split->whole;
  segment *added = ARENA_NEW(&whole->memory, segment, 1);
  ARRAY_PUSH(&whole->memory, whole->segments, added);
  TRY(specialisation_start(split->job, &added->part));
  specialisation *part = added->part;
  ir_extraction e = ir_extraction_start(whole->ir, part->ir, &split->scratch);
  for (size_t at = first; at < end; at++)
    if (!is_source(ir_at(whole->ir, split->order.items[at].value)))
      ir_extract_node(&e, split->order.items[at].value);
  link_list outputs = add_outputs(split, &e, first, end);
  TRY(part->ir->status);
  if (split->heap_bytes > INT64_MAX / 2)
    return fail(TN_ERROR_MEMORY, "the tensors between units are too large");
  added->links = ARENA_NEW(&whole->memory, segment_link, e.sources.count + outputs.count);
  for (size_t i = 0; i < e.sources.count; i++) added->links[i] = split->values[e.sources.items[i]].link;
  for (size_t i = 0; i < outputs.count; i++) added->links[e.sources.count + i] = outputs.items[i];
  added->table = reserve(split, (e.sources.count + outputs.count) * sizeof(void *));
  specialisation_describe_bindings(part);
  tn_status status = build_on(split, part, side_at(split, first));
  if (part->trace.length)
    text_format(&whole->trace, "== segment %zu ==\n%s", whole->segments.count, text_string(&part->trace));
  whole->units |= part->units;
  whole->weight_bytes += part->weight_bytes;
  return status;
}

static tn_status build_segments(void *context) {
  splitter *split = context;
  order_values(split);
  group_outputs(split);
  for (size_t first = 0, end = 0; first < split->order.count; first = end) {
    while (end < split->order.count && side_at(split, end) == side_at(split, first)) end++;
    TRY(add_segment(split, first, end));
  }
  split->whole->heap_bytes = split->heap_bytes;
  return TN_OK;
}

tn_status split_build(const compile_job *job, specialisation *s, placement *p, const tn_units *assignment) {
  splitter split = {job, s, p, assignment, .device_units = TN_UNIT_GPU};
  for (size_t i = 0; i < p->layer_count; i++) split.device_units |= assignment[i] & DEVICE_UNITS;
  if (assignment_describe(p, assignment).segment_count == 1)
    return build_on(&split, s, side_of(assignment[0]));
  tn_status status = arena_guard(build_segments, &split);
  arena_free(&split.scratch);
  return status;
}
