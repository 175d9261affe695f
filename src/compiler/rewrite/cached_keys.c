// How a decoder's attention reads its cache.
#include "compiler/rewrite/rewrite.h"

#include <math.h>

// Up to here, walking all the keys costs less than the search for the last.
#define SHORT_CACHE 256

// The scatter that puts one key into `v`, or NULL.
static const ir_node *match_append(const ir_graph *g, ir_value v) {
  const ir_node *node = ir_at(g, ir_skip_reshape(g, v));
  bool appends = node->op == IR_SCATTER && node->scatter.combine == IR_COMBINE_REPLACE &&
                 ir_elements(g, node->operands[1]) == 1 &&
                 node->shape.dims[node->scatter.axis] == ir_dim(g, v, -2) &&
                 shape_span(&node->shape, node->scatter.axis + 1, node->shape.rank) == ir_dim(g, v, -1);
  return appends ? node : NULL;
}

static ir_value scalar_place(ir_graph *g, const ir_node *append) {
  return ir_cast(g, ir_reshape(g, append->operands[1], SCALAR_SHAPE), TN_TYPE_I64);
}

static ir_value old_and_fresh(ir_graph *g, ir_value v, const ir_node *append) {
  tn_shape one = *ir_shape(g, v);
  one.dims[one.rank - 2] = 1;
  ir_value parts[] = {ir_reshape(g, append->operands[0], ir_shape(g, v)),
                      ir_reshape(g, append->operands[2], &one)};
  return ir_concat(g, parts, 2, -2);
}

// A token's attention would wait for the step that writes its key and value into the cache. So it reads the
// cache as it was, with that place hidden, and takes the two as one more key. They are written beside a later
// step.
static ir_value take_fresh_key(ir_graph *g, const ir_node *node) {
  const ir_value *x = node->operands;
  const ir_node *keys = match_append(g, x[1]), *values = match_append(g, x[2]);
  int64_t count = ir_dim(g, x[1], -2);
  if (!keys || !values || scalar_place(g, keys) != scalar_place(g, values) || ir_dim(g, x[3], -1) != count)
    return IR_NONE;
  ir_value place = scalar_place(g, keys), own = ir_iota(g, count);
  ir_value is_stale =
      ir_binary(g, IR_OR, ir_equal(g, own, place), ir_equal(g, own, with_integer(g, IR_ADD, place, count)));
  ir_value biases[] = {ir_select(g, is_stale, ir_number_like(g, x[3], -INFINITY), x[3]),
                       ir_gather(g, x[3], place, -1)};
  return ir_attention(g, x[0], old_and_fresh(g, x[1], keys), old_and_fresh(g, x[2], values),
                      ir_concat(g, biases, 2, -1), node->attention.scale, node->attention.rules);
}

// A prompt's attention stops after the last key that a query sees. Layers with one bias share that search.
static ir_value stop_at_last_key(ir_graph *g, ir_value v) {
  ir_value bias = ir_at(g, v)->operands[3];
  int64_t count = ir_dim(g, bias, -1);
  int rank = ir_rank(g, bias);
  if (count <= SHORT_CACHE) return IR_NONE;
  ir_value ends =
      ir_select(g, ir_equal(g, bias, ir_number_like(g, bias, -INFINITY)), ir_integer(g, TN_TYPE_I32, 0),
                with_integer(g, IR_ADD, count_along(g, TN_TYPE_I32, count, rank - 1, rank), 1));
  ir_axes keys = (ir_axes)1 << (rank - 1);
  ends = ir_reduce(g, ir_reduce(g, ends, IR_COMBINE_MAX, keys), IR_COMBINE_MAX, keys - 1);
  return ir_attention_up_to(g, v, ends);
}

static ir_value read_cache(rewriter *r, ir_value v) {
  const ir_node *node = ir_at(r->graph, v);
  if (node->op != IR_ATTENTION || node->operand_count < 4) return IR_NONE;
  return runs_as_few_rows(r->c, node) ? take_fresh_key(r->graph, node) : stop_at_last_key(r->graph, v);
}

tn_status pass_cached_keys(compilation *c) {
  return c->on_device && c->options->is_decoder ? rewrite_graph(c, read_cache, NULL) : TN_OK;
}
