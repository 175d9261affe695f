#include "units/vulkan/kernels/emit.h"

#include "base/type.h"
#include "units/vulkan/kernels/access.h"
#include "units/vulkan/kernels/extent.h"
#include "units/vulkan/kernels/spelling.h"
#include "units/vulkan/kernels/texel.h"
#include "units/vulkan/kernels/watch.h"
#include "units/vulkan/kernels/wide.h"

// The most loads that a store expression starts early; each holds registers until it is used.
#define MOST_PREPARED 8
// The operations between a value and two terms of it that a driver may see through.
#define CANCELLING_DEPTH 2

typedef struct function {
  shader *shader;
  access_plan loads;
  hash_table names; // by expression and block
  int block;        // 0 is the function's own; blocks don't nest
  int block_count, name_count;
} function;

static const char *name_of(function *f, expr *e);

static function begin(shader *s, expr *const *roots, int count) {
  return (function){s, access_group_loads(s, roots, count), .names = {.memory = s->memory}};
}

static const char *declare(function *f, const char *type, const char *value) {
  const char *name = arena_format(f->shader->memory, "e%d", f->name_count++);
  text_format(&f->shader->functions, "%s%s %s = %s;\n", f->block ? "    " : "  ", type, name, value);
  return name;
}

static const char *condition(function *f, expr *guard) {
  return expr_is_true(guard) ? "" : arena_format(f->shader->memory, "if (%s) ", name_of(f, guard));
}

static const char *joined(function *f, expr *e, const char *separator, const char *empty) {
  text out = {.memory = f->shader->memory};
  for (int i = 0; i < e->count; i++) text_format(&out, "%s%s", i ? separator : "", name_of(f, e->args[i]));
  return e->count ? text_string(&out) : empty;
}

static const char *index_as(function *f, expr *e, bool is_wide) {
  return wide_convert(f->shader, e, name_of(f, e), is_wide);
}

static const char *spell_sum(function *f, expr *e) {
  text out = {.memory = f->shader->memory};
  bool is_wide = wide_index(f->shader, e);
  // Terms with a factor come first, because the order of ids changes with the sizes.
  for (int n = 0; n < 2 * e->count; n++) {
    int i = n % e->count;
    if ((e->factors[i] == 1) != (n >= e->count)) continue;
    const char *term = index_as(f, e->args[i], is_wide);
    text_format(&out, "%s%s", out.length ? " + " : "", term);
    if (e->factors[i] != 1) text_format(&out, " * %s", wide_number(f->shader, e->factors[i], is_wide));
  }
  if (e->number != 0 || e->count == 0)
    text_format(&out, "%s%s", e->count ? " + " : "", wide_number(f->shader, e->number, is_wide));
  return text_string(&out);
}

static size_t words_bytes(const shader *s, const expr *words) {
  return (size_t)words->lanes * tn_type_size(shader_tensor(s, (int)words->number)->type);
}

static bool is_texel(const shader *s, const expr *words) {
  return shader_tensor(s, (int)words->number)->is_image;
}

static const char *words_type(const shader *s, const expr *words) {
  return is_texel(s, words) ? texel_type(s, (int)words->number) : spell_words_type(words_bytes(s, words));
}

static const char *texel_place(function *f, expr *words) {
  expr *at[3];
  const char *names[3];
  texel_coordinates(f->shader, (int)words->number, words->args[0], at);
  for (int i = 0; i < 3; i++) names[i] = index_as(f, at[i], false);
  return arena_format(f->shader->memory, "%s, %s, %s", names[0], names[1], names[2]);
}

static bool is_held(const shader *s, int tensor) { return s->homes && !s->homes[tensor].address; }

static const char *held_place(shader *s, int tensor, const char *index, size_t bytes) {
  return arena_format(s->memory, "uint(%s * %zu + %d)", index, bytes, (int)s->homes[tensor].place);
}

static const char *address_of(shader *s, int tensor) {
  return s->homes ? s->homes[tensor].address : arena_format(s->memory, "args.tensors[%d]", tensor);
}

// A scatter reads what it has written, and a step may write over what it reads. Neither read is `restrict`.
static bool is_written(const shader *s, int tensor) {
  const plan_tensor *read = plan_home(shader_tensor(s, tensor)), *root = plan_home(shader_tensor(s, 0));
  return read == root ||
         (read->space == PLAN_HEAP && root->space == PLAN_HEAP && read->offset < root->offset + root->bytes &&
          root->offset < read->offset + read->bytes);
}

