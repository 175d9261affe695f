// A plan's layers and how they were placed, as `explain` and `bench --matrix` show them.
#pragma once

#include "formats/json.h"

#include <tenon/explain.h>

typedef struct unit_share {
  tn_unit unit;
  size_t layers;
  double of_layers, of_time;
} unit_share;

// The units that have a layer. Copies count as no unit's time.
typedef struct shares {
  unit_share units[4];
  size_t count;
} shares;

shares shares_of(const tn_plan *plan);
// "cpu 10%, gpu 90%", of the layers.
const char *layer_shares_text(const shares *all);
json_t *shares_json(const shares *all);

// Adds "layers", "shares", "decision" and "candidates".
void add_placement(json_t *report, const tn_plan *plan);
void print_layers(const tn_plan *plan);
// The shares, and the plans that were considered.
void print_placement(const tn_plan *plan);
