#include "plan/plan.h"

#include "base/number.h"
#include "base/type.h"
#include "plan/traits.h"

#include <stdlib.h>

#include "ir/block.h"

plan_layout plan_dense_layout(const tn_shape *shape) {
  if (shape->rank == 0) return (plan_layout){0, 1};
  return (plan_layout){shape->rank - 1, shape->dims[shape->rank - 1]};
}

int64_t plan_strides(const tn_shape *shape, plan_layout layout, int64_t strides[TN_MAX_RANK]) {
  if (shape->rank == 0) return 1;
  int64_t stride = layout.inner_pitch;
  strides[layout.inner_axis] = 1;
  for (int axis = shape->rank - 1; axis >= 0; axis--) {
    if (axis == layout.inner_axis) continue;
    strides[axis] = stride;
    stride *= shape->dims[axis];
  }
  return stride;
}

hash128 plan_storage_key(hash128 elements, const plan_tensor *weight) {
  int64_t storage[] = {
      weight->type,           weight->layout.inner_axis,     weight->layout.inner_pitch,
      (int64_t)weight->bytes, weight->layout.fragments.side, weight->layout.fragments.line_bit};
  return hash_bytes(elements, storage, sizeof storage);
}

bool plan_is_literal(const plan *p, ir_value v) {
  return !p->tensor_of[v] && ir_at(p->graph, v)->is_constant && ir_elements(p->graph, v) == 1;
}

bool plan_may_fail_by_rounding(const plan *p, const ir_node *node) {
  if (!p->is_rounded || node->op != IR_MAP || !type_is_float(node->type) || node->type == TN_TYPE_F64)
    return false;
  switch (node->scalar) {
  case IR_DIV:
  case IR_REM: return p->is_rounded[node->operands[1]];
  case IR_SQRT:
  case IR_LOG:
  case IR_LOG1P:
  case IR_POW:
  case IR_ASIN:
  case IR_ACOS:
  case IR_ACOSH:
  case IR_ATANH: return p->is_rounded[node->operands[0]];
  default: return false;
  }
}

static int compare_values(const void *a, const void *b) {
  ir_value x = *(const ir_value *)a, y = *(const ir_value *)b;
  return (x > y) - (x < y);
}

plan_values plan_step_values(const plan *p, const plan_step *step, arena *memory) {
  plan_values values = {0};
  hash_table seen = {.memory = memory};
  ARRAY_PUSH(memory, values, step->root);
  for (size_t next = 0; next < values.count && !step->block; next++) {
    if (plan_is_literal(p, values.items[next])) continue;
    const ir_node *node = ir_at(p->graph, values.items[next]);
    for (int i = 0; i < node->operand_count; i++) {
      ir_value operand = node->operands[i];
      if (p->tensor_of[operand] || !hash_table_add(&seen, ir_at(p->graph, operand)->key, 1)) continue;
      ARRAY_PUSH(memory, values, operand);
    }
  }
  qsort(values.items, values.count, sizeof *values.items, compare_values);
  return values;
}

const char *plan_step_name(const plan *p, const plan_step *step) {
  static const char *const names[] = {[PLAN_CARRY] = "carry", [PLAN_IF] = "if",
                                      [PLAN_ELSE] = "else",   [PLAN_END_IF] = "end if",
                                      [PLAN_LOOP] = "loop",   [PLAN_END_LOOP] = "end loop"};
  const ir_node *root = ir_at(p->graph, step->root);
  if (step->kind == PLAN_CUSTOM) return root->custom->name;
  return step->kind == PLAN_COMPUTE ? ir_node_name(root) : names[step->kind];
}

static ir_value stored_data(const plan *p, const ir_node *scatter) {
  ir_value data = scatter->operands[0];
  return p->tensor_of[data] ? data : ir_skip_reshape(p->graph, data);
}

bool plan_scatters_in_place(const plan *p, const plan_step *step) {
  const ir_node *root = ir_at(p->graph, step->root);
  return root->op == IR_SCATTER && stored_data(p, root) == step->replaces;
}

bool plan_is_cell_within(const plan *p, const plan_step *step, uint64_t flops) {
  return step->gates == MOST_GATES && ir_at(p->graph, step->anchor)->op == IR_MATMUL &&
         node_flops(p->graph, step->anchor) <= flops;
}

// Maps that broadcast nothing, and reshapes, keep each element's place in row-major order.
bool plan_can_replace(const plan *p, const plan_step *step, ir_value old, arena *scratch) {
  const ir_graph *g = p->graph;
  plan_values values = plan_step_values(p, step, scratch);
  hash_table dependents = {.memory = scratch};
  hash_table_set(&dependents, ir_at(g, old)->key, 1);
  for (size_t i = 0; i < values.count; i++) {
    const ir_node *node = ir_at(g, values.items[i]);
    for (int k = 0; k < node->operand_count; k++) {
      if (!hash_table_get(&dependents, ir_at(g, node->operands[k])->key)) continue;
      bool is_data = node->op == IR_SCATTER && k == 0 && stored_data(p, node) == old;
      bool keeps_places = (node->op == IR_MAP || node->op == IR_RESHAPE) &&
                          ir_elements(g, node->operands[k]) == ir_elements(g, values.items[i]);
      if (!is_data && !keeps_places) return false;
      hash_table_set(&dependents, node->key, 1);
    }
  }
  return true;
}

uint64_t plan_extend_heap(plan *p, uint64_t bytes) {
  uint64_t offset = plan_fit_in_piece(p->piece_bytes, p->heap_bytes, bytes);
  p->heap_bytes = offset + (uint64_t)round_up((int64_t)bytes, PLAN_ALIGNMENT);
  return offset;
}
