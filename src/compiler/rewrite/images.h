// What the passes do for the bindings that the options name as images.
#pragma once

#include "compiler/passes.h"
#include "plan/texels.h"

// Checks those bindings. Orders the channels of a convolution ahead of a pixel shuffle by texel, so that its
// kernel can write the image.
tn_status pass_images(compilation *c);

// False if `v` is an output image whose texels the anchor's threads would hold only in part.
bool images_allow_store(const compilation *c, ir_value anchor, ir_value v, arena *scratch);
// A crop may be part of a store expression, which then drops some of the anchor's results.
static inline bool images_allow_crop(const compilation *c, ir_value v) {
  return c->options->image_count > 0 && node_is_crop(ir_at(c->graph, v));
}
// If the tensor is an image, marks it, gives it its layout and bytes, and returns true.
bool images_lay_out(const compilation *c, plan_tensor *tensor);
// True for an input or an output that is bound to one.
bool value_is_image(const compilation *c, ir_value v);
