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
// They replace all the outputs of the folder's last run.
void outputs_write(outputs all, const char *folder);
// Removes that run's outputs from this index on, and no file of the user's.
void outputs_remove(const char *folder, size_t from);
// For refusing early what outputs_write would.
void outputs_refuse_if_protected(const char *folder);
// `folder` is where they were written, or NULL.
void outputs_print(outputs all, const char *folder);
json_t *outputs_json(outputs all, const char *folder);

// A classifier may give its best class first, and then the scores.
const tn_host_tensor *outputs_scores(outputs all);
// How many classes to print.
size_t top_count(const options *given);
