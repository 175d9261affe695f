// A language or speech model as it is published: its ONNX files, and the configuration beside them.
#pragma once

#include "base/arena.h"

#include <tenon/generate.h>

typedef struct model_folder {
  const char *path; // which has the configuration
  tn_graph *decoder, *encoder;
  ARRAY(int32_t) stop_ids;
  int32_t start_id;
  int64_t longest_text, head_size; // 0 if it doesn't say
} model_folder;

// `path` is the folder, or the decoder's file. Release the graphs even after a failure. Needs a guard.
tn_status model_folder_read(const char *path, const tn_limits *limits, arena *memory, model_folder *folder);
