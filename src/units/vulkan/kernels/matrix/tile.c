// A tile's sizes, and what it asks of a core.
#include "units/vulkan/kernels/matrix/tile.h"

#include "base/number.h"
#include "ir/shape.h"

#include <math.h>

// The most sums that a lane takes through the store expression in one round.
#define ROUND_SUMS 64

product_tile matrix_tile_extent(const vulkan_caps *caps, const matrix_tile *t) {
  return (product_tile){(int64_t)t->subgroups_m * t->fragments_m * caps->matrix_m,
                        (int64_t)t->subgroups_n * t->fragments_n * caps->matrix_n,
                        (int64_t)t->subgroups_k * t->fragments_k * caps->matrix_k};
}

static int subgroups(const matrix_tile *t) { return t->subgroups_m * t->subgroups_n * t->subgroups_k; }

int64_t matrix_tile_threads(const vulkan_caps *caps, const matrix_tile *t) {
  return (int64_t)subgroups(t) * caps->subgroup_size;
}

static int64_t store_bytes(const vulkan_caps *caps, const matrix_tile *t, int round) {
  return (int64_t)t->subgroups_k * t->subgroups_m * round * caps->matrix_m *
         (matrix_tile_extent(caps, t).columns + 8) * 4;
}

static bool fits_one_round(const vulkan_caps *caps, const matrix_tile *t, int rows) {
  if (t->stores_from_lanes) return rows * t->fragments_n * LANE_ELEMENTS <= ROUND_SUMS;
  return rows * t->fragments_n <= 4 * t->subgroups_k && store_bytes(caps, t, rows) <= caps->shared_bytes;
}

int matrix_tile_store_round(const vulkan_caps *caps, const matrix_tile *t) {
  int round = t->fragments_m;
  while (round > 1 && (t->fragments_m % round != 0 || !fits_one_round(caps, t, round))) round--;
  return round;
}

int matrix_tile_vector(const matrix_tile *t) {
  return t->stores_from_lanes && t->fragments_n * LANE_SLOTS % MAX_LANES ? LANE_SLOTS : MAX_LANES;
}

// Rows of shared memory take an odd number of 16-byte words, against bank conflicts.
static int64_t padded_bytes(int64_t lines, int64_t width) { return lines * (width / 8 | 1) * 16; }

static double requests(int64_t lines, int64_t width) { return (double)(lines * divide_up(width, 64)); }

static double block_requests(const product_problem *p, int operand, int64_t lines, int64_t depth) {
  return p->along_depth[operand] ? requests(lines, depth) : requests(depth, lines);
}

static tile_demand staged_demand(const vulkan_caps *caps, const product_problem *p, const matrix_tile *t) {
  product_tile e = matrix_tile_extent(caps, t);
  tile_demand d = {.tiles =
                       (double)(p->batches * divide_up(p->rows, e.rows) * divide_up(p->columns, e.columns)),
                   .stages = (double)divide_up(p->depth, e.depth * p->packed)};
  int64_t left = p->along_depth[0] ? padded_bytes(e.rows, e.depth) : padded_bytes(e.depth, e.rows);
  int64_t right = p->along_depth[1] ? padded_bytes(e.columns, e.depth) : padded_bytes(e.depth, e.columns);
  d.shared_bytes = (double)(left + right);
  d.multiplies = subgroups(t) * t->fragments_k * t->fragments_m * t->fragments_n;
  d.fragment_loads = subgroups(t) * t->fragments_k * (t->fragments_m + t->fragments_n);
  d.fetched_bytes = (double)((e.rows + e.columns) * e.depth * 2);
  d.held_words = d.fetched_bytes * t->ahead / 16;
  d.requests = block_requests(p, 0, e.rows, e.depth) + block_requests(p, 1, e.columns, e.depth);
  if (e.depth < 64) d.requests *= 1.3; // only a halo finds the rest of a line still there for its next slice
  return d;
}

static tile_demand halo_demand(const shader *s, const product_problem *p, const matrix_tile *t) {
  const vulkan_caps *caps = s->caps;
  const int64_t *out = s->anchor->shape.dims, *window = ir_shape(s->graph, s->anchor->operands[1])->dims;
  product_tile e = matrix_tile_extent(caps, t);
  int64_t height = e.rows / caps->matrix_m, turns = window[3] / t->halo_columns;
  int64_t pixels = (height + window[2] - 1) * (caps->matrix_m + window[3] - 1),
          taps = window[2] * t->halo_columns;
  tile_demand d = {.tiles = (double)(p->batches * out[0] * divide_up(out[2], height) *
                                     divide_up(out[3], caps->matrix_m) * divide_up(p->columns, e.columns)),
                   .stages = (double)(divide_up(window[1], e.depth * p->packed) * turns)};
  int64_t tap_bytes = p->along_depth[1] ? padded_bytes(e.columns, e.depth) : padded_bytes(e.depth, e.columns);
  d.shared_bytes = (double)(padded_bytes(pixels, e.depth) + taps * tap_bytes);
  d.requests =
      requests(pixels, e.depth) / (double)turns + (double)taps * block_requests(p, 1, e.columns, e.depth);
  double steps = subgroups(t) * t->fragments_k * t->halo_columns;
  d.multiplies = steps * (double)(window[2] * t->fragments_m * t->fragments_n);
  d.fragment_loads = steps * (double)(t->fragments_m + window[2] - 1 + window[2] * t->fragments_n);
  d.fetched_bytes = ((double)pixels / (double)turns + (double)(taps * e.columns)) * (double)e.depth * 2;
  d.held_words = (double)((pixels + taps * e.columns) * e.depth) / 8;
  return d;
}

