// The upscaler: three 3x3 convolutions and a pixel shuffle, added to the picture with its pixels doubled.
#pragma once

#include <tenon/build.h>

enum { LAYERS = 3, TENSORS = 2 * LAYERS, FEATURES = 16 };
enum { WEIGHT_COUNT = FEATURES * (3 * 9 + 1) + FEATURES * (FEATURES * 9 + 1) + 12 * (FEATURES * 9 + 1) };

// Each layer has its weights and then its bias. A file holds them in a row, as little-endian floats.
tn_shape network_shape(int tensor);
size_t network_count(int tensor);

// From [N, 3, H, W] to [N, 3, 2 H, 2 W].
tn_value network_apply(tn_graph *g, tn_value small, const tn_value tensors[TENSORS]);
