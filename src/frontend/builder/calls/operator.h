// An ONNX operator's name and attributes, as the fields of a call.
#pragma once

#include "frontend/builder/calls/fields.h"

// Checks the description, and gives its count of outputs. The fields borrow from it. Needs an arena guard.
tn_status operator_fields(const tn_operator_desc *desc, arena *memory, call_fields *fields,
                          size_t *output_count);
