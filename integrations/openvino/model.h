// Tenon's primitives as OpenVINO's operations.
#pragma once

#include "writer.h"

// Bit `1 << primitive` for each that it has.
uint32_t model_primitives(void);
// What keeps OpenVINO from a node of one of those; NULL if nothing does.
const char *model_refusal(const tn_unit_node *node);
// Its tensors are named "input_0", "output_0" and so on. False if memory ran out.
bool model_write(writer *w, const tn_unit_graph *graph);
