// State: inputs of an ONNX model that each pass replaces with one of its outputs, as a voice detector's are.
#ifndef TENON_STATE_H
#define TENON_STATE_H

#include <tenon/graph.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tn_state_pair {
  const char *input, *output;
} tn_state_pair;

// The same model without the pairs' outputs: a pass writes each over its input's tensor, whose type and shape
// it must have. So a state is the tensors of one argument table, and any number share a pipeline. Such a
// tensor may overlap no other binding. tn_run, which has no tensors, refuses the pipeline.
//
// With no pairs, it finds them by the usual names: "past_key_values.x" or "past_x" and "present.x" or
// "present_x"; "x_in" and "x_out"; and "x" with "xN", "xn", "new_x" or "next_x".
TN_API tn_status tn_graph_with_state(tn_graph *graph, const tn_state_pair *pairs, size_t count,
                                     tn_graph **result);
TN_API bool tn_graph_input_is_state(const tn_graph *graph, size_t index);
// The name of the output that replaces this input; NULL if the input is no state.
TN_API const char *tn_graph_state_output(const tn_graph *graph, size_t index);

#ifdef __cplusplus
}
#endif

#endif
