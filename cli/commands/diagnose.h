// Finds where a difference from fp32 begins, and what ends it.
#pragma once

#include "commands/compare.h"
#include "support/job.h"

// What a model's outputs should be.
typedef struct reference {
  array *outputs;
  size_t count;
  double tolerance;
} reference;

// Its memory is kept.
typedef struct diagnosis {
  const char *first_layer; // NULL if every layer agrees with the cpu unit in fp32
  difference first_difference;
  word_list fp32_layers; // a run that kept these was within the tolerance; empty if none was
  double error_with_them;
  double error_with_samples; // with the inputs as the sample; negative unless that was within the tolerance
} diagnosis;

// The job as the cpu unit computes it, in fp32. The caller releases it.
tn_result *run_reference(job *work, bool layer_outputs);
// For a job whose outputs are not within the tolerance.
diagnosis diagnose(job *work, const reference *expected, bool in_half_precision);
