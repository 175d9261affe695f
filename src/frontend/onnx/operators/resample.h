// Resamples one axis of a tensor, through tables of indices and weights that are computed on the host.
#pragma once

#include "ir/compose.h"

// These three are in the order of the strings that resize.c reads.
typedef enum resample_filter { FILTER_NEAREST, FILTER_LINEAR, FILTER_CUBIC } resample_filter;
typedef enum resample_rounding { ROUND_HALF_DOWN, ROUND_HALF_UP, ROUND_DOWN, ROUND_UP } resample_rounding;
typedef enum resample_mapping {
  MAP_HALF_PIXEL,
  MAP_HALF_PIXEL_SYMMETRIC,
  MAP_PYTORCH_HALF_PIXEL,
  MAP_ALIGN_CORNERS,
  MAP_ASYMMETRIC,
  MAP_HALF_PIXEL_FOR_NEAREST,
  MAP_CROP,
} resample_mapping;

typedef struct resample_method {
  resample_filter filter;
  resample_rounding rounding;
  resample_mapping mapping;
  bool antialias, exclude_outside;
  double cubic_a;
} resample_method;

typedef struct resample_axis {
  int axis;
  int64_t from, to;
  // The scale is a fraction, so that a coordinate that lies halfway between two elements does so exactly.
  double numerator, denominator;
  double crop_start, crop_end; // as parts of the axis
} resample_axis;

// Any filter but the nearest takes floats. Neither size is 0.
ir_value resample(ir_graph *g, ir_value x, const resample_method *method, const resample_axis *axis);
// bool [to]: whether each new element comes from outside the input.
ir_value resample_outside(ir_graph *g, const resample_method *method, const resample_axis *axis);
