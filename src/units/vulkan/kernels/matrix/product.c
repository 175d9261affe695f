// Products on the matrix unit.
#include "base/number.h"
#include "units/vulkan/kernels/matrix/tile.h"
#include "units/vulkan/kernels/unroll.h"

extern const char glsl_tile_words[], glsl_matrix_sums[], glsl_matrix_product[], glsl_matrix_halo[],
    glsl_matrix_store[], glsl_matrix_terms[], glsl_matrix_main[], glsl_tile_rows[], glsl_matrix_patch[],
    glsl_lane_store[], glsl_ready_weights[], glsl_ready_product[], glsl_ready_halo[], glsl_matrix_norm[];

// Of one subgroup, in a product with no loop.
#define MOST_SPELLED_PRODUCTS 64
#define MOST_SPELLED_STAGES 12
#define MANY_SUMS 12 // fragments

// The variables of a convolution that is tiled as patches of the image.
typedef struct patches {
  const product_problem *product;
  const tn_shape *image, *weights;
  int64_t height, width, columns, channels; // all rounded up to whole tiles
  expr *batch, *item;
} patches;

static void emit_image(shader *s, const patches *t) {
  expr_pool *pool = &s->pool;
  const product_problem *p = t->product;
  expr *at[] = {index_variable(pool, "y", t->height + t->weights->dims[2] - 1),
                index_variable(pool, "x", t->width + t->weights->dims[3] - 1)};
  site pixel = site_origin(s);
  pixel.place.at[0] = t->item;
  for (int i = 0; i < 2; i++)
    pixel.place.at[2 + i] = index_within(pool, index_affine(pool, at[i], 1, -s->anchor->conv.before[i]),
                                         t->image->dims[2 + i], &pixel.guard);
  expr *vector = index_variable(pool, "k", t->channels / p->lanes), *values[MAX_FACTOR_LANES];
  for (int lane = 0; lane < p->lanes; lane++) {
    site where = pixel;
    expr *channel =
        index_within(pool, index_affine(pool, vector, p->lanes, lane), t->weights->dims[1], &where.guard);
    where.place.at[1] = index_mul_add(pool, t->batch, t->weights->dims[1], channel);
    values[lane] = element_or_zero(s, s->anchor->operands[0], &where);
  }
  product_emit_word(s, p, 0, "load_image", "int batch, int item, int y, int x, int k", values);
}

static void emit_weights(shader *s, const patches *t) {
  expr_pool *pool = &s->pool;
  const product_problem *p = t->product;
  bool along_depth = p->along_depth[1];
  expr *column = index_variable(pool, "column", t->columns / (along_depth ? 1 : p->lanes));
  expr *k = index_variable(pool, "k", t->channels / (along_depth ? p->lanes : 1)), *values[MAX_FACTOR_LANES];
  for (int lane = 0; lane < p->lanes; lane++) {
    site tap = site_origin(s);
    expr *own_k = along_depth ? index_affine(pool, k, p->lanes, lane) : k;
    expr *own_column =
        along_depth ? index_clamp(pool, column, p->columns) : index_affine(pool, column, p->lanes, lane);
    tap.place.at[0] =
        index_mul_add(pool, t->batch, p->columns,
                      index_within(pool, own_column, product_readable_columns(s, p), &tap.guard));
    tap.place.at[1] = index_within(pool, own_k, product_readable(s, 1, 1), &tap.guard);
    tap.place.at[2] = index_variable(pool, "y", t->weights->dims[2]);
    tap.place.at[3] = index_variable(pool, "x", t->weights->dims[3]);
    values[lane] = element_or_zero(s, s->anchor->operands[1], &tap);
  }
  product_emit_word(s, p, 1, "load_weights", "int batch, int column, int y, int x, int k", values);
}

static void emit_pixels(shader *s, const patches *t) {
  expr_pool *pool = &s->pool;
  const int64_t *out = s->anchor->shape.dims;
  int lanes = t->product->result_lanes;
  site pixel = site_origin(s), sites[MAX_LANES];
  pixel.place.at[0] = t->item;
  pixel.place.at[2] = index_within(pool, index_variable(pool, "y", t->height), out[2], &pixel.guard);
  pixel.place.at[3] = index_within(pool, index_variable(pool, "x", t->width), out[3], &pixel.guard);
  expr *vector = index_variable(pool, "column", t->columns / lanes);
  for (int lane = 0; lane < lanes; lane++) {
    sites[lane] = pixel;
    expr *column =
        index_within(pool, index_affine(pool, vector, lanes, lane), t->product->columns, &sites[lane].guard);
    sites[lane].place.at[1] = index_mul_add(pool, t->batch, t->product->columns, column);
  }
  emit_epilogue(s, "int batch, int item, int y, int x, int column", sites, lanes);
}

