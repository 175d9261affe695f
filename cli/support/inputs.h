// The values and shapes of a model's inputs, from files and flags.
#pragma once

#include "formats/input_file.h"

#include <tenon/run.h>

typedef struct inputs {
  size_t count;
  bool lacks_files; // so some values are generated
  bool has_images;
  array *values;           // one for each input; an input without a file has its shape and no data
  tn_host_tensor *tensors; // the same, once inputs_complete has run
  // What to compile for.
  tn_input_shape *shapes;
  size_t shape_count;
  tn_dim *dims;
  size_t dim_count;
} inputs;

// For each of the model's inputs, the file that -i gives it, or NULL. The list is kept.
const char **assign_input_files(const options *given, const tn_graph *graph);
// Reads those files and settles every input's shape. Where --dim lists several sizes and no file picks one,
// inputs take the largest.
inputs inputs_read(const options *given, const tn_graph *graph, const char *const *files);
// The same, with images preprocessed on the job's device.
inputs inputs_read_on(struct job *work, const options *given, const tn_graph *graph,
                      const char *const *files);
// Generates the values that no file gave.
tn_run_desc inputs_complete(inputs *all, const options *given);
void inputs_free(inputs *all);
