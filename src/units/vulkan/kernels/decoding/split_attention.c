// Attention of few queries. The rows that share a head's keys read them once, and workgroups share the keys
// between them: see split_attention.glsl.
#include "base/number.h"
#include "plan/traits.h"
#include "units/vulkan/kernels/generators.h"

extern const char glsl_attention_parts[], glsl_split_attention[], glsl_attention_merge[];

#define MOST_SUBGROUPS 8
#define FULL_GROUPS 4 // on each core
#define KEYS_AT_ONCE 2
#define MOST_SCANNED 16
#define MERGE_THREADS 128
#define BASE_REGISTERS 40

enum { QUERY, KEY, VALUE, BIAS };

typedef struct split_attention {
  walk heads, rows;
  int64_t keys, key_width, value_width, parts;
  int64_t threads, team, key_vectors, value_vectors, tile_rows, unrolled;
} split_attention;

static split_attention problem_of(const shader *s) {
  const tn_shape *shape = &s->anchor->shape;
  int last = shape->rank - 1;
  ir_axes rows = attention_row_axes(s->graph, s->anchor);
  return (split_attention){walk_padded(shape, all_axes(shape) >> 1 & ~rows, last, 1),
                           walk_padded(shape, rows, last, 1),
                           operand_shape(s, KEY)->dims[last - 1],
                           operand_shape(s, KEY)->dims[last],
                           shape->dims[last],
                           max_i64(s->step->key_parts, 1)};
}

static int64_t rounds_of(const split_attention *a) {
  return divide_up(a->keys * a->team, a->parts * a->threads);
}

static bool fits(const shader *s, const split_attention *a) {
  int64_t floats = (a->key_vectors + a->value_vectors) * MAX_LANES;
  int64_t registers =
      BASE_REGISTERS + floats * (a->tile_rows + a->unrolled / 2) + 2 * a->tile_rows * a->unrolled;
  int64_t bytes =
      a->threads / s->caps->subgroup_size * a->tile_rows * (a->value_vectors * a->team * MAX_LANES + 2) * 4 +
      a->tile_rows * a->key_vectors * a->team * MAX_LANES * 4;
  return registers <= s->registers && bytes <= s->caps->shared_bytes;
}

static void choose_tile(const shader *s, split_attention *a) {
  int64_t subgroup = s->caps->subgroup_size;
  a->threads = min_i64(MOST_SUBGROUPS * subgroup, usual_threads(s));
  a->team = 1;
  while (a->team < subgroup && a->team * MAX_LANES < max_i64(a->key_width, a->value_width)) a->team *= 2;
  a->key_vectors = divide_up(a->key_width, a->team * MAX_LANES);
  a->value_vectors = divide_up(a->value_width, a->team * MAX_LANES);
  a->tile_rows = divide_up(a->rows.vectors, divide_up(a->rows.vectors, FEW_ROWS_AT_ONCE));
  // Where the heads fill the device, a short one is not worth merging many subgroups for.
  bool is_full = a->heads.vectors >= (int64_t)s->caps->cores * FULL_GROUPS;
  while (is_full && a->threads > subgroup && a->threads * KEYS_AT_ONCE > a->keys * a->team) a->threads /= 2;
  a->unrolled = min_i64(KEYS_AT_ONCE, rounds_of(a));
  while (!fits(s, a) && a->tile_rows > 1) a->tile_rows--;
}

static site head_site(shader *s, const split_attention *a) {
  site where = site_origin(s);
  walk_to(s, &a->heads, index_variable(&s->pool, "head", a->heads.vectors), 0, &where);
  return where;
}

static site row_site(shader *s, const split_attention *a) {
  site where = head_site(s, a);
  walk_to(s, &a->rows, index_variable(&s->pool, "row", a->rows.vectors), 0, &where);
  return where;
}

static void vector_lanes(shader *s, int operand, site line, int64_t vectors, expr **values) {
  int last = s->anchor->shape.rank - 1;
  for (int lane = 0; lane < MAX_LANES; lane++) {
    site where = line;
    expr *at = index_affine(&s->pool, index_variable(&s->pool, "vector", vectors), MAX_LANES, lane);
    where.place.at[last] = index_within(&s->pool, at, operand_shape(s, operand)->dims[last], &where.guard);
    values[lane] = element_or_zero(s, s->anchor->operands[operand], &where);
  }
}

static void emit_bias(shader *s, const split_attention *a, const char *name, expr *key) {
  site where = row_site(s, a);
  where.place.at[s->anchor->shape.rank - 1] = key;
  expr *bias = s->anchor->operand_count > BIAS ? element_broadcast(s, s->anchor->operands[BIAS], &where)
                                               : expr_float(&s->pool, TN_TYPE_F32, 0);
  emit_values(s, name, "int head, int row, int key", &bias, 1);
}

