// Decodes ONNX's dense and sparse tensors.
#pragma once

#include "frontend/onnx/element.h"
#include "frontend/onnx/side_files.h"
#include "frontend/onnx/stored.h"

typedef struct onnx_tensor {
  const char *name;
  onnx_element element;
  tn_shape shape;
  const void *data; // dense and aligned, in the type that holds `element`; NULL if no type does
  size_t bytes;
} onnx_tensor;

typedef struct tensor_reader {
  arena *memory;  // takes the results
  arena *scratch; // takes what is needed only during a call
  side_files *side_files;
  bool may_borrow;    // the message outlives the tensors
  bool may_overwrite; // and it is the model's own copy
  uint64_t bytes_read;
  stored_tensors stored;
  wire_span in_side_file; // the last elements that were read from one
} tensor_reader;

// Holds a shape to the limit on elements. An empty or open axis counts as 1.
tn_status tensor_check_elements(const tn_shape *shape);

// These need an arena guard.
tn_status tensor_read(tensor_reader *reader, wire_span message, onnx_tensor *tensor);
tn_status tensor_read_sparse(tensor_reader *reader, wire_span message, onnx_tensor *tensor);
