// Products on the shader cores, for every type.
#include "base/number.h"
#include "base/type.h"
#include "plan/traits.h"
#include "units/vulkan/kernels/product.h"
#include "units/vulkan/kernels/unroll.h"

#include <math.h>

extern const char glsl_packed_bytes[], glsl_tile_words[], glsl_tile_rows[], glsl_tiled_product[],
    glsl_paired_product[];

#define TILE_THREADS 128
#define MOST_TILES 8
#define SPELLING_REGISTERS 150
#define MOST_SPELLED 16 // steps along the depth
#define MOST_STORED_ROWS 4
// Each half of a pair then sums eight terms.
#define RUN_WORDS 2
// It keeps small terms off the foot of fp16's range.
#define PAIR_SCALE 16

typedef struct core_tile {
  int64_t across;        // threads along the columns
  int64_t rows, columns; // of a thread's sums
  int64_t depth;
  int registers; // that a kernel must have for it
  // Fitted on an H100 and an H200: a busy core's share of its peak, the tiles' worth that it waits, and the
  // store's cost as depth.
  double pace, wait, store;
} core_tile;

// The first of each list serves any device, and the last is empty.
static const core_tile float_tiles[] = {{8, 4, 4, 16, 0, 0.46, 0.3, 8},
                                        {8, 4, 8, 32, 150, 0.594, 0.3, 16},
                                        {8, 8, 8, 16, 150, 0.679, 0.3, 16},
                                        {8, 8, 8, 32, 150, 0.75, 0.3, 24},
                                        {16, 6, 8, 32, 150, 0.602, 0.15, 8},
                                        {16, 4, 4, 64, 150, 0.477, 0.05, 0},
                                        {0}};
static const core_tile pair_tiles[] = {{8, 2, 4, 32, 0, 0.529, 0.53, 17},
                                       {8, 4, 4, 32, 90, 0.666, 0.8, 20},
                                       {16, 4, 4, 64, 110, 0.705, 0.7, 22},
                                       {8, 4, 8, 32, 120, 0.727, 0.37, 19},
                                       {8, 4, 8, 64, 150, 0.755, 0.2, 21},
                                       {8, 6, 8, 64, 190, 0.768, 0.06, 35},
                                       {16, 6, 8, 64, 190, 0.795, 0.3, 35},
                                       {8, 8, 8, 64, 210, 0.804, 0.28, 37},
                                       {0}};

_Static_assert(COUNT_OF(float_tiles) <= MOST_TILES + 1 && COUNT_OF(pair_tiles) <= MOST_TILES + 1,
               "all may fit");

static product_tile extent_of(const core_tile *t) {
  return (product_tile){TILE_THREADS / t->across * t->rows, t->across * t->columns, t->depth};
}

static double estimate(const shader *s, const product_problem *p, const core_tile *t) {
  product_tile e = extent_of(t);
  int64_t count = p->batches * divide_up(p->rows, e.rows) * divide_up(p->columns, e.columns);
  double depth = (double)round_up(divide_up(p->depth, p->packed), e.depth) + t->store;
  return ((double)divide_up(count, s->caps->cores) + t->wait) * (double)(e.rows * e.columns) * depth /
         t->pace;
}

static bool has_room(const shader *s, int registers) {
  return tn_type_size(s->anchor->type) < 8 && s->registers >= registers;
}

// With the padding against bank conflicts.
static int64_t shared_bytes(const product_problem *p, const core_tile *t) {
  product_tile e = extent_of(t);
  return p->in_pairs ? 2 * (e.rows + e.columns) * (e.depth + MAX_LANES) + 16
                     : 4 * (e.rows + e.columns + 4) * e.depth;
}

// A software driver's time goes into compiling, so there the smallest tile comes first.
static const core_tile *choose(const shader *s, const product_problem *p, variant_choice *variant) {
  const core_tile *fitting[MOST_TILES] = {p->in_pairs ? pair_tiles : float_tiles};
  int best = 0;
  variant->count = 1;
  for (const core_tile *t = fitting[0] + 1; t->across; t++) {
    if (!has_room(s, t->registers) || shared_bytes(p, t) > s->caps->shared_bytes) continue;
    if (!s->caps->software && estimate(s, p, t) < estimate(s, p, fitting[best])) best = variant->count;
    fitting[variant->count++] = t;
  }
  return fitting[(best + max_i64(variant->wanted, 0)) % variant->count];
}

static kernel finish(shader *s, const product_problem *p, const core_tile *t, const char *template) {
  product_tile tile = extent_of(t);
  int64_t count = product_emit(s, p, tile);
  shader_setting(s, "ACROSS", t->across);
  shader_setting(s, "OWN_ROWS", t->rows);
  shader_setting(s, "COLUMN_BLOCKS", t->columns / 4);
  shader_setting(s, "VECTOR_LANES", p->result_lanes);
  const char *name =
      arena_format(s->memory, "%s, tile %dx%dx%d%s", product_describe(s, p), (int)tile.rows,
                   (int)tile.columns, (int)tile.depth * p->packed, p->in_pairs ? ", in pairs" : "");
  return shader_finish(s, name, TILE_THREADS, count,
                       (const char *[]){p->bytes ? glsl_packed_bytes : "", glsl_tile_words, glsl_tile_rows,
                                        unroll_template(s, template), NULL});
}

static kernel generate_paired_product(shader *s, product_problem *p, variant_choice *variant) {
  p->in_pairs = true;
  const core_tile *t = choose(s, p, variant);
  int64_t round = MOST_STORED_ROWS;
  while (t->rows % round) round--;
  p->result_lanes = (int)t->columns;
  shader_setting(s, "RUN_WORDS", RUN_WORDS);
  shader_setting(s, "STORE_ROUND", round);
  shader_setting(s, "LATER_ROWS", t->rows - round);
  shader_setting(s, "PAIR_SCALE", PAIR_SCALE);
  // Below this, what the terms lost as subnormal numbers would show in the sums.
  shader_setting_text(s, "LEAST_SUM", shader_float(s, (float)(HALF_NORMAL_MIN * sqrt((double)p->depth))));
  return finish(s, p, t, glsl_paired_product);
}

kernel generate_tiled_product(shader *s, variant_choice *variant) {
  if (s->step->may_sum_pairs) {
    product_problem p = product_of(s, MAX_LANES);
    if (p.along_depth[0] && p.along_depth[1]) return generate_paired_product(s, &p, variant);
  }
  bool packs = s->caps->integer_dot && node_is_byte_product(s->graph, s->anchor);
  product_problem p = packs ? product_of_bytes(s, MAX_FACTOR_LANES, 4) : product_of(s, 4);
  const core_tile *t = choose(s, &p, variant);
  product_tile tile = extent_of(t);
  if (!packs && min_i64(tile.rows, tile.columns) * tile.depth > 4 * TILE_THREADS) {
    product_problem wider = product_of(s, MAX_LANES);
    if (wider.depth == p.depth && wider.left_loads == 1) p = wider;
  }
  p.result_lanes = 4;
  define_combine(s, IR_COMBINE_SUM, s->anchor->type);
  shader_setting(s, "LANES", p.lanes / p.packed);
  shader_setting(s, "SPELLED",
                 has_room(s, SPELLING_REGISTERS) && !s->caps->software ? min_i64(tile.depth, MOST_SPELLED)
                                                                       : 1);
  return finish(s, &p, t, glsl_tiled_product);
}
