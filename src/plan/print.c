// A plan as text, for people.
#include <inttypes.h>

#include "ir/shape.h"
#include "plan/plan.h"

static void print_tensor(const plan *p, const plan_tensor *tensor, text *out) {
  static const char *const spaces[] = {[PLAN_INPUT] = "input",       [PLAN_OUTPUT] = "output",
                                       [PLAN_WEIGHT] = "weight",     [PLAN_HEAP] = "heap",
                                       [PLAN_VARIABLE] = "variable", [PLAN_SHARED] = "shared"};
  text_format(out, "%%%" PRIu32 ": %s%s, inner axis %d of %" PRId64 ", %" PRIu64 " bytes, %s", tensor->value,
              tn_type_name(tensor->type), shape_describe(ir_shape(p->graph, tensor->value)).chars,
              tensor->layout.inner_axis, tensor->layout.inner_pitch, tensor->bytes, spaces[tensor->space]);
  if (tensor->space == PLAN_HEAP) text_format(out, " at %" PRIu64, tensor->offset);
  if (tensor->space == PLAN_INPUT || tensor->space == PLAN_OUTPUT)
    text_format(out, " %" PRIu32, tensor->binding);
  if (tensor->home) text_format(out, " with %%%" PRIu32, tensor->home->value);
  text_add(out, "\n");
}

static void print_step(const plan *p, size_t index, text *out) {
  const plan_step *step = &p->steps.items[index];
  if (step->barrier) text_add(out, "barrier\n");
  text_format(out, "%*s", 2 * step->depth, "");
  if (step->block) {
    text_format(out, "step %zu: %s %%%" PRIu32 "\n", index,
                step->kind == PLAN_CUSTOM ? "custom" : plan_step_name(p, step), step->root);
    return;
  }
  text_format(out, "step %zu on %s: %%%" PRIu32 " from", index, tn_unit_name(step->unit), step->root);
  for (int i = 0; i < step->read_count; i++) text_format(out, " %%%" PRIu32, step->reads[i]);
  text_add(out, " by");
  plan_values values = plan_step_values(p, step, out->memory);
  for (size_t i = 0; i < values.count; i++)
    if (!plan_is_literal(p, values.items[i]))
      text_format(out, values.items[i] == step->anchor ? " [%s]" : " %s",
                  ir_node_name(ir_at(p->graph, values.items[i])));
  if (step->factors != PLAN_WHOLE) text_format(out, ", in %d terms", plan_terms(step->factors));
  text_add(out, step->watched ? ", watched\n" : "\n");
}

void plan_print(const plan *p, text *out) {
  for (size_t i = 0; i < p->tensors.count; i++) print_tensor(p, p->tensors.items[i], out);
  for (size_t i = 0; i < p->steps.count; i++) print_step(p, i, out);
  text_format(out, "heap: %" PRIu64 " bytes\n", p->heap_bytes);
}
