// Changes to an ONNX model that leave it a protobuf message, and most often a model that loads.
#pragma once

#include "frontend/onnx/wire.h"

// Both give the size of what they wrote to `result`, or 0 if it needs more than `room`. That may be `model`.
size_t mutate_model(wire_span model, unsigned seed, uint8_t *result, size_t room);
// Takes a field from `other`, or all its nodes, which then read this model's values.
size_t cross_models(wire_span model, wire_span other, unsigned seed, uint8_t *result, size_t room);