// Apart from the others, so that their loads hold none of its arithmetic.
static void emit_fresh_key(shader *s, const split_attention *a) {
  expr *values[MAX_LANES], *place = index_constant(&s->pool, a->keys);
  site key = head_site(s, a);
  key.place.at[s->anchor->shape.rank - 2] = place;
  vector_lanes(s, KEY, key, a->key_vectors * a->team, values);
  emit_values(s, "load_fresh_key", "int head, int vector", values, MAX_LANES);
  vector_lanes(s, VALUE, key, a->value_vectors * a->team, values);
  emit_values(s, "load_fresh_value", "int head, int vector", values, MAX_LANES);
  emit_bias(s, a, "load_fresh_bias", place);
}

// The key after the last reads as zeros, and touches no memory.
static void emit_operands(shader *s, const split_attention *a) {
  int last = s->anchor->shape.rank - 1;
  expr *values[MAX_LANES];
  site row = row_site(s, a), key = head_site(s, a);
  vector_lanes(s, QUERY, row, a->key_vectors * a->team, values);
  emit_values(s, "load_query", "int head, int row, int vector", values, MAX_LANES);
  key.place.at[last - 1] =
      index_within(&s->pool, index_variable(&s->pool, "key", a->keys + 1), a->keys, &key.guard);
  vector_lanes(s, KEY, key, a->key_vectors * a->team, values);
  emit_values_later(s, "Key", "key_of", "int head, int key, int vector", values, MAX_LANES);
  vector_lanes(s, VALUE, key, a->value_vectors * a->team, values);
  emit_values_later(s, "Value", "value_of", "int head, int key, int vector", values, MAX_LANES);
  emit_bias(s, a, "load_bias", index_variable(&s->pool, "key", a->keys));
}

// For attention_parts.glsl.
static void emit_results(shader *s, const split_attention *a, bool finishes) {
  ir_attention_rules rules = s->anchor->attention.rules;
  site where = row_site(s, a);
  where.place.at[s->anchor->shape.rank - 1] = index_variable(&s->pool, "column", a->value_width);
  if (finishes) emit_epilogue(s, "int head, int row, int column", &where, 1);
  shader_setting(s, "FINISHES", finishes);
  shader_setting(s, "PARTS", a->parts);
  shader_setting(s, "PARTS_TENSOR", 1 + s->step->read_count);
  shader_setting(s, "VALUE_WIDTH", a->value_width);
  shader_setting(s, "ZEROES_MASKED_ROWS", (rules & IR_ZEROES_MASKED_ROWS) != 0);
  shader_setting(s, "ZEROES_NAN_ROWS", (rules & IR_ZEROES_NAN_ROWS) != 0);
  shader_size(s, "HEADS", a->heads.vectors);
  shader_size(s, "ROWS", a->rows.vectors);
}

kernel generate_split_attention(shader *s) {
  split_attention a = problem_of(s);
  bool has_fresh_key = ends_in_fresh_key(s->graph, s->anchor->operands[KEY]);
  a.keys -= has_fresh_key;
  choose_tile(s, &a);
  s->full_subgroups = true;
  shader_setting(s, "HAS_FRESH_KEY", has_fresh_key);
  if (has_fresh_key) emit_fresh_key(s, &a);
  emit_operands(s, &a);
  emit_results(s, &a, a.parts == 1);
  shader_setting(s, "TEAM", a.team);
  shader_setting(s, "KEY_VECTORS", a.key_vectors);
  shader_setting(s, "VALUE_VECTORS", a.value_vectors);
  shader_setting(s, "TILE_ROWS", a.tile_rows);
  shader_setting(s, "UNROLLED", a.unrolled);
  shader_setting(s, "SCANNED", min_i64(MOST_SCANNED, rounds_of(&a)));
  shader_repeat(s, "EACH_KEY", a.unrolled);
  shader_setting(s, "SKIPS_HIDDEN_KEYS", s->plan->has_finite_keys);
  shader_setting(s, "BIAS_REPLACES", (s->anchor->attention.rules & IR_BIAS_REPLACES) != 0);
  shader_setting_text(s, "REPLACING_BIAS", shader_float(s, (float)IR_REPLACING_BIAS));
  shader_setting_text(s, "SCALE", shader_float(s, (float)s->anchor->attention.scale));
  shader_size(s, "KEYS", a.keys);
  const char *name = arena_format(s->memory, "attention %lld of %lldx%lldx%lld, keys in %d part%s",
                                  (long long)a.heads.vectors, (long long)a.rows.vectors, (long long)a.keys,
                                  (long long)a.key_width, (int)a.parts, a.parts > 1 ? "s" : "");
  return shader_finish(s, name, a.threads, a.heads.vectors * divide_up(a.rows.vectors, a.tile_rows) * a.parts,
                       (const char *[]){glsl_attention_parts, glsl_split_attention, NULL});
}

kernel generate_attention_merge(shader *s) {
  split_attention a = problem_of(s);
  emit_results(s, &a, true);
  return shader_finish(s, "merge of the parts", MERGE_THREADS,
                       divide_up(ir_elements(s->graph, s->step->anchor), MERGE_THREADS),
                       (const char *[]){glsl_attention_parts, glsl_attention_merge, NULL});
}
