#include "runtime/pipeline/stage.h"

#include "base/number.h"
#include "compiler/rewrite/rewrite.h"

typedef struct staged_value {
  size_t place;     // in the list before, plus 1; 0 if it is not there
  bool is_computed; // by this stage, or taken by it
  bool is_wanted;   // by a later stage
  bool is_kept;     // in the list that this stage leaves
  uint64_t bytes;   // the fewest that must be kept to have it again with no anchor
} staged_value;

typedef struct cutter {
  ir_graph *graph;
  staged_value *values;
  ir_value count;
  uint32_t types;
  stage_links links;
} cutter;

static uint64_t bytes_of(const ir_node *node) {
  return (uint64_t)shape_elements(&node->shape) * tn_type_size(node->type);
}

static void find_computed(cutter *c) {
  const ir_graph *g = c->graph;
  c->values[g->outputs.items[0].value].is_computed = true;
  for (ir_value v = c->count - 1; v > IR_NONE; v--) {
    const ir_node *node = ir_at(g, v);
    if (!c->values[v].is_computed || c->values[v].place) continue;
    for (int i = 0; i < node->operand_count; i++) c->values[node->operands[i]].is_computed = true;
  }
  // A block that runs can give all its results.
  for (ir_value v = 1; v < c->count; v++)
    if (ir_at(g, v)->op == IR_RESULT)
      c->values[v].is_computed |= c->values[ir_at(g, v)->operands[0]].is_computed;
}

// The builder merges such views, so a later one may read the operand of this one.
static bool merges_with_views(const ir_node *node) {
  return node->op >= IR_RESHAPE && node->op <= IR_BROADCAST;
}

static void measure_values(cutter *c) {
  for (ir_value v = 1; v < c->count; v++) {
    const ir_node *node = ir_at(c->graph, v);
    if (node->is_constant) continue;
    uint64_t own = bytes_of(node), sources = 0;
    for (int i = 0; i < node->operand_count; i++)
      sources = saturating_add(sources, c->values[node->operands[i]].bytes);
    bool is_light = node->op >= IR_MAP && !ir_is_anchor(node->op) && !c->values[v].place;
    c->values[v].bytes = is_light && (sources < own || merges_with_views(node)) ? sources : own;
  }
}

// What only spreads a smaller value, as a widening cast does, is computed again where it is read.
static bool is_worth_keeping(const cutter *c, ir_value v) {
  const ir_node *node = ir_at(c->graph, v);
  return c->values[v].is_computed && node->op >= IR_RESULT && !node->scope && !merges_with_views(node) &&
         c->types >> node->type & 1 && c->values[v].bytes == bytes_of(node);
}

// Goes back from what the lowering holds, as far as the first values that are there to be kept.
static void find_kept(cutter *c) {
  const ir_graph *g = c->graph;
  for (size_t i = 0; i < g->held.count; i++) c->values[g->held.items[i]].is_wanted = true;
  for (ir_value v = c->count - 1; v > IR_NONE; v--) {
    const ir_node *node = ir_at(g, v);
    staged_value *value = &c->values[v];
    if (!value->is_wanted || node->is_constant) continue;
    value->is_kept = value->place || is_worth_keeping(c, v);
    for (int i = 0; i < node->operand_count && !value->is_kept; i++)
      c->values[node->operands[i]].is_wanted = true;
  }
}

static void list_kept(cutter *c, const hash128 *kept, size_t kept_count) {
  ir_graph *g = c->graph;
  stage_links *links = &c->links;
  for (size_t i = 0; i < kept_count; i++) {
    if (!c->values[hash_table_get(&g->by_key, kept[i])].is_kept) continue;
    ARRAY_PUSH(g->memory, links->passed_on, i);
    ARRAY_PUSH(g->memory, links->keys, kept[i]);
  }
  for (ir_value v = 1; v < c->count; v++) {
    if (!c->values[v].is_kept || c->values[v].place) continue;
    ir_output(g, g->layers.items[ir_at(g, v)->layer].name, v);
    ARRAY_PUSH(g->memory, links->keys, ir_at(g, v)->key);
  }
  if (links->keys.count)
    links->key = hash_bytes(links->key, links->keys.items, links->keys.count * sizeof(hash128));
}

static ir_value take_value(cutter *c, ir_value v) {
  ir_graph *g = c->graph;
  const ir_node *node = ir_at(g, v);
  ARRAY_PUSH(g->memory, c->links.taken, c->values[v].place - 1);
  g->current_layer = node->layer;
  g->kept_inputs++;
  return ir_input(g, g->layers.items[node->layer].name, node->type, &node->shape);
}

// Builds the live nodes again, on an input for each value that was kept.
static void take_kept(cutter *c) {
  ir_graph *g = c->graph;
  bool *is_live = ARENA_NEW(g->memory, bool, c->count);
  ir_value *new_of = ARENA_NEW(g->memory, ir_value, c->count);
  for (size_t i = 0; i < g->outputs.count; i++) is_live[g->outputs.items[i].value] = true;
  for (size_t i = 0; i < g->variables.count; i++) is_live[g->variables.items[i].value] = true;
  for (ir_value v = c->count - 1; v > IR_NONE; v--)
    for (int i = 0; i < ir_at(g, v)->operand_count && is_live[v] && !c->values[v].place; i++)
      is_live[ir_at(g, v)->operands[i]] = true;
  for (ir_value v = 1; v < c->count; v++) {
    if (!is_live[v]) continue;
    const ir_node *node = ir_at(g, v);
    ir_value operands[IR_MAX_OPERANDS] = {0};
    for (int i = 0; i < node->operand_count; i++) operands[i] = new_of[node->operands[i]];
    new_of[v] = c->values[v].place ? take_value(c, v) : ir_rebuild(g, v, operands);
  }
  replace_roots(g, new_of);
}

static const bool *find_unread(const ir_graph *g) {
  const uint32_t *uses = ir_count_uses(g, g->memory);
  bool *is_unread = ARENA_NEW(g->memory, bool, g->inputs.count);
  for (size_t i = 0; i < g->inputs.count; i++) is_unread[i] = !uses[g->inputs.items[i].value];
  return is_unread;
}

stage_links stage_cut(ir_graph *g, const hash128 *kept, size_t kept_count, uint32_t types) {
  cutter c = {g, ARENA_NEW(g->memory, staged_value, g->nodes.count), (ir_value)g->nodes.count, types};
  for (size_t i = 0; i < kept_count; i++) c.values[hash_table_get(&g->by_key, kept[i])].place = i + 1;
  if (g->is_partial) {
    find_computed(&c);
    measure_values(&c);
    find_kept(&c);
    list_kept(&c, kept, kept_count);
  }
  if (kept_count) take_kept(&c);
  c.links.is_unread = find_unread(g);
  return c.links;
}
