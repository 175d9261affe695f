// Products, windows, normalisations and attention. See <tenon/build.h>.
#ifndef TENON_LAYERS_H
#define TENON_LAYERS_H

#include <tenon/operations.h>

#ifdef __cplusplus
extern "C" {
#endif

// As NumPy's: [.., M, K] by [.., K, N], whose leading axes broadcast. Either may be a vector.
TN_API tn_value tn_matmul(tn_graph *g, tn_value x, tn_value y);

#define TN_MAX_WINDOW_RANK 4

// How a window moves. Entry i is for the window's axis i.
typedef struct tn_window {
  int64_t stride[TN_MAX_WINDOW_RANK], dilation[TN_MAX_WINDOW_RANK]; // 0 means 1
  int64_t before[TN_MAX_WINDOW_RANK], after[TN_MAX_WINDOW_RANK];    // padding
  // In place of that padding, as much as gives ceil(size / stride) results. An odd element goes after.
  bool same;
} tn_window;

typedef struct tn_conv_desc {
  size_t struct_size;
  tn_value bias; // one for each output channel; may be left out
  tn_window window;
  int64_t groups; // 0 means 1
} tn_conv_desc;

// [N, C, spatial..] with [O, C / groups, window..], on one to three spatial axes. `desc` may be NULL.
TN_API tn_value tn_conv(tn_graph *g, tn_value x, tn_value weights, const tn_conv_desc *desc);
// The weights are [C, O / groups, window..]. The padding crops, and `same` gives size * stride results.
TN_API tn_value tn_conv_transpose(tn_graph *g, tn_value x, tn_value weights, const tn_conv_desc *desc);

// Over the spatial axes of [N, C, spatial..]. Padding is not counted. With a NULL `window`, the stride is the
// size.
TN_API tn_value tn_max_pool(tn_graph *g, tn_value x, const tn_shape *size, const tn_window *window);
TN_API tn_value tn_average_pool(tn_graph *g, tn_value x, const tn_shape *size, const tn_window *window);

typedef struct tn_stencil_desc {
  size_t struct_size;
  tn_reduction reduction;
  tn_edge edge;
  double constant; // for TN_EDGE_CONSTANT
  tn_window window;
  int64_t offset[TN_MAX_WINDOW_RANK]; // moves every window, and leaves the result's shape as it is
} tn_stencil_desc;

// The weights have one to four axes, and slide over as many last axes of x:
//   y[i] = reduction over k of weights[k] * x[i * stride + k * dilation + offset - before]
// The mean divides by the count of weights. `desc` may be NULL.
TN_API tn_value tn_stencil(tn_graph *g, tn_value x, tn_value weights, const tn_stencil_desc *desc);

TN_API tn_value tn_softmax(tn_graph *g, tn_value x, int64_t axis);
TN_API tn_value tn_log_softmax(tn_graph *g, tn_value x, int64_t axis);
// (x - mean) / sqrt(variance + epsilon) over the axes; without `center`, x / sqrt(mean(x^2) + epsilon).
TN_API tn_value tn_normalize(tn_graph *g, tn_value x, const int64_t *axes, size_t count, bool center,
                             double epsilon);
// Over the last axis. `scale` and `bias` may be TN_NO_VALUE.
TN_API tn_value tn_layer_norm(tn_graph *g, tn_value x, tn_value scale, tn_value bias, double epsilon);

typedef struct tn_batch_norm_desc {
  size_t struct_size;
  tn_value scale, bias;    // one for each channel; either may be left out
  tn_value mean, variance; // the running statistics; in training they are variables, or both left out
  // Normalises by the batch's own statistics. Any run that computes the result then also moves the running
  // ones towards them, with the unbiased variance, as PyTorch does.
  bool training;
  double momentum; // the batch's share; 0 means 0.1, and a negative one means 0
  double epsilon;  // 0 means 1e-5, and a negative one means 0
} tn_batch_norm_desc;

// x is [N, C, ..].
TN_API tn_value tn_batch_norm(tn_graph *g, tn_value x, const tn_batch_norm_desc *desc);

typedef struct tn_attention_desc {
  size_t struct_size;
  // Broadcasts to [.., S, T]. Floats are added to the scores; a bool is true where a query sees a key. A
  // query that sees no key gives zeros.
  tn_value mask;
  bool causal;  // query i sees only keys 0 to i
  double scale; // 0 means 1 / sqrt(D), and a negative one means 0
} tn_attention_desc;

// softmax(scale * q k') v, for q [.., S, D], k [.., T, D] and v [.., T, E]. `desc` may be NULL.
TN_API tn_value tn_attention(tn_graph *g, tn_value q, tn_value k, tn_value v, const tn_attention_desc *desc);

#ifdef __cplusplus
}
#endif

#endif
