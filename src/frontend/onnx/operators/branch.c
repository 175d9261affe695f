// If.
#include "frontend/onnx/control.h"
#include "frontend/onnx/operators/terms.h"

// With the outputs that nothing reads left empty, so that those need not agree.
static onnx_value *lower_branch(onnx_node *node, const program_block *branch) {
  onnx_value *values = onnx_lower_body(node, branch, NULL);
  for (int i = 0; i < node->output_count; i++)
    if (!onnx_wants_output(node, i)) values[i] = (onnx_value){0};
  return values;
}

// NULL if the host must choose.
static const onnx_value *as_block(onnx_node *node, ir_value condition, const program_block *const *branches) {
  ir_graph *g = node->graph;
  size_t count = (size_t)node->output_count;
  ir_value first = (ir_value)g->nodes.count;
  ir_begin_if(g, condition);
  const onnx_value *then = lower_branch(node, branches[0]);
  ir_values taken = onnx_tensors_in(g, then, count);
  ir_begin_else(g, taken.items, taken.count);
  const onnx_value *otherwise = lower_branch(node, branches[1]);
  onnx_check_constants(g, first);
  if (onnx_failed(node) || !onnx_values_agree(g, then, otherwise, count)) return NULL;
  ir_values others = onnx_tensors_in(g, otherwise, count);
  ir_value *results = ARENA_NEW(g->memory, ir_value, taken.count);
  ir_end_if(g, others.items, others.count, results);
  // A constant that both give, such as a shape, stays one.
  for (size_t i = 0; i < taken.count; i++)
    if (taken.items[i] == others.items[i] && ir_at(g, taken.items[i])->is_constant)
      results[i] = taken.items[i];
  return onnx_failed(node) ? NULL : onnx_values_like(g, then, count, results);
}

static void lower_if(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value condition = onnx_scalar_of(node, onnx_any_input(node, 0), TN_TYPE_BOOL, "the condition");
  const program_block *branches[] = {onnx_body(node, "then_branch", 0, (size_t)node->output_count),
                                     onnx_body(node, "else_branch", 0, (size_t)node->output_count)};
  if (onnx_failed(node)) return;
  const onnx_value *results = NULL;
  if (!ir_at(g, condition)->is_constant) {
    ir_mark mark = ir_set_mark(g);
    results = as_block(node, condition, branches);
    if (!results) ir_rewind(g, mark);
  }
  if (!results) results = lower_branch(node, branches[!onnx_known_int(node, 0, false)]);
  for (int i = 0; i < node->output_count; i++) onnx_output_any(node, i, results[i]);
}

static const onnx_operator operators[] = {
    {"If", lower_if, 1, 1, "else_branch then_branch"},
};
ONNX_DEFINE_FAMILY(branch, operators);
