// Products on the shader cores, for every type.
#include "base/number.h"
#include "plan/traits.h"
#include "units/vulkan/kernels/product.h"
#include "units/vulkan/kernels/unroll.h"

extern const char glsl_packed_bytes[], glsl_tiled_product[];

#define LARGE_TILE_REGISTERS 150
#define TILE_THREADS 128
#define MOST_SPELLED 16 // steps along the depth

typedef struct core_tile {
  int64_t across;        // threads along the columns
  int64_t rows, columns; // of a thread's sums
  int64_t depth;
  // Fitted on an H100: a busy core's share of its peak, the tiles' worth that it waits, and the store's cost
  // as depth.
  double pace, wait, store;
} core_tile;

static const core_tile tiles[] = {
    {8, 4, 4, 16, 0.46, 0.3, 8},  {8, 4, 8, 32, 0.594, 0.3, 16},  {8, 8, 8, 16, 0.679, 0.3, 16},
    {8, 8, 8, 32, 0.75, 0.3, 24}, {16, 6, 8, 32, 0.602, 0.15, 8}, {16, 4, 4, 64, 0.477, 0.05, 0},
};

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

// With room for the skew.
static bool fits(const shader *s, const core_tile *t) {
  product_tile e = extent_of(t);
  return 4 * (e.rows + e.columns + 4) * e.depth <= s->caps->shared_bytes;
}

static bool has_room(const shader *s) {
  return tn_type_size(s->anchor->type) < 8 && s->registers >= LARGE_TILE_REGISTERS;
}

// A software driver's time goes into compiling, so there the smallest tile comes first.
static const core_tile *choose(const shader *s, const product_problem *p, variant_choice *variant) {
  const core_tile *fitting[COUNT_OF(tiles)] = {tiles};
  int best = 0;
  variant->count = 1;
  for (size_t i = 1; has_room(s) && i < COUNT_OF(tiles); i++) {
    if (!fits(s, &tiles[i])) continue;
    if (!s->caps->software && estimate(s, p, &tiles[i]) < estimate(s, p, fitting[best]))
      best = variant->count;
    fitting[variant->count++] = &tiles[i];
  }
  return fitting[(best + max_i64(variant->wanted, 0)) % variant->count];
}

kernel generate_tiled_product(shader *s, variant_choice *variant) {
  bool packs = s->caps->integer_dot && node_is_byte_product(s->graph, s->anchor);
  product_problem p = packs ? product_of_bytes(s, MAX_FACTOR_LANES, 4) : product_of(s, 4);
  const core_tile *t = choose(s, &p, variant);
  product_tile tile = extent_of(t);
  if (!packs && min_i64(tile.rows, tile.columns) * tile.depth > 4 * TILE_THREADS) {
    product_problem wider = product_of(s, MAX_LANES);
    if (wider.depth == p.depth && wider.left_loads == 1) p = wider;
  }
  p.result_lanes = 4;
  int64_t count = product_emit(s, &p, tile);
  define_combine(s, IR_COMBINE_SUM, s->anchor->type);
  shader_setting(s, "ACROSS", t->across);
  shader_setting(s, "OWN_ROWS", t->rows);
  shader_setting(s, "COLUMN_BLOCKS", t->columns / 4);
  shader_setting(s, "LANES", p.lanes / p.packed);
  shader_setting(s, "SPELLED", has_room(s) && !s->caps->software ? min_i64(tile.depth, MOST_SPELLED) : 1);
  const char *name = arena_format(s->memory, "%s, tile %dx%dx%d", product_describe(s, &p), (int)tile.rows,
                                  (int)tile.columns, (int)tile.depth * p.packed);
  return shader_finish(
      s, name, TILE_THREADS, count,
      (const char *[]){packs ? glsl_packed_bytes : "", unroll_template(s, glsl_tiled_product), NULL});
}
