// Chooses a token from a decoder's scores, in primitives.
#pragma once

#include "ir/compose.h"

// Each setting is an fp32 vector of one element, or an empty one if it is off.
typedef struct sampling {
  ir_value penalty, temperature, top_k, top_p;
  ir_value ids, count; // the text, in room for more, and its length
  ir_value draw;       // one fp32 from 0 up to 1
} sampling;

// `scores` is a vector. Gives an int32 vector of one element.
ir_value sampling_choose(ir_graph *g, const sampling *s, ir_value scores);
