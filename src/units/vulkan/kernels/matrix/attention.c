// Attention on a matrix unit whose lanes' layout is not known. Its scores pass through shared memory.
#include "units/vulkan/kernels/attention.h"

#include "base/number.h"

#include <math.h>
#include <stdlib.h>

extern const char glsl_attention_softmax[], glsl_tile_words[], glsl_matrix_sums[], glsl_matrix_attention[];

// The lean form waits for each load, so it is for where no other fits the registers.
#define LEAN_PENALTY 100

typedef struct candidate {
  attention_tile size;
  int subgroups_q, subgroups_k;
  bool is_lean;
  double cycles;
} candidate;

// As matrix_attention.glsl lays it out.
static int64_t shared_bytes(const candidate *t) {
  int64_t scores = max_i64(t->size.keys * (t->size.key_width / 8 | 1),
                           t->size.queries * (max_i64(t->size.keys, t->size.value_width) / 4 + 2));
  int64_t queries = t->size.queries * (t->size.key_width / 8 | 1);
  int64_t values = max_i64(t->size.keys * (t->size.value_width / 8 | 1), queries);
  return 16 * (scores + values + t->is_lean * queries + t->size.queries * (t->size.keys / 8 | 1)) +
         4 * t->size.queries;
}

// The results, scores and bias. Unless it is lean, also the queries, and the next keys and values.
static double registers(const candidate *t, int64_t threads) {
  int64_t held = t->size.queries * (t->size.value_width + 2 * t->size.keys);
  if (!t->is_lean)
    held += (t->size.queries * t->size.key_width * t->subgroups_k +
             t->size.keys * (t->size.key_width + t->size.value_width)) /
            2;
  return fmin(MOST_REGISTERS, 40 + (double)held / (double)threads);
}

// Returns 0 for a tile that doesn't fit.
static double estimate(const shader *s, const attention *a, const candidate *t) {
  const vulkan_caps *caps = s->caps;
  int64_t threads = (int64_t)t->subgroups_q * t->subgroups_k * caps->subgroup_size,
          team = threads / t->size.queries;
  if (threads > caps->max_invocations || shared_bytes(t) > caps->shared_bytes) return 0;
  if (threads % t->size.queries != 0 || team > caps->subgroup_size || t->size.keys % (8 * team) != 0)
    return 0;
  if (t->size.keys % caps->matrix_k != 0 || t->size.keys % ((int64_t)t->subgroups_k * caps->matrix_n) != 0 ||
      t->size.keys / team > 32)
    return 0;
  // A software driver's time goes into compiling, so there the shortest shader is the best.
  if (caps->software) return (double)t->size.keys / t->subgroups_k + 64 / (double)threads;
  double each_core = ceil((double)(a->heads.vectors * divide_up(a->queries, t->size.queries)) / caps->cores);
  double together = fmin(each_core, fmin(floor(caps->core_shared_bytes / (double)shared_bytes(t)),
                                         floor(512 / (double)threads)));
  double widths = (double)(t->size.key_width + t->size.value_width);
  double busy = (double)t->size.keys * ((double)t->size.queries * (0.25 + widths / 800) + widths / 24) +
                3.0 * (double)t->size.queries;
  double alone = 700 + 40.0 * (double)t->size.keys / (double)team + busy / 2;
  return each_core / together *
         (1200 + (double)divide_up(a->keys, t->size.keys) * fmax(together * busy, alone)) *
         spill_penalty(s, registers(t, threads)) * (t->is_lean ? LEAN_PENALTY : 1);
}

static int by_cycles(const void *a, const void *b) {
  const candidate *x = a, *y = b;
  if (x->cycles != y->cycles) return x->cycles < y->cycles ? -1 : 1;
  return x->size.queries != y->size.queries ? (int)(x->size.queries - y->size.queries)
         : x->size.keys != y->size.keys     ? (int)(x->size.keys - y->size.keys)
                                            : x->subgroups_k - y->subgroups_k;
}

kernel generate_matrix_attention(shader *s, variant_choice *variant) {
  const vulkan_caps *caps = s->caps;
  attention a = attention_of(s);
  ARRAY(candidate) tiles = {0};
  int most_subgroups = caps->subgroup_size < 32 ? 16 : 8;
  for (int subgroups_q = 1; subgroups_q <= 8; subgroups_q *= 2)
    for (int subgroups_k = 1; subgroups_k <= 4 && subgroups_q * subgroups_k <= most_subgroups;
         subgroups_k *= 2)
      for (int64_t keys = 16; keys <= 128; keys *= 2) {
        candidate t = {{(int64_t)subgroups_q * caps->matrix_m, keys, round_up(a.key_width, caps->matrix_k),
                        round_up(a.value_width, (int64_t)subgroups_k * caps->matrix_n)},
                       subgroups_q,
                       subgroups_k};
        t.is_lean = registers(&t, (int64_t)subgroups_q * subgroups_k * caps->subgroup_size) > s->registers;
        t.is_lean &= shared_bytes(&t) <= caps->shared_bytes;
        t.cycles = estimate(s, &a, &t);
        if (t.cycles > 0) ARRAY_PUSH(s->memory, tiles, t);
      }
  if (tiles.count == 0) return (kernel){0};
  qsort(tiles.items, tiles.count, sizeof *tiles.items, by_cycles);
  variant->count = (int)tiles.count;
  const candidate *t =
      &tiles.items[variant->wanted >= 0 && variant->wanted < variant->count ? variant->wanted : 0];

  define_matrix_shape(s, 1);
  shader_setting(s, "KEY_SUBGROUPS", t->subgroups_k);
  shader_setting(s, "LEAN", t->is_lean);
  attention_emit(s, &a, &t->size, MAX_LANES, MAX_LANES);
  const char *templates[] = {glsl_attention_softmax, glsl_tile_words, glsl_matrix_sums, glsl_matrix_attention,
                             NULL};
  return attention_finish(s, &a, &t->size, (int64_t)t->subgroups_q * t->subgroups_k * caps->subgroup_size,
                          t->is_lean ? ", lean" : "", templates);
}
