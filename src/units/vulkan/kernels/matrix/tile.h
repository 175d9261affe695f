// The tiles that a product on the matrix unit can use, and which of them should be fastest.
#pragma once

#include "units/vulkan/kernels/matrix/cost.h"
#include "units/vulkan/kernels/matrix/lane_layout.h"
#include "units/vulkan/kernels/product.h"

#define MAX_TILES 40

// A fragment is one of the device's matrices.
typedef struct matrix_tile {
  int subgroups_m, subgroups_n, subgroups_k; // the workgroup's subgroups along rows, columns and depth
  int fragments_m, fragments_n;              // a subgroup's sums
  int fragments_k;                           // a subgroup's share of the depth of one stage
  int ahead;                                 // stages in flight in registers
  tile_form form;
  int halo_columns;       // a stage holds the weights of this many columns of the window
  bool stores_from_lanes; // or else through shared memory
  tile_demand demand;
  double cycles; // an estimate
} matrix_tile;

product_tile matrix_tile_extent(const vulkan_caps *caps, const matrix_tile *t);
int64_t matrix_tile_threads(const vulkan_caps *caps, const matrix_tile *t);
// How many of a subgroup's rows of fragments go out at once.
int matrix_tile_store_round(const vulkan_caps *caps, const matrix_tile *t);
// The neighbouring columns that a thread takes through the store expression.
int matrix_tile_vector(const matrix_tile *t);

// All but its `store_work`, which is the same for every tile.
tile_demand matrix_tile_demand(const shader *s, const product_problem *p, const matrix_tile *t);

// Fills `tiles`, fastest first, and returns their number.
int matrix_tiles_for(const shader *s, const product_problem *p, matrix_tile tiles[MAX_TILES]);
