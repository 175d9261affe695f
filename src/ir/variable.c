// Variables. The builder tracks what each holds, so an assignment is only a new value for later reads.
#include <inttypes.h>

#include "base/type.h"
#include "ir/flow.h"
#include "ir/node.h"

ir_flow *flow_of(ir_graph *g) {
  if (!g->flow) {
    g->flow = ARENA_NEW(g->memory, ir_flow, 1);
    g->flow->joined.memory = g->memory;
  }
  return g->flow;
}

void flow_set_variable(ir_graph *g, size_t variable, ir_value value) {
  ir_flow *flow = flow_of(g);
  ARRAY_PUSH(g->memory, flow->changes, (variable_change){variable, g->variables.items[variable]});
  g->variables.items[variable].value = value;
  g->variables.items[variable].changes = flow->changes.count;
}

variable_list flow_changed_variables(ir_graph *g, size_t first) {
  const ir_flow *flow = flow_of(g);
  variable_list list = {0};
  hash_table seen = {.memory = g->memory};
  for (size_t i = first; i < flow->changes.count; i++) {
    size_t variable = flow->changes.items[i].variable;
    hash128 key = ir_at(g, g->variables.items[variable].source)->key;
    if (hash_table_add(&seen, key, 1)) ARRAY_PUSH(g->memory, list, variable);
  }
  return list;
}

void flow_undo(ir_graph *g, size_t first) {
  for (ir_flow *flow = flow_of(g); flow->changes.count > first;) {
    variable_change change = flow->changes.items[--flow->changes.count];
    g->variables.items[change.variable] = change.before;
  }
}

static hash128 key_of_id(uint64_t id) { return hash_bytes(hash_name("variable"), &id, sizeof id); }

ir_value ir_variable(ir_graph *g, uint64_t id, tn_type type, const tn_shape *shape) {
  if (!node_check_type(g, "a variable", type, IR_ANY_TYPE) || !node_check_shape(g, shape)) return IR_NONE;
  ir_node node = {.op = IR_VARIABLE, .type = type, .shape = *shape, .variable = id};
  node.key = node_key(g, &node);
  ir_value v = node_share(g, &node);
  size_t place = hash_table_get(&g->by_key, key_of_id(id));
  if (place && g->variables.items[place - 1].source != v)
    return ir_fail(g, TN_ERROR_ARGUMENT, "variable %" PRIu64 " is given two types or shapes", id);
  if (place || v == IR_NONE) return v;
  ARRAY_PUSH(g->memory, g->variables, (ir_variable_state){v, v});
  hash_table_set(&g->by_key, key_of_id(id), g->variables.count);
  return v;
}

// A loop can't know yet whether its body will assign the variable, so it carries all that it touches. What
// it starts with is what the variable holds now, since nothing in the loop has touched it.
ir_value flow_current_value(ir_graph *g, size_t variable) {
  ir_flow *flow = flow_of(g);
  ir_value value = g->variables.items[variable].value;
  for (size_t i = 0; i < flow->open.count; i++) {
    open_block *loop = flow->open.items[i];
    if (!loop->is_loop || g->variables.items[variable].changes > loop->first_change) continue;
    ir_scope scope = loop->block.scopes[0];
    hash128 key = hash_bytes((hash128){0}, (size_t[]){scope, variable}, 2 * sizeof(size_t));
    if (!hash_table_get(&flow->joined, key)) {
      ARRAY_PUSH(g->memory, loop->variables, variable);
      ARRAY_PUSH(g->memory, loop->first, value);
      ARRAY_PUSH(g->memory, loop->parameters, block_parameter(g, scope, loop->parameters.count, value));
      hash_table_set(&flow->joined, key, loop->parameters.count);
    }
    value = loop->parameters.items[hash_table_get(&flow->joined, key) - 1];
  }
  return value;
}

static bool find_variable(ir_graph *g, ir_value v, size_t *variable) {
  if (!NODE_OPERANDS_OK(g, v)) return false;
  if (ir_at(g, v)->op != IR_VARIABLE) return ir_fail(g, TN_ERROR_ARGUMENT, "the value is not a variable");
  *variable = hash_table_get(&g->by_key, key_of_id(ir_at(g, v)->variable)) - 1;
  return true;
}

ir_value ir_read(ir_graph *g, ir_value variable) {
  size_t place = 0;
  if (!find_variable(g, variable, &place)) return IR_NONE;
  if (ir_elements(g, variable) == 0) return ir_constant(g, ir_type(g, variable), ir_shape(g, variable), NULL);
  return flow_current_value(g, place);
}

void ir_assign(ir_graph *g, ir_value variable, ir_value value) {
  size_t place = 0;
  if (!find_variable(g, variable, &place) || !NODE_OPERANDS_OK(g, value)) return;
  if (ir_type(g, variable) != ir_type(g, value) || !shape_equal(ir_shape(g, variable), ir_shape(g, value))) {
    ir_fail(g, TN_ERROR_MODEL, "a variable of %s%s can't be assigned %s%s",
            tn_type_name(ir_type(g, variable)), shape_describe(ir_shape(g, variable)).chars,
            tn_type_name(ir_type(g, value)), shape_describe(ir_shape(g, value)).chars);
    return;
  }
  if (ir_elements(g, variable) == 0) return;
  flow_current_value(g, place);
  flow_set_variable(g, place, value);
}