static tile_demand ready_demand(const shader *s, const product_problem *p, const matrix_tile *t) {
  product_tile e = matrix_tile_extent(s->caps, t);
  bool is_halo = t->form == FORM_READY_HALO;
  tile_demand d = is_halo ? halo_demand(s, p, t) : staged_demand(s->caps, p, t);
  int64_t height = is_halo ? operand_shape(s, 1)->dims[2] : 1, width = is_halo ? t->halo_columns : 1;
  int64_t lines = (e.rows / s->caps->matrix_m + height - 1) * (s->caps->matrix_m + width - 1);
  bool along_depth = is_halo || p->along_depth[0];
  d.shared_bytes =
      fmin(d.stages, 2) * (double)(along_depth ? padded_bytes(lines, e.depth) : padded_bytes(e.depth, lines));
  d.requests = along_depth ? requests(lines, e.depth) : requests(e.depth, lines);
  d.direct_loads = (double)(height * width * subgroups(t) * t->fragments_k * t->fragments_n);
  d.fragment_loads -= d.direct_loads;
  d.held_words =
      t->ahead * ((double)(lines * e.depth) / 8 +
                  d.direct_loads * s->caps->subgroup_size / (is_halo ? (double)(width * t->fragments_k) : 1));
  return d;
}

// Split factors come as fp32, and are multiplied term by term.
static void add_terms(tile_demand *d, int terms) {
  d->shared_bytes *= terms;
  d->multiplies *= terms * (terms + 1) / 2.0;
  d->fragment_loads *= terms;
  d->computed = terms * d->fetched_bytes / 2;
  d->fetched_bytes *= 2;
  d->requests *= 2;
  d->held_words *= 2;
}

tile_demand matrix_tile_demand(const shader *s, const product_problem *p, const matrix_tile *t) {
  const vulkan_caps *caps = s->caps;
  tile_demand d = t->form >= FORM_READY  ? ready_demand(s, p, t)
                  : t->form == FORM_HALO ? halo_demand(s, p, t)
                                         : staged_demand(caps, p, t);
  int terms = plan_terms(s->step->factors), round = matrix_tile_store_round(caps, t);
  if (terms > 1) add_terms(&d, terms);
  product_tile e = matrix_tile_extent(caps, t);
  d.form = t->form;
  d.cores = caps->cores;
  d.core_shared_bytes = caps->core_shared_bytes;
  d.subgroups = subgroups(t);
  d.threads = (double)matrix_tile_threads(caps, t);
  d.multiplies *= caps->matrix_m * caps->matrix_n * caps->matrix_k / 4096.0;
  d.ahead = t->ahead;
  d.sums = (double)(e.rows * e.columns * t->subgroups_k);
  d.rounds = (double)t->fragments_m / round;
  d.stores_from_lanes = t->stores_from_lanes;
  d.shared_bytes = fmax(d.shared_bytes, t->stores_from_lanes ? 16 : (double)store_bytes(caps, t, round));
  if (terms > 1) d.shared_bytes += 32; // for the scales
  if (p->norm) d.shared_bytes += (double)(e.rows * 8 * divide_up(e.depth / 8, caps->subgroup_size));
  d.held_words /= d.threads;
  d.left_loads = p->left_loads;
  for (int i = 0; i <= s->step->read_count; i++) {
    const plan_tensor *tensor = shader_tensor(s, i);
    d.memory_bytes += (double)tensor->bytes / d.tiles;
    if (i == 0 || (i > 1 && ir_elements(s->graph, tensor->value) == ir_elements(s->graph, s->step->root)))
      d.stored_bytes += (double)tensor->bytes / d.tiles;
  }
  if (p->norm) d.computed = (double)(e.rows * e.depth);
  const tn_shape *weights = operand_shape(s, 1);
  d.walks_window = s->anchor->op == IR_CONV && !t->halo_columns && shape_span(weights, 2, weights->rank) > 1;
  d.is_ragged = (t->halo_columns ? round_up(weights->dims[1], caps->matrix_k) : p->depth) % e.depth != 0;
  if (t->form >= FORM_READY)
    d.registers = 30 + d.sums / d.threads + 4.2 * d.held_words +
                  (t->form == FORM_READY_HALO ? 4 * (t->fragments_m + 1) : 8);
  else
    d.registers = (t->form == FORM_HALO ? 34 : 19) + 0.8 * d.sums / d.threads +
                  (4.37 + 0.94 / t->ahead) * d.held_words + 8 * (t->fragments_m + t->fragments_n) +
                  4 * (terms - 1) * (t->fragments_m + 3);
  if (p->norm) d.registers += (double)(e.rows * e.depth) / 4 / d.threads;
  return d;
}
