// Lists the tiles that fit a product and the device, by their estimated time.
#include "plan/traits.h"
#include "units/vulkan/kernels/matrix/tile.h"

#include <math.h>

// In the code of one stage of a halo.
#define MOST_SPELLED_PRODUCTS 600
#define MOST_HELD_WEIGHTS 12 // fragments
// The threads that a core holds, and the cycles for one word of a thread's and of a core's.
#define DEPTHWISE_THREADS 512
#define DEPTHWISE_WAIT 1300
#define DEPTHWISE_WORK 2.5

typedef struct ranking {
  const shader *shader;
  const product_problem *product;
  double store_work;
  matrix_tile *tiles;
  int count;
} ranking;

// A word of a depthwise convolution is computed as it is fetched, and a thread's words wait for each other.
static double depthwise_cycles(const ranking *r, const matrix_tile *t) {
  const tile_demand *d = &t->demand;
  if (!r->product->has_depthwise) return 0;
  product_tile e = matrix_tile_extent(r->shader->caps, t);
  double trips = d->stages * ceil((double)(e.rows * e.depth) / 8 / d->threads),
         tiles = ceil(d->tiles / d->cores);
  double waves = ceil(tiles * d->threads / DEPTHWISE_THREADS);
  return waves * trips * DEPTHWISE_WAIT + tiles * (double)(e.rows * r->product->depth) / 8 * DEPTHWISE_WORK;
}

// Returns 0 for a tile that doesn't fit.
static double estimate(const ranking *r, const matrix_tile *t) {
  const vulkan_caps *caps = r->shader->caps;
  const tile_demand *d = &t->demand;
  if (t->ahead > d->stages || d->shared_bytes > caps->shared_bytes || d->threads > caps->max_invocations)
    return 0;
  if (d->held_words > (r->product->is_ready ? 48 : 24) || d->registers > MOST_REGISTERS ||
      d->registers * d->threads > 65536)
    return 0;
  if (!caps->software)
    return (tile_cycles(d, &fitted_costs[t->form]) + depthwise_cycles(r, t)) *
           spill_penalty(r->shader, d->registers);
  // A software driver's time goes into compiling, so there the shortest shader is the best.
  double length = (d->multiplies * 4096 / (caps->matrix_m * caps->matrix_n * caps->matrix_k) * t->ahead + 8) /
                      d->subgroups +
                  2 * ceil(d->held_words) + d->sums / d->threads / 4;
  // It takes the halo and whole vectors where a GPU would, so that tests without a GPU run them.
  if (t->stores_from_lanes && matrix_tile_vector(t) == MAX_LANES) length /= 1.5;
  return t->halo_columns && r->product->rows >= 256 ? length / 4 : length;
}

static void consider(ranking *r, matrix_tile t) {
  product_tile e = matrix_tile_extent(r->shader->caps, &t);
  if (e.rows % 8 != 0 || e.columns % 8 != 0 || e.depth % 8 != 0) return;
  t.demand = matrix_tile_demand(r->shader, r->product, &t);
  t.demand.store_work = r->store_work;
  t.cycles = estimate(r, &t);
  if (t.cycles == 0) return;
  int at = r->count < MAX_TILES ? r->count++ : MAX_TILES;
  for (; at > 0 && r->tiles[at - 1].cycles > t.cycles; at--)
    if (at < MAX_TILES) r->tiles[at] = r->tiles[at - 1];
  if (at < MAX_TILES) r->tiles[at] = t;
}

static void consider_halos(ranking *r, matrix_tile t) {
  const shader *s = r->shader;
  if (!conv_has_halo(s->graph, s->anchor) || t.subgroups_k > 1 || t.ahead > 1) return;
  const int64_t *window = operand_shape(s, 1)->dims;
  t.form = r->product->is_ready ? FORM_READY_HALO : FORM_HALO;
  t.halo_columns = (int)window[3];
  // More weights than these spill, whatever the sums leave.
  if (r->product->is_ready && t.fragments_n > 1 && window[2] * t.fragments_n > MOST_HELD_WEIGHTS) return;
  if (window[2] * window[3] * t.fragments_m * t.fragments_n * t.fragments_k <= MOST_SPELLED_PRODUCTS)
    consider(r, t);
  if (t.halo_columns == 1 || r->product->is_ready) return;
  t.halo_columns = 1;
  consider(r, t);
}

static void consider_stages(ranking *r, matrix_tile t) {
  t.form = r->product->is_ready ? FORM_READY : FORM_STAGED;
  t.stores_from_lanes = r->product->is_ready && t.subgroups_k == 1;
  for (t.fragments_k = 1; t.fragments_k <= 8; t.fragments_k *= 2)
    for (t.ahead = 1; t.ahead <= (r->product->has_depthwise ? 1 : 3); t.ahead++) {
      consider(r, t);
      consider_halos(r, t);
    }
}

// Roughly, in additions.
static double store_work(const shader *s) {
  double work = 0;
  for (size_t i = 0; i < s->values.count; i++) {
    const ir_node *node = ir_at(s->graph, s->values.items[i]);
    if (s->values.items[i] > s->step->anchor && node->op == IR_MAP && !node->is_constant)
      work += node->scalar == IR_ERF || node->scalar == IR_TANH  ? 16
              : node->scalar == IR_EXP || node->scalar == IR_DIV ? 4
                                                                 : 1;
  }
  return work;
}

static void consider_sums(ranking *r, const int subgroups[3]) {
  static const int heights[] = {1, 2, 3, 4, 5, 6, 7, 8};
  bool is_ready = r->product->is_ready;
  for (size_t i = 0; i < COUNT_OF(heights); i++)
    for (int width = 1; width <= 7 && width * heights[i] <= 16; width++)
      if (is_ready || (heights[i] != 5 && heights[i] != 6))
        consider_stages(r, (matrix_tile){subgroups[0], subgroups[1], subgroups[2], heights[i], width});
}

int matrix_tiles_for(const shader *s, const product_problem *p, matrix_tile tiles[MAX_TILES]) {
  static const int staged[][3] = {{1, 1, 1}, {2, 1, 1}, {4, 1, 1}, {2, 2, 1}, {1, 4, 1}, {8, 1, 1},
                                  {4, 2, 1}, {2, 4, 1}, {1, 1, 4}, {2, 1, 2}, {1, 2, 2}, {1, 1, 8},
                                  {2, 1, 4}, {1, 2, 4}, {2, 2, 2}, {4, 1, 2}};
  // Subgroups that lie one above the other each fetch the same ready weights.
  static const int ready[][3] = {{1, 1, 1}, {1, 2, 1}, {1, 4, 1}, {1, 8, 1}, {2, 1, 1}, {2, 2, 1},
                                 {2, 4, 1}, {4, 1, 1}, {1, 1, 4}, {1, 1, 8}, {1, 2, 2}, {1, 2, 4},
                                 {1, 4, 2}, {1, 3, 1}, {1, 6, 1}, {1, 5, 1}, {1, 3, 2}};
  ranking r = {s, p, store_work(s), tiles};
  for (size_t i = 0; i < (p->is_ready ? COUNT_OF(ready) : COUNT_OF(staged)); i++)
    consider_sums(&r, p->is_ready ? ready[i] : staged[i]);
  static const int crowds[][3] = {{1, 2, 8}, {1, 4, 4}, {1, 1, 16}, {1, 8, 2}};
  for (size_t i = 0; p->has_depthwise && i < COUNT_OF(crowds); i++) consider_sums(&r, crowds[i]);
  return r.count;
}
