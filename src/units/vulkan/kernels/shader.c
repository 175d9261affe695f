#include "units/vulkan/kernels/shader.h"

#include "base/number.h"
#include "units/vulkan/kernels/texel.h"
#include "units/vulkan/kernels/watch.h"
#include "units/vulkan/kernels/wide.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

extern const char glsl_prelude[], glsl_math[], glsl_math_double[], glsl_math_integer[], glsl_math_long[],
    glsl_watch[];

// In an outline, "$i3" and "$f3" stand for size 3 as an int and as a float, and "$d" for the declarations
// of the sizes that vary.
#define MARK '$'

shader *shader_create(const vulkan_caps *caps, const plan *p, const plan_step *step, arena *memory) {
  shader *s = ARENA_NEW(memory, shader, 1);
  *s = (shader){.memory = memory, .caps = caps, .plan = p, .step = step, .graph = p->graph};
  s->registers = caps->registers ? (int)caps->registers : MOST_REGISTERS;
  s->pool.memory = s->elements.memory = s->settings.memory = s->functions.memory = memory;
  s->anchor = step->anchor == IR_NONE ? NULL : ir_at(p->graph, step->anchor);
  s->values = plan_step_values(p, step, memory);
  s->has_watches = step->watched;
  s->sizing = p->extents ? ARENA_NEW(memory, kernel_sizing, 1) : NULL;
  s->most_tiles = 1;
  s->tiles.memory = memory;
  wide_decide(s);
  return s;
}

const plan_tensor *shader_tensor(const shader *s, int tensor) {
  return s->plan->tensor_of[tensor == 0 ? s->step->root : s->step->reads[tensor - 1]];
}

void shader_setting_text(shader *s, const char *name, const char *value) {
  text_format(&s->settings, "#define %s %s\n", name, value);
}

void shader_setting(shader *s, const char *name, int64_t value) {
  shader_setting_text(s, name, arena_format(s->memory, "%lld", (long long)value));
}

void shader_size(shader *s, const char *name, int64_t value) {
  s->overflows |= value > SHADER_LARGEST_SIZE;
  shader_setting_text(s, name, shader_int(s, value));
}

void shader_repeat(shader *s, const char *name, int64_t count) {
  text_format(&s->settings, "#define %s(f)", name);
  for (int i = 0; i < count; i++) text_format(&s->settings, " f(%d);", i);
  text_add(&s->settings, "\n");
}

static const char *add_size(shader *s, char kind, int32_t bits) {
  ARRAY_PUSH(s->memory, s->sizes, bits);
  return arena_format(s->memory, "%c%c%zu", MARK, kind, s->sizes.count - 1);
}

// Shaders wrap at 32 bits, so an offset that is larger still gives the right sum.
const char *shader_int(shader *s, int64_t value) { return add_size(s, 'i', (int32_t)(uint32_t)value); }

const char *shader_float(shader *s, float value) {
  int32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return add_size(s, 'f', bits);
}

static bool uses(const shader *s, tn_type a, tn_type b) { return s->types & (1u << a | 1u << b); }

static void add_integer_math(text *out, const char *type, bool is_signed, int bits) {
  text_format(out, "#define INTEGER %s\n#define TO_INTEGER to_%s\n", type, type);
  text_format(out, "#define SIGNED %d\n#define BITS %d\n", is_signed, bits);
  text_add(out, glsl_math_integer);
}

static void add_library(const shader *s, text *out) {
  if (s->has_watches) watch_define_marks(out);
  text_add(out, glsl_prelude);
  text_format(out, "%cd\n", MARK);
  text_add(out, glsl_math);
  if (s->has_watches) text_add(out, glsl_watch);
  texel_declare(s, out);
  if (uses(s, TN_TYPE_F64, TN_TYPE_F64)) text_add(out, glsl_math_double);
  if (uses(s, TN_TYPE_I64, TN_TYPE_U64)) text_add(out, glsl_math_long);
  add_integer_math(out, "int", true, 32);
  add_integer_math(out, "uint", false, 32);
  if (uses(s, TN_TYPE_I64, TN_TYPE_U64)) {
    add_integer_math(out, "int64_t", true, 64);
    add_integer_math(out, "uint64_t", false, 64);
  }
}

