// An ONNX operator's name and attributes, as the data of a call.
#pragma once

#include "frontend/builder/calls/packing.h"

#include <tenon/operator.h>

// Checks the description, and gives its count of outputs. Needs an arena guard.
tn_status operator_pack(const tn_operator_desc *desc, packer *out, size_t *output_count);
