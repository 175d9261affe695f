// A model made ready to lower: functions are expanded, names have become numbers, operators have their rows,
// and each graph holds its live nodes in an order in which they can be computed.
#pragma once

#include "frontend/onnx/image.h"
#include "frontend/onnx/registry.h"
#include "frontend/onnx/source.h"

#include <stdatomic.h>

// A place in the program's `slots`. 0 is an input or output that is left out.
typedef uint32_t slot_id;

typedef struct slot_list {
  slot_id *items;
  size_t count;
} slot_list;

// A named value.
typedef struct program_slot {
  const char *name;
  const struct program_block *block; // where it is defined
  const onnx_tensor *initializer;    // or NULL
  struct program_step *producer;     // or NULL
  bool wanted;
  bool needs_true_size; // something reads it that would take padding for elements
} program_slot;

typedef struct program_attribute {
  const char *name;
  const source_attribute *value;
  const struct program_block *block; // of a graph
} program_attribute;

typedef struct program_step {
  const char *name; // unique, and not empty
  const char *kind;
  int64_t opset;
  const onnx_operator *row; // NULL if the operator is unsupported
  bool other_opsets;        // it is supported, but not in this opset
  bool is_function_result;  // an Identity that the model didn't write
  slot_list inputs, outputs;
  slot_list reads; // the inputs, and then the outer values that its graphs read
  const program_attribute *attributes;
  size_t attribute_count;
  enum { STEP_UNSEEN, STEP_WAITING, STEP_PLACED } mark;
} program_step;

typedef struct program_block {
  ARRAY(program_step *) steps;
  ARRAY(slot_id) inputs; // without those that have initializers
  slot_list outputs;
  ARRAY(slot_id) captures; // values of enclosing blocks
} program_block;

typedef struct program {
  ARRAY(program_slot) slots;
  program_block main;
  hash_table names; // of the main graph's values: ids, plus one
} program;

typedef ARRAY(const program_step *) step_array;

struct onnx_model {
  arena memory;
  side_files side_files;
  source_model source;
  program program;
  onnx_summary summary;
  step_array refused;          // a step for each unsupported operator
  const slot_id *weight_slots; // for each of the summary's weights
  bool draws_in_bodies;        // a graph attribute has a node that may draw random numbers
  stored_tensors stored;
  wire_span message;                // empty for a model that came from memory,
  wire_span skeleton;               // which keeps this part of its image instead
  const onnx_port *declared_inputs; // one for each of the main block's

  // A view is a copy of its base's struct, and owns only its `memory`.
  struct onnx_model *base; // NULL for one that was loaded
  const int64_t *lengths;  // for each declared input
  const int64_t *fed;      // the places, among the loaded model's defaults, of its last inputs
  size_t fed_count;
  atomic_size_t *users;
};

// These need an arena guard.
tn_status program_link(const source_model *source, arena *memory, program *result);
// Fills an empty table for program_callee. Fails if a function calls itself, or the calls would pass a limit.
tn_status program_index_functions(const source_model *source, hash_table *functions);
// Sorts a linked block, drops its dead steps, and notes what it captures and what is wanted of it.
tn_status program_order(program *p, program_block *block, arena *memory);
// Fills the model's summary, `refused` and `weight_slots`.
void program_summarise(onnx_model *model);
wire_span onnx_make_skeleton(const onnx_model *model, arena *memory);

// These need none.
// NULL unless the node calls one of the model's own functions.
const source_function *program_callee(const source_model *source, const hash_table *functions,
                                      const source_node *node);
// 0 if the main graph has no such value.
slot_id program_find(const program *p, const char *name);
tn_status onnx_split_image(wire_span image, wire_span *changes, wire_span *skeleton, byte_span *weights);
// The view that an image's changes, of which it has some, make of the model in it.
tn_status onnx_apply_changes(onnx_model *base, wire_span changes, onnx_model **model);
static inline bool extension_takes(const onnx_extension *extension, const char *kind) {
  return extension && extension->takes(extension->context, kind);
}
// If one of the block's own steps can't be lowered, names every such operator in the model.
tn_status program_check_block(const onnx_model *model, const program_block *block,
                              const onnx_extension *extension);
