// One file as a tensor, whatever its name says that it is.
#pragma once

#include "support/options.h"

#include <tenon/graph.h>

// A .npy, .npz or .pb file, as it is.
array read_tensor_file(const char *path);
// Whether the word is a number, and no file's name. read_input_file takes such a word for a path.
bool is_number_word(const char *word);
// With the port's type, and with the batch's axis if one item lacks it. `declared` is the port's shape, or
// the one that --shape gives.
array read_input_file(preprocessor *engine, const options *given, const tn_port *port, size_t place,
                      const tn_shape *declared, const char *path);
// If the file is an .npz whose arrays are named after inputs, gives it to those that have no file yet, and
// returns true.
bool share_archive(const char *path, const tn_graph *graph, const char **files);
// The names of the arrays in those of the files that are .npz archives.
word_list archive_members(word_list paths);
