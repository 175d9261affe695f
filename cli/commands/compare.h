// How far a tensor is from its reference.
#pragma once

#include "support/array.h"

typedef struct difference {
  // The largest error over the reference's largest finite value. It is infinite where shapes, types or
  // integers differ, or where a NaN or an infinity is on one side only.
  double error;
  const char
      *where; // the worst element and both its values, or the shapes or types; NULL if there is no error
} difference;

difference compare(const array *found, const array *reference);
// Whether the ONNX suite would take each element. For a pair whose difference is finite.
bool meets_onnx_tolerance(const array *found, const array *reference);
