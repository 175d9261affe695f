// ONNX's element types, and how each is held in a graph.
#pragma once

#include <tenon/types.h>

// The numbers are those of TensorProto.DataType.
typedef enum onnx_element {
  ONNX_UNDEFINED,
  ONNX_FLOAT,
  ONNX_UINT8,
  ONNX_INT8,
  ONNX_UINT16,
  ONNX_INT16,
  ONNX_INT32,
  ONNX_INT64,
  ONNX_STRING,
  ONNX_BOOL,
  ONNX_FLOAT16,
  ONNX_DOUBLE,
  ONNX_UINT32,
  ONNX_UINT64,
  ONNX_COMPLEX64,
  ONNX_COMPLEX128,
  ONNX_BFLOAT16,
  ONNX_FLOAT8E4M3FN,
  ONNX_FLOAT8E4M3FNUZ,
  ONNX_FLOAT8E5M2,
  ONNX_FLOAT8E5M2FNUZ,
  ONNX_UINT4,
  ONNX_INT4,
  ONNX_FLOAT4E2M1,
  ONNX_FLOAT8E8M0,
  ONNX_UINT2,
  ONNX_INT2,
  ONNX_FLOAT6E2M3,
  ONNX_FLOAT6E3M2,
  ONNX_ELEMENT_COUNT
} onnx_element;

typedef struct onnx_element_info {
  const char *name;
  tn_type type; // what holds it; TN_TYPE_NONE if nothing does
  int bits;
  // It is held in a wider type, exactly: 2- and 4-bit integers in 8 bits, and small floats in fp32.
  bool widened;
} onnx_element_info;

// Takes any number: one that is no type has TN_TYPE_NONE.
const onnx_element_info *onnx_element_describe(int64_t element);
onnx_element onnx_element_of(tn_type type);

// Unpacks `count` elements of a widened type, the lowest bits first, into the type that holds them.
void onnx_element_widen(onnx_element element, const uint8_t *packed, size_t count, void *wide);
