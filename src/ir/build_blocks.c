// Builds branches and loops.
#include <inttypes.h>

#include "base/number.h"
#include "base/type.h"
#include "ir/compose.h"
#include "ir/constant.h"
#include "ir/flow.h"
#include "ir/node.h"

static open_block *begin_block(ir_graph *g, bool is_loop) {
  ir_flow *flow = flow_of(g);
  open_block *b = ARENA_NEW(g->memory, open_block, 1);
  *b = (open_block){.is_loop = is_loop,
                    .outer = g->current_scope,
                    .layer = g->current_layer,
                    .first_change = flow->changes.count,
                    .taken = -1};
  ARRAY_PUSH(g->memory, flow->open, b);
  return b;
}

// NULL unless the innermost block is of this kind.
static open_block *innermost(ir_graph *g, bool is_loop, bool has_else) {
  const ir_flow *flow = flow_of(g);
  open_block *b = flow->open.count ? flow->open.items[flow->open.count - 1] : NULL;
  if (b && b->is_loop == is_loop && b->has_else == has_else) return b;
  ir_fail(g, TN_ERROR_ARGUMENT, "the calls that begin and end a %s are out of order",
          is_loop ? "loop" : "branch");
  return NULL;
}

static void leave_block(ir_graph *g, const open_block *b) {
  g->flow->open.count--;
  g->current_scope = b->outer;
  g->current_layer = b->layer;
}

static ir_value as_scalar(ir_graph *g, const char *what, ir_value v, uint32_t types) {
  if (!NODE_OPERANDS_OK(g, v) || !node_check_type(g, what, ir_type(g, v), types)) return IR_NONE;
  if (ir_elements(g, v) == 1) return ir_reshape(g, v, SCALAR_SHAPE);
  return ir_fail(g, TN_ERROR_MODEL, "%s must be one element, but is %s", what,
                 shape_describe(ir_shape(g, v)).chars);
}

static ir_value as_condition(ir_graph *g, ir_value v) {
  return as_scalar(g, "a condition", v, 1U << TN_TYPE_BOOL);
}

static ir_value condition_or_true(ir_graph *g, ir_value v) {
  return v == IR_NONE ? ir_integer(g, TN_TYPE_BOOL, 1) : as_condition(g, v);
}

// `format` takes the index, and then a type and a shape twice.
#define CHECK_ALIKE(g, format, index, a, b)                                           \
  if (ir_type(g, a) != ir_type(g, b) || !shape_equal(ir_shape(g, a), ir_shape(g, b))) \
  ir_fail(g, TN_ERROR_MODEL, format, index, tn_type_name(ir_type(g, a)),              \
          shape_describe(ir_shape(g, a)).chars, tn_type_name(ir_type(g, b)),          \
          shape_describe(ir_shape(g, b)).chars)

static void append(ir_graph *g, ir_values *list, const ir_value *values, size_t count) {
  for (size_t i = 0; i < count; i++) ARRAY_PUSH(g->memory, *list, values[i]);
}

// The side that a constant condition takes is built where the branch stands.
static void enter_side(ir_graph *g, open_block *b, int side) {
  g->current_scope = b->block.scopes[side] =
      b->taken == side ? b->outer : block_new_scope(g, b->outer, false);
}

void ir_begin_if(ir_graph *g, ir_value condition) {
  open_block *b = begin_block(g, false);
  b->condition = as_condition(g, condition);
  double holds;
  if (ir_uniform_number(g, b->condition, &holds)) b->taken = holds == 0;
  enter_side(g, b, 0);
}

void ir_begin_else(ir_graph *g, const ir_value *then_values, size_t count) {
  open_block *b = innermost(g, false, false);
  if (!b) return;
  b->has_else = true;
  if (!node_check_operands(g, then_values, count)) return;
  append(g, &b->first, then_values, count);
  b->variables = flow_changed_variables(g, b->first_change);
  for (size_t i = 0; i < b->variables.count; i++)
    ARRAY_PUSH(g->memory, b->first, g->variables.items[b->variables.items[i]].value);
  flow_undo(g, b->first_change);
  enter_side(g, b, 1);
}

// Gives both sides a value for each variable that either assigns.
static void join_variables(ir_graph *g, open_block *b, ir_values *second) {
  size_t known = b->variables.count;
  variable_list changed = flow_changed_variables(g, b->first_change);
  hash_table listed = {.memory = g->memory};
  for (size_t i = 0; i < known; i++)
    hash_table_set(&listed, ir_at(g, g->variables.items[b->variables.items[i]].source)->key, 1);
  for (size_t i = 0; i < changed.count; i++)
    if (!hash_table_get(&listed, ir_at(g, g->variables.items[changed.items[i]].source)->key))
      ARRAY_PUSH(g->memory, b->variables, changed.items[i]);
  for (size_t i = 0; i < b->variables.count; i++) {
    ir_value value = flow_current_value(g, b->variables.items[i]);
    ARRAY_PUSH(g->memory, *second, value);
  }
  flow_undo(g, b->first_change);
  for (size_t i = known; i < b->variables.count; i++) {
    ir_value value = flow_current_value(g, b->variables.items[i]);
    ARRAY_PUSH(g->memory, b->first, value);
  }
}

