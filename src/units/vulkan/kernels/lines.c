// Kernels that work along one axis, a line at a time: scan, sort, scatter and suppress.
#include "base/number.h"
#include "base/type.h"
#include "units/vulkan/kernels/generators.h"
#include "units/vulkan/kernels/spelling.h"
#include "units/vulkan/kernels/team.h"

extern const char glsl_reduce_total[], glsl_scan[], glsl_sort[], glsl_scatter[], glsl_suppress[];

#define SORT_UNROLLED 8
#define SORT_TRIPS 1024

static const char *const parameters = "int line, int i";

// Element `i` of line `line`. Sets LINES and LENGTH.
static site define_lines(shader *s, const tn_shape *shape, int axis, int64_t *count) {
  walk lines = walk_padded(shape, all_axes(shape) & ~(1u << axis), s->step->inner_axis, 1);
  site where = site_origin(s);
  walk_to(s, &lines, index_variable(&s->pool, "line", lines.vectors), 0, &where);
  where.place.at[axis] = index_variable(&s->pool, "i", shape->dims[axis]);
  shader_size(s, "LINES", lines.vectors);
  shader_size(s, "LENGTH", shape->dims[axis]);
  *count = lines.vectors;
  return where;
}

static void emit_operand(shader *s, const char *name, int operand, const site *where) {
  expr *value = element_broadcast(s, s->anchor->operands[operand], where);
  emit_values(s, name, parameters, &value, 1);
}

kernel generate_scan(shader *s) {
  const ir_node *node = s->anchor;
  int64_t lines, threads = usual_threads(s), members = 1;
  site where = define_lines(s, &node->shape, node->scan.axis, &lines);
  while (members < threads && node->shape.dims[node->scan.axis] > 32 * members &&
         lines * members < 1024 * (int64_t)s->caps->cores)
    members *= 4;
  members = min_i64(members, threads);
  define_combine(s, node->scan.combine, node->type);
  emit_operand(s, "load", 0, &where);
  emit_epilogue(s, parameters, &where, 1);
  shader_setting(s, "TEAM", members);
  return shader_finish(s, "scan", threads, divide_up(lines, threads / members),
                       (const char *[]){glsl_scan, NULL});
}

kernel generate_sort(shader *s) {
  const ir_node *node = s->anchor;
  tn_type type = ir_type(s->graph, node->operands[0]);
  int64_t lines;
  site where = define_lines(s, &node->shape, node->sort.axis, &lines);
  emit_operand(s, "load", 0, &where);
  emit_epilogue(s, parameters, &where, 1);
  shader_setting_text(s, "ELEMENT", spell_type(s, type));
  shader_setting_text(s, "KEY", spell_type(s, type == TN_TYPE_BOOL ? TN_TYPE_U32 : type));
  shader_setting(s, "IS_FLOAT", type_is_float(type));
  shader_setting(s, "DESCENDING", node->sort.descending);
  define_combine(s, IR_COMBINE_SUM, TN_TYPE_I32);
  shader_setting(s, "FINDS_INDEX", false);
  shader_setting(s, "TOTALS", 1);
  shader_setting(s, "UNROLLED", s->caps->software ? 1 : SORT_UNROLLED);
  team t = define_team(s, ir_elements(s->graph, s->step->anchor), node->shape.dims[node->sort.axis], false,
                       SORT_TRIPS, true);
  return shader_finish(s, "sort", t.threads, t.groups,
                       (const char *[]){glsl_reduce_total, glsl_team, glsl_sort, NULL});
}

kernel generate_scatter(shader *s) {
  const ir_node *node = s->anchor;
  int axis = node->scatter.axis;
  bool replaces = node->scatter.combine == IR_COMBINE_REPLACE;
  int64_t lines, threads = usual_threads(s);
  site update = define_lines(s, ir_shape(s->graph, node->operands[2]), axis, &lines), target = update;
  expr *value = element_at(s, node->operands[2], &update);
  target.place.at[axis] = element_position(s, node->operands[1], node->shape.dims[axis], &target);
  emit_values(s, "load_update", parameters, &value, 1);
  if (!replaces) {
    define_combine(s, node->scatter.combine, node->type);
    expr *before = expr_load(&s->pool, node->type, 0, element_address(s, shader_tensor(s, 0), &target.place),
                             target.guard);
    emit_values(s, "load_target", parameters, &before, 1);
  }
  emit_store(s, parameters, &target, 1);
  shader_setting(s, "REPLACES", replaces);
  s->serial_loads = replaces ? 1 : ir_dim(s->graph, node->operands[2], axis);
  int64_t work = replaces ? ir_elements(s->graph, node->operands[2]) : lines;
  return shader_finish(s, "scatter", threads, divide_up(work, threads), (const char *[]){glsl_scatter, NULL});
}

kernel generate_suppress(shader *s) {
  const ir_node *node = s->anchor;
  int64_t lines;
  site where = define_lines(s, &node->shape, 1, &lines), corner = where;
  expr *corners[4];
  for (int i = 0; i < 4; i++) {
    corner.place.at[2] = index_constant(&s->pool, i);
    corners[i] = element_at(s, node->operands[0], &corner);
  }
  emit_values(s, "load_box", parameters, corners, 4);
  emit_operand(s, "load_candidate", 1, &where);
  emit_operand(s, "load_limit", 2, &where);
  emit_epilogue(s, parameters, &where, 1);
  shader_size(s, "STRIKERS", node->suppress.strikers);
  shader_setting(s, "WORDS_HELD",
                 min_i64(round_up(divide_up(node->shape.dims[1], 32), 256), SUPPRESS_MAX_BOXES / 32));
  return shader_finish(s, "suppress", usual_threads(s), lines, (const char *[]){glsl_suppress, NULL});
}
