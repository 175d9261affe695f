// Attention in one kernel: a block of queries meets the keys a block at a time, with a running softmax.
#include "base/number.h"
#include "units/vulkan/kernels/generators.h"

#include <math.h>
#include <stdlib.h>

extern const char glsl_attention_softmax[], glsl_tiled_attention[], glsl_matrix_sums[],
    glsl_matrix_attention[];

typedef struct attention {
  walk heads;
  int64_t queries, keys, key_width, value_width;
} attention;

// All four sizes, rounded up to what the kernel holds.
typedef struct attention_tile {
  int64_t queries, keys, key_width, value_width;
  int subgroups_q, subgroups_k;
  double cycles;
} attention_tile;

static attention attention_of(const shader *s) {
  const ir_node *node = s->anchor;
  const ir_graph *g = s->graph;
  return (attention){walk_padded(&node->shape, all_axes(&node->shape) >> 2, node->shape.rank - 1, 1),
                     ir_dim(g, node->operands[0], -2), ir_dim(g, node->operands[1], -2),
                     ir_dim(g, node->operands[1], -1), ir_dim(g, node->operands[2], -1)};
}

// The sites of a vector in a [.., lines, width] operand or result, which the kernel reads to `reach`.
static void make_sites(shader *s, const attention *a, const int64_t size[2], const int64_t reach[2],
                       int lanes, site *sites) {
  expr_pool *pool = &s->pool;
  int last = s->anchor->shape.rank - 1;
  site line = site_origin(s);
  walk_to(s, &a->heads, index_variable(pool, "head", a->heads.vectors), 0, &line);
  line.place.at[last - 1] = index_within(pool, index_variable(pool, "line", reach[0]), size[0], &line.guard);
  expr *vector = index_variable(pool, "vector", reach[1] / lanes);
  for (int lane = 0; lane < lanes; lane++) {
    sites[lane] = line;
    expr *at = index_affine(pool, vector, lanes, lane), *guard = line.guard;
    sites[lane].place.at[last] = index_within(pool, at, size[1], &guard);
    // Lanes that shared their guards would give each remainder of the length a shader of its own.
    bool is_ragged = size[1] > lanes && size[1] % lanes != 0;
    sites[lane].guard = is_ragged ? expr_and(pool, line.guard, index_below(pool, at, size[1])) : guard;
  }
}

static void emit_attention(shader *s, const attention *a, const attention_tile *t, int lanes) {
  static const char *const names[] = {"load_query", "load_key", "load_value", "load_bias"};
  static const char *const parameters = "int head, int line, int vector";
  const ir_node *node = s->anchor;
  int64_t queries = round_up(a->queries, t->queries), keys = round_up(a->keys, t->keys);
  const int64_t sizes[][2] = {{a->queries, a->key_width},
                              {a->keys, a->key_width},
                              {a->keys, a->value_width},
                              {a->queries, a->keys},
                              {a->queries, a->value_width}};
  const int64_t reaches[][2] = {{queries, t->key_width},
                                {keys, t->key_width},
                                {keys, t->value_width},
                                {queries, keys},
                                {queries, t->value_width}};
  site sites[MAX_LANES];
  for (int operand = 0; operand < node->operand_count; operand++) {
    expr *values[MAX_LANES];
    make_sites(s, a, sizes[operand], reaches[operand], lanes, sites);
    for (int lane = 0; lane < lanes; lane++)
      values[lane] = element_or_zero(s, node->operands[operand], &sites[lane]);
    if (s->step->unit == TN_UNIT_MATRIX && operand < 3)
      emit_word(s, operand, names[operand], parameters, TN_TYPE_F16, values, MAX_LANES);
    else
      emit_values(s, names[operand], parameters, values, lanes);
  }
  make_sites(s, a, sizes[4], reaches[4], lanes, sites);
  emit_epilogue(s, parameters, sites, lanes);

  shader_setting(s, "TILE_QUERIES", t->queries);
  shader_setting(s, "TILE_KEYS", t->keys);
  shader_setting(s, "KEY_WIDTH", t->key_width);
  shader_setting(s, "VALUE_WIDTH", t->value_width);
  shader_setting(s, "HAS_BIAS", node->operand_count > 3);
  shader_setting(s, "ZERO_MASKED_ROWS", node->attention.rules & IR_ZEROES_MASKED_ROWS);
  shader_setting_text(s, "SCALE", shader_float(s, (float)node->attention.scale));
  shader_size(s, "KEYS", a->keys);
  shader_size(s, "QUERY_TILES", queries / t->queries);
}

static kernel finish(shader *s, const attention *a, const attention_tile *t, int64_t threads,
                     const char *const *templates) {
  const char *name = arena_format(s->memory, "attention %lld of %lldx%lldx%lld, tile %dx%d on %d threads",
                                  (long long)a->heads.vectors, (long long)a->queries, (long long)a->keys,
                                  (long long)a->key_width, (int)t->queries, (int)t->keys, (int)threads);
  return shader_finish(s, name, threads, a->heads.vectors * divide_up(a->queries, t->queries), templates);
}

