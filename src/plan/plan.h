// A compiled graph as plain data: where each value lies, and the steps that compute them.
//
// A value with a tensor is in memory. Any other is computed where it is used, so the nodes between a step's
// anchor and the tensors that it reads are its load expressions, and those between the anchor and its root
// are its store expression.
#pragma once

#include "ir/graph.h"

// What fits 128 bytes of push constants.
#define PLAN_MAX_READS 12
// Of every tensor in the heap and every weight. A binding on a device is aligned to 16 bytes.
#define PLAN_ALIGNMENT 256

typedef enum plan_space {
  PLAN_INPUT,
  PLAN_OUTPUT,
  PLAN_WEIGHT,
  PLAN_HEAP,
} plan_space;

// Axes lie in their logical order, but for `inner_axis`, which is moved last and takes `inner_pitch`
// elements. Channels-last is inner axis 1. A weight's padding is zero; in the heap it is anything.
typedef struct plan_layout {
  int inner_axis; // 0 for a scalar
  int64_t inner_pitch;
} plan_layout;

typedef struct plan_tensor {
  ir_value value;
  plan_space space;
  tn_type type; // as stored, which may differ from the value's
  plan_layout layout;
  uint32_t binding; // among the graph's inputs, or its outputs
  uint64_t offset;  // in the heap
  uint64_t bytes;
} plan_tensor;

typedef struct plan_step {
  tn_unit unit;
  const char *reason; // why this unit
  ir_value anchor;    // IR_NONE if the step only maps and moves elements
  ir_value root;      // the value that it writes
  ir_value reads[PLAN_MAX_READS];
  int read_count;
  int inner_axis; // of the anchor's first operand: the axis along which it lies closest in memory
  bool barrier;   // every earlier step must finish before this one or a later one starts
} plan_step;

typedef struct plan {
  ir_graph *graph;
  plan_tensor **tensor_of; // for each value; NULL if it is not in memory
  ARRAY(plan_tensor *) tensors;
  ARRAY(plan_step) steps;
  uint64_t heap_bytes;
} plan;

// Row-major with no padding: the layout of bindings, and of everything on the cpu unit.
plan_layout plan_dense_layout(const tn_shape *shape);
// Fills in each logical axis's stride, in elements, and returns the elements that the layout takes.
int64_t plan_strides(const tn_shape *shape, plan_layout layout, int64_t strides[TN_MAX_RANK]);
// Equal for weights that hold the same bytes, among the plans of one model.
hash128 plan_weight_key(const plan *p, const plan_tensor *weight);

// A constant of one element that has no tensor. A kernel holds its value, and ignores its operands.
bool plan_is_literal(const plan *p, ir_value v);

typedef ARRAY(ir_value) plan_values;
// The values that a step computes, in order: its root, and those without a tensor that lead to it.
plan_values plan_step_values(const plan *p, const plan_step *step, arena *memory);

// Proves that each tensor is written before it is read and is intact until then, and that a barrier lies
// between any two steps that touch the same bytes when either writes.
tn_status plan_verify(const plan *p, arena *scratch);
void plan_print(const plan *p, text *out);
