// Bindings that are images, as far as the compiler and the kernels must agree on them.
//
// Such a tensor has the layout of a channels-last buffer with four channels, so an element's address over
// four is its texel. A texel is written whole, so one thread must hold all its channels.
#pragma once

#include "plan/plan.h"

#include <tenon/image.h>

#define TEXEL_CHANNELS 4

typedef struct image_axes {
  int channel, row; // columns follow rows
  int64_t layers, channels, height, width;
} image_axes;

// For the type of a binding that takes a format of plain integers, that type. Else TN_TYPE_NONE.
static inline tn_type image_integers(tn_type type) {
  return type == TN_TYPE_I32 || type == TN_TYPE_U32 ? type : TN_TYPE_NONE;
}

// The shape has rank 3 or more.
image_axes image_axes_of(const tn_shape *shape, uint32_t flags);

// Where the channel of an output image lies in a value that leads to it: (index / stride) % count on `axis`.
typedef struct texel_channel {
  int axis;
  int64_t stride, count; // a count of 0 means that it can't be told
} texel_channel;

// The same channel in an operand of a map, a reshape, a transpose or a crop.
texel_channel texel_channel_in(const ir_graph *g, const ir_node *node, int operand, texel_channel channel);
// Follows it from the root of a store expression to its anchor.
texel_channel texel_channel_at(const ir_graph *g, ir_value anchor, ir_value root, uint32_t flags,
                               arena *scratch);

// For timing steps where there are no images: each is then the buffer that its layout describes.
const plan *plan_without_images(const plan *p, arena *memory);
