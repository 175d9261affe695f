#include "units/vulkan/kernels/matrix_tile.h"

#include "base/number.h"

#include <math.h>

// What one tile asks of a core.
typedef struct demand {
  int64_t tiles, stages;
  int64_t shared_bytes;
  // For each stage, over the workgroup.
  double multiplies, fragment_loads, fetched_bytes;
  double requests;   // for lines of the cache
  double held_bytes; // in registers, on their way to shared memory
  double split_elements;
  int terms;
} demand;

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

int matrix_tile_store_round(const vulkan_caps *caps, const matrix_tile *t) {
  int round = t->fragments_m;
  while (round > 1 && (t->fragments_m % round != 0 || round * t->fragments_n > 4 * t->subgroups_k ||
                       store_bytes(caps, t, round) > caps->shared_bytes))
    round--;
  return round;
}

// Rows of shared memory take an odd number of 16-byte words, against bank conflicts.
static int64_t padded_bytes(int64_t lines, int64_t width) { return lines * (width / 8 | 1) * 16; }

static double requests(int64_t lines, int64_t width) { return (double)(lines * divide_up(width, 64)); }

static double block_requests(const product_problem *p, int operand, int64_t lines, int64_t depth) {
  return p->along_depth[operand] ? requests(lines, depth) : requests(depth, lines);
}

static demand plain_demand(const vulkan_caps *caps, const product_problem *p, const matrix_tile *t) {
  product_tile e = matrix_tile_extent(caps, t);
  demand d = {p->batches * divide_up(p->rows, e.rows) * divide_up(p->columns, e.columns),
              divide_up(p->depth, e.depth * p->packed)};
  int64_t left = p->along_depth[0] ? padded_bytes(e.rows, e.depth) : padded_bytes(e.depth, e.rows);
  int64_t right = p->along_depth[1] ? padded_bytes(e.columns, e.depth) : padded_bytes(e.depth, e.columns);
  d.shared_bytes = left + right;
  d.multiplies = subgroups(t) * t->fragments_k * t->fragments_m * t->fragments_n;
  d.fragment_loads = subgroups(t) * t->fragments_k * (t->fragments_m + t->fragments_n);
  d.fetched_bytes = (double)((e.rows + e.columns) * e.depth * 2);
  d.held_bytes = d.fetched_bytes * t->ahead;
  d.requests = block_requests(p, 0, e.rows, e.depth) + block_requests(p, 1, e.columns, e.depth);
  return d;
}

static demand halo_demand(const shader *s, const product_problem *p, const matrix_tile *t) {
  const vulkan_caps *caps = s->caps;
  const int64_t *out = s->anchor->shape.dims, *window = ir_shape(s->graph, s->anchor->operands[1])->dims;
  product_tile e = matrix_tile_extent(caps, t);
  int64_t height = e.rows / caps->matrix_m, turns = window[3] / t->halo_columns;
  int64_t pixels = (height + window[2] - 1) * (caps->matrix_m + window[3] - 1),
          taps = window[2] * t->halo_columns;
  demand d = {p->batches * out[0] * divide_up(out[2], height) * divide_up(out[3], caps->matrix_m) *
                  divide_up(p->columns, e.columns),
              divide_up(window[1], e.depth * p->packed) * turns};
  int64_t tap_bytes = p->along_depth[1] ? padded_bytes(e.columns, e.depth) : padded_bytes(e.depth, e.columns);
  d.shared_bytes = padded_bytes(pixels, e.depth) + taps * tap_bytes;
  d.requests =
      requests(pixels, e.depth) / (double)turns + (double)taps * block_requests(p, 1, e.columns, e.depth);
  double steps = subgroups(t) * t->fragments_k * t->halo_columns;
  d.multiplies = steps * (double)(window[2] * t->fragments_m * t->fragments_n);
  d.fragment_loads = steps * (double)(t->fragments_m + window[2] - 1 + window[2] * t->fragments_n);
  d.fetched_bytes = ((double)pixels / (double)turns + (double)(taps * e.columns)) * (double)e.depth * 2;
  d.held_bytes = (double)((pixels + taps * e.columns) * e.depth * 2);
  return d;
}

// Split factors come as fp32, and are multiplied term by term.
static demand with_terms(demand d, plan_factors factors) {
  int terms = plan_terms(factors);
  d.terms = terms;
  if (terms == 1) return d;
  d.shared_bytes *= terms;
  d.multiplies *= terms * (terms + 1) / 2.0;
  d.fragment_loads *= terms;
  d.split_elements = d.fetched_bytes / 2;
  d.fetched_bytes *= 2;
  d.requests *= 2;
  d.held_bytes *= 2;
  return d;
}

// The cycles of one core. The constants are fitted to 3,500 timings of 40 products on an H200.
static double core_cycles(const vulkan_caps *caps, const matrix_tile *t, demand d, double sums,
                          double registers) {
  double threads = (double)matrix_tile_threads(caps, t);
  double resident = fmax(
      1, fmin(floor(65536 / (registers * threads)), floor(caps->core_shared_bytes / (double)d.shared_bytes)));
  double each_core = ceil((double)d.tiles / caps->cores), together = fmin(each_core, resident);
  double few_subgroups = fmax(1, 4.0 / subgroups(t)); // a core has four schedulers

  double multiply = 3.26 * d.multiplies * caps->matrix_m * caps->matrix_n * caps->matrix_k / 4096;
  // A halo finds the rest of a partly read cache line still there for its next slice.
  double request_cycles = t->halo_columns || matrix_tile_extent(caps, t).depth >= 64 ? 1.44 : 1.88;
  double traffic = 3.33 * d.fragment_loads + d.fetched_bytes / 102 + request_cycles * d.requests +
                   0.03 * d.terms * d.split_elements;
  // A stage is bound by the core's throughput, by its own chain of work, or by the wait for memory.
  double throughput = together * (fmax(multiply, traffic) + 0.77 * fmin(multiply, traffic)) + 69;
  double chain = 1.51 * multiply * few_subgroups + 0.163 * traffic + 551;
  double wait = 853.0 / t->ahead + 0.77 * traffic;
  double stage = fmax(throughput, fmax(chain, wait));
  double rounds = (double)t->fragments_m / matrix_tile_store_round(caps, t);
  double store = fmax(together * 0.081 * sums, 1600 + 466 * rounds + 0.18 * sums * few_subgroups);

  double waves = each_core / together;
  waves += 0.23 * (ceil(waves) - waves);
  return waves * ((double)d.stages * stage + store) * (1 + 0.0036 * fmax(registers - 240, 0));
}

