// Quantising an ONNX model: to int8 in the standard QDQ form, or its weights alone to 4 or 8 bits.
#ifndef TENON_QUANTIZE_H
#define TENON_QUANTIZE_H

#include <tenon/run.h>

#ifdef __cplusplus
extern "C" {
#endif

// The new model in host memory, and a report. It needs neither its graph nor its device to stay alive.
typedef struct tn_quantized tn_quantized;

// Fills in one tensor for each of the model's inputs, in order. Their elements must last until the next call.
// A sample may be asked for twice, and samples may differ in shape. Any status but TN_OK ends the work.
typedef tn_status (*tn_sample_fn)(void *user, size_t index, tn_host_tensor *inputs);

typedef enum tn_calibration {
  TN_CALIBRATION_MSE = 0, // the range with the least squared error, which may clip rare extremes
  TN_CALIBRATION_MIN_MAX, // the whole range that the samples reach
} tn_calibration;

typedef struct tn_quantize_desc {
  size_t struct_size;
  tn_sample_fn sample;
  size_t sample_count;
  tn_units units; // that run the samples; 0 means the device's default
  tn_calibration calibration;
  bool symmetric;                 // activations have the zero point 0, as some runtimes demand
  const char *const *fp32_layers; // names of layers to leave as they are
  size_t fp32_layer_count;
  size_t compared_count;      // the errors are measured on this many samples, evenly spread; 0 means 8
  tn_progress_fn on_progress; // its stages are "calibration" and "comparison", and it counts samples
  void *user;
  // 4 or 8 rounds only the fp32 or fp16 weights of each Gemm and MatMul, in blocks of 32, and writes
  // MatMulNBits. That needs no calibration: samples, if there are any, measure the errors.
  int64_t weight_bits;
} tn_quantize_desc;

// Quantises each Conv, Gemm and MatMul of the main graph that has constant fp32 weights, but for convolutions
// of at most 4 channels. Weights are symmetric, with a scale for each output channel from opset 13 on.
TN_API tn_status tn_quantize(tn_device *device, tn_graph *graph, const tn_quantize_desc *desc,
                             tn_quantized **quantized);
TN_API void tn_quantized_retain(tn_quantized *quantized);
TN_API void tn_quantized_release(tn_quantized *quantized);

typedef struct tn_quantized_info {
  const void *data; // the ONNX file, which has no side files
  size_t bytes;
  size_t layer_count, compared_count;
  bool per_channel;
  double output_error; // the largest among the model's float outputs; NaN with no samples
} tn_quantized_info;

// An error is the root mean square of the difference from fp32, over that of the fp32 values.
typedef struct tn_quantized_layer {
  const char *name, *kind;
  double weight_error;
  double input_error;  // from rounding this layer's input alone
  double output_error; // in the whole quantised model, so with all that came before
} tn_quantized_layer;

TN_API const tn_quantized_info *tn_quantized_get_info(const tn_quantized *quantized);
// In the model's order.
TN_API const tn_quantized_layer *tn_quantized_layer_at(const tn_quantized *quantized, size_t index);
// The file appears whole or not at all.
TN_API tn_status tn_quantized_save(const tn_quantized *quantized, const char *path);

#ifdef __cplusplus
}
#endif

#endif
