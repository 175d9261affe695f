#include "compiler/rewrite/merge.h"

#include "compiler/rewrite/rewrite.h"

// A merged result lives until its last slice is read, so more would swell the heap.
#define MAX_MEMBERS 4
// Slices of fp16 must start on 16 bytes, or they lose their vector loads.
#define CHANNEL_MULTIPLE 8

typedef struct member {
  ir_value value, bias; // the bias may be IR_NONE
  ir_value result;      // with the bias
  weighted_product product;
} member;

typedef struct group {
  member members[MAX_MEMBERS];
  int count;
  ir_value merged;
} group;

typedef struct merger {
  compilation *c;
  const uint32_t *uses;
  ir_value *reader; // for each value, one that reads it: a map if any does
  group **group_of; // for the values and results of members
  hash_table open;  // groups with room, by what their members must share
} merger;

static void find_readers(merger *m) {
  const ir_graph *g = m->c->graph;
  for (ir_value v = 1; v < g->nodes.count; v++) {
    const ir_node *node = ir_at(g, v);
    for (int i = 0; i < node->operand_count && m->uses[v]; i++)
      if (m->reader[node->operands[i]] == IR_NONE || node->op == IR_MAP) m->reader[node->operands[i]] = v;
  }
}

// A slice ends a fused store. That is a loss where the store would have gone on to a map, to gates or to an
// output.
static bool has_store_to_lose(const merger *m, ir_value v) {
  const ir_graph *g = m->c->graph;
  for (bool is_first = true;; is_first = false) {
    const ir_node *reader = ir_at(g, m->reader[v]);
    if (reader->op == IR_SLICE && !node_is_crop(reader)) return true;
    if (!is_first && m->uses[v] != 1) return false;
    v = m->reader[v];
    if (v == IR_NONE || reader->op == IR_MAP) return true;
    if (reader->op != IR_RESHAPE && reader->op != IR_TRANSPOSE) return false;
  }
}

static bool is_widened(const compilation *c, ir_value v) {
  return layer_is_widened(c, ir_at(c->graph, v)->layer);
}

static bool match_member(const merger *m, ir_value v, member *found) {
  const ir_graph *g = m->c->graph;
  const ir_node *node = ir_at(g, v);
  *found = (member){.value = v, .result = v};
  if (!match_weighted_product(g, v, &found->product) || (node->op == IR_CONV && node->conv.groups != 1) ||
      node->shape.dims[found->product.result_axis] % CHANNEL_MULTIPLE)
    return false;
  ir_value x, bias;
  if (m->uses[v] == 1 && match_constant(g, m->reader[v], IR_ADD, &x, &bias) &&
      match_per_channel(g, bias, &node->shape, found->product.result_axis)) {
    found->bias = bias;
    found->result = m->reader[v];
  }
  return !is_widened(m->c, v) && !is_widened(m->c, found->result) && !has_store_to_lose(m, found->result);
}

static void join_group(merger *m, const member *found) {
  hash128 key = sibling_key(m->c->graph, found->value, &found->product);
  group *joined = (group *)hash_table_get(&m->open, key);
  if (!joined || joined->count == MAX_MEMBERS) {
    joined = ARENA_NEW(&m->c->scratch, group, 1);
    hash_table_set(&m->open, key, (uintptr_t)joined);
  }
  joined->members[joined->count++] = *found;
  m->group_of[found->value] = m->group_of[found->result] = joined;
}

// `first` is the group's first product, on its rewritten operand.
static ir_value build_merged(ir_graph *g, const group *merging, ir_value first) {
  const ir_node *node = ir_at(g, first);
  weighted_product axes = merging->members[0].product;
  ir_value weights[MAX_MEMBERS], biases[MAX_MEMBERS];
  bool has_bias = false;
  for (int i = 0; i < merging->count; i++) {
    const member *part = &merging->members[i];
    weights[i] = part->product.weights;
    // Adding -0 changes nothing, not even the sign of a zero.
    ir_value bias = part->bias != IR_NONE ? part->bias : ir_number(g, node->type, -0.0);
    biases[i] = ir_broadcast(g, ir_reshape(g, bias, SHAPE(ir_elements(g, bias))),
                             SHAPE(ir_dim(g, part->value, axes.result_axis)));
    has_bias |= part->bias != IR_NONE;
  }
  ir_value all = ir_concat(g, weights, (size_t)merging->count, axes.weight_axis);
  ir_value y = node->op == IR_CONV ? ir_conv(g, node->operands[0], all, &node->conv)
                                   : ir_matmul(g, node->operands[0], all);
  if (!has_bias) return y;
  return ir_add(
      g, y, ir_along(g, ir_concat(g, biases, (size_t)merging->count, 0), axes.result_axis, node->shape.rank));
}

static ir_value slice_of_merged(rewriter *r, ir_value v) {
  ir_graph *g = r->graph;
  group *merging = ((merger *)r->context)->group_of[r->original];
  if (!merging || merging->count < 2) return IR_NONE;
  if (r->original == merging->members[0].value) merging->merged = build_merged(g, merging, v);
  int axis = merging->members[0].product.result_axis;
  int64_t start = 0;
  for (int i = 0; i < merging->count; i++) {
    int64_t channels = ir_dim(g, merging->members[i].value, axis);
    if (merging->members[i].result == r->original)
      return ir_narrow(g, merging->merged, axis, start, channels);
    start += channels;
  }
  return IR_NONE;
}

tn_status merge_products(compilation *c) {
  size_t count = c->graph->nodes.count;
  merger m = {.c = c,
              .uses = ir_count_uses(c->graph, &c->scratch),
              .reader = ARENA_NEW(&c->scratch, ir_value, count),
              .group_of = ARENA_NEW(&c->scratch, group *, count),
              .open = {.memory = &c->scratch}};
  find_readers(&m);
  member found;
  for (ir_value v = 1; v < count; v++)
    if (m.uses[v] && match_member(&m, v, &found)) join_group(&m, &found);
  return rewrite_graph(c, slice_of_merged, &m);
}
