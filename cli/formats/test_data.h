// A folder in the ONNX test-data layout: model.onnx, and test_data_set_N folders of input_N.pb and
// output_N.pb.
#pragma once

#include "support/options.h"

// All results are kept. Where the folder departs from the layout, these quit.

// model.onnx, or the folder's only .onnx file.
const char *test_data_model(const char *folder);
word_list test_data_sets(const char *folder);
word_list test_data_input_names(const char *set);
// A file for each of the model's inputs, or outputs. They go by their numbers, unless the tensors in them
// have just the model's names.
const char **test_data_inputs(const char *set, const tn_graph *graph);
const char **test_data_outputs(const char *set, const tn_graph *graph);