static const char *spell_read(function *f, expr *words) {
  if (is_texel(f->shader, words))
    return texel_spell_fetch(f->shader, (int)words->number, texel_place(f, words));
  size_t bytes = words_bytes(f->shader, words);
  shader *s = f->shader;
  int tensor = (int)words->number;
  const char *index = name_of(f, words->args[0]);
  if (is_held(s, tensor))
    return arena_format(s->memory, "held%zu(%s)", bytes, held_place(s, tensor, index, bytes));
  const char *word = wide_word(s, is_written(s, tensor) ? "Write" : "Read", bytes, tensor,
                               address_of(s, tensor), words->args[0], index);
  return arena_format(s->memory, "%s(%s)", spell_words_type(bytes), word);
}

static const char *declare_words(function *f, expr *words) {
  shader *s = f->shader;
  const char *type = words_type(s, words), *read = spell_read(f, words);
  if (expr_is_true(words->args[1])) return declare(f, type, read);
  const char *guard = condition(f, words->args[1]),
             *name = declare(f, type, arena_format(s->memory, "%s(0)", type));
  text_format(&s->functions, "%s%s%s = %s;\n", f->block ? "    " : "  ", guard, name, read);
  return name;
}

static const char *spell_element(function *f, const expr *load, const access *a) {
  shader *s = f->shader;
  const char *words = name_of(f, a->words);
  if (!is_texel(s, a->words))
    return spell_unpack(s, shader_tensor(s, (int)load->number)->type, words, a->words->lanes, a->lane);
  const char *channel = a->lane < 0 ? name_of(f, index_remainder(&s->pool, load->args[0], TEXEL_CHANNELS))
                                    : arena_format(s->memory, "%d", a->lane);
  return texel_spell_channel(s, (int)load->number, words, channel);
}

static const char *spell_load(function *f, expr *load) {
  shader *s = f->shader;
  const access *a = access_of(&f->loads, load);
  const char *value = spell_element(f, load, a);
  if (a->words->args[1] == load->args[1]) return value;
  return arena_format(s->memory, "%s ? %s : %s(0)", name_of(f, load->args[1]), value,
                      spell_type(s, load->type));
}

static const char *spell_either(function *f, expr *e) {
  text out = {.memory = f->shader->memory};
  for (int i = 0; i + 1 < e->count; i++) {
    const char *guard = name_of(f, e->args[i]->args[1]);
    text_format(&out, "%s ? %s : ", guard, name_of(f, e->args[i]));
  }
  text_add(&out, name_of(f, e->args[e->count - 1]));
  return text_string(&out);
}

// The function that gives the sum `e` of 1 and a function of `*x`, if there is one.
static const char *match_step_function(const shader *s, const expr *e, expr **x) {
  if (e->kind != EXPR_SCALAR || e->number != IR_ADD || type_unhalved(e->type) != TN_TYPE_F32) return NULL;
  int side = e->args[0]->kind == EXPR_LITERAL;
  const expr *curve = e->args[side], *one = e->args[!side];
  if (one->kind != EXPR_LITERAL || expr_float_of(one) != 1 || curve->kind != EXPR_SCALAR) return NULL;
  *x = curve->args[0];
  if (curve->number == IR_TANH) return "one_plus_tanh";
  return curve->number == IR_ERF && shader_tensor(s, 0)->type == TN_TYPE_F16 ? "rough_one_plus_erf" : NULL;
}

