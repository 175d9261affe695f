// Fourier transforms, and the windows and filters that go with them. A signal is [rows, length, parts], where
// the parts are the real one and perhaps the imaginary one.
#include "frontend/onnx/operators/terms.h"

#include "base/number.h"

#include <inttypes.h>
#include <math.h>

// Up to this length a transform is one product with a matrix. A longer one is split.
#define LONGEST_DENSE 512
// Tables are computed on the host.
#define LARGEST_TABLE (1 << 24)
#define PI 3.14159265358979323846

static bool require_table(onnx_node *node, int64_t size, int64_t least, const char *name) {
  if (onnx_size(node, size, least, name) > LARGEST_TABLE)
    onnx_unsupported(node, "%s is %" PRId64 ", and at most %d is supported", name, size, LARGEST_TABLE);
  return !onnx_failed(node);
}

// cos(2 pi k / n). The angle is reduced in integers, so symmetries and zeros are exact.
static double cos_of_turn(int64_t k, int64_t n) {
  k %= n;
  k = min_i64(k, n - k);
  return sin(PI * (double)(n - 4 * k) / (double)(2 * n));
}

// exp(sign 2 pi i k / n) for each int64 k >= 0, with the parts on a new last axis.
static ir_value roots_of_unity(ir_graph *g, tn_type type, ir_value k, int64_t n, int sign) {
  if (g->status != TN_OK) return IR_NONE;
  double *table = ARENA_NEW(g->memory, double, 2 * n);
  for (int64_t i = 0; i < n; i++) {
    table[2 * i] = cos_of_turn(i, n);
    table[2 * i + 1] = sign * cos_of_turn(4 * i + 3 * n, 4 * n);
  }
  ir_value roots = ir_cast(g, ir_constant(g, TN_TYPE_F64, SHAPE(n, 2), table), type);
  return ir_take(g, roots, with(g, IR_REM, k, (double)n), 0);
}

static ir_value conjugate(ir_graph *g, ir_value z) {
  return ir_mul(g, z, ir_cast(g, ir_constant(g, TN_TYPE_F32, SHAPE(2), (float[]){1, -1}), ir_type(g, z)));
}

static ir_value times_i(ir_graph *g, ir_value z) { return ir_flip(g, conjugate(g, z), -1); }

// `w` is complex; `z` may be real.
static ir_value complex_product(ir_graph *g, ir_value z, ir_value w) {
  ir_value product = ir_mul(g, ir_narrow(g, z, -1, 0, 1), w);
  return ir_dim(g, z, -1) == 1 ? product
                               : ir_add(g, product, ir_mul(g, ir_narrow(g, z, -1, 1, 1), times_i(g, w)));
}

// Crops, or pads with zeros.
static ir_value resized(ir_graph *g, ir_value x, int axis, int64_t size) {
  return onnx_pad_axis(g, x, axis, 0, size - ir_dim(g, x, axis), 0);
}

static ir_value index_products(ir_graph *g, int64_t rows, int64_t columns) {
  return ir_mul(g, positions(g, rows, 0, 2), positions(g, columns, 1, 2));
}

static ir_value dense_transform(ir_graph *g, ir_value x, int64_t bins, int sign) {
  int64_t rows = ir_dim(g, x, 0), n = ir_dim(g, x, 1), parts = ir_dim(g, x, 2);
  ir_value matrix = roots_of_unity(g, ir_type(g, x), index_products(g, n, bins), n, sign);
  if (parts == 2) matrix = joined(g, matrix, times_i(g, matrix), 1);
  ir_value y = ir_matmul(g, ir_reshape(g, x, SHAPE(rows, n * parts)),
                         ir_reshape(g, matrix, SHAPE(n * parts, bins * 2)));
  return ir_reshape(g, y, SHAPE(rows, bins, 2));
}

static ir_value transform(ir_graph *g, ir_value x, int64_t bins, int sign);

// [rows, a, b, parts] gives [rows, b, a, 2], transformed along a.
static ir_value transform_columns(ir_graph *g, ir_value x, int sign) {
  int64_t rows = ir_dim(g, x, 0), a = ir_dim(g, x, 1), b = ir_dim(g, x, 2);
  ir_value columns = ir_reshape(g, ir_swap_axes(g, x, 1, 2), SHAPE(rows * b, a, ir_dim(g, x, 3)));
  return ir_reshape(g, transform(g, columns, a, sign), SHAPE(rows, b, a, 2));
}

// Cooley and Tukey's split of the length into two factors.
static ir_value split_transform(ir_graph *g, ir_value x, int64_t factor, int sign) {
  int64_t rows = ir_dim(g, x, 0), n = ir_dim(g, x, 1), other = n / factor;
  ir_value y = transform_columns(g, ir_reshape(g, x, SHAPE(rows, factor, other, ir_dim(g, x, 2))), sign);
  y = complex_product(g, y, roots_of_unity(g, ir_type(g, x), index_products(g, other, factor), n, sign));
  return ir_reshape(g, ir_swap_axes(g, transform_columns(g, y, sign), 1, 2), SHAPE(rows, n, 2));
}

