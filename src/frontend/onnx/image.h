// A model and all its weights as one run of bytes, which opens without copying them.
#pragma once

#include "frontend/onnx/model.h"

#define ONNX_IMAGE_ALIGNMENT 64

typedef struct onnx_piece {
  const void *data;
  size_t bytes;
} onnx_piece;

typedef struct onnx_image {
  const onnx_piece *pieces; // to be written one after another; they point into `memory` and into the model
  size_t count;
  uint64_t bytes;
} onnx_image;

// Takes any model: from a file, with side files, from memory, or from an image. Needs an arena guard.
onnx_image onnx_make_image(const onnx_model *model, arena *memory);

// The pieces in a row, in `memory`. Needs an arena guard.
const void *onnx_join_image(onnx_image image, arena *memory);

// `data` is aligned to ONNX_IMAGE_ALIGNMENT, and stays as it is until onnx_free. It is checked as a file is,
// but the pages of the weights are not touched. Needs no arena guard.
tn_status onnx_load_image(const void *data, size_t bytes, onnx_model **model);