static const char *spell_operation(function *f, expr *e) {
  shader *s = f->shader;
  expr *x;
  const char *step_function = match_step_function(s, e, &x);
  if (step_function) return arena_format(s->memory, "%s(%s)", step_function, name_of(f, x));
  const char *args[4] = {0};
  for (int i = 0; i < e->count; i++) args[i] = name_of(f, e->args[i]);
  switch (e->kind) {
  case EXPR_QUOTIENT:
  case EXPR_REMAINDER:
  case EXPR_CLAMPED:
  case EXPR_MAGNITUDE: return wide_operation(s, e, args[0]);
  case EXPR_EXTENT:
    return arena_format(s->memory, "%s(%s)", wide_type(s, e), extent_spell(s, (uint32_t)e->number));
  case EXPR_TIMES:
  case EXPR_OVER:
  case EXPR_MODULO: return wide_pair(s, e, args);
  case EXPR_POSITION: return wide_position(s, e, args[0], args[1]);
  case EXPR_NOT_NEGATIVE: return arena_format(s->memory, "%s >= 0", args[0]);
  case EXPR_OF_INDEX: return arena_format(s->memory, "%s(%s)", spell_type(s, e->type), args[0]);
  case EXPR_WATCHED:
    return arena_format(s->memory, "watch_result(peak%d, %s, %s, %s, %s)", WATCH_ARITHMETIC, args[0], args[1],
                        args[2], args[3]);
  default: return spell_scalar(s, e, args);
  }
}

static bool is_made_of(const expr *e, const expr *part, int depth) {
  for (int i = 0; e != part && depth > 0 && e->kind == EXPR_SCALAR && i < e->count; i++)
    if (is_made_of(e->args[i], part, depth - 1)) return true;
  return e == part;
}

static bool share_a_value(const expr *a, const expr *b, int depth) {
  if (a->kind == EXPR_LITERAL) return false;
  for (int i = 0; depth > 0 && a->kind == EXPR_SCALAR && i < a->count; i++)
    if (share_a_value(a->args[i], b, depth - 1)) return true;
  return is_made_of(b, a, CANCELLING_DEPTH);
}

// NVIDIA's driver takes 2x - x as x, even where x is infinite and the shader asks it to preserve that.
static bool may_cancel(const expr *e) {
  return e->kind == EXPR_SCALAR && type_is_float(e->type) && (e->number == IR_ADD || e->number == IR_SUB) &&
         share_a_value(e->args[0], e->args[1], CANCELLING_DEPTH);
}

static const char *new_name(function *f, expr *e) {
  const char *value;
  switch (e->kind) {
  case EXPR_VARIABLE: return wide_variable(f->shader, e);
  case EXPR_NAMED: return e->name;
  case EXPR_ASSUMED: return index_as(f, e->args[0], wide_index(f->shader, e));
  case EXPR_WORDS: return declare_words(f, e);
  case EXPR_LITERAL: value = spell_literal(f->shader, e); break;
  case EXPR_SUM: value = spell_sum(f, e); break;
  case EXPR_ALL: value = joined(f, e, " && ", "true"); break;
  case EXPR_ANY: value = joined(f, e, " || ", "false"); break;
  case EXPR_LOAD: value = spell_load(f, e); break;
  case EXPR_EITHER: value = spell_either(f, e); break;
  default: value = spell_operation(f, e); break;
  }
  const char *type = wide_type(f->shader, e);
  return declare(f, may_cancel(e) ? arena_format(f->shader->memory, "precise %s", type) : type, value);
}

static const char *name_of(function *f, expr *e) {
  const char *name = (const char *)hash_table_get(&f->names, expr_key(e, 0));
  if (!name) name = (const char *)hash_table_get(&f->names, expr_key(e, f->block));
  if (!name) hash_table_set(&f->names, expr_key(e, f->block), (uintptr_t)(name = new_name(f, e)));
  return name;
}

static void write_results(function *f, const char *name, const char *parameters, expr *const *values,
                          int count, const char *notes) {
  shader *s = f->shader;
  text_format(&s->functions, "void %s(%s, out %s results[%d]) {%s\n", name, parameters,
              spell_type(s, values[0]->type), count, notes);
  for (int i = 0; i < count; i++)
    text_format(&s->functions, "  results[%d] = %s;\n", i, name_of(f, values[i]));
  text_add(&s->functions, "}\n");
}

void emit_values(shader *s, const char *name, const char *parameters, expr *const *values, int count) {
  function f = begin(s, values, count);
  write_results(&f, name, parameters, values, count, "");
}

int emit_cost(shader *s, expr *const *values, int count) {
  return (int)access_group_loads(s, values, count).words.count;
}

