// Where a step rounds to fp16, it watches what it rounds, and leaves marks in the heap. The last dispatch of
// a pass reads them all, and raises the fault flag for the first layer at which fp16 did not serve.
#pragma once

#include "ir/graph.h"

// A watch has a line of memory for each of its three marks, and one to spare.
#define WATCH_LINES 4
#define WATCH_LINE_BYTES 32
#define WATCH_MARKS_BYTES (WATCH_LINES * WATCH_LINE_BYTES)

// Weights that are uneven are scaled so that each channel's largest is at least 2 to this power, and below
// twice that.
#define WATCH_WEIGHT_EXPONENT 14

typedef enum watch_subject {
  // These fail if a finite element is too large for fp16, or if none is a normal fp16 and some are not 0.
  // A vector of up to eight elements that holds an infinity is passed over.
  WATCH_FIRST_FACTOR, // as the matrix unit loads it
  WATCH_SECOND_FACTOR,
  WATCH_THIRD_FACTOR,
  WATCH_ROOT,
  WATCH_CEILING, // the root, where it can only be too large
  // The sums of a product whose factors were scaled. It fails if all are so small that what the factors lost
  // at the foot of fp16's range shows in them.
  WATCH_SUMS,
  // A map made NaN or an infinity of finite operands. That counts only if an output has one too, or could not
  // show it.
  WATCH_ARITHMETIC,
  WATCH_OUTPUT,
  // A step with watches can't reach the fault flag, so it marks a bad index too.
  WATCH_INDICES,
  WATCH_SUBJECTS
} watch_subject;

typedef struct plan_watch {
  watch_subject subject;
  uint32_t step;
  uint32_t layer; // that a fault names
} plan_watch;
