// The part of Dropout that draws.
#pragma once

#include "frontend/onnx/node.h"

// Sets a training Dropout's output and mask. `ratio` has one element.
void onnx_drop_out(onnx_node *node, ir_value x, ir_value ratio);
