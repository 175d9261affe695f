// A plan's steps, as `explain` and `bench --profile` show them.
#pragma once

#include "formats/json.h"

#include <tenon/explain.h>

// The step's layers by name, shortened if there are many.
const char *step_layers_text(const tn_step *step);
json_t *step_json(const tn_step *step);
void add_plan_totals(json_t *report, const tn_plan_info *plan);
void print_plan_totals(const tn_plan_info *plan);
