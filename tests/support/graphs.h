// For tests that build a graph, and look at what the builder or the compiler makes of it.
#pragma once

#include "compiler/compile.h"
#include "ir/compose.h"
#include "ir/constant.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

// A test that takes an empty graph, and runs under an arena guard.
typedef struct graph_test {
  void (*run)(ir_graph *g);
} graph_test;
void graph_test_run(void **state);
#define GRAPH_TEST(function)                                          \
  {                                                                   \
    #function, graph_test_run, NULL, NULL, &(graph_test) { function } \
  }

// An empty graph that lives as long as `g`.
ir_graph *another_graph(const ir_graph *g);

// A seeded number in [low, high].
int64_t random_between(uint64_t *state, int64_t low, int64_t high);

ir_value float_input(ir_graph *g, const tn_shape *shape);
// An input that `evaluate` gives these elements. Others get seeded ones: floats in [-2, 2], else 0 or 1.
ir_value fed_input(ir_graph *g, tn_type type, const tn_shape *shape, const void *elements);
// Seeded fp32 elements in [-0.5, 0.5], other ones each time.
ir_value float_weights(ir_graph *g, const tn_shape *shape);
ir_value with_number(ir_graph *g, ir_scalar scalar, ir_value x, double number);
// x times weights, plus a bias.
ir_value dense_layer(ir_graph *g, ir_value x, int64_t width);

// Computes a value node by node on the cpu unit, with no pass of the compiler.
const double *evaluate(ir_graph *g, ir_value v);
// NaNs and infinities must be equal. The tolerance is a share of the largest finite element.
void assert_elements(const double *actual, const double *expected, int64_t count, double tolerance);
#define ASSERT_VALUE(g, v, ...)                                                                  \
  do {                                                                                           \
    const double expected_elements[] = {__VA_ARGS__};                                            \
    ir_value asserted = (v);                                                                     \
    assert_int_equal(ir_elements((g), asserted), COUNT_OF(expected_elements));                   \
    assert_elements(evaluate((g), asserted), expected_elements, COUNT_OF(expected_elements), 0); \
  } while (0)
// The graph has failed with a message that holds these words.
void assert_refused(const ir_graph *g, const char *words);

// For a device with every type and the matrix unit.
compile_options device_options(tn_precision precision);
plan *compile_with(ir_graph *g, const compile_options *options);
// Makes `v` an output, compiles for the device, and checks that the rewritten graph gives the same outputs.
plan *compile_checked(ir_graph *g, ir_value v, tn_precision precision);

// These count the live nodes that are not constant.
int count_op(const ir_graph *g, ir_op op);
int count_map(const ir_graph *g, ir_scalar scalar);
// The first of them with this op, which must exist.
const ir_node *find_op(const ir_graph *g, ir_op op);
int count_steps(const plan *p, tn_unit unit);
int count_barriers(const plan *p);