// Bluestein's form for a prime length: a convolution with a chirp, by transforms whose length is a power
// of 2.
static ir_value chirp_transform(ir_graph *g, ir_value x, int sign) {
  int64_t n = ir_dim(g, x, 1), length = 1;
  while (length < 2 * n) length *= 2;
  ir_value index = positions(g, n, 1, 2);
  ir_value chirp = roots_of_unity(g, TN_TYPE_F64, ir_mul(g, index, index), 2 * n, sign);
  ir_value ahead = conjugate(g, chirp), behind = ir_flip(g, ir_narrow(g, ahead, 1, 1, n - 1), 1);
  ir_value filter = transform(g, joined(g, resized(g, ahead, 1, length - (n - 1)), behind, 1), length, -1);
  filter = ir_cast(g, over(g, filter, (double)length), ir_type(g, x));
  chirp = ir_cast(g, chirp, ir_type(g, x));

  ir_value y = transform(g, resized(g, complex_product(g, x, chirp), 1, length), length, -1);
  return complex_product(g, transform(g, complex_product(g, y, filter), n, 1), chirp);
}

// The first `bins` sums of x[j] exp(sign 2 pi i j k / n). Each level at least halves the length.
static ir_value transform(ir_graph *g, ir_value x, int64_t bins, int sign) {
  int64_t n = ir_dim(g, x, 1);
  if (n <= LONGEST_DENSE) return dense_transform(g, x, bins, sign);
  int64_t factor = (int64_t)sqrt((double)n);
  while (n % factor) factor--;
  return ir_narrow(g, factor > 1 ? split_transform(g, x, factor, sign) : chirp_transform(g, x, sign), 1, 0,
                   bins);
}

static ir_value real_from_half_spectrum(ir_graph *g, ir_value half, int64_t n) {
  half = resized(g, resized(g, half, 2, 2), 1, n / 2 + 1);
  ir_value mirror = conjugate(g, ir_flip(g, ir_narrow(g, half, 1, n > 1, (n - 1) / 2), 1));
  return ir_narrow(g, transform(g, joined(g, half, mirror, 1), n, 1), 2, 0, 1);
}

static bool require_parts(onnx_node *node, ir_value x) {
  int64_t parts = ir_dim(node->graph, x, -1);
  return onnx_require(
      node, parts == 1 || parts == 2,
      "the signal's last axis has %" PRId64 " elements, but must have 1 (real) or 2 (complex)", parts);
}

static void lower_dft(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0);
  bool inverse = onnx_flag(node, "inverse", false), onesided = onnx_flag(node, "onesided", false);
  int rank = ir_rank(g, x);
  int axis =
      ir_resolve_axis(g, node->opset < 20 ? onnx_int(node, "axis", 1) : onnx_known_int(node, 2, -2), rank);
  int64_t given = ir_dim(g, x, axis),
          n = onnx_known_int(node, 1, inverse && onesided ? 2 * (given - 1) : given);
  onnx_require(node, axis < rank - 1, "the last axis holds the parts of a number, and can't be transformed");
  ir_value moved = ir_move_axis(g, onnx_widen_half(g, x), axis, rank - 2);
  if (!require_parts(node, x) || !require_table(node, n, 1, "dft_length")) return;

  tn_shape shape = *ir_shape(g, moved);
  ir_value y = ir_reshape(g, moved, SHAPE(shape_span(&shape, 0, rank - 2), given, shape.dims[rank - 1]));
  y = inverse && onesided ? real_from_half_spectrum(g, y, n)
                          : transform(g, resized(g, y, 1, n), onesided ? n / 2 + 1 : n, inverse ? 1 : -1);
  if (inverse) y = over(g, y, (double)n);
  shape.dims[rank - 2] = ir_dim(g, y, 1);
  shape.dims[rank - 1] = ir_dim(g, y, 2);
  onnx_output(node, 0, ir_cast(g, ir_move_axis(g, ir_reshape(g, y, &shape), rank - 2, axis), ir_type(g, x)));
}

static void lower_stft(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0), window = onnx_optional_input(node, 2);
  // PyTorch's exporter leaves out the axis of the parts.
  if (ir_rank(g, x) == 2) x = ir_unsqueeze(g, x, 2);
  int64_t batch = ir_dim(g, x, 0), length = ir_dim(g, x, 1);
  int64_t hop = onnx_size(node, onnx_known_int(node, 1, 0), 1, "frame_step");
  int64_t n = onnx_known_int(node, 3, window ? ir_dim(g, window, 0) : length);
  onnx_require_rank(node, x, 3, "signal");
  onnx_require_shape(node, window, SHAPE(n), "window");
  onnx_require(node, n <= length, "a frame of %" PRId64 " is longer than the signal's %" PRId64, n, length);
  if (!require_parts(node, x) || !require_table(node, n, 1, "frame_length")) return;

  int64_t count = (length - n) / hop + 1, bins = onnx_flag(node, "onesided", true) ? n / 2 + 1 : n;
  ir_value places = ir_add(g, times(g, positions(g, count, 0, 2), (double)hop), ir_iota(g, n));
  ir_value frames = ir_take(g, onnx_widen_half(g, x), places, 1);
  if (window) frames = ir_mul(g, frames, ir_unsqueeze(g, onnx_widen_half(g, window), 1));
  ir_value y = transform(g, ir_reshape(g, frames, SHAPE(batch * count, n, ir_dim(g, x, 2))), bins, -1);
  onnx_output(node, 0, ir_cast(g, ir_reshape(g, y, SHAPE(batch, count, bins, 2)), ir_type(g, x)));
}

