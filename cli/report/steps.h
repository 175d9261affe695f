// A plan's steps, as `explain` and `bench --profile` show them.
#pragma once

#include "formats/json.h"

#include <tenon/explain.h>

// The step's layers by name, shortened if there are many.
const char *step_layers_text(const tn_step *step);
// Writes a step's fields into an object that is open.
void json_step_fields(json *out, const tn_step *step);
void json_plan_fields(json *out, const tn_plan_info *plan);
void print_plan_totals(const tn_plan_info *plan);