kernel generate_tiled_attention(shader *s) {
  attention a = attention_of(s);
  attention_tile t = {8, 16, round_up(a.key_width, 4), round_up(a.value_width, 4)};
  emit_attention(s, &a, &t, 4);
  return finish(s, &a, &t, t.queries * t.keys,
                (const char *[]){glsl_attention_softmax, glsl_tiled_attention, NULL});
}

// As matrix_attention.glsl lays it out.
static int64_t shared_bytes(const attention_tile *t) {
  int64_t scores =
      max_i64(t->keys * (t->key_width / 8 | 1), t->queries * (max_i64(t->keys, t->value_width) / 4 + 2));
  int64_t values = max_i64(t->keys * (t->value_width / 8 | 1), t->queries * (t->key_width / 8 | 1));
  return 16 * (scores + values + t->queries * (t->keys / 8 | 1)) + 4 * t->queries;
}

// The queries, results, scores and bias, and the next keys and values.
static double registers(const attention_tile *t, int64_t threads) {
  int64_t held = t->queries * (t->key_width / 2 * t->subgroups_k + t->value_width + 2 * t->keys) +
                 t->keys * (t->key_width + t->value_width) / 2;
  return fmin(MOST_REGISTERS, 40 + (double)held / (double)threads);
}

// Returns 0 for a tile that doesn't fit.
static double estimate(const shader *s, const attention *a, const attention_tile *t) {
  const vulkan_caps *caps = s->caps;
  int64_t threads = (int64_t)t->subgroups_q * t->subgroups_k * caps->subgroup_size,
          team = threads / t->queries;
  if (threads > caps->max_invocations || shared_bytes(t) > caps->shared_bytes) return 0;
  if (threads % t->queries != 0 || team > caps->subgroup_size || t->keys % (8 * team) != 0) return 0;
  if (t->keys % caps->matrix_k != 0 || t->keys % ((int64_t)t->subgroups_k * caps->matrix_n) != 0 ||
      t->keys / team > 32)
    return 0;
  // A software driver's time goes into compiling, so there the shortest shader is the best.
  if (caps->software) return (double)t->keys / t->subgroups_k + 64 / (double)threads;
  double each_core = ceil((double)(a->heads.vectors * divide_up(a->queries, t->queries)) / caps->cores);
  double together = fmin(each_core, fmin(floor(caps->core_shared_bytes / (double)shared_bytes(t)),
                                         floor(512 / (double)threads)));
  double widths = (double)(t->key_width + t->value_width);
  double busy =
      (double)t->keys * ((double)t->queries * (0.25 + widths / 800) + widths / 24) + 3.0 * (double)t->queries;
  double alone = 700 + 40.0 * (double)t->keys / (double)team + busy / 2;
  return each_core / together * (1200 + (double)divide_up(a->keys, t->keys) * fmax(together * busy, alone)) *
         spill_penalty(s, registers(t, threads));
}

static int by_cycles(const void *a, const void *b) {
  const attention_tile *x = a, *y = b;
  if (x->cycles != y->cycles) return x->cycles < y->cycles ? -1 : 1;
  return x->queries != y->queries ? (int)(x->queries - y->queries)
         : x->keys != y->keys     ? (int)(x->keys - y->keys)
                                  : x->subgroups_k - y->subgroups_k;
}

kernel generate_matrix_attention(shader *s, variant_choice *variant) {
  const vulkan_caps *caps = s->caps;
  attention a = attention_of(s);
  ARRAY(attention_tile) tiles = {0};
  int most_subgroups = caps->subgroup_size < 32 ? 16 : 8;
  for (int subgroups_q = 1; subgroups_q <= 8; subgroups_q *= 2)
    for (int subgroups_k = 1; subgroups_k <= 4 && subgroups_q * subgroups_k <= most_subgroups;
         subgroups_k *= 2)
      for (int64_t keys = 16; keys <= 128; keys *= 2) {
        attention_tile t = {(int64_t)subgroups_q * caps->matrix_m,
                            keys,
                            round_up(a.key_width, caps->matrix_k),
                            round_up(a.value_width, (int64_t)subgroups_k * caps->matrix_n),
                            subgroups_q,
                            subgroups_k};
        t.cycles = estimate(s, &a, &t);
        if (t.cycles > 0) ARRAY_PUSH(s->memory, tiles, t);
      }
  if (tiles.count == 0) return (kernel){0};
  qsort(tiles.items, tiles.count, sizeof *tiles.items, by_cycles);
  variant->count = (int)tiles.count;
  const attention_tile *t =
      &tiles.items[variant->wanted >= 0 && variant->wanted < variant->count ? variant->wanted : 0];

  define_matrix_shape(s, 1);
  shader_setting(s, "KEY_SUBGROUPS", t->subgroups_k);
  emit_attention(s, &a, t, MAX_LANES);
  const char *templates[] = {glsl_attention_softmax, glsl_matrix_sums, glsl_matrix_attention, NULL};
  return finish(s, &a, t, (int64_t)t->subgroups_q * t->subgroups_k * caps->subgroup_size, templates);
}
