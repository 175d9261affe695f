// What a run does with a model's outputs.
#pragma once

#include "formats/json.h"
#include "support/options.h"

#include <tenon/run.h>

typedef struct outputs {
  tn_host_tensor *tensors;
  size_t count;
} outputs;

// The list is kept, and points into the result.
outputs outputs_of(const tn_result *result);
void outputs_write(outputs all, const char *folder);
// `folder` is where they were written, or NULL.
void outputs_print(outputs all, const char *folder);
json_t *outputs_json(outputs all, const char *folder);

// A classifier may give its best class first, and then the scores.
const tn_host_tensor *outputs_scores(outputs all);
// How many classes to print.
size_t top_count(const options *given);