static int64_t emit_halo(shader *s, const product_problem *p, const matrix_tile *tile) {
  const int64_t *out = s->anchor->shape.dims;
  product_tile e = matrix_tile_extent(s->caps, tile);
  int64_t width = s->caps->matrix_m, height = e.rows / width;
  patches t = {p,
               ir_shape(s->graph, s->anchor->operands[0]),
               ir_shape(s->graph, s->anchor->operands[1]),
               round_up(out[2], height),
               round_up(out[3], width),
               round_up(p->columns, e.columns)};
  t.channels = round_up(t.weights->dims[1], e.depth * p->packed);
  t.batch = index_variable(&s->pool, "batch", p->batches);
  t.item = index_variable(&s->pool, "item", out[0]);
  emit_image(s, &t);
  if (!p->is_ready) emit_weights(s, &t);
  emit_pixels(s, &t);

  shader_setting(s, "TILE_COLUMNS", e.columns);
  shader_setting(s, "TILE_DEPTH", e.depth);
  shader_setting(s, "RIGHT_ALONG_DEPTH", p->along_depth[1]);
  shader_setting(s, "WINDOW_HEIGHT", t.weights->dims[2]);
  shader_setting(s, "WINDOW_WIDTH", t.weights->dims[3]);
  shader_setting(s, "STAGE_WIDTH", tile->halo_columns);
  shader_repeat(s, "EACH_TURN", t.weights->dims[3] / tile->halo_columns);
  walk_axis_tiles(s, "ITEMS", s->step->anchor, 0, 1);
  walk_axis_tiles(s, "Y_TILES", s->step->anchor, 2, height);
  walk_axis_tiles(s, "X_TILES", s->step->anchor, 3, width);
  shader_size(s, "COLUMN_TILES", t.columns / e.columns);
  shader_size(s, "SLICES", t.channels / (e.depth * p->packed));
  return p->batches * out[0] * (t.height / height) * (t.width / width) * (t.columns / e.columns);
}

static const char *describe(shader *s, const product_problem *p, const matrix_tile *t) {
  product_tile e = matrix_tile_extent(s->caps, t);
  const char *form = t->halo_columns ? arena_format(s->memory, "halo %d", t->halo_columns)
                                     : arena_format(s->memory, "%d ahead", t->ahead);
  return arena_format(s->memory, "%s, tile %dx%dx%d on %dx%dx%d subgroups, %s%s%s", product_describe(s, p),
                      (int)e.rows, (int)e.columns, (int)e.depth * p->packed, t->subgroups_m, t->subgroups_n,
                      t->subgroups_k, form, p->is_ready ? ", ready weights" : "",
                      p->norm ? ", normalised rows" : "");
}

// With its depth counted in pairs, an int8 product has the tiles and the costs of an fp16 one. A fragment
// must start at a word, so where it is only eight deep, half of each word stays empty.
static product_problem as_halves(shader *s) {
  vulkan_caps *caps = arena_copy(s->memory, s->caps, sizeof *caps);
  int packed = caps->matrix8_k > MAX_LANES ? 2 : 1;
  caps->matrix_m = caps->matrix8_m;
  caps->matrix_n = caps->matrix8_n;
  caps->matrix_k = caps->matrix8_k / packed;
  caps->lane_layout = 0; // it was measured for floats
  s->caps = caps;
  return product_of_bytes(s, MAX_LANES * packed, packed);
}

static void define_tile(shader *s, const matrix_tile *t) {
  int round = matrix_tile_store_round(s->caps, t);
  shader_setting(s, "SUBGROUPS_M", t->subgroups_m);
  shader_setting(s, "SUBGROUPS_N", t->subgroups_n);
  shader_setting(s, "SUBGROUPS_K", t->subgroups_k);
  shader_setting(s, "FRAGMENTS_M", t->fragments_m);
  shader_setting(s, "FRAGMENTS_N", t->fragments_n);
  shader_setting(s, "FRAGMENTS_K", t->fragments_k);
  shader_setting(s, "AHEAD", t->ahead);
  shader_setting(s, "TERMS", plan_terms(s->step->factors));
  shader_setting(s, "FINDS_SCALES", s->step->factors == PLAN_TWO_HALVES);
  shader_setting(s, "STORES_FROM_LANES", t->stores_from_lanes);
  shader_setting(s, "STORE_ROUND", round);
  shader_repeat(s, "EACH_SLOT", t->ahead);
  shader_repeat(s, "EACH_STEP", (int64_t)t->fragments_k * max_i64(t->halo_columns, 1));
  shader_repeat(s, "EACH_ROUND", t->fragments_m / round);
}

