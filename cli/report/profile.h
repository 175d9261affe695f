// Reports of a plan whose steps were timed.
#pragma once

#include "formats/json.h"
#include "report/roofline.h"

void profile_print(const tn_plan *plan, const peaks *best);
// Adds "peaks" and "steps".
void add_profile(json_t *report, const tn_plan *plan, const peaks *best);
// In Chrome's trace event format, with the steps end to end.
void profile_write_trace(const char *path, const tn_plan *plan, const peaks *best);
