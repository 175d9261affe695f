#include "units/vulkan/kernels/wide.h"

#include "units/vulkan/kernels/spelling.h"

#include <string.h>

// On a device that hides 32-bit indices. Some stay narrow, so that the two kinds meet as they really would.
#define HIDDEN_LARGEST_INT 20

static bool is_large(const shader *s, ir_value v) {
  const plan_tensor *tensor = s->plan->tensor_of[v];
  return plan_is_large(tensor ? tensor->type : ir_type(s->graph, v), ir_elements(s->graph, v),
                       tensor ? tensor->bytes : 0);
}

void wide_decide(shader *s) {
  bool large = is_large(s, s->step->root);
  for (size_t i = 0; i < s->values.count; i++) large |= is_large(s, s->values.items[i]);
  for (int i = 0; i < s->step->read_count; i++) large |= is_large(s, s->step->reads[i]);
  s->largest_int = s->caps->hides_index32 && s->caps->int64 ? HIDDEN_LARGEST_INT : large ? INT32_MAX : 0;
  if (s->largest_int) spell_type(s, TN_TYPE_I64);
  s->overflows = large && !s->caps->int64;
}

static bool needs_int64(const shader *s, int64_t number) {
  return s->largest_int && (number > s->largest_int || number < -s->largest_int);
}

bool wide_index(const shader *s, const expr *e) {
  return e->kind <= EXPR_POSITION && (needs_int64(s, e->low) || needs_int64(s, e->high));
}

const char *wide_type(shader *s, const expr *e) {
  return wide_index(s, e) ? "int64_t" : spell_type(s, e->type);
}

const char *wide_number(shader *s, int64_t number, bool is_wide) {
  return is_wide ? spell_literal(s, expr_integer(&s->pool, TN_TYPE_I64, number)) : shader_int(s, number);
}

const char *wide_convert(shader *s, const expr *e, const char *name, bool to_wide) {
  if (wide_index(s, e) == to_wide) return name;
  return arena_format(s->memory, "%s(%s)", to_wide ? "int64_t" : "int", name);
}

void wide_counter(shader *s, const char *variable, const char *name, int64_t count) {
  s->counter = variable;
  shader_setting_text(s, "COUNTER", s->largest_int ? "int64_t" : "int");
  shader_setting_text(s, name, wide_number(s, count, s->largest_int != 0));
}

const char *wide_variable(shader *s, const expr *variable) {
  if (!s->largest_int) return variable->name;
  bool is_counter = s->counter && strcmp(s->counter, variable->name) == 0;
  s->overflows |= !is_counter && variable->high > SHADER_LARGEST_SIZE;
  return arena_format(s->memory, "%s(%s)", wide_type(s, variable), variable->name);
}

const char *wide_word(shader *s, const char *kind, size_t bytes, int tensor, const char *address,
                      const expr *index, const char *name) {
  if (!wide_index(s, index) && shader_tensor(s, tensor)->bytes <= PLAN_NEAR_BYTES)
    return arena_format(s->memory, "%s%zu(%s).at[uint(%s)]", kind, bytes, address, name);
  return arena_format(s->memory, "%s%zu(far(%s, int64_t(%s) * %zu)).at[0]", kind, bytes, address, name,
                      bytes);
}

const char *wide_operation(shader *s, const expr *e, const char *operand) {
  bool is_wide = wide_index(s, e) || wide_index(s, e->args[0]) || needs_int64(s, e->number);
  const char *x = wide_convert(s, e->args[0], operand, is_wide), *type = wide_type(s, e);
  if (e->kind == EXPR_MAGNITUDE) return arena_format(s->memory, "%s(abs(%s))", type, x);
  const char *number = wide_number(s, e->number, is_wide);
  if (e->kind == EXPR_CLAMPED) return arena_format(s->memory, "%s(clamp(%s, 0, %s))", type, x, number);
  bool divides = e->kind == EXPR_QUOTIENT;
  if (!is_wide) return arena_format(s->memory, "int(uint(%s) %c uint(%s))", x, divides ? '/' : '%', number);
  return arena_format(s->memory, "%s(%s(uint64_t(%s), uint64_t(%s)))", type, divides ? "divide" : "remainder",
                      x, number);
}

const char *wide_position(shader *s, const expr *e, const char *index, const char *wanted) {
  if (e->low == 0) return arena_format(s->memory, "clamp(%s, 0, %s)", index, shader_int(s, e->high));
  bool is_wide = needs_int64(s, e->number);
  return arena_format(s->memory, "%s(%sposition(%s, %s, %s))", wide_type(s, e), is_wide ? "wide_" : "", index,
                      wide_number(s, e->number, is_wide), wanted);
}

const char *wide_pair(shader *s, const expr *e, const char *const *operands) {
  bool is_wide = wide_index(s, e) || wide_index(s, e->args[0]) || wide_index(s, e->args[1]);
  const char *x = wide_convert(s, e->args[0], operands[0], is_wide), *type = wide_type(s, e);
  const char *y = wide_convert(s, e->args[1], operands[1], is_wide);
  if (e->kind == EXPR_TIMES) return arena_format(s->memory, "%s(%s * %s)", type, x, y);
  bool divides = e->kind == EXPR_OVER;
  if (!is_wide) return arena_format(s->memory, "%s(%s, %s)", divides ? "over" : "modulo", x, y);
  return arena_format(s->memory, "%s(%s(uint64_t(%s), uint64_t(%s)))", type, divides ? "divide" : "remainder",
                      x, y);
}
