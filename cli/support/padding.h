// Pads pictures to a size that a model takes: its fixed one, or a multiple of its strides.
#pragma once

#include "support/preprocess.h"

#include <tenon/graph.h>

// An input's shape, where the pictures have this size.
typedef tn_shape input_shaper(const void *user, size_t input, image_size size);

// The least size with which the model's first output grows in proportion. `size` itself if none does.
image_size size_in_proportion(tn_graph *model, image_size size, input_shaper *shape_of, const void *user);
// Pads it at the right and the bottom.
void pad_picture(array *values, image_layout layout, image_size size);
