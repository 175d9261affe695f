// Lowers a decoder once for every length of its past, which becomes data.
//
// The model is first lowered twice in the ordinary way, for a short past and for the longest. An axis whose
// size differs between the two grows. In the real lowering it has its largest size, with the true elements
// first and padding behind them, and a Shape of it is data. Operators that would mix the padding in are given
// masks, and those that have no rule are refused.
#pragma once

#include "frontend/onnx/call.h"

#define ONNX_SHORT_PAST 2

typedef struct onnx_growing_call {
  const ir_value *inputs; // one for each of the summary's, in the shapes that they have for the longest past
  const ir_axes *axes;    // for each of those, the axes that are shorter by one for each missing place
  int64_t longest;        // above ONNX_SHORT_PAST
  ir_value length;        // an int64 scalar, from 0 to `longest`
  const onnx_extension *extension;
} onnx_growing_call;

// As onnx_lower_call. The padding of an input holds finite numbers.
void onnx_lower_growing(ir_graph *g, const onnx_model *model, const onnx_growing_call *call,
                        ir_value *outputs);
