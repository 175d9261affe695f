// ONNX's lists and optionals in files. Such a value is an ONNX .pb file, or a folder with a file for each
// tensor.
#pragma once

#include "support/array.h"
#include "support/files.h"
#include "support/options.h"

#include <tenon/ports.h>

// The paths of a folder's entries that fit a pattern with at most one star, with numbers in their names in
// the order of their values.
word_list folder_entries(const char *folder, const char *pattern);

// The graph whose inputs are the tensors in `files`, which has an entry for each of the declared inputs and
// becomes the list for the new ones. Without a file, an optional is absent and a list has one tensor. The
// caller releases the graph.
tn_graph *expand_ports(const char *model, tn_graph *declared, const char *const **files);
// The outputs in these files, as a result has them: see tenon/ports.h. The caller frees them with
// arrays_free.
array *read_output_files(const tn_graph *graph, const char *const *files, size_t *count);
// For the paths that expand_ports gives to the tensors inside a file. False for any other.
bool read_file_part(const char *path, file_bytes *part);

// "fp32", "sequence of fp32" or "sequence (its length: int64)", say.
const char *port_type_text(tn_port_kind kind, tn_type type, bool is_output);
const char *port_kind_name(tn_port_kind kind);