// Takes out of `lanes` the loads that are, in order, the elements of `words`. False if they aren't
// there.
static bool take_whole_vector(function *f, expr *words, tn_type type, expr **lanes, int width) {
  shader *s = f->shader;
  if (words->lanes != width || is_texel(s, words) || shader_tensor(s, (int)words->number)->type != type)
    return false;
  expr *rest[MAX_FACTOR_LANES];
  for (int lane = 0; lane < width; lane++) {
    expr *const *loads;
    int count = expr_alternatives(&lanes[lane], &loads), kept = 0;
    if (count < 1) return false;
    expr **others = ARENA_NEW(s->memory, expr *, count);
    for (int i = 0; i < count; i++) {
      const access *a = access_of(&f->loads, loads[i]);
      if (a->words != words || a->lane != lane || loads[i]->args[1] != words->args[1])
        others[kept++] = loads[i];
    }
    if (kept == count) return false;
    rest[lane] = expr_either(&s->pool, lanes[lane]->type, others, kept);
  }
  for (int lane = 0; lane < width; lane++) lanes[lane] = rest[lane];
  return true;
}

// Where any of the lanes may be other than zero.
static expr *live_guard(expr_pool *pool, expr *const *lanes, int width) {
  expr *guard = expr_false(pool);
  for (int lane = 0; lane < width; lane++) {
    expr *const *loads;
    int count = expr_alternatives(&lanes[lane], &loads);
    if (count < 0) return expr_true(pool);
    for (int i = 0; i < count; i++) guard = expr_or(pool, guard, loads[i]->args[1]);
  }
  return guard;
}

// True if every lane is one value where one guard fails.
static bool is_padded(expr *const *lanes, int width) {
  for (int lane = 0; lane < width; lane++) {
    const expr *e = lanes[lane];
    if (e->kind != EXPR_SCALAR || e->number != IR_SELECT || e->args[0] != lanes[0]->args[0] ||
        e->args[2] != lanes[0]->args[2])
      return false;
  }
  return width > 0 && lanes[0]->args[0]->kind >= EXPR_NOT_NEGATIVE && lanes[0]->args[0]->kind <= EXPR_ANY;
}

// A quantised image is padded with its zero point. Writes that padding to the result, leaves in `lanes` what
// lies inside it, and returns where that is.
static expr *take_padding(function *f, expr **lanes, int width) {
  shader *s = f->shader;
  expr *inside = expr_true(&s->pool);
  while (is_padded(lanes, width)) {
    const char *guard = condition(f, inside), *fill = name_of(f, lanes[0]->args[2]);
    text_format(&s->functions, "  %sresult = uvec4((uint(%s) & 0xffu) * 0x01010101u);\n", guard, fill);
    inside = expr_and(&s->pool, inside, lanes[0]->args[0]);
    for (int lane = 0; lane < width; lane++) lanes[lane] = lanes[lane]->args[1];
  }
  if (!expr_is_true(inside)) text_format(&s->functions, "  %sresult = uvec4(0);\n", condition(f, inside));
  return inside;
}

static void write_floats(function *f, const char *name, const char *parameters, expr *const *values) {
  shader *s = f->shader;
  text_format(&s->functions, "mat2x4 %s(%s) {\n", name, parameters);
  text lanes = {.memory = s->memory};
  for (int lane = 0; lane < MAX_LANES; lane++)
    text_format(&lanes, "%s%s", lane ? ", " : "", name_of(f, values[lane]));
  text_format(&s->functions, "  return mat2x4(%s);\n}\n", text_string(&lanes));
}

// Vectors that are only moved go straight to the result, so a prefetch doesn't wait for them.
void emit_word(shader *s, int factor, const char *name, const char *parameters, tn_type type,
               expr *const *values, int width) {
  function f = begin(s, values, width);
  if (type == TN_TYPE_F32) {
    write_floats(&f, name, parameters, values);
    return;
  }
  text_format(&s->functions, "uvec4 %s(%s) {\n  uvec4 result = uvec4(0);\n", name, parameters);
  expr *lanes[MAX_FACTOR_LANES] = {0}, *const * loads;
  for (int lane = 0; lane < width; lane++) lanes[lane] = values[lane];
  expr *inside = type == TN_TYPE_I8 ? take_padding(&f, lanes, width) : expr_true(&s->pool);
  const char *rest = (size_t)width * tn_type_size(type) < 16 ? ".xy" : "";
  expr *first = lanes[0];
  int count = expr_alternatives(&first, &loads), moved = 0;
  for (int i = 0; i < count; i++) {
    expr *words = access_of(&f.loads, loads[i])->words;
    if (!take_whole_vector(&f, words, type, lanes, width)) continue;
    const char *guard = condition(&f, words->args[1]);
    text_format(&s->functions, "  %sresult%s = %s;\n", guard, rest, spell_read(&f, words));
    moved++;
  }
  expr *live = live_guard(&s->pool, lanes, width);
  if (!expr_is_false(live)) {
    text_format(&s->functions, "  %s{\n", condition(&f, moved ? expr_and(&s->pool, inside, live) : inside));
    f.block = ++f.block_count;
    const char *names[MAX_FACTOR_LANES];
    for (int lane = 0; lane < width; lane++) names[lane] = name_of(&f, lanes[lane]);
    text_format(&s->functions, "    result%s = %s;%s\n  }\n", rest, spell_pack(s, type, names, width),
                watch_spell_notes(s, (watch_subject)(WATCH_FIRST_FACTOR + factor), names, width));
  }
  text_add(&s->functions, "  return result;\n}\n");
}

