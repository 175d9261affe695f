// Inputs, outputs, constants and maps.
#include "base/type.h"
#include "ir/node.h"

// Up to this size, borrowed constants of equal content are one value.
#define SMALL_CONSTANT_BYTES 256

ir_value ir_input(ir_graph *g, const char *name, tn_type type, const tn_shape *shape) {
  if (!node_check_type(g, "an input", type, IR_ANY_TYPE) || !node_check_shape(g, shape)) return IR_NONE;
  ir_node node = {.op = IR_INPUT, .type = type, .shape = *shape, .input = (uint32_t)g->inputs.count};
  node.key = node_key(g, &node);
  ir_port port = {arena_string(g->memory, name), node_share(g, &node)};
  ARRAY_PUSH(g->memory, g->inputs, port);
  return port.value;
}

void ir_output(ir_graph *g, const char *name, ir_value v) {
  if (!NODE_OPERANDS_OK(g, v)) return;
  ir_port port = {arena_string(g->memory, name), v};
  ARRAY_PUSH(g->memory, g->outputs, port);
}

static ir_value add_constant(ir_graph *g, tn_type type, const tn_shape *shape, const void *data,
                             bool borrow) {
  static const int64_t nothing = 0;
  if (!node_check_type(g, "a constant", type, IR_ANY_TYPE) || !node_check_shape(g, shape)) return IR_NONE;
  size_t bytes = (size_t)shape_elements(shape) * tn_type_size(type);
  if (bytes == 0) data = &nothing;
  ir_node node = {.op = IR_CONSTANT, .type = type, .shape = *shape, .is_constant = true, .data = data};
  // An address is shorter than any content that it stands for, so the two kinds of key never meet.
  node.key = borrow && bytes > SMALL_CONSTANT_BYTES
                 ? hash_bytes(node_key(g, &node), (const void *)&data, sizeof data)
                 : hash_bytes(node_key(g, &node), data, bytes);
  if (!borrow && bytes && !hash_table_get(&g->by_key, node.key))
    node.data = arena_copy(g->memory, data, bytes);
  return node_share(g, &node);
}

ir_value ir_constant(ir_graph *g, tn_type type, const tn_shape *shape, const void *data) {
  return add_constant(g, type, shape, data, false);
}

ir_value ir_constant_borrowed(ir_graph *g, tn_type type, const tn_shape *shape, const void *data) {
  return add_constant(g, type, shape, data, true);
}

static ir_value converted_scalar(ir_graph *g, tn_type type, tn_type from_type, const void *from) {
  if (!node_check_type(g, "a constant", type, IR_ANY_TYPE)) return IR_NONE;
  void *element = arena_alloc(g->memory, 1, sizeof(int64_t));
  type_convert(type, element, from_type, from, 1);
  return add_constant(g, type, SCALAR_SHAPE, element, true);
}

ir_value ir_number(ir_graph *g, tn_type type, double number) {
  return converted_scalar(g, type, TN_TYPE_F64, &number);
}

ir_value ir_integer(ir_graph *g, tn_type type, int64_t number) {
  return converted_scalar(g, type, TN_TYPE_I64, &number);
}

ir_value ir_number_like(ir_graph *g, ir_value x, double number) {
  return ir_number(g, ir_type(g, x), number);
}

ir_value ir_iota(ir_graph *g, int64_t count) {
  return node_add(g, &(ir_node){.op = IR_IOTA, .type = TN_TYPE_I64, .shape = {1, {count}}});
}

// The shape to which a map's operands broadcast. They have one rank.
static tn_shape map_shape(ir_graph *g, const ir_node *map) {
  tn_shape shape = *ir_shape(g, map->operands[0]);
  for (int i = 1; i < map->operand_count; i++) {
    const tn_shape before = shape, *other = ir_shape(g, map->operands[i]);
    if (!node_broadcast_axes(&shape, other, ~(ir_axes)0))
      ir_fail(g, TN_ERROR_MODEL, "%s can't take %s with %s: they don't broadcast", ir_node_name(map),
              shape_describe(&before).chars, shape_describe(other).chars);
  }
  return shape;
}

