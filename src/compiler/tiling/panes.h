// Cuts a graph along axes of its inputs, so that it computes one pane of a large image.
//
// A pane is a window of the inputs, and all panes have one size. The pane's graph pads its window as the
// whole graph pads the image. That is right where the window touches the image's edge, and elsewhere it
// spoils some elements, which the neighbouring pane provides.
#pragma once

#include "ir/graph.h"

#define MOST_CUTS 3

// How a value follows a cut.
typedef struct pane_reach {
  int axis;              // -1 if it does not
  int64_t gain, per;     // it has `gain` elements for each `per` pixels
  int64_t ahead, behind; // the elements that an inner edge of the window spoils
  // For each operand that has the axis without following the cut: how many elements at its end are unlike
  // those before, plus 1. The indices of a gather along the axis count as such.
  int32_t tails[IR_MAX_OPERANDS];
} pane_reach;

typedef struct pane_cut {
  int64_t pixels;    // along the axis of the input that leads
  int64_t alignment; // a window starts at a multiple of this, and is shorter than the image by one
  int64_t smallest;  // window
  pane_reach *of;    // for each value
} pane_cut;

typedef struct pane_cuts {
  pane_cut items[MOST_CUTS];
  int count;
  const char *obstacle; // why the longest axis that can't be cut can't; NULL if all can
} pane_cuts;

// All of these need an arena guard, and allocate in the graph's arena. A failure to fold is the graph's.

// Finds the longest axes of the largest input that the graph can be cut along.
pane_cuts pane_find_cuts(ir_graph *g);
// Replaces the graph's inputs and outputs by those of a window, which has a length for each cut.
void pane_rebuild(ir_graph *g, const pane_cuts *cuts, const int64_t *window);
// Names a layer that is seen to mix elements along this axis of an input. NULL if there is none.
const char *pane_find_mixing(ir_graph *g, size_t input, int axis);

// A number of pixels that is a multiple of the alignment, in elements.
static inline int64_t pane_scale(const pane_reach *reach, int64_t pixels) {
  return reach->axis < 0 ? 0 : pixels / reach->per * reach->gain;
}

// The elements that `v` gives for an index of a gather along `length` elements.
int64_t *pane_read_indices(ir_graph *g, ir_value v, int64_t length);
