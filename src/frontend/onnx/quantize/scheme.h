// Which layers and values of a model are quantised, and the model in that form. All needs an arena guard.
#pragma once

#include "frontend/onnx/program.h"
#include "frontend/onnx/quantize/range.h"

// A value that gets a QuantizeLinear and a DequantizeLinear.
typedef struct scheme_value {
  const char *name;
  size_t measured; // the value whose levels it takes: itself, or what a pool makes of it
  bool serves_all; // every node reads the rounded value, so that only int8 is stored
  levels grid;     // set by the caller, where it is measured
} scheme_value;

// A Conv, Gemm or MatMul with constant weights.
typedef struct scheme_layer {
  const char *name, *kind, *output;
  size_t node, input;                // places in the main graph, and in `values`
  const onnx_tensor *weights, *bias; // the bias is NULL if there is none, or it stays as it is
  int output_axis;                   // of the weights
  int axis;                          // the same, or -1 if all channels have one scale
  double weight_error;               // set by scheme_write
} scheme_layer;

typedef struct scheme {
  const onnx_model *model;
  arena *memory;
  ARRAY(scheme_value) values;
  ARRAY(scheme_layer) layers;
  size_t *value_of; // for each slot, a place in `values` plus one
  bool per_channel;
  int weight_bits; // not 0 if only weights are rounded, in blocks; there are no `values` then
} scheme;

tn_status scheme_choose(const onnx_model *model, const char *const *kept, size_t kept_count, int weight_bits,
                        arena *memory, scheme *s);
// The model must have its `message`.
tn_status scheme_write(scheme *s, wire_span *file);

// A layer's constants as integers.
typedef struct rounded_layer {
  size_t channels;
  const int8_t *weights;
  const int32_t *bias;
  const float *scales, *bias_scales;
  double error; // of the weights: the root mean square, over that of the weights
} rounded_layer;

tn_status scheme_round(const scheme_layer *layer, float input_scale, arena *memory, rounded_layer *result);

#define BLOCK_WEIGHTS 32

// A matrix as MatMulNBits takes it, with no zero points.
typedef struct blocked_weights {
  tn_host_tensor codes, scales;
  double error;
} blocked_weights;

tn_status scheme_round_blocks(const scheme_layer *layer, int bits, arena *memory, blocked_weights *result);