// A map reads the operand of a broadcast, and what is left of the broadcast follows it.
static ir_value add_map(ir_graph *g, ir_scalar scalar, tn_type type, const ir_value *operands, int count) {
  ir_node node = {.op = IR_MAP, .type = type, .operand_count = count, .scalar = scalar};
  int rank = 0;
  for (int i = 0; i < count; i++)
    if (ir_rank(g, operands[i]) > rank) rank = ir_rank(g, operands[i]);
  for (int i = 0; i < count; i++) node.operands[i] = node_with_rank(g, operands[i], rank);
  if (g->status != TN_OK) return IR_NONE;
  tn_shape whole = map_shape(g, &node);
  for (int i = 0; i < count && scalar != IR_COPY; i++) {
    const ir_node *operand = ir_at(g, node.operands[i]);
    if (operand->op == IR_BROADCAST) node.operands[i] = operand->operands[0];
  }
  node.shape = map_shape(g, &node);
  return ir_broadcast(g, node_add(g, &node), &whole);
}

static const ir_scalar_info *check_scalar(ir_graph *g, ir_scalar scalar, int arity, ir_value x) {
  bool needs_type = scalar == IR_CAST || scalar == IR_BITCAST;
  if ((unsigned)scalar >= IR_SCALAR_COUNT || ir_scalar_describe(scalar)->arity != arity || needs_type) {
    ir_fail(g, TN_ERROR_ARGUMENT, "operation %d is not a map of %d operands", (int)scalar, arity);
    return NULL;
  }
  const ir_scalar_info *info = ir_scalar_describe(scalar);
  return node_check_type(g, info->name, ir_type(g, x), info->types) ? info : NULL;
}

static bool check_condition(ir_graph *g, ir_value condition) {
  return node_check_type(g, "a condition", ir_type(g, condition), 1U << TN_TYPE_BOOL);
}

ir_value ir_unary(ir_graph *g, ir_scalar scalar, ir_value x) {
  const ir_scalar_info *info = NODE_OPERANDS_OK(g, x) ? check_scalar(g, scalar, 1, x) : NULL;
  if (!info) return IR_NONE;
  if (scalar == IR_DETACH && ir_at(g, x)->is_constant) return x; // so no unit ever sees one
  return add_map(g, scalar, info->gives_bool ? TN_TYPE_BOOL : ir_type(g, x), &x, 1);
}

ir_value ir_binary(ir_graph *g, ir_scalar scalar, ir_value x, ir_value y) {
  const ir_scalar_info *info = NODE_OPERANDS_OK(g, x, y) ? check_scalar(g, scalar, 2, x) : NULL;
  if (!info) return IR_NONE;
  if (scalar == IR_CHECK ? !check_condition(g, y) : !node_check_same_type(g, info->name, x, y))
    return IR_NONE;
  return add_map(g, scalar, info->gives_bool ? TN_TYPE_BOOL : ir_type(g, x), (ir_value[]){x, y}, 2);
}

ir_value ir_select(ir_graph *g, ir_value condition, ir_value x, ir_value y) {
  if (!NODE_OPERANDS_OK(g, condition, x, y) || !check_condition(g, condition) ||
      !node_check_same_type(g, "select", x, y))
    return IR_NONE;
  return add_map(g, IR_SELECT, ir_type(g, x), (ir_value[]){condition, x, y}, 3);
}

ir_value ir_cast(ir_graph *g, ir_value x, tn_type type) {
  if (!NODE_OPERANDS_OK(g, x) || !node_check_type(g, "cast", type, IR_ANY_TYPE)) return IR_NONE;
  return type == ir_type(g, x) ? x : add_map(g, IR_CAST, type, &x, 1);
}

ir_value ir_bitcast(ir_graph *g, ir_value x, tn_type type) {
  if (!NODE_OPERANDS_OK(g, x)) return IR_NONE;
  if (type == ir_type(g, x)) return x;
  if (!node_check_type(g, "bitcast", type, IR_NUMBERS)) return IR_NONE; // not every byte is a bool
  if (tn_type_size(type) != tn_type_size(ir_type(g, x)))
    return ir_fail(g, TN_ERROR_MODEL, "bitcast needs types of one size, but has %s and %s",
                   tn_type_name(ir_type(g, x)), tn_type_name(type));
  return add_map(g, IR_BITCAST, type, &x, 1);
}

ir_value ir_isolate(ir_graph *g, ir_value x) {
  if (!NODE_OPERANDS_OK(g, x)) return IR_NONE;
  ir_node node = {.op = IR_MAP,
                  .type = ir_type(g, x),
                  .shape = *ir_shape(g, x),
                  .operand_count = 1,
                  .operands = {x},
                  .scope = g->current_scope,
                  .scalar = IR_COPY,
                  .is_isolated = true};
  return node_add_unshared(g, &node);
}
