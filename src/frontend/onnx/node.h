// What a lowering sees of its node. The graph remembers a failure, and the driver adds the node's name to its
// message. After one, these give IR_NONE, the default or an empty list. So a lowering tests `onnx_failed`
// only before it indexes, loops or divides by what it has read.
#pragma once

#include "frontend/onnx/element.h"
#include "ir/compose.h"
#include "ir/constant.h"

typedef struct onnx_node {
  ir_graph *graph;
  const char *kind;              // "Conv"
  int64_t opset;                 // the version of the operator's own domain that the model imports
  int variant;                   // from the operator's row
  int input_count, output_count; // those left out in the middle are counted
  struct onnx_binding *binding;  // the driver's
} onnx_node;

typedef struct onnx_int_list {
  const int64_t *items;
  size_t count;
} onnx_int_list;

typedef struct onnx_float_list {
  const double *items;
  size_t count;
} onnx_float_list;

typedef struct onnx_string_list {
  const char *const *items;
  size_t count;
} onnx_string_list;

// The node breaks the standard's rules.
ir_value onnx_invalid(onnx_node *node, const char *format, ...) PRINTF_LIKE(2, 3);
// The node is sound, but Tenon can't compute it.
ir_value onnx_unsupported(onnx_node *node, const char *format, ...) PRINTF_LIKE(2, 3);
// Fails as onnx_invalid does unless `condition` holds. True if nothing has failed so far.
bool onnx_require(onnx_node *node, bool condition, const char *format, ...) PRINTF_LIKE(3, 4);
static inline bool onnx_failed(const onnx_node *node) { return node->graph->status != TN_OK; }

// Inputs.

bool onnx_has_input(const onnx_node *node, int index);
// Fails if the input is left out.
ir_value onnx_input(onnx_node *node, int index);
// IR_NONE if it is left out.
ir_value onnx_optional_input(onnx_node *node, int index);
// The type that the model gives the input: ONNX_INT4, say, for a value that is held as int8.
onnx_element onnx_input_element(onnx_node *node, int index);

// Inputs whose elements must be known to lower the node, through ir_known_data, of any type and shape.
// One that is left out gives an empty list, or `fallback`.
onnx_int_list onnx_known_ints(onnx_node *node, int index);
onnx_float_list onnx_known_floats(onnx_node *node, int index);
// These fail unless the input has one element.
int64_t onnx_known_int(onnx_node *node, int index, int64_t fallback);
double onnx_known_float(onnx_node *node, int index, double fallback);

// An input that is a decoder's past may be padded, with a length that is data: see growth/growth.h.
bool onnx_grows(const onnx_node *node, int index, int axis);
// An int64 scalar.
ir_value onnx_true_size(onnx_node *node, int index, int axis);
// The input with `size` places along the axis. Those past its true size hold finite numbers.
ir_value onnx_with_room(onnx_node *node, int index, int axis, int64_t size);
// The input, which may be left out, with `x` after its true elements.
ir_value onnx_append(onnx_node *node, int index, ir_value x, int axis);

// Outputs.

// False if the output is left out.
bool onnx_names_output(const onnx_node *node, int index);
// False if the output is left out, or nothing reads it.
bool onnx_wants_output(const onnx_node *node, int index);
// Does nothing for an output that is not wanted. The driver refuses a node that leaves a wanted one unset.
void onnx_output(onnx_node *node, int index, ir_value v);
// The same, for a value that stands for a widened type such as ONNX_INT4.
void onnx_output_widened(onnx_node *node, int index, ir_value v, onnx_element element);
// True if the request has `bounded_outputs`, and the node's results only go on to the model's outputs. If
// not, a size that depends on data must be asked through ir_known_data.
bool onnx_may_pad_from(const onnx_node *node, int first_output);
static inline bool onnx_may_pad(const onnx_node *node) { return onnx_may_pad_from(node, 0); }
// After a question of the node's, holds these values for the next stage in place of its inputs.
void onnx_hold_instead(onnx_node *node, const ir_value *values, size_t count);
// A result in the shape of its bound. `count`, an int64 scalar, is the true size of the padded axis.
void onnx_output_padded(onnx_node *node, int index, ir_value padded, ir_value count);

// Lists of tensors, which ONNX calls sequences. Reading one as a tensor fails, and so does the reverse.

#define ONNX_LONGEST_LIST 65536

typedef struct onnx_list {
  const ir_value *items; // in the graph's arena, and never changed
  size_t count;
  struct onnx_list_room *room; // lets an element be appended in place; may be NULL
} onnx_list;

bool onnx_is_list(const onnx_node *node, int index);
onnx_list onnx_list_input(onnx_node *node, int index);
void onnx_output_list(onnx_node *node, int index, onnx_list list);

// Attributes. One that is absent gives `fallback` or an empty list; one of another type fails.

bool onnx_has(const onnx_node *node, const char *name);
// Fails if the attribute is absent. True if nothing has failed so far.
bool onnx_require_attribute(onnx_node *node, const char *name);
int64_t onnx_int(onnx_node *node, const char *name, int64_t fallback);
bool onnx_flag(onnx_node *node, const char *name, bool fallback);
double onnx_float(onnx_node *node, const char *name, double fallback);
const char *onnx_string(onnx_node *node, const char *name, const char *fallback);
onnx_int_list onnx_ints(onnx_node *node, const char *name);
onnx_float_list onnx_floats(onnx_node *node, const char *name);
onnx_string_list onnx_strings(onnx_node *node, const char *name);
// A dense or sparse tensor, as a constant; IR_NONE if absent. `element` may be NULL.
ir_value onnx_tensor_attribute(onnx_node *node, const char *name, onnx_element *element);
// The place of a string attribute among `choices`, which spaces separate: "constant reflect edge". The first
// is the default. Any other string fails, and gives 0.
int onnx_choice(onnx_node *node, const char *name, const char *choices);
// An attribute that holds a TensorProto.DataType. Fails for a type that is unsupported or widened.
tn_type onnx_type(onnx_node *node, const char *name, tn_type fallback);
// An attribute that names one of `rank` axes, perhaps from the end. Gives 0 on failure.
int onnx_axis(onnx_node *node, const char *name, int64_t fallback, int rank);

// Lists, as what they stand for.

// Fails if an axis is out of range or repeated.
ir_axes onnx_axes_of(onnx_node *node, onnx_int_list axes, int rank);
// Fails with TN_ERROR_LIMIT past TN_MAX_RANK. `subject` is like "its result has". True if nothing has failed.
bool onnx_require_rank_fits(onnx_node *node, size_t rank, const char *subject);
// Fails, and gives a scalar's shape, if the list is too long or a size is negative.
tn_shape onnx_shape_of(onnx_node *node, onnx_int_list dims);
