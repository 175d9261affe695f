// What a product computes as it loads, although it reads each element many times. Packed weights would take
// too much memory otherwise. And a normalisation, a small depthwise convolution or a scale for each channel
// costs more as a step ahead of it than as work for each of its workgroups.
#include "compiler/planning/fusion.h"
#include "compiler/rewrite/rewrite.h"
#include "ir/analysis/packed.h"
#include "ir/shape.h"
#include "plan/traits.h"

// Between a normalisation and its products: a gain and a shift, and the casts and reshapes among them.
#define MOST_LINKS 8
#define MOST_TABLES 2

#define MOST_CHANNEL_MAPS 3
// A larger product loses more by waiting for each of its loads than a step costs.
#define MOST_MAPPED_FLOPS (1 << 27)

#define MOST_TAPS 9
#define MOST_CHANNELS 256
#define MOST_DEPTHWISE_ELEMENTS (1 << 19)
#define VECTOR_CHANNELS 8

// Enough for a rotation.
#define MOST_SMALL_NODES 24

static bool is_free(const fusion *f, ir_value v) { return f->values[v].needed && !f->values[v].stored; }

static void mark_unpacking(fusion *f, ir_value v) {
  const ir_node *node = ir_at(f->graph, v);
  if (node->is_constant || f->values[v].is_in_load) return;
  f->values[v].is_in_load = true;
  for (int i = 0; i < node->operand_count; i++) mark_unpacking(f, node->operands[i]);
}

static bool is_row_product(const fusion *f, const ir_node *node) {
  return node->op == IR_MATMUL && runs_as_few_rows(f->compilation, node);
}

// True if nothing reads `v` but such products, through maps with constants that leave its rows in place.
static bool ends_in_row_products(const fusion *f, ir_value v, int links, int tables) {
  const ir_graph *g = f->graph;
  if (!is_free(f, v) || links < 0 || tables < 0) return false;
  const plan_values *users = &f->values[v].users;
  for (size_t i = 0; i < users->count; i++) {
    ir_value user = users->items[i];
    const ir_node *node = ir_at(g, user);
    // A loop's shader has no such kernel.
    if (node->scope != 0) return false;
    if (is_row_product(f, node)) continue;
    if ((node->op != IR_MAP && node->op != IR_RESHAPE) || ir_elements(g, user) != ir_elements(g, v) ||
        ir_dim(g, user, -1) != ir_dim(g, v, -1))
      return false;
    int constants = 0;
    for (int k = 0; k < node->operand_count; k++) constants += ir_at(g, node->operands[k])->is_constant;
    if (constants + 1 != node->operand_count || !ends_in_row_products(f, user, links - 1, tables - constants))
      return false;
  }
  return true;
}

static void mark_up_to_products(fusion *f, ir_value v) {
  if (ir_at(f->graph, v)->op == IR_MATMUL) return;
  f->values[v].is_in_load = true;
  for (size_t i = 0; i < f->values[v].users.count; i++) mark_up_to_products(f, f->values[v].users.items[i]);
}

static bool normalises_rows(const ir_node *node) {
  return node->op == IR_NORMALIZE && node->normalize.axes == (ir_axes)1 << (node->shape.rank - 1) &&
         node->type != TN_TYPE_F64;
}

// Its products take the rows as they are, so fp16 must hold those.
static void fuse_folded_norm(fusion *f, ir_value v) {
  const compilation *c = f->compilation;
  ir_value x = ir_skip_reordering(f->graph, ir_at(f->graph, v)->operands[0]);
  bool fuses = c->is_half[x] && !f->values[x].stored;
  for (size_t i = 0; i < f->values[v].users.count; i++)
    fuses &= c->factors[f->values[v].users.items[i]] == FACTORS_HALF;
  f->values[v].is_in_load = fuses;
}

static bool is_pointwise(const fusion *f, ir_value v) {
  const ir_node *node = ir_at(f->graph, v);
  return node_is_pointwise(f->graph, node) && node->scope == 0 && f->compilation->factors[v] == FACTORS_HALF;
}

// It gains only while each thread of the product computes one vector. A tile's depth is a power of two.
static bool is_small_depthwise(const ir_graph *g, const ir_node *conv) {
  const ir_node *weights = ir_at(g, conv->operands[1]);
  int64_t channels = conv->shape.dims[1], depth = VECTOR_CHANNELS;
  if (!conv_is_depthwise(g, conv) || channels % VECTOR_CHANNELS || channels > MOST_CHANNELS) return false;
  while (depth < channels) depth *= 2;
  return conv->scope == 0 && weights->is_constant &&
         shape_span(&weights->shape, 2, conv->shape.rank) <= MOST_TAPS &&
         shape_elements(&conv->shape) / channels <= MOST_DEPTHWISE_ELEMENTS / depth;
}

