// How long a tile of the matrix unit should take. bench/tiles.py builds cost.c by itself, to fit its
// constants.
#pragma once

typedef enum tile_form {
  FORM_STAGED,     // both factors pass through shared memory
  FORM_HALO,       // likewise, from a patch of the image
  FORM_ATTENTION,  // with its scores in registers
  FORM_READY,      // the weights are ready as fragments
  FORM_READY_HALO, // and the left factor is a patch
  TILE_FORMS
} tile_form;

// What one tile asks of a core. All are doubles, so that the tuner can log them as a row.
typedef struct tile_demand {
  double form, tiles, cores, stages, subgroups, threads;
  double shared_bytes, core_shared_bytes, registers;
  // For each stage, over the workgroup. Fragments are counted in 16 x 16.
  double multiplies, fragment_loads, fetched_bytes;
  double requests;     // for lines of the cache
  double direct_loads; // fragments that go straight to a subgroup's registers
  double computed;     // elements that are split into terms, or scores
  double ahead;        // stages in flight
  double sums, rounds; // at the end
  double stores_from_lanes;
  double left_loads;   // that a word of the left factor takes
  double store_work;   // operations on each sum
  double held_words;   // in a thread's registers, on their way
  double walks_window; // 1 if each word's address takes a convolution's arithmetic
  double is_ragged;    // 1 if the last stage is not full
  double memory_bytes; // its share of all the step's tensors
  double stored_bytes; // and of those that its store writes or reads
} tile_demand;

// Cycles, or factors of them. Each form has its own, and those that it does not use are 0.
typedef struct tile_costs {
  double multiply, fragment_load, byte, request, direct_load, computed, gathered,
      window_request;                                          // in a stage
  double overlap, stage;                                       // while the core is busy
  double chain, chain_multiply, chain_traffic, chain_computed; // while a subgroup is
  double chain_word, chain_window_word, chain_fragment_load, chain_direct_load;
  double wait, wait_traffic, cache_byte; // for memory
  double sum, sum_work, sum_shared, store, store_round, store_sum;
  double stage_power, wave_power, cache_power; // how nearly the slower of two things hides the other
  double wave, ragged;
  double more_registers, word_registers, crowd, crowding;
  double imbalance, memory_byte, stored_byte;
} tile_costs;

extern const tile_costs fitted_costs[TILE_FORMS];

double tile_cycles(const tile_demand *d, const tile_costs *k);