static void write_notes(function *f, expr *guard, watch_subject subject, const char *const *values,
                        int count) {
  const char *notes = watch_spell_notes(f->shader, subject, values, count);
  if (!notes[0]) return;
  const char *when = condition(f, guard);
  text_format(&f->shader->functions, "  %s{%s }\n", when, notes);
}

static void write_words(function *f, expr *guard, expr *group, const char *const *values, int lanes) {
  shader *s = f->shader;
  tn_type stored = shader_tensor(s, 0)->type;
  size_t bytes = (size_t)lanes * tn_type_size(stored);
  const char *when = condition(f, guard), *index = name_of(f, group);
  const char *narrow = bytes == 1 ? "uint8_t" : bytes == 2 ? "uint16_t" : "";
  const char *bits = spell_pack(s, stored, values, lanes);
  write_notes(f, guard, shader_watches(s, WATCH_ROOT) ? WATCH_ROOT : WATCH_CEILING, values, lanes);
  if (is_held(s, 0))
    text_format(&s->functions, "  %shold%zu(%s, %s);\n", when, bytes, held_place(s, 0, index, bytes), bits);
  else
    text_format(&s->functions, "  %s%s = %s(%s);\n", when,
                wide_word(s, "Write", bytes, 0, address_of(s, 0), group, index), narrow, bits);
}

// Writes the stores that share `words`: at once where they all exist, and else one by one.
static void write_group(function *f, const access_plan *groups, expr *words, expr *const *stores,
                        const char *const *results, int count) {
  shader *s = f->shader;
  const char *values[MAX_LANES] = {0};
  expr *members[MAX_LANES] = {0}, *all = expr_true(&s->pool);
  for (int i = 0; i < count; i++) {
    const access *a = access_of(groups, stores[i]);
    if (a->words != words || a->lane < 0) continue;
    values[a->lane] = results[i];
    members[a->lane] = stores[i];
    all = expr_and(&s->pool, all, stores[i]->args[1]);
  }
  for (int lane = 0; lane < words->lanes; lane++)
    if (members[lane]) write_notes(f, members[lane]->args[1], WATCH_OUTPUT, &values[lane], 1);
  if (is_texel(s, words)) {
    const char *when = condition(f, all), *place = texel_place(f, words);
    text_format(&s->functions, "  %s%s;\n", when, texel_spell_store(s, place, values));
    return;
  }
  write_words(f, all, words->args[0], values, words->lanes);
  if (all == words->args[1]) return;
  text_format(&s->functions, "  if (!%s) {\n", name_of(f, all));
  f->block = ++f->block_count;
  for (int lane = 0; lane < words->lanes; lane++)
    if (members[lane]) write_words(f, members[lane]->args[1], members[lane]->args[0], &values[lane], 1);
  f->block = 0;
  text_add(&s->functions, "  }\n");
}