static const char *define_lanes(shader *s, const matrix_tile *t) {
  shader_setting(s, "ROW_VECTORS", t->fragments_n * LANE_SLOTS / matrix_tile_vector(t));
  shader_setting(s, "LATER_ROWS", t->fragments_m - matrix_tile_store_round(s->caps, t));
  return lane_layout_define(s);
}

// A fetch under a condition makes NVIDIA's compiler copy its registers, and so wait for them at once. So a
// loop's stages all fetch, and the last are spelled out. In a short product, all are.
static void define_stages(shader *s, const matrix_tile *t) {
  int64_t stages = (int64_t)t->demand.stages, trips = stages / t->ahead - 1;
  double products = t->demand.multiplies / t->demand.subgroups * (double)stages;
  bool is_short = products <= MOST_SPELLED_PRODUCTS && stages <= MOST_SPELLED_STAGES && !s->caps->software;
  int64_t looped = trips < 2 || is_short ? 0 : trips * t->ahead;
  // With many sums, it measures faster for the last trip to fetch again.
  if (looped && !t->halo_columns && t->fragments_m * t->fragments_n >= MANY_SUMS && stages % t->ahead == 0)
    looped = stages;
  shader_setting(s, "LOOPED_STAGES", looped);
  shader_setting(s, "LAST_STAGES", stages - looped);
}

static void define_ready_weights(shader *s, const product_problem *p, const matrix_tile *t) {
  const int64_t *window = operand_shape(s, 1)->dims;
  int64_t taps = t->halo_columns ? window[2] * window[3] : 1;
  product_define_ready_weights(s, p->depth / taps);
  shader_setting(s, "TAPS", taps);
  define_stages(s, t);
  shader_setting(s, "HALVES", t->demand.stages > 1 ? 2 : 1);
  if (t->halo_columns) shader_setting(s, "PATCH_ROWS", t->fragments_m + window[2] - 1);
  shader_size(s, "COLUMN_FRAGMENTS", divide_up(p->columns, s->caps->matrix_n));
}

static void define_norm(shader *s, const product_problem *p) {
  shader_setting(s, "NORMALISES", p->norm != NULL);
  if (!p->norm) return;
  shader_setting(s, "CENTRES", p->norm->normalize.centre);
  shader_setting_text(s, "EPSILON", shader_float(s, (float)p->norm->normalize.epsilon));
  shader_size(s, "ROW_LENGTH", p->depth);
}

kernel generate_matrix_product(shader *s, variant_choice *variant) {
  static const char *const sums[] = {[FORM_STAGED] = glsl_matrix_product,
                                     [FORM_HALO] = glsl_matrix_halo,
                                     [FORM_READY] = glsl_ready_product,
                                     [FORM_READY_HALO] = glsl_ready_halo};
  product_problem p = s->anchor->type == TN_TYPE_I32 ? as_halves(s) : product_of(s, MAX_LANES);
  matrix_tile *tiles = ARENA_NEW(s->memory, matrix_tile, MAX_TILES);
  variant->count = matrix_tiles_for(s, &p, tiles);
  if (variant->count == 0) return (kernel){0};
  const matrix_tile *t =
      &tiles[variant->wanted >= 0 && variant->wanted < variant->count ? variant->wanted : 0];

  p.result_lanes = matrix_tile_vector(t);
  define_matrix_shape(s, p.packed);
  define_tile(s, t);
  shader_setting(s, "VECTOR_LANES", p.result_lanes);
  shader_setting(s, "READY", p.is_ready);
  if (p.is_ready) define_ready_weights(s, &p, t);
  define_norm(s, &p);
  const char *lanes = p.is_ready ? define_lanes(s, t) : "";
  int64_t groups =
      t->halo_columns ? emit_halo(s, &p, t) : product_emit(s, &p, matrix_tile_extent(s->caps, t));
  const char *templates[] = {glsl_tile_words,
                             glsl_matrix_sums,
                             lanes,
                             glsl_matrix_terms,
                             t->halo_columns ? glsl_matrix_patch : glsl_tile_rows,
                             glsl_matrix_norm,
                             p.is_ready ? glsl_ready_weights : "",
                             unroll_template(s, sums[t->form]),
                             unroll_template(s, t->stores_from_lanes ? glsl_lane_store : glsl_matrix_store),
                             glsl_matrix_main,
                             NULL};
  kernel k = shader_finish(s, describe(s, &p, t), matrix_tile_threads(s->caps, t), groups, templates);
  k.demand = &t->demand.form;
  k.demand_count = sizeof t->demand / sizeof *k.demand;
  return k;
}