static const ir_value *add_branch(ir_graph *g, open_block *b, const ir_values *second) {
  if (b->taken >= 0) return b->taken ? second->items : b->first.items;
  ir_values operands = {0};
  append(g, &operands, &b->condition, 1);
  append(g, &operands, b->first.items, b->first.count);
  append(g, &operands, second->items, second->count);
  b->block.width = second->count;
  ir_value block = block_add(g, IR_IF, &b->block, operands.items, operands.count);
  ir_value *results = ARENA_NEW(g->memory, ir_value, second->count);
  for (size_t i = 0; i < second->count; i++)
    results[i] = b->first.items[i] == second->items[i] ? second->items[i] : ir_result(g, block, i);
  return results;
}

static bool check_sides(ir_graph *g, const open_block *b, const ir_value *else_values, size_t count) {
  if (!node_check_operands(g, else_values, count)) return false;
  size_t then_count = b->first.count - b->variables.count;
  if (then_count != count)
    return ir_fail(g, TN_ERROR_MODEL, "the branches disagree: one gives %zu values, and the other %zu",
                   then_count, count);
  for (size_t i = 0; i < count; i++) {
    CHECK_ALIKE(g, "the branches disagree: result %zu is %s%s in one, and %s%s in the other", i,
                b->first.items[i], else_values[i]);
  }
  return g->status == TN_OK;
}

void ir_end_if(ir_graph *g, const ir_value *else_values, size_t count, ir_value *results) {
  open_block *b = innermost(g, false, true);
  ir_values second = {0};
  if (b && check_sides(g, b, else_values, count)) {
    append(g, &second, else_values, count);
    join_variables(g, b, &second);
  }
  if (b) leave_block(g, b);
  const ir_value *all = b && g->status == TN_OK ? add_branch(g, b, &second) : NULL;
  for (size_t i = 0; i < count; i++) results[i] = all ? all[i] : IR_NONE;
  for (size_t i = 0; all && i < b->variables.count; i++)
    flow_set_variable(g, b->variables.items[i], all[count + i]);
}

// A count that can't be reached is none, and so is a bound.
static void limit_trips(ir_graph *g, open_block *b, const ir_loop_head *head) {
  if (head->bound < 0) ir_fail(g, TN_ERROR_ARGUMENT, "a loop's bound can't be %" PRId64, head->bound);
  if (head->count != IR_NONE)
    b->count = as_scalar(g, "a loop's count", head->count, 1U << TN_TYPE_I32 | 1U << TN_TYPE_I64);
  const void *known;
  int64_t count = -1, bound = head->bound;
  if (ir_is_uniform(g, b->count, &known)) count = max_i64(type_read_int(ir_type(g, b->count), known, 0), 0);
  if (count >= IR_MAX_TRIPS || (bound && count > bound)) {
    b->count = IR_NONE;
    count = -1;
  }
  if (!bound) bound = g->loop_bound;
  b->block.bound = count >= 0 || bound >= IR_MAX_TRIPS ? 0 : bound;
  b->block.most_trips = b->block.bound ? b->block.bound : count;
  b->block.has_count = b->count != IR_NONE;
}

ir_value ir_begin_loop(ir_graph *g, const ir_loop_head *head, ir_value *carried) {
  open_block *b = begin_block(g, true);
  b->condition = condition_or_true(g, head->enter);
  limit_trips(g, b, head);
  node_check_operands(g, head->initial, head->carried_count);
  append(g, &b->first, head->initial, head->carried_count);
  ir_scope scope = g->current_scope = b->block.scopes[0] = block_new_scope(g, b->outer, true);
  for (size_t i = 0; i < head->carried_count; i++) {
    carried[i] = block_parameter(g, scope, i, b->first.items[i]);
    ARRAY_PUSH(g->memory, b->parameters, carried[i]);
  }
  b->trip = block_parameter(g, scope, 0, ir_integer(g, TN_TYPE_I32, 0));
  return ir_cast(g, b->trip, TN_TYPE_I64);
}

ir_value ir_seed(ir_graph *g) {
  ir_value seed = node_add(g, &(ir_node){.op = IR_SEED, .type = TN_TYPE_U32});
  for (size_t i = 0; g->flow && i < g->flow->open.count; i++) {
    const open_block *b = g->flow->open.items[i];
    if (!b->is_loop) continue;
    ir_value trip = ir_add(g, ir_cast(g, b->trip, TN_TYPE_U32), ir_integer(g, TN_TYPE_U32, 1));
    seed = ir_add(g, ir_mul(g, seed, ir_integer(g, TN_TYPE_U32, 0x9E3779B1)),
                  ir_mul(g, trip, ir_integer(g, TN_TYPE_U32, 0x85EBCA6B)));
  }
  return seed;
}

