// Preprocessing as primitives, so that every unit runs it and the compiler fuses it.
#pragma once

#include "frontend/builder/preprocess/frame.h"
#include "ir/build.h"

// `desc` is settled, and its `source` is that of the tensor. `params` is [N, TN_PREPROCESS_PARAMS], or else
// IR_NONE, and `fixed` then serves every frame.
ir_value preprocess_lower(ir_graph *g, const tn_preprocess_desc *desc, ir_value source, ir_value params,
                          const tn_preprocess_params *fixed);
