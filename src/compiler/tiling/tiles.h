// Cuts a graph along axes of its inputs, so that it computes one tile of a large image.
//
// A tile is a window of the inputs, and all tiles have one size. The tile's graph pads its window as the
// whole graph pads the image. That is right where the window touches the image's edge, and elsewhere it
// spoils some elements, which the neighbouring tile provides.
#pragma once

#include "ir/graph.h"

#define MOST_CUTS 3

// How a value follows a cut.
typedef struct tile_reach {
  int axis;              // -1 if it does not
  int64_t gain, per;     // it has `gain` elements for each `per` pixels
  int64_t ahead, behind; // the elements that an inner edge of the window spoils
  // For each operand that has the axis without following the cut: how many elements at its end are unlike
  // those before, plus 1. The indices of a gather along the axis count as such.
  int32_t tails[IR_MAX_OPERANDS];
} tile_reach;

typedef struct tile_cut {
  int64_t pixels;    // along the axis of the input that leads
  int64_t alignment; // a window starts at a multiple of this, and is shorter than the image by one
  int64_t smallest;  // window
  tile_reach *of;    // for each value
} tile_cut;

typedef struct tile_cuts {
  tile_cut items[MOST_CUTS];
  int count;
  const char *obstacle; // why the longest axis that can't be cut can't; NULL if all can
} tile_cuts;

// All of these need an arena guard, and allocate in the graph's arena. A failure to fold is the graph's.

// Finds the longest axes of the largest input that the graph can be cut along.
tile_cuts tile_find_cuts(ir_graph *g);
// Replaces the graph's inputs and outputs by those of a window, which has a length for each cut.
void tile_rebuild(ir_graph *g, const tile_cuts *cuts, const int64_t *window);
// Names a layer that is seen to mix elements along this axis of an input. NULL if there is none.
const char *tile_find_mixing(ir_graph *g, size_t input, int axis);

// A number of pixels that is a multiple of the alignment, in elements.
static inline int64_t tile_scale(const tile_reach *reach, int64_t pixels) {
  return reach->axis < 0 ? 0 : pixels / reach->per * reach->gain;
}

// The elements that `v` gives for an index of a gather along `length` elements.
int64_t *tile_read_indices(ir_graph *g, ir_value v, int64_t length);
