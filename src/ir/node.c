#include "ir/node.h"

#include <inttypes.h>
#include <string.h>

#include "base/limit.h"
#include "base/number.h"
#include "base/type.h"

bool node_check_operands(ir_graph *g, const ir_value *operands, size_t count) {
  for (size_t i = 0; i < count; i++)
    if (operands[i] == IR_NONE || operands[i] >= g->nodes.count)
      ir_fail(g, TN_ERROR_MODEL, "an operand is missing");
    else if (!ir_scope_within(g, g->current_scope, ir_at(g, operands[i])->scope))
      ir_fail(g, TN_ERROR_MODEL,
              "a value of layer \"%s\" is used outside its block. Make it a result of the block.",
              g->layers.items[ir_at(g, operands[i])->layer].name);
  return g->status == TN_OK;
}

bool node_check_shape(ir_graph *g, const tn_shape *shape) {
  if (g->status != TN_OK) return false;
  if (shape->rank < 0) return ir_fail(g, TN_ERROR_MODEL, "a tensor has rank %d", shape->rank);
  // A lower limit is for the model's own tensors: a lowering may add axes.
  if (shape->rank > TN_MAX_RANK) g->status = limit_check(LIMIT_RANK, (uint64_t)shape->rank, "a tensor has");
  for (int axis = 0; axis < shape->rank && g->status == TN_OK; axis++)
    if (shape->dims[axis] < 0)
      ir_fail(g, TN_ERROR_MODEL, "the shape %s has a negative dimension", shape_describe(shape).chars);
  if (g->status == TN_OK && shape_widest_span(shape) > limit_value(LIMIT_ELEMENTS))
    g->status = fail_context(limit_check(LIMIT_ELEMENTS, shape_widest_span(shape), "it spans"),
                             "the shape %s", shape_describe(shape).chars);
  return g->status == TN_OK;
}

bool node_check_type(ir_graph *g, const char *what, tn_type type, uint32_t allowed) {
  if ((unsigned)type >= TYPE_COUNT || !(allowed >> type & 1))
    ir_fail(g, TN_ERROR_MODEL, "%s can't take the type %s", what, tn_type_name(type));
  return g->status == TN_OK;
}

bool node_check_same_type(ir_graph *g, const char *what, ir_value a, ir_value b) {
  if (ir_type(g, a) != ir_type(g, b))
    ir_fail(g, TN_ERROR_MODEL, "%s needs operands of one type, but has %s and %s", what,
            tn_type_name(ir_type(g, a)), tn_type_name(ir_type(g, b)));
  return g->status == TN_OK;
}

bool node_check_indices(ir_graph *g, const char *what, ir_value indices) {
  tn_type type = ir_type(g, indices);
  if (type != TN_TYPE_I32 && type != TN_TYPE_I64)
    ir_fail(g, TN_ERROR_MODEL, "%s needs int32 or int64 indices, but has %s", what, tn_type_name(type));
  return g->status == TN_OK;
}

bool node_check_axes(ir_graph *g, ir_axes axes, const tn_shape *shape) {
  if (axes & ~node_first_axes(shape->rank))
    ir_fail(g, TN_ERROR_MODEL, "an axis is out of range for the shape %s", shape_describe(shape).chars);
  return g->status == TN_OK;
}

bool node_check_amount(ir_graph *g, const char *what, int64_t amount) {
  if (amount < -IR_MAX_ELEMENTS || amount > IR_MAX_ELEMENTS)
    ir_fail(g, TN_ERROR_UNSUPPORTED, "%s of %" PRId64 " is past the limit of 2^48", what, amount);
  return g->status == TN_OK;
}

ir_value node_mismatch(ir_graph *g, const char *what, ir_value a, ir_value b, const char *why) {
  return ir_fail(g, TN_ERROR_MODEL, "%s can't take %s with %s: %s", what,
                 shape_describe(ir_shape(g, a)).chars, shape_describe(ir_shape(g, b)).chars, why);
}

ir_value node_with_rank(ir_graph *g, ir_value x, int rank) {
  const tn_shape *from = ir_shape(g, x);
  int added = rank - from->rank;
  if (added <= 0) return x;
  tn_shape shape = {.rank = rank};
  for (int axis = 0; axis < rank; axis++) shape.dims[axis] = axis < added ? 1 : from->dims[axis - added];
  return ir_reshape(g, x, &shape);
}

bool node_broadcast_axes(tn_shape *shape, const tn_shape *other, ir_axes axes) {
  for (int axis = 0; axis < shape->rank; axis++) {
    if (!(axes >> axis & 1) || other->dims[axis] == 1) continue;
    if (shape->dims[axis] != 1 && shape->dims[axis] != other->dims[axis]) return false;
    shape->dims[axis] = other->dims[axis];
  }
  return true;
}

static int64_t bits_of(double number) {
  int64_t bits;
  memcpy(&bits, &number, sizeof bits);
  return bits;
}

static int append(int64_t *numbers, int count, const int64_t *more, size_t more_count) {
  memcpy(numbers + count, more, more_count * sizeof *more);
  return count + (int)more_count;
}

#define APPEND(...) \
  (count =          \
       append(numbers, count, (int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)))

static int attributes_of_axis(const ir_node *n, int axis, int64_t *numbers, int count) {
  const ir_conv_attributes *conv = &n->conv;
  int spatial = axis - 2;
  if (n->op == IR_TRANSPOSE) APPEND(n->order[axis]);
  if (n->op == IR_SLICE) APPEND(n->slice.start[axis], n->slice.step[axis]);
  if (n->op == IR_PAD) APPEND(n->pad.edge == IR_EDGE_MASK ? n->pad.extents.of[axis] : n->pad.before[axis]);
  if (n->op == IR_STENCIL)
    APPEND(n->stencil.window[axis], n->stencil.stride[axis], n->stencil.dilation[axis]);
  if (n->op == IR_CONV && spatial >= 0)
    APPEND(conv->stride[spatial], conv->dilation[spatial], conv->before[spatial], conv->after[spatial]);
  return count;
}