void emit_store(shader *s, const char *parameters, const site *places, int count) {
  const plan_tensor *root = shader_tensor(s, 0);
  tn_type type = ir_type(s->graph, root->value);
  expr **stores = ARENA_NEW(s->memory, expr *, count),
       **inputs = ARENA_NEW(s->memory, expr *, 2 * (size_t)count);
  const char **results = ARENA_NEW(s->memory, const char *, count);
  int live = 0;
  for (int i = 0; i < count; i++) {
    if (expr_is_false(places[i].guard)) continue;
    expr *address = element_address(s, root, &places[i].place);
    expr *guard = extent_guard(s, root->value, &places[i].place, places[i].guard);
    inputs[live] = address;
    inputs[count + live] = guard;
    results[live] = arena_format(s->memory, "results[%d]", i);
    stores[live++] = expr_load(&s->pool, type, 0, address, guard);
  }
  for (int i = 0; i < live; i++) inputs[live + i] = inputs[count + i];

  function f = begin(s, inputs, 2 * live);
  access_plan groups = access_group_stores(s, stores, live);
  shader_setting_text(s, "ROOT", spell_type(s, type));
  text_format(&s->functions, "void store(%s, ROOT results[%d]) {\n", parameters, count);
  for (int i = 0; i < live; i++) {
    expr *words = access_of(&groups, stores[i])->words;
    int first = 0;
    while (access_of(&groups, stores[first])->words != words) first++;
    if (first == i) write_group(&f, &groups, words, stores, results, live);
  }
  text_add(&s->functions, "}\n");
}

// True if it is made of one of the anchor's values. `seen` holds the answers so far, plus 1.
static bool needs_anchor(const expr *e, hash_table *seen) {
  uintptr_t known = hash_table_get(seen, expr_key(e, 0));
  if (known) return known - 1;
  bool needs = e->kind == EXPR_NAMED;
  for (int i = 0; i < e->count && !needs; i++) needs = needs_anchor(e->args[i], seen);
  hash_table_set(seen, expr_key(e, 0), needs + 1U);
  return needs;
}

// Writes a function that loads a struct, and has `finish` take those words from `sides`.
static void write_prepare(function *finish, const char *type, const char *name, const char *parameters) {
  shader *s = finish->shader;
  function prepare = {s, finish->loads, .names = {.memory = s->memory}};
  expr *early[MOST_PREPARED];
  hash_table seen = {.memory = s->memory};
  int count = 0;
  text_format(&s->functions, "struct %s {\n  int unused;\n", type);
  for (size_t i = 0; i < finish->loads.words.count && count < MOST_PREPARED; i++) {
    expr *words = finish->loads.words.items[i];
    if (words->reads_memory && needs_anchor(words, &seen)) continue;
    text_format(&s->functions, "  %s words%d;\n", words_type(s, words), count);
    hash_table_set(&finish->names, expr_key(words, 0),
                   (uintptr_t)arena_format(s->memory, "sides.words%d", count));
    early[count++] = words;
  }
  text_format(&s->functions, "};\n%s %s(%s) {\n  %s sides;\n", type, name, parameters, type);
  for (int i = 0; i < count; i++)
    text_format(&s->functions, "  sides.words%d = %s;\n", i, name_of(&prepare, early[i]));
  text_add(&s->functions, "  return sides;\n}\n");
}

void emit_values_later(shader *s, const char *type, const char *name, const char *parameters,
                       expr *const *values, int count) {
  function f = begin(s, values, count);
  write_prepare(&f, type, arena_format(s->memory, "fetch_%s", name), parameters);
  write_results(&f, name, arena_format(s->memory, "%s, %s sides", parameters, type), values, count, "");
}

void emit_epilogue(shader *s, const char *parameters, const site *places, int count) {
  expr **results = ARENA_NEW(s->memory, expr *, count);
  site *moved = arena_copy(s->memory, places, (size_t)count * sizeof *places);
  const char **values = ARENA_NEW(s->memory, const char *, count);
  for (int i = 0; i < count; i++) {
    values[i] = arena_format(s->memory, "values[%d]", i);
    results[i] = expr_named(&s->pool, s->anchor->type, values[i]);
  }
  element_after_anchor(s, results, moved, count);
  function finish = begin(s, results, count);
  write_prepare(&finish, "Sides", "prepare", parameters);
  const char *type = spell_type(s, s->anchor->type);
  // A sum past the end is 0 or another's, so it needs no guard.
  const char *notes = watch_spell_notes(s, WATCH_SUMS, values, count);
  write_results(&finish, "finish",
                arena_format(s->memory, "%s, Sides sides, %s values[%d]", parameters, type, count), results,
                count, notes);
  emit_store(s, parameters, moved, count);
}
