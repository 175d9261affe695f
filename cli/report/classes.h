// Ranks a classifier's scores.
#pragma once

#include "formats/json.h"
#include "formats/labels.h"
#include "support/array.h"

typedef struct ranked_class {
  size_t index;
  double score, probability;
} ranked_class;

// For each row of scores, the likeliest classes, best first. Its memory is kept.
typedef struct ranking {
  size_t rows, per_row;
  ranked_class *classes;
  name_list names;
} ranking;

// Quits unless the scores have classes, and as many as there are names, if there are any.
name_list check_classes(const tn_host_tensor *scores, labels found);
// The classes lie along the last axis that is longer than 1. A row that is not already probabilities goes
// through a softmax. The scores are an output of `pipeline`, and `found` may be empty.
ranking rank_classes(const tn_pipeline *pipeline, const tn_host_tensor *scores, size_t most, labels found);
void ranking_print(const ranking *top);
json_t *ranking_json(const ranking *top);
