#include "cost.h"

#include <math.h>

#include "fitted_costs.h"

static double resident_tiles(const tile_demand *d, double registers) {
  return fmax(1, floor(fmin(65536 / (registers * d->threads), d->core_shared_bytes / d->shared_bytes)));
}

// A core has four schedulers.
static double idle_schedulers(const tile_demand *d) { return fmax(1, 4 / d->subgroups); }

static double traffic_of(const tile_demand *d, const tile_costs *k) {
  double request = k->request + k->gathered * (d->left_loads - 1) + k->window_request * d->walks_window;
  return k->fragment_load * d->fragment_loads + k->byte * d->fetched_bytes + request * d->requests +
         k->direct_load * d->direct_loads + k->computed * d->computed;
}

// Of one tile's stage, on a core that has nothing to wait for.
static double busy_cycles(const tile_demand *d, const tile_costs *k) {
  double multiply = k->multiply * d->multiplies, traffic = traffic_of(d, k);
  return fmax(multiply, traffic) + k->overlap * fmin(multiply, traffic);
}

// Of a stage's own chain of work.
static double chain_cycles(const tile_demand *d, const tile_costs *k) {
  double word = k->chain_word * d->left_loads + k->chain_window_word * d->walks_window;
  return k->chain + k->chain_multiply * k->multiply * d->multiplies * idle_schedulers(d) +
         k->chain_traffic * traffic_of(d, k) + k->chain_computed * d->computed / d->threads +
         word * d->held_words / d->ahead +
         (k->chain_fragment_load * d->fragment_loads + k->chain_direct_load * d->direct_loads) / d->subgroups;
}

static double wait_cycles(const tile_demand *d, const tile_costs *k) {
  return k->wait / d->ahead + k->wait_traffic * traffic_of(d, k);
}

// Each stage, and the store, is as slow as the slowest of its bounds.
static double staged_cycles(const tile_demand *d, const tile_costs *k) {
  double each_core = ceil(d->tiles / d->cores), together = fmin(each_core, resident_tiles(d, d->registers));
  double stage = fmax(together * busy_cycles(d, k) + k->stage, fmax(chain_cycles(d, k), wait_cycles(d, k)));
  double sums = k->sum * d->sums;
  double store =
      fmax(together * sums, k->store + k->store_round * d->rounds + k->store_sum * sums * idle_schedulers(d));
  double waves = each_core / together;
  waves += k->wave * (ceil(waves) - waves);
  return waves * (d->stages * stage + store) * (1 + k->crowding * fmax(d->registers - k->crowd, 0));
}

// Between the larger of two times and their sum.
static double overlapped(double a, double b, double power) {
  return pow(pow(a, power) + pow(b, power), 1 / power);
}

// With fewer barriers, one tile's waits hide behind another's work.
static double lane_cycles(const tile_demand *d, const tile_costs *k) {
  double registers = d->registers + k->word_registers * d->held_words / d->ahead *
                                        fmin(d->left_loads - 1 + d->walks_window, 2);
  double each_core = ceil(d->tiles / d->cores);
  // The driver takes more registers than are needed, and each scheduler has 512 for its subgroups.
  double taken = 512 / floor(512 / fmin(registers * k->more_registers, 256));
  double together = fmin(each_core, resident_tiles(d, floor(taken)));
  double sums = d->sums * (k->sum + k->sum_work * d->store_work + k->sum_shared * (1 - d->stores_from_lanes));
  double alone = d->stages * overlapped(chain_cycles(d, k), wait_cycles(d, k), k->stage_power) + k->store +
                 k->store_round * d->rounds + k->store_sum * sums * 128 / d->threads +
                 k->stored_byte * d->stored_bytes;
  double busy = d->stages * (busy_cycles(d, k) + k->stage) + sums;

  // Subgroups that are no multiple of four load the schedulers unevenly.
  double resident = together * d->subgroups;
  busy *= 1 + k->imbalance * (resident > 4 ? ceil(resident / 4) * 4 / resident - 1 : 0);
  busy = overlapped(busy, k->memory_byte * d->memory_bytes, k->wave_power);

  double wave = overlapped(alone, together * busy, k->wave_power), rest = fmod(each_core, together);
  double in_step =
      floor(each_core / together) * wave + (rest > 0 ? overlapped(alone, rest * busy, k->wave_power) : 0);
  double cycles = (k->wave * in_step + each_core / together * wave) / (1 + k->wave);
  cycles = overlapped(cycles, k->cache_byte * each_core * d->stages * d->fetched_bytes, k->cache_power);
  return cycles * (1 + k->ragged * d->is_ragged) * (1 + k->crowding * fmax(registers - k->crowd, 0));
}

double tile_cycles(const tile_demand *d, const tile_costs *k) {
  return d->form < FORM_ATTENTION ? staged_cycles(d, k) : lane_cycles(d, k);
}
