// Values: the inputs, constants and outputs of a graph that is written in code. See <tenon/build.h>.
#ifndef TENON_VALUE_H
#define TENON_VALUE_H

#include <tenon/graph.h>

#ifdef __cplusplus
extern "C" {
#endif

// A tensor that a graph computes, or an operation that it performs. It belongs to that graph, and needs no
// release.
typedef uint64_t tn_value;

#define TN_NO_VALUE ((tn_value)0)
// A size that each run may choose.
#define TN_OPEN (-1)

// For C: a pointer to a shape, and the two arguments that give a list and its length.
#define TN_SHAPE(...) \
  (&(tn_shape){(int32_t)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})
#define TN_INTS(...) (const int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)
#define TN_VALUES(...) (const tn_value[]){__VA_ARGS__}, sizeof((tn_value[]){__VA_ARGS__}) / sizeof(tn_value)

// An empty graph.
TN_API tn_status tn_graph_create(tn_graph **graph);
// Gives the first failure, and forgets it. The call that failed has added nothing that can run, so building
// may go on.
TN_API tn_status tn_graph_clear_error(tn_graph *g);

// Wherever these take a shape, NULL means a scalar.

// A placeholder. Sizes may be TN_OPEN, and a rank of -1 leaves the whole shape open.
TN_API tn_value tn_input(tn_graph *g, const char *name, tn_type type, const tn_shape *shape);
// The same, with names for its open dimensions, as tn_dim needs them.
TN_API tn_value tn_input_like(tn_graph *g, const tn_port *port);
// Makes a value an output of the pipelines that tn_compile makes from now on.
TN_API void tn_output(tn_graph *g, const char *name, tn_value x);

// Copies the dense elements.
TN_API tn_value tn_constant(tn_graph *g, tn_type type, const tn_shape *shape, const void *data);
// For an integer type, the number is whole.
TN_API tn_value tn_scalar(tn_graph *g, tn_type type, double number);
// A scalar of x's type.
TN_API tn_value tn_scalar_like(tn_graph *g, tn_value x, double number);
TN_API tn_value tn_full(tn_graph *g, tn_type type, const tn_shape *shape, double number);
TN_API tn_value tn_full_like(tn_graph *g, tn_value x, double number);
// int64, in the shape of x: each element's position along the axis.
TN_API tn_value tn_positions(tn_graph *g, tn_value x, int64_t axis);
// An int64 scalar: the size of an axis in this run.
TN_API tn_value tn_size(tn_graph *g, tn_value x, int64_t axis);

// Draws in the shape and float type of `like`. Each call, run and trip of a loop draws anew; a run's seed
// repeats them.
TN_API tn_value tn_random_uniform(tn_graph *g, tn_value like, double low, double high);
TN_API tn_value tn_random_normal(tn_graph *g, tn_value like, double mean, double deviation);

// Names the layer that computes x, for messages, tn_explain and `fp32_layers`. Returns x.
TN_API tn_value tn_name(tn_graph *g, tn_value x, const char *name);
// The input, variable, output or named value. If there is none, the graph does not fail.
TN_API tn_value tn_find(const tn_graph *g, const char *name);
// What is known of a value before a run: its type may be TN_TYPE_NONE, its rank -1 and a size TN_OPEN. The
// name is NULL if it has none.
TN_API const tn_port *tn_value_port(const tn_graph *g, tn_value x);

#ifdef __cplusplus
}
#endif

#endif
