#include "ir/graph.h"

#include <stdarg.h>
#include <stdio.h>

#include "ir/shape.h"

ir_graph *ir_graph_create(arena *memory, ir_folder folder) {
  static const float zero = 0;
  ir_graph *g = ARENA_NEW(memory, ir_graph, 1);
  *g = (ir_graph){.memory = memory, .folder = folder, .by_key = {.memory = memory}};
  ir_node *none = ARENA_NEW(memory, ir_node, 1);
  *none = (ir_node){.op = IR_CONSTANT, .type = TN_TYPE_F32, .is_constant = true, .data = &zero};
  ARRAY_PUSH(memory, g->nodes, none);
  ARRAY_PUSH(memory, g->scopes, (ir_scope_info){0});
  ir_begin_layer(g, "graph", "Graph"); // for the nodes that come before any layer
  return g;
}

void ir_begin_layer(ir_graph *g, const char *name, const char *kind) {
  ir_layer layer = {.kind = arena_string(g->memory, kind), .place = (uint32_t)g->layers.count};
  layer.name = name && *name ? arena_string(g->memory, name)
                             : arena_format(g->memory, "%s_%zu", kind, g->layers.count);
  g->current_layer = (uint32_t)g->layers.count;
  ARRAY_PUSH(g->memory, g->layers, layer);
}

ir_value ir_fail(ir_graph *g, tn_status status, const char *format, ...) {
  if (g->status != TN_OK) return IR_NONE;
  char message[2048];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  g->status = fail(status, "%s", message);
  return IR_NONE;
}

int64_t ir_dim(const ir_graph *g, ir_value v, int axis) {
  const tn_shape *shape = ir_shape(g, v);
  if (axis < 0) axis += shape->rank;
  return axis >= 0 && axis < shape->rank ? shape->dims[axis] : 1;
}

int64_t ir_elements(const ir_graph *g, ir_value v) { return shape_elements(ir_shape(g, v)); }

const char *ir_node_name(const ir_node *node) {
  static const char *const names[IR_OP_COUNT] = {
      [IR_INPUT] = "input",         [IR_CONSTANT] = "constant",   [IR_IOTA] = "iota",
      [IR_SEED] = "seed",           [IR_RESHAPE] = "reshape",     [IR_TRANSPOSE] = "transpose",
      [IR_SLICE] = "slice",         [IR_BROADCAST] = "broadcast", [IR_PAD] = "pad",
      [IR_CONCAT] = "concat",       [IR_GATHER] = "gather",       [IR_MATMUL] = "matmul",
      [IR_CONV] = "conv",           [IR_STENCIL] = "stencil",     [IR_REDUCE] = "reduce",
      [IR_SOFTMAX] = "softmax",     [IR_NORMALIZE] = "normalize", [IR_MOMENTS] = "moments",
      [IR_ATTENTION] = "attention", [IR_SCAN] = "scan",           [IR_SORT] = "sort",
      [IR_SCATTER] = "scatter",     [IR_SUPPRESS] = "suppress",   [IR_VARIABLE] = "variable",
      [IR_PARAMETER] = "parameter", [IR_BUNDLE] = "bundle",       [IR_IF] = "if",
      [IR_LOOP] = "loop",           [IR_CUSTOM] = "custom",       [IR_RESULT] = "result",
      [IR_UNFOLD] = "unfold",
  };
  return node->op == IR_MAP ? ir_scalar_describe(node->scalar)->name : names[node->op];
}

bool ir_assigns_variables(const ir_graph *g) {
  for (size_t i = 0; i < g->variables.count; i++)
    if (ir_is_assigned(g->variables.items[i])) return true;
  return false;
}

bool node_is_crop(const ir_node *node) {
  for (int i = 0; node->op == IR_SLICE && i < node->shape.rank; i++)
    if (node->slice.step[i] != 1) return false;
  return node->op == IR_SLICE;
}

bool ir_can_fault(const ir_node *node) {
  return node->op == IR_GATHER || node->op == IR_SCATTER || (node->op == IR_MAP && node->scalar == IR_CHECK);
}

bool ir_scope_within(const ir_graph *g, ir_scope inner, ir_scope outer) {
  while (inner > outer) inner = g->scopes.items[inner].parent;
  return inner == outer;
}

uint32_t *ir_count_uses(const ir_graph *g, arena *memory) {
  uint32_t *uses = ARENA_NEW(memory, uint32_t, g->nodes.count);
  for (size_t i = 0; i < g->outputs.count; i++) uses[g->outputs.items[i].value]++;
  for (size_t i = 0; i < g->variables.count; i++)
    if (ir_is_assigned(g->variables.items[i])) uses[g->variables.items[i].value]++;
  for (ir_value v = (ir_value)g->nodes.count - 1; v > IR_NONE; v--) {
    if (!uses[v]) continue;
    const ir_node *node = ir_at(g, v);
    for (int i = 0; i < node->operand_count; i++) uses[node->operands[i]]++;
  }
  return uses;
}

bool ir_takes_shortcut(ir_graph *g, const char *name, int axis, bool applies) {
  if (!g->shortcuts) return applies;
  hash128 key = hash_string(hash_string((hash128){g->current_layer, (uint64_t)axis}, name),
                            g->layers.items[g->current_layer].name);
  if (g->shortcuts->is_learning && !applies) hash_table_set(&g->shortcuts->passed_up, key, 1);
  return applies && !hash_table_get(&g->shortcuts->passed_up, key);
}
