// Products on the shader cores, for every type.
#include "base/number.h"
#include "plan/traits.h"
#include "units/vulkan/kernels/product.h"
#include "units/vulkan/kernels/unroll.h"

extern const char glsl_packed_bytes[], glsl_tiled_product[];

#define LARGE_TILE_REGISTERS 150

// 16 x 8 threads, each with so many squares of 4 x 4 sums.
typedef struct blocks {
  int64_t rows, columns;
  double pace; // of a busy core, on an H200
} blocks;

static const blocks choices[] = {{1, 1, 0.68}, {1, 2, 0.84}, {2, 2, 1}};

static double estimate(const shader *s, const product_problem *p, blocks own) {
  int64_t tiles = p->batches * divide_up(p->rows, 64 * own.rows) * divide_up(p->columns, 32 * own.columns);
  // A tile alone on its core waits for memory too.
  return ((double)divide_up(tiles, s->caps->cores) + 0.3) * (double)(own.rows * own.columns) / own.pace;
}

kernel generate_tiled_product(shader *s) {
  bool packs = s->caps->integer_dot && node_is_byte_product(s->graph, s->anchor);
  bool has_room =
      tn_type_size(s->anchor->type) < 8 && s->registers >= LARGE_TILE_REGISTERS && !s->caps->software;
  product_problem p = packs ? product_of_bytes(s, MAX_FACTOR_LANES, 4) : product_of(s, 4);
  blocks own = choices[0];
  for (size_t i = 1; has_room && i < COUNT_OF(choices); i++)
    if (estimate(s, &p, choices[i]) < estimate(s, &p, own)) own = choices[i];
  if (!packs && own.columns > 1) {
    product_problem wider = product_of(s, MAX_LANES);
    if (wider.depth == p.depth && wider.left_loads == 1) p = wider;
  }
  p.result_lanes = 4;
  product_tile tile = {64 * own.rows, 32 * own.columns, 16};
  int64_t tiles = product_emit(s, &p, tile);
  define_combine(s, IR_COMBINE_SUM, s->anchor->type);
  shader_setting(s, "ROW_BLOCKS", own.rows);
  shader_setting(s, "COLUMN_BLOCKS", own.columns);
  shader_setting(s, "LANES", p.lanes / p.packed);
  shader_setting(s, "SPELLED", has_room ? tile.depth : 1);
  const char *name =
      arena_format(s->memory, "%s, tile %dx%d", product_describe(s, &p), (int)tile.rows, (int)tile.columns);
  return shader_finish(
      s, name, 128, tiles,
      (const char *[]){packs ? glsl_packed_bytes : "", unroll_template(s, glsl_tiled_product), NULL});
}