static void add_head(shader *s, int64_t threads, int64_t groups, bool is_folded, text *out) {
  const vulkan_caps *caps = s->caps;
  shader_setting(s, "THREADS", threads);
  if (s->tiles.length)
    shader_setting_text(
        s, "GROUPS",
        arena_format(s->memory, "(%s%s)", shader_int(s, groups / s->most_tiles), text_string(&s->tiles)));
  else
    shader_size(s, "GROUPS", groups);
  shader_setting(s, "FOLDED_GRID", is_folded);
  shader_setting(s, "HAS_MATRIX", s->step->unit == TN_UNIT_MATRIX);
  shader_setting(s, "HAS_FLOAT16", caps->float16);
  shader_setting(s, "HAS_STORAGE8", caps->storage8);
  shader_setting(s, "HAS_STORAGE16", caps->storage16);
  shader_setting(s, "HAS_INT64", uses(s, TN_TYPE_I64, TN_TYPE_U64));
  shader_setting(s, "HAS_DOUBLE", uses(s, TN_TYPE_F64, TN_TYPE_F64));
  shader_setting(s, "KEEPS_SPECIALS32", caps->preserves_specials32);
  shader_setting(s, "KEEPS_SPECIALS64", caps->preserves_specials64);
  // A device may tie the modes of fp64 to those of fp16.
  bool has_modes = !uses(s, TN_TYPE_F64, TN_TYPE_F64);
  shader_setting(s, "ROUNDS_HALVES", has_modes && caps->rounds_halves_to_even);
  shader_setting(s, "KEEPS_SMALL_HALVES", has_modes && caps->keeps_subnormal_halves);
  shader_setting(s, "KEEPS_SMALL_FLOATS", caps->keeps_subnormal_floats);
  shader_setting(s, "ROUNDS_EXACTLY", caps->software);

  text_format(out, "#version 460\n%s", text_string(&s->settings));
  add_library(s, out);
}

kernel shader_finish(shader *s, const char *name, int64_t threads, int64_t groups,
                     const char *const *templates) {
  const vulkan_caps *caps = s->caps;
  kernel k = {.name = name, .full_subgroups = s->full_subgroups, .groups = {1, 1, 1}, .sizing = s->sizing};
  if (s->sizing) s->sizing->groups = groups / s->most_tiles;
  k.groups[1] = (uint32_t)divide_up(groups, caps->max_groups[0]);
  k.groups[0] = (uint32_t)divide_up(groups, k.groups[1]);

  shader_setting(s, "SUBGROUP", s->full_subgroups ? caps->subgroup_size : 0);
  if (s->step->watched) watch_emit_report(s);
  text out = {.memory = s->memory};
  if (s->homes)
    text_add(&out, text_string(&s->settings));
  else
    add_head(s, threads, groups, k.groups[1] > 1, &out);
  text_add(&out, text_string(&s->functions));
  // A template may return early. A loop's shader calls `report` itself.
  bool reports = s->step->watched && !s->homes;
  if (reports) text_add(&out, "#define main run_template\n");
  for (; *templates; templates++) text_add(&out, *templates);
  if (reports) text_add(&out, "#undef main\nvoid main() {\n  run_template();\n  report();\n}\n");
  k.outline = text_string(&out);
  k.sizes = s->sizes.items;
  k.size_count = s->sizes.count;
  return k;
}

// Bits are exact, and do not depend on the locale's decimal mark.
static void write_float(text *out, int32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  if (bits != INT32_MIN && fabsf(value) < 1e6f && value == floorf(value))
    text_format(out, "(%d.0)", (int)value);
  else
    text_format(out, "uintBitsToFloat(0x%08xu)", (unsigned)bits);
}

static void write_size(text *out, char kind, size_t index, int32_t value, bool varies) {
  if (varies)
    text_format(out, kind == 'f' ? "intBitsToFloat(size%zu)" : "size%zu", index);
  else if (kind == 'f')
    write_float(out, value);
  else if (value == INT32_MIN)
    text_add(out, "int(0x80000000u)");
  else
    text_format(out, value < 0 ? "(%d)" : "%d", (int)value);
}

const char *kernel_source(const kernel *k, const bool *varies, arena *memory) {
  text out = {.memory = memory};
  const char *rest = k->outline;
  for (const char *mark; (mark = strchr(rest, MARK));) {
    text_format(&out, "%.*s", (int)(mark - rest), rest);
    if (mark[1] == 'd') {
      for (size_t i = 0; varies && i < k->size_count; i++)
        if (varies[i]) text_format(&out, "int size%zu = int(Read4(args.sizes).at[%zu]);\n", i, i);
      rest = mark + 2;
      continue;
    }
    char *end;
    size_t index = strtoul(mark + 2, &end, 10);
    write_size(&out, mark[1], index, k->sizes[index], varies && varies[index]);
    rest = end;
  }
  text_add(&out, rest);
  return text_string(&out);
}