static void output_table(onnx_node *node, const tn_shape *shape, const double *table) {
  ir_graph *g = node->graph;
  tn_type type = onnx_type(node, "output_datatype", TN_TYPE_F32);
  onnx_output(node, 0, ir_cast(g, ir_constant(g, TN_TYPE_F64, shape, table), type));
}

// a0 - a1 cos(t) + a2 cos(2t)
static void output_window(onnx_node *node, double a0, double a1, double a2) {
  int64_t size = onnx_known_int(node, 0, -1);
  if (!require_table(node, size, 0, "size")) return;
  int64_t period = onnx_flag(node, "periodic", true) ? size : size - 1;
  double *window = ARENA_NEW(node->graph->memory, double, size);
  for (int64_t i = 0; i < size; i++)
    window[i] = period ? a0 - a1 * cos_of_turn(i, period) + a2 * cos_of_turn(2 * i, period) : NAN;
  output_table(node, SHAPE(size), window);
}

static void lower_hann_window(onnx_node *node) { output_window(node, 0.5, 0.5, 0); }

static void lower_blackman_window(onnx_node *node) { output_window(node, 0.42, 0.5, 0.08); }

static void lower_hamming_window(onnx_node *node) {
  if (node->opset < 29)
    output_window(node, 25.0 / 46, 21.0 / 46, 0);
  else
    output_window(node, onnx_float(node, "alpha", 0.54f), onnx_float(node, "beta", 0.46f), 0);
}

static double mel_of(double hertz) { return 2595 * log10(1 + hertz / 700); }

static double hertz_of(double mel) { return 700 * (pow(10, mel / 2595) - 1); }

static void lower_mel_weight_matrix(onnx_node *node) {
  int64_t bands = onnx_size(node, onnx_known_int(node, 0, -1), 0, "num_mel_bins");
  int64_t length = onnx_size(node, onnx_known_int(node, 1, 0), 1, "dft_length"), bins = length / 2 + 1;
  double rate = (double)onnx_size(node, onnx_known_int(node, 2, 0), 1, "sample_rate");
  double low = onnx_known_float(node, 3, NAN), high = onnx_known_float(node, 4, NAN);
  onnx_require(node, low >= 0 && low <= high && floor((double)(length + 1) * high / rate) <= (double)bins,
               "the edges, %g and %g Hz, must rise from 0 to half of the sample rate at most", low, high);
  if (!require_table(node, bins * bands, 0, "the matrix's size")) return;

  int64_t *corner = ARENA_NEW(node->graph->memory, int64_t, bands + 2);
  double step = (mel_of(high) - mel_of(low)) / (double)(bands + 2);
  for (int64_t i = 0; i < bands + 2; i++) {
    double bin = (double)(length + 1) * hertz_of(mel_of(low) + step * (double)i) / rate;
    corner[i] = min_i64((int64_t)bin, bins);
  }
  double *matrix = ARENA_NEW(node->graph->memory, double, bins *bands);
  for (int64_t band = 0; band < bands; band++) {
    int64_t first = corner[band], peak = corner[band + 1], last = corner[band + 2];
    for (int64_t bin = first; bin <= last && bin < bins; bin++) {
      int64_t foot = bin < peak ? first : last;
      matrix[bin * bands + band] = bin == peak ? 1 : fabs((double)(bin - foot) / (double)(peak - foot));
    }
  }
  output_table(node, SHAPE(bins, bands), matrix);
}

static const onnx_operator operators[] = {
    {"BlackmanWindow", lower_blackman_window, 17, 1, "output_datatype periodic"},
    {"DFT", lower_dft, 17, 2, "axis inverse onesided", .last_opset = 19},
    {"DFT", lower_dft, 20, 3, "inverse onesided"},
    {"HammingWindow", lower_hamming_window, 17, 1, "output_datatype periodic", .last_opset = 28},
    {"HammingWindow", lower_hamming_window, 29, 1, "alpha beta output_datatype periodic"},
    {"HannWindow", lower_hann_window, 17, 1, "output_datatype periodic"},
    {"MelWeightMatrix", lower_mel_weight_matrix, 17, 5, "output_datatype"},
    {"STFT", lower_stft, 17, 4, "onesided"},
};
ONNX_DEFINE_FAMILY(fourier, operators);