// With its bias and its activation, if only a pointwise convolution reads those.
static void fuse_depthwise(fusion *f, ir_value v) {
  const ir_graph *g = f->graph;
  const ir_node *conv = ir_at(g, v);
  ir_value chain[MOST_LINKS] = {v};
  for (int count = 1, tables = 0; count < MOST_LINKS && tables <= MOST_TABLES; count++) {
    ir_value last = chain[count - 1];
    const plan_values *users = &f->values[last].users;
    if (!is_free(f, last) || users->count != 1) return;
    const ir_node *node = ir_at(g, chain[count] = users->items[0]);
    if (is_pointwise(f, chain[count]) && node->shape.dims[1] <= MOST_CHANNELS) {
      for (int i = 0; i < count; i++) f->values[chain[i]].is_in_load = true;
      return;
    }
    if (node->op != IR_MAP || !shape_equal(&node->shape, &conv->shape)) return;
    for (int i = 0; i < node->operand_count; i++) {
      if (node->operands[i] != last && !ir_at(g, node->operands[i])->is_constant) return;
      tables += node->operands[i] != last && ir_elements(g, node->operands[i]) > 1;
    }
  }
}

// The operand to which a map only applies a number for each channel, or IR_NONE.
static ir_value scaled_operand(const ir_graph *g, const ir_node *node) {
  if (node->op != IR_MAP || (node->scalar != IR_MUL && node->scalar != IR_ADD && node->scalar != IR_MAX))
    return IR_NONE;
  for (int i = 0; i < 2; i++)
    if (shape_equal(ir_shape(g, node->operands[i]), &node->shape) &&
        shape_span(&node->shape, 2, node->shape.rank) > 1 &&
        shape_span(ir_shape(g, node->operands[!i]), 2, node->shape.rank) == 1)
      return node->operands[i];
  return IR_NONE;
}

// Such maps, as of a gate or a pre-activation, can't join the store of an image that has other readers too.
static void fuse_channel_maps(fusion *f, ir_value conv) {
  const ir_graph *g = f->graph;
  ir_value chain[MOST_CHANNEL_MAPS], v = ir_at(g, conv)->operands[0];
  int count = 0, tables = 0;
  for (; f->values[v].users.count == 1; count++) {
    const ir_node *node = ir_at(g, v);
    ir_value x = scaled_operand(g, node);
    if (count == MOST_CHANNEL_MAPS || !is_free(f, v) || !x) return;
    tables += ir_elements(g, node->operands[node->operands[0] == x]) > 1;
    chain[count] = v;
    v = x;
  }
  if (tables > MOST_TABLES || (ir_at(g, v)->op != IR_MAP && !ir_is_anchor(ir_at(g, v)->op)) || !count) return;
  f->values[v].stored = true;
  for (int i = 0; i < count; i++) f->values[chain[i]].is_in_load = true;
}

void fuse_into_products(fusion *f) {
  const ir_graph *g = f->graph;
  const compile_options *options = f->compilation->options;
  // These are measured only where the lanes are known.
  bool eases_pointwise =
      !options->no_fusion && options->target.matrix_fragments.side && halves_go_to_matrix(f->compilation);
  for (ir_value v = 1; v < g->nodes.count; v++) {
    const ir_node *node = ir_at(g, v);
    if (!f->values[v].needed || node->is_constant) continue;
    if (node->op == IR_MATMUL && packed_weights_are_kept(g, node->operands[1], &(packed_weights){0}))
      mark_unpacking(f, node->operands[1]);
    if (node->op == IR_NORMALIZE && node->normalize.is_folded) fuse_folded_norm(f, v);
    if (node->op == IR_CONV && eases_pointwise && is_small_depthwise(g, node)) fuse_depthwise(f, v);
    if (eases_pointwise && is_pointwise(f, v) && node_flops(g, v) <= MOST_MAPPED_FLOPS)
      fuse_channel_maps(f, v);
    if (options->no_fusion || !normalises_rows(node) || !ends_in_row_products(f, v, MOST_LINKS, MOST_TABLES))
      continue;
    mark_up_to_products(f, v);
    // So the load has few reads.
    ir_value x = ir_skip_reshape(g, node->operands[0]);
    f->values[match_float_cast(g, x) ? ir_at(g, x)->operands[0] : x].stored = true;
  }
}

int fuse_extra_reads(const fusion *f, const ir_node *anchor) {
  if (!node_is_product(f->graph, anchor)) return 0;
  return f->values[anchor->operands[0]].is_in_load * (MOST_TABLES + 1) +
         f->values[anchor->operands[1]].is_in_load * 2;
}

// What is broadcast to it, such as a token's angles, serves other layers too.
static void mark_small(fusion *f, ir_value v, int *nodes_left) {
  const ir_node *node = ir_at(f->graph, v);
  fusion_value *value = &f->values[v];
  if (!is_free(f, v) || value->is_small || node->is_constant || node->op == IR_GATHER || --*nodes_left < 0)
    return;
  value->is_small = true;
  for (int i = 0; i < node->operand_count; i++)
    if (node->op != IR_MAP || ir_elements(f->graph, node->operands[i]) == ir_elements(f->graph, v))
      mark_small(f, node->operands[i], nodes_left);
}

void fuse_into_attention(fusion *f) {
  const ir_graph *g = f->graph;
  for (ir_value v = 1; v < g->nodes.count && !f->compilation->options->no_fusion; v++) {
    const ir_node *node = ir_at(g, v);
    if (!f->values[v].needed || node->op != IR_ATTENTION || !runs_as_few_rows(f->compilation, node) ||
        !ends_in_fresh_key(g, node->operands[1]))
      continue;
    for (int i = 0; i < 3; i++) {
      ir_value x = node->operands[i];
      if (i > 0 && !ends_in_fresh_key(g, x)) continue;
      mark_small(f, i ? ir_at(g, x)->operands[1] : x, &(int){MOST_SMALL_NODES});
    }
  }
}
