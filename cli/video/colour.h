// Converts between a clip's planes and RGB, in a built graph.
#pragma once

#include "video/clip.h"

#include <tenon/build.h>

// [1, 1, height, width], and [1, 2, ..] unless the clip is grey. Integer levels.
typedef struct planes {
  tn_value luma, chroma;
} planes;

bool matrix_is_known(clip_matrix matrix);
tn_type sample_type(const clip_format *format);
tn_shape plane_shape(const clip_format *format, int plane);

// [1, channels, height, width] in fp32, with white at 1. One channel is luma, and three are RGB.
tn_value picture_from_planes(tn_graph *g, const clip_format *format, planes levels, int channels);
// A picture of one channel takes the chroma of `source`.
planes planes_from_picture(tn_graph *g, const clip_format *format, tn_value picture, int channels,
                           planes source);
