// Running a part of a graph that is written in code. See <tenon/build.h>.
#ifndef TENON_EVALUATE_H
#define TENON_EVALUATE_H

#include <tenon/run.h>
#include <tenon/value.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tn_feed {
  tn_value input;
  tn_shape shape;
  const void *data; // dense, in the input's type
} tn_feed;

typedef struct tn_evaluate_desc {
  size_t struct_size;
  const tn_feed *feeds; // for at least the inputs that are needed
  size_t feed_count;
  const tn_value *targets; // the result's outputs
  size_t target_count;
  const tn_value *operations;
  size_t operation_count;
  tn_units units; // these as in tn_compile_desc and tn_run_desc
  tn_precision precision;
  uint32_t seed;
  uint64_t timeout_ns;
} tn_evaluate_desc;

// Runs what the targets and operations need, and nothing else. The graph keeps what it compiles, for the 64
// choices of targets that were used last, and for each of their shapes. `result` may be NULL.
TN_API tn_status tn_evaluate(tn_device *device, tn_graph *g, const tn_evaluate_desc *desc,
                             tn_result **result);

typedef struct tn_extract_desc {
  size_t struct_size;
  // In the order of their bindings. NULL means those that are needed, as they were made.
  const tn_value *inputs;
  size_t input_count;
  const tn_value *targets; // the outputs; one without a name is "output_<its place>"
  size_t target_count;
  const tn_value *operations;
  size_t operation_count;
} tn_extract_desc;

// A graph of what the targets and operations need, for tn_compile. It shares the variables of `g`, and can't
// be added to.
TN_API tn_status tn_graph_extract(tn_graph *g, const tn_extract_desc *desc, tn_graph **graph);

#ifdef __cplusplus
}
#endif

#endif