// Returns 0 for a tile that doesn't fit.
static double estimate(const shader *s, const matrix_tile *t, demand d) {
  const vulkan_caps *caps = s->caps;
  product_tile e = matrix_tile_extent(caps, t);
  double threads = (double)matrix_tile_threads(caps, t);
  d.shared_bytes = max_i64(d.shared_bytes, store_bytes(caps, t, matrix_tile_store_round(caps, t)));
  if (d.terms > 1) d.shared_bytes += 16; // for the scales
  if (d.shared_bytes > caps->shared_bytes || threads > caps->max_invocations) return 0;
  double sums = (double)(e.rows * e.columns * t->subgroups_k), words = d.held_bytes / 16 / threads;
  double registers = (t->halo_columns ? 34 : 19) + 0.8 * sums / threads + (4.37 + 0.94 / t->ahead) * words +
                     8 * (t->fragments_m + t->fragments_n) + 4 * (d.terms - 1) * (t->fragments_m + 3);
  if (words > 24 || registers > 255 || registers * threads > 65536) return 0;
  if (!caps->software) return core_cycles(caps, t, d, sums, registers) * spill_penalty(s, registers);
  // A software driver's time goes into compiling, so there the shortest shader is the best.
  return (d.multiplies * t->ahead + 8) / subgroups(t) + 2 * ceil(words) + sums / threads / 4;
}

typedef struct ranking {
  matrix_tile *tiles;
  int count;
} ranking;

static void consider(const shader *s, const product_problem *p, matrix_tile t, ranking *best) {
  product_tile e = matrix_tile_extent(s->caps, &t);
  if (e.rows % 8 != 0 || e.columns % 8 != 0 || e.depth % 8 != 0) return;
  demand d =
      with_terms(t.halo_columns ? halo_demand(s, p, &t) : plain_demand(s->caps, p, &t), s->step->factors);
  if (t.ahead > d.stages) return;
  t.cycles = estimate(s, &t, d);
  if (t.cycles == 0) return;
  // A software driver takes the halo where a GPU would, so that tests without a GPU run it.
  if (s->caps->software && t.halo_columns && p->rows >= 256) t.cycles /= 4;
  int at = best->count < MAX_TILES ? best->count++ : MAX_TILES;
  for (; at > 0 && best->tiles[at - 1].cycles > t.cycles; at--)
    if (at < MAX_TILES) best->tiles[at] = best->tiles[at - 1];
  if (at < MAX_TILES) best->tiles[at] = t;
}

static bool takes_halo(const shader *s) {
  const ir_node *node = s->anchor;
  if (node->op != IR_CONV || node->shape.rank != 4) return false;
  for (int i = 0; i < 2; i++)
    if (node->conv.stride[i] != 1 || node->conv.dilation[i] != 1) return false;
  const int64_t *window = ir_shape(s->graph, node->operands[1])->dims;
  return window[2] * window[3] > 1 && window[2] <= 9 && window[3] <= 9;
}

static void consider_stages(const shader *s, const product_problem *p, matrix_tile t, ranking *best) {
  int width = takes_halo(s) && t.subgroups_k == 1 ? (int)ir_dim(s->graph, s->anchor->operands[1], 3) : 0;
  for (t.fragments_k = 1; t.fragments_k <= 8; t.fragments_k *= 2) {
    for (t.ahead = 1; t.ahead <= 3; t.ahead++) consider(s, p, t, best);
    matrix_tile halo = t;
    halo.ahead = 1;
    for (halo.halo_columns = 1; halo.halo_columns <= width; halo.halo_columns++)
      if (halo.halo_columns == 1 || halo.halo_columns == width) consider(s, p, halo, best);
  }
}

int matrix_tiles_for(const shader *s, const product_problem *p, matrix_tile tiles[MAX_TILES]) {
  static const int arrangements[][3] = {{1, 1, 1}, {2, 1, 1}, {4, 1, 1}, {2, 2, 1}, {1, 4, 1}, {8, 1, 1},
                                        {4, 2, 1}, {2, 4, 1}, {1, 1, 4}, {2, 1, 2}, {1, 2, 2}, {1, 1, 8},
                                        {2, 1, 4}, {1, 2, 4}, {2, 2, 2}, {4, 1, 2}};
  static const int heights[] = {1, 2, 3, 4, 7, 8};
  ranking best = {tiles, 0};
  for (size_t i = 0; i < COUNT_OF(arrangements); i++)
    for (size_t j = 0; j < COUNT_OF(heights); j++)
      for (int width = 1; width <= 7 && width * heights[j] <= 16; width++) {
        const int *a = arrangements[i];
        consider_stages(s, p, (matrix_tile){a[0], a[1], a[2], heights[j], width}, &best);
      }
  return best.count;
}
