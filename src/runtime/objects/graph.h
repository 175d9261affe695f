// The model behind tn_graph: one that was loaded, one that is being built, or one derived from either.
#pragma once

#include "base/limit.h"
#include "frontend/onnx/model.h"
#include "runtime/objects/object.h"

#include <tenon/graph.h>

struct draft;

typedef tn_status (*graph_lowering)(void *context, const onnx_request *request, ir_graph *g);

// What the builder answers for a graph that can still be added to.
typedef struct draft_calls {
  void (*destroy)(struct draft *d);
  tn_status (*check)(const struct draft *d);
  const tn_port *(*port)(const struct draft *d, bool is_output, size_t index);
  tn_status (*settle)(tn_graph *graph, tn_graph **settled);
} draft_calls;

// Never changes once it is made, unless it has a draft.
struct tn_graph {
  object base;
  onnx_model *model; // NULL unless it was loaded
  tn_graph_info info;
  tn_limits limits; // for limits_guard, around all that lowers or compiles it
  tn_port *ports;   // the inputs, then the outputs; a draft keeps its own
  const tn_port **inputs_by_name;
  tn_operator_use *operators;

  const struct onnx_extension *extension; // for the operators that the user's kernels compute; may be NULL
  struct node_definition *definitions;    // an object, which holds `extension`

  struct draft *draft; // while it can be added to
  const draft_calls *drafter;
  graph_lowering lower; // of a derived graph
  void *context;        // an object that it keeps alive
  tn_graph *source;     // from which it was derived; may be NULL

  struct variable *const *variables; // by their ids in the IR
  size_t variable_count;
  bool is_decoder;                  // see compile_options
  const bool *is_state;             // NULL, or for each input: a pass writes its tensor
  const char *const *state_outputs; // NULL, or for each input: the name of what replaces it
};

// It takes the limits in force. Returns NULL, and sets the message, when memory runs out.
tn_graph *graph_create_empty(void);
// Takes the model over, even on failure. `keeps` is NULL, or an object that must outlive the model.
tn_status graph_from_onnx(onnx_model *model, void *keeps, tn_graph **graph);
// A graph with the variables and the counts of `source`, which has no draft. The ports are copied, but not
// their names. `context` is NULL or an object, and is retained.
tn_status graph_derive(tn_graph *source, const tn_port *ports, graph_lowering lower, void *context,
                       tn_graph **graph);
// The same, with any counts of ports. `source` may be NULL.
tn_status graph_create_derived(tn_graph *source, const tn_graph_info *info, const tn_port *ports,
                               graph_lowering lower, void *context, tn_graph **graph);
// A new reference to the graph, or, if it can still be added to, a graph of its outputs as they are now.
// Whatever reads a graph's fields, or lowers it, takes this first.
tn_status graph_settle(tn_graph *graph, tn_graph **settled);

// Lowers the graph for one set of input shapes, as onnx_lower does. Needs an arena guard.
tn_status graph_lower(const tn_graph *graph, const onnx_request *request, ir_graph *g);