// A variable that the body only reads is not carried after all: its parameter becomes a copy of what it
// holds. This is the one change that a node ever takes.
static void carry_assigned_variables(ir_graph *g, open_block *b, ir_values *next) {
  size_t own = next->count;
  for (size_t i = 0; i < b->variables.count; i++) {
    size_t variable = b->variables.items[i], place = next->count;
    ir_value value = flow_current_value(g, variable), parameter = b->parameters.items[own + i];
    ir_node *node = g->nodes.items[parameter];
    if (value == parameter) {
      node->op = IR_MAP;
      node->scalar = IR_COPY;
      node->is_isolated = true;
      node->operands[node->operand_count++] = b->first.items[own + i];
      continue;
    }
    node->result = (uint32_t)place;
    b->variables.items[place - own] = variable;
    b->first.items[place] = b->first.items[own + i];
    b->parameters.items[place] = parameter;
    ARRAY_PUSH(g->memory, *next, value);
  }
  b->block.width = b->first.count = b->parameters.count = next->count;
  b->variables.count = next->count - own;
  g->nodes.items[b->trip]->result = (uint32_t)next->count;
  ARRAY_PUSH(g->memory, b->parameters, b->trip);
  b->block.parameters = b->parameters.items;
  flow_undo(g, b->first_change);
}

static ir_values loop_operands(ir_graph *g, open_block *b, const ir_loop_tail *tail, size_t carried_count) {
  ir_values next = {0}, operands = {0};
  ir_value again = condition_or_true(g, tail->again);
  if (!node_check_operands(g, tail->next, carried_count) ||
      !node_check_operands(g, tail->rows, tail->row_count))
    return operands;
  for (size_t i = 0; i < carried_count; i++) {
    CHECK_ALIKE(g, "the loop's carried value %zu starts as %s%s, but a trip gives %s%s", i, b->first.items[i],
                tail->next[i]);
    ARRAY_PUSH(g->memory, next, ir_elements(g, tail->next[i]) ? tail->next[i] : b->parameters.items[i]);
  }
  if (tail->row_count && b->block.most_trips < 0)
    ir_fail(g, TN_ERROR_UNSUPPORTED,
            "a loop that keeps a value from each trip needs a bound or a constant count");
  if (g->status != TN_OK) return operands;
  carry_assigned_variables(g, b, &next);
  b->block.row_count = tail->row_count;
  append(g, &operands, &b->condition, 1);
  append(g, &operands, b->first.items, b->first.count);
  append(g, &operands, &again, 1);
  append(g, &operands, next.items, next.count);
  append(g, &operands, tail->rows, tail->row_count);
  append(g, &operands, &b->count, b->block.has_count);
  return operands;
}

static ir_value result_of_no_trips(ir_graph *g, const open_block *b, const ir_loop_tail *tail, size_t index) {
  if (index < b->block.width) return b->first.items[index];
  index -= b->block.width;
  if (index < tail->row_count) return block_empty_stack(g, tail->rows[index], b->block.most_trips);
  return index == tail->row_count ? ir_integer(g, TN_TYPE_I64, 0) : ir_unary(g, IR_NOT, b->condition);
}

static bool is_counted(ir_graph *g, const open_block *b, const ir_value *operands) {
  return block_has_fixed_count(&b->block) && block_always_holds(g, operands[0]) &&
         block_always_holds(g, operands[loop_again(&b->block)]);
}

ir_loop_results ir_end_loop(ir_graph *g, const ir_loop_tail *tail) {
  open_block *b = innermost(g, true, false);
  if (!b) return (ir_loop_results){tail->next, tail->rows};
  size_t own = b->first.count - b->variables.count;
  ir_values operands = loop_operands(g, b, tail, own);
  leave_block(g, b);
  size_t width = b->first.count, count = width + tail->row_count + 2;
  ir_value *all = ARENA_NEW(g->memory, ir_value, count);
  double enters = 1;
  bool is_skipped = b->block.most_trips == 0 || (ir_uniform_number(g, b->condition, &enters) && enters == 0);
  ir_value block = block_add(g, IR_LOOP, &b->block, operands.items, operands.count);
  for (size_t i = 0; i < count && g->status == TN_OK; i++)
    all[i] = is_skipped ? result_of_no_trips(g, b, tail, i) : ir_result(g, block, i);
  // What counts on these trips, as a gradient's loop does, is then counted too.
  if (g->status == TN_OK && operands.count && is_counted(g, b, operands.items))
    all[count - 2] = ir_integer(g, TN_TYPE_I64, b->block.most_trips);
  for (size_t i = own; i < width && g->status == TN_OK; i++)
    flow_set_variable(g, b->variables.items[i - own], all[i]);
  return (ir_loop_results){all, all + width, all[count - 2], all[count - 1]};
}

ir_mark ir_set_mark(const ir_graph *g) {
  return (ir_mark){g->current_scope, g->flow ? g->flow->open.count : 0, g->flow ? g->flow->changes.count : 0,
                   g->status != TN_OK};
}

bool ir_rewind(ir_graph *g, ir_mark mark) {
  if (mark.had_failed || g->question != IR_NONE) return false;
  flow_undo(g, mark.changes);
  g->flow->open.count = mark.open_blocks;
  g->current_scope = mark.scope;
  g->status = TN_OK;
  return true;
}