int node_attributes(const ir_node *node, int64_t numbers[NODE_MAX_ATTRIBUTES]) {
  int count = 0;
  switch (node->op) {
  case IR_INPUT: APPEND(node->input); break;
  case IR_VARIABLE: APPEND((int64_t)node->variable); break;
  case IR_PARAMETER:
  case IR_RESULT: APPEND(node->result); break;
  case IR_MAP: APPEND(node->scalar); break;
  case IR_PAD: APPEND(node->pad.edge); break;
  case IR_CONCAT:
  case IR_GATHER: APPEND(node->axis); break;
  case IR_UNFOLD: APPEND(node->unfold.axis, node->unfold.stride, node->unfold.dilation); break;
  case IR_CONV: APPEND(node->conv.groups); break;
  case IR_STENCIL: APPEND(node->stencil.combine); break;
  case IR_REDUCE: APPEND(node->reduce.combine, node->reduce.axes); break;
  case IR_MOMENTS: APPEND(node->reduce.axes); break;
  case IR_SOFTMAX: APPEND(node->softmax.axis, node->softmax.logarithm); break;
  case IR_NORMALIZE:
    APPEND(node->normalize.axes, node->normalize.centre, node->normalize.is_folded,
           bits_of(node->normalize.epsilon));
    break;
  case IR_ATTENTION: APPEND(bits_of(node->attention.scale), node->attention.rules); break;
  case IR_SCAN: APPEND(node->scan.axis, node->scan.combine); break;
  case IR_SCATTER: APPEND(node->scatter.axis, node->scatter.combine, node->scatter.is_unordered); break;
  case IR_SORT: APPEND(node->sort.axis, node->sort.descending); break;
  case IR_SUPPRESS: APPEND(node->suppress.most, node->suppress.strikers); break;
  default: break;
  }
  for (int axis = 0; axis < node->shape.rank; axis++) count = attributes_of_axis(node, axis, numbers, count);
  return count;
}

hash128 node_key(const ir_graph *g, const ir_node *node) {
  int64_t numbers[NODE_MAX_ATTRIBUTES + 4 + TN_MAX_RANK + 2 * IR_MAX_OPERANDS];
  int count = 0;
  APPEND(node->op, node->type, node->shape.rank, node->operand_count);
  count = append(numbers, count, node->shape.dims, (size_t)node->shape.rank);
  for (int i = 0; i < node->operand_count; i++) {
    hash128 key = ir_at(g, node->operands[i])->key;
    APPEND((int64_t)key.low, (int64_t)key.high);
  }
  count += node_attributes(node, numbers + count);
  return hash_bytes((hash128){0}, numbers, (size_t)count * sizeof *numbers);
}

ir_value node_share(ir_graph *g, const ir_node *node) {
  ir_value v = (ir_value)hash_table_get(&g->by_key, node->key);
  if (v != IR_NONE) return v;
  if (g->nodes.count >= INT32_MAX) return ir_fail(g, TN_ERROR_UNSUPPORTED, "the graph has too many nodes");
  ir_node *kept = arena_copy(g->memory, node, sizeof *node);
  kept->layer = g->current_layer;
  for (int axis = kept->shape.rank; axis < TN_MAX_RANK; axis++) kept->shape.dims[axis] = 0;
  v = (ir_value)g->nodes.count;
  ARRAY_PUSH(g->memory, g->nodes, kept);
  hash_table_set(&g->by_key, kept->key, v);
  return v;
}

static hash128 key_in_scope(hash128 key, ir_scope scope) {
  return scope ? hash_bytes(key, &scope, sizeof scope) : key;
}

ir_value node_share_in_scope(ir_graph *g, ir_node *node) {
  ir_scope outermost = 0; // that sees every operand
  for (int i = 0; i < node->operand_count; i++)
    if (ir_at(g, node->operands[i])->scope > outermost) outermost = ir_at(g, node->operands[i])->scope;
  ir_scope scope = node->is_constant || node->operand_count == 0 ? 0 : g->current_scope;
  bool stays = ir_can_fault(node) || ir_is_block(node->op);
  while (!stays && scope > outermost && g->scopes.items[scope].is_loop) scope = g->scopes.items[scope].parent;
  for (ir_scope outer = scope; outer > outermost;) {
    outer = g->scopes.items[outer].parent;
    ir_value v = (ir_value)hash_table_get(&g->by_key, key_in_scope(node->key, outer));
    if (v != IR_NONE) return v;
  }
  node->scope = scope;
  node->key = key_in_scope(node->key, scope);
  return node_share(g, node);
}

ir_value node_add_unshared(ir_graph *g, ir_node *node) {
  node->key = hash_bytes(node_key(g, node), &g->nodes.count, sizeof g->nodes.count);
  return node_share(g, node);
}

ir_value node_add(ir_graph *g, const ir_node *node) {
  if (!node_check_shape(g, &node->shape)) return IR_NONE;
  if (shape_elements(&node->shape) == 0) return ir_constant(g, node->type, &node->shape, NULL);
  ir_node keyed = *node;
  keyed.key = node_key(g, node);
  keyed.is_constant = node->op != IR_SEED;
  for (int i = 0; i < node->operand_count; i++) keyed.is_constant &= ir_at(g, node->operands[i])->is_constant;
  return node_share_in_scope(g, &keyed);
}
