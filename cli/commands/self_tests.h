// Small graphs that between them use every kind of kernel.
#pragma once

#include "support/array.h"

#include <tenon/build.h>
#include <tenon/pipeline.h>

#define MOST_TEST_INPUTS 4

// A graph, and seeded data for its inputs.
typedef struct test_graph {
  tn_graph *g;
  array inputs[MOST_TEST_INPUTS];
  size_t input_count;
} test_graph;

typedef struct self_test {
  const char *name;
  tn_value (*build)(test_graph *t);
  tn_unit unit;
  tn_precision precision;
  double tolerance; // over the largest result
  tn_type needs;    // a type that not every device has, if any
} self_test;

extern const self_test self_tests[];
extern const size_t self_test_count;
