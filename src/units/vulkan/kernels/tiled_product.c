// Products on the shader cores, for every type.
#include "base/number.h"
#include "plan/traits.h"
#include "units/vulkan/kernels/product.h"

extern const char glsl_packed_bytes[], glsl_tiled_product[];

#define LARGE_TILE_REGISTERS 150

kernel generate_tiled_product(shader *s) {
  bool packs = s->caps->integer_dot && node_is_byte_product(s->graph, s->anchor);
  product_problem p = packs ? product_of_bytes(s, MAX_FACTOR_LANES, 4) : product_of(s, 4);
  bool wide_type = tn_type_size(s->anchor->type) == 8;
  // 16 x 8 threads, each with `blocks` x `blocks` squares of 4 x 4 sums.
  int64_t large_tiles = p.batches * divide_up(p.rows, 128) * divide_up(p.columns, 64);
  int64_t blocks = !wide_type && s->registers >= LARGE_TILE_REGISTERS && p.rows > 64 && p.columns > 32 &&
                           large_tiles >= 2 * (int64_t)s->caps->cores && !s->caps->software
                       ? 2
                       : 1;
  product_tile tile = {64 * blocks, 32 * blocks, 16};
  int64_t tiles = product_emit(s, &p, tile);
  define_combine(s, IR_COMBINE_SUM, s->anchor->type);
  shader_setting(s, "BLOCKS", blocks);
  const char *name =
      arena_format(s->memory, "%s, tile %dx%d", product_describe(s, &p), (int)tile.rows, (int)tile.columns);
  return shader_finish(s, name, 128, tiles,
                       (const char *[]){packs ? glsl_packed_bytes : "", glsl_tiled_product, NULL});
}
