// The folder that --samples names. Each file in it is a sample, or each folder, with a file for each input.
#pragma once

#include "support/inputs.h"

// An ONNX model among them is left out, so a folder in the test-data layout serves.
word_list sample_paths(const options *given, const tn_graph *graph);
// One for each input. The list is kept.
const char **files_of_sample(const tn_graph *graph, const char *path);

typedef struct sample_set {
  inputs *each;
  tn_sample *samples;
  size_t count;
} sample_set;

// Empty without --samples.
sample_set samples_read(const options *given, const tn_graph *graph);
void samples_free(sample_set *all);
