// A folder in the ONNX test-data layout: model.onnx, and test_data_set_N folders of input_N.pb and
// output_N.pb.
#pragma once

#include "options.h"

// All results are kept. Where the folder departs from the layout, these quit.

// model.onnx, or the folder's only .onnx file.
const char *test_data_model(const char *folder);
word_list test_data_sets(const char *folder);
// `role` is "input" or "output". The set must have exactly `count` of them.
const char **test_data_files(const char *set, const char *role, size_t count);
