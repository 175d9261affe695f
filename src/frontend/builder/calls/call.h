// How a function of <tenon/build.h> is made. It records a call: a kind, operands and fields. The record
// is replayed into ir/build.h for each set of shapes, and only the calls that a run needs are replayed.
//
//   static void lower_scale(call_site *site) {
//     ir_value x = site->operands[0];
//     ir_value factor = ir_number_like(site->graph, x, field_float(site->fields, "factor"));
//     site->results[0] = ir_mul(site->graph, x, factor);
//   }
//   const call_kind scale_call = {"scale", lower_scale, .fields = "factor:float"};
//
//   tn_value tn_scale(tn_graph *g, tn_value x, double factor) {
//     return RECORD(g, scale, CALL_OPERANDS(x), FIELDS(FLOAT_FIELD("factor", factor)));
//   }
#pragma once

#include "frontend/builder/calls/fields.h"
#include "ir/compose.h"
#include "runtime/objects/graph.h"

#include <tenon/build.h>

// What a kind sees of a call. A failure goes to ir_fail.
typedef struct call_site {
  ir_graph *graph;
  const onnx_request *request;
  const ir_value *operands;  // a variable is its value at this point
  const ir_value *variables; // for each operand, its IR_VARIABLE or IR_NONE; never set in a trial
  size_t operand_count;
  call_fields fields; // they outlive the graph, and may come from a file, so a lowering checks their values
  void *attachment;
  ir_value *results;
  size_t result_count;
} call_site;

// What is known of a call when it is recorded: see tn_value_port.
typedef struct call_ports {
  tn_port *operands; // copies; one that is left out has the type TN_TYPE_NONE and the rank -1
  size_t operand_count;
  call_fields fields;
  void *attachment;
  tn_port *results; // they start as unknown
  size_t result_count;
} call_ports;

typedef struct call_kind {
  const char *name; // unique; it stands for the kind in a file
  // Sets every result. To check a call and find its results' shapes, it is also run when the call is
  // recorded, in a graph of its own where each operand is an input or a constant, and open sizes have
  // stand-ins. So it has no effect but on `site->graph`.
  void (*lower)(call_site *site);
  // These two may be NULL. They fail as `fail` does.
  // Takes the place of that trial, for a kind that looks behind its operands.
  tn_status (*infer)(call_ports *ports);
  // Comes before the trial: sets the open sizes that other operands decide, or finds a mismatch.
  tn_status (*agree)(call_ports *ports);
  // All that it may have, each as NAME:TYPE, between spaces. A package with any other is refused. The types
  // are int, float, text, their plurals, tensor, and axes, which are at most TN_MAX_RANK ints.
  const char *fields;
  bool assigns; // so it is needed whenever its block is; such a kind has `infer`
  // It may refuse a size without naming it, so a trial on stand-ins proves only what is unsupported.
  bool hides_sizes;
} call_kind;

typedef struct call_desc {
  const call_kind *kind;
  const char *function; // the public one, for messages and the names of layers
  const tn_value *operands;
  size_t operand_count;
  call_fields fields;    // copied
  uint32_t result_count; // 0 means 1
  size_t optional_count; // how many of the last operands may be TN_NO_VALUE, which is replayed as IR_NONE
  void *attachment;      // NULL, or an object that the graph retains
  // How many of the last operands gradients are taken by. Each is replayed as a node that is shared with
  // nothing, and a variable as the value that it had when operand 0 was computed.
  size_t watched_count;
  const tn_value *needs; // operations that any run of this call performs first
  size_t need_count;
} call_desc;

#define CALL_OPERANDS(...) TN_VALUES(__VA_ARGS__)

// None of these needs an arena guard.

// Returns the first result, and puts all in `results` unless that is NULL. They are TN_NO_VALUE on failure.
tn_value record_call(tn_graph *g, const call_desc *desc, tn_value *results);
// False if `g` is NULL, can't be added to or has failed.
bool record_is_open(tn_graph *g);
// Makes this the graph's first failure, unless it has one. Both return TN_NO_VALUE.
tn_value record_fail(tn_graph *g, const char *function, const char *format, ...) PRINTF_LIKE(3, 4);
// The same, for a status whose message is in tn_last_error.
tn_value record_fail_with(tn_graph *g, const char *function, tn_status status);
// Reads a description as DESC_READ does. False if that, or anything before it, has failed.
bool record_read_desc(tn_graph *g, const char *function, const void *given, void *copy, size_t bytes,
                      const char *name);
#define RECORD_DESC(g, type, given, copy) \
  record_read_desc((g), __func__, (const type *){given}, (type *){copy}, sizeof(type), #type)

typedef struct variable_desc {
  const char *name;
  tn_type type;
  const tn_shape *shape;
  const void *data; // if NULL, every element starts as `fill`
  double fill;
  bool is_borrowed; // the data lives as long as the graph
  bool is_frozen;   // it is no weight: a running mean, or an optimiser's state
} variable_desc;

tn_value record_variable(tn_graph *g, const char *function, const variable_desc *desc);
bool record_is_variable(const tn_graph *g, tn_value x);
// The float variables that x depends on and that are not frozen, in the order of their making. `weights` has
// room for tn_variable_count. Returns their count.
size_t record_weights_behind(tn_graph *g, const char *function, tn_value x, tn_value *weights);
