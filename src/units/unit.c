#include "units/unit.h"

unit_steps unit_list_plan_steps(const unit_program *program, arena *memory) {
  const plan *p = program->plan;
  unit_steps steps = {0};
  for (size_t index = 0; index < p->steps.count; index++) {
    const plan_step *source = &p->steps.items[index];
    const plan_tensor *root = p->tensor_of[source->root];
    tn_step shown = {.unit = source->unit,
                     .reason = source->reason,
                     .kernel = plan_step_name(p, source),
                     .type = root->type,
                     .shape = *ir_shape(p->graph, source->root),
                     .barrier = source->barrier,
                     .bytes = root->bytes,
                     .depth = (uint32_t)source->depth};
    for (int i = 0; i < source->read_count; i++) shown.bytes += p->tensor_of[source->reads[i]]->bytes;
    plan_values values =
        plan_step_has_kernel(source) ? plan_step_values(p, source, memory) : (plan_values){0};
    ARRAY_PUSH(memory, steps.list, (unit_step){shown, source->root, values});
  }
  return steps;
}

bool unit_takes_graph(const unit_calls *asked, const unit_view *view, arena *scratch) {
  const ir_graph *g = view->graph;
  const uint32_t *uses = ir_count_uses(g, scratch);
  for (ir_value v = 1; v < g->nodes.count; v++) {
    const ir_node *node = ir_at(g, v);
    if (uses[v] && !node->is_constant && node->op != IR_INPUT &&
        asked->find_obstacle(view, v, true, scratch).cause)
      return false;
  }
  for (size_t i = 0; i < g->outputs.count; i++)
    if (asked->find_obstacle(view, g->outputs.items[i].value, false, scratch).cause) return false;
  return true;
}
