// Attention on a matrix unit whose lanes' layout is known. Its scores stay in registers.
#include "base/number.h"
#include "units/vulkan/kernels/attention.h"
#include "units/vulkan/kernels/matrix/cost.h"
#include "units/vulkan/kernels/matrix/lane_layout.h"
#include "units/vulkan/kernels/unroll.h"

#include <math.h>
#include <stdlib.h>

extern const char glsl_attention_softmax[], glsl_tile_words[], glsl_matrix_sums[], glsl_lane_attention[];

#define MOST_VARIANTS 24

typedef struct candidate {
  int subgroups_q, subgroups_k; // the workgroup's, along the queries and the keys
  int fragments_q, fragments_k; // a subgroup's scores
  attention_tile size;
  tile_demand demand;
  double cycles;
  int number;
} candidate;

// As lane_attention.glsl lays it out.
static int64_t shared_bytes(const candidate *t) {
  const attention_tile *e = &t->size;
  int64_t block = e->keys * ((e->key_width / 8 | 1) + (e->value_width / 8 | 1));
  int64_t round = t->subgroups_k * e->queries / t->fragments_q * (e->value_width / 4 + 2);
  return 16 * max_i64(max_i64(block, round), e->queries * (e->key_width / 8 | 1));
}

static tile_demand demand_of(const shader *s, const attention *a, const candidate *t) {
  const vulkan_caps *caps = s->caps;
  const attention_tile *e = &t->size;
  double widths = (double)(e->key_width + e->value_width), scores = (double)(e->queries * e->keys);
  bool has_bias = s->anchor->operand_count > 3;
  tile_demand d = {.form = FORM_ATTENTION,
                   .tiles = (double)(a->heads.vectors * divide_up(a->queries, e->queries)),
                   .cores = caps->cores,
                   .stages = (double)divide_up(a->keys, e->keys),
                   .subgroups = t->subgroups_q * t->subgroups_k,
                   .shared_bytes = (double)shared_bytes(t),
                   .core_shared_bytes = caps->core_shared_bytes,
                   .multiplies = scores * widths / 4096,
                   .fragment_loads = t->subgroups_q * (double)e->keys * widths / 256,
                   .fetched_bytes = (double)e->keys * widths * 2,
                   .requests =
                       (double)(e->keys * (divide_up(e->key_width, 64) + divide_up(e->value_width, 64))),
                   .direct_loads = has_bias * scores / 256,
                   .left_loads = 1,
                   .ahead = 1,
                   .sums = (double)(e->queries * e->value_width * t->subgroups_k),
                   .rounds = t->fragments_q};
  // Each stage scales the sums too.
  d.computed = scores + d.sums / 6;
  d.threads = d.subgroups * caps->subgroup_size;
  d.held_words = d.fetched_bytes / 16 / d.threads;
  double queries = (double)(e->queries * e->key_width * t->subgroups_k) / 2;
  d.registers = 36 + 4 * d.held_words + (queries + d.sums + (1 + has_bias) * scores) / d.threads;
  return d;
}

// Returns 0 for a tile that doesn't fit.
static double estimate(const shader *s, const candidate *t) {
  const vulkan_caps *caps = s->caps;
  const tile_demand *d = &t->demand;
  if (d->threads > caps->max_invocations || d->shared_bytes > caps->shared_bytes) return 0;
  // A software driver's time goes into compiling, so there the shortest shader is the best.
  if (caps->software)
    return t->fragments_q * t->fragments_k * 4 + d->held_words + t->subgroups_k + 8 / d->subgroups;
  return tile_cycles(d, &fitted_costs[FORM_ATTENTION]) *
         spill_penalty(s, d->registers * fmax(1, d->threads / 256));
}

static int by_cycles(const void *a, const void *b) {
  const candidate *x = a, *y = b;
  return x->cycles != y->cycles ? (x->cycles < y->cycles ? -1 : 1) : x->number - y->number;
}

static const candidate *choose(shader *s, const attention *a, variant_choice *variant) {
  int64_t side = s->caps->matrix_m;
  ARRAY(candidate) tiles = {0};
  for (int subgroups_q = 1; subgroups_q <= 8; subgroups_q *= 2)
    for (int subgroups_k = 1; subgroups_q * subgroups_k <= 8; subgroups_k *= 2)
      for (int fragments_q = 1; fragments_q <= 2; fragments_q++)
        for (int fragments_k = 1; fragments_k <= 8; fragments_k *= 2) {
          candidate t = {subgroups_q,
                         subgroups_k,
                         fragments_q,
                         fragments_k,
                         {side * subgroups_q * fragments_q, side * subgroups_k * fragments_k,
                          round_up(a->key_width, side), round_up(a->value_width, side)},
                         .number = (int)tiles.count};
          t.demand = demand_of(s, a, &t);
          t.cycles = estimate(s, &t);
          if (t.cycles > 0) ARRAY_PUSH(s->memory, tiles, t);
        }
  if (tiles.count == 0) return NULL;
  qsort(tiles.items, tiles.count, sizeof *tiles.items, by_cycles);
  variant->count = (int)min_i64((int64_t)tiles.count, MOST_VARIANTS);
  return &tiles.items[variant->wanted >= 0 && variant->wanted < variant->count ? variant->wanted : 0];
}

kernel generate_lane_attention(shader *s, variant_choice *variant) {
  attention a = attention_of(s);
  const candidate *t = choose(s, &a, variant);
  if (!t) return (kernel){0};

  define_matrix_shape(s, 1);
  shader_setting(s, "KEY_SUBGROUPS", t->subgroups_k);
  shader_setting(s, "FRAGMENTS_M", t->fragments_q);
  shader_setting(s, "KEY_FRAGMENTS", t->fragments_k);
  shader_setting(s, "DEPTH_FRAGMENTS", t->size.key_width / s->caps->matrix_k);
  shader_setting(s, "RESULT_FRAGMENTS", t->size.value_width / s->caps->matrix_n);
  shader_setting(s, "SCALES_SCORES",
                 s->anchor->operand_count > 3 || !((float)s->anchor->attention.scale > 0));
  shader_setting(s, "FINITE_KEYS", s->plan->has_finite_keys);
  attention_emit(s, &a, &t->size, MAX_LANES, LANE_SLOTS);
  const char *lanes = lane_layout_define(s);
  const char *templates[] = {glsl_attention_softmax,
                             glsl_tile_words,
                             glsl_matrix_sums,
                             lanes,
                             unroll_template(s, glsl_lane_attention),
                             NULL};
  const char *remark =
      arena_format(s->memory, ", %dx%d subgroups, in registers", t->subgroups_q, t->subgroups_k);
  kernel k = attention_finish(s, &a, &t->size, (int64_t)t->demand.threads, remark, templates);
  k.demand = &t->demand.form;
  k.demand_count = sizeof t->demand / sizeof *k.demand;
  return k;
}
