// Weights of a few bits, with a scale for each block along the sums.
#include "base/number.h"
#include "base/type.h"
#include "frontend/onnx/quantize/scheme.h"

#include <math.h>

typedef struct block {
  float weights[BLOCK_WEIGHTS];
  int middle; // the code of 0
} block;

// Gives the squared error.
static double round_block(const block *b, float scale, int *steps) {
  float lowest = (float)-b->middle, highest = (float)b->middle - 1;
  double error = 0;
  for (int i = 0; i < BLOCK_WEIGHTS; i++) {
    float level = scale == 0 ? 0 : b->weights[i] / scale;
    level = level < lowest ? lowest : level > highest ? highest : level;
    steps[i] = (int)(level - lowest + 0.5F) - b->middle;
    double miss = (double)steps[i] * scale - b->weights[i];
    error += miss * miss;
  }
  return error;
}

// There is one more level below 0 than above, so the scale's sign puts the largest weight there. A scale a
// little finer or coarser than the one that just reaches it often fits the others better.
static float choose_scale(const block *b, tn_type type) {
  static const float slacks[] = {0, -0.8F, -0.4F, 0.4F, 0.8F};
  float peak = 0, best = 0;
  for (int i = 0; i < BLOCK_WEIGHTS; i++) peak = fabsf(b->weights[i]) > fabsf(peak) ? b->weights[i] : peak;
  double least = INFINITY;
  for (size_t i = 0; i < COUNT_OF(slacks); i++) {
    float scale = peak / (slacks[i] - (float)b->middle), stored;
    type_convert(type, &stored, TN_TYPE_F32, &scale, 1);
    type_convert(TN_TYPE_F32, &scale, type, &stored, 1);
    double error = round_block(b, scale, (int[BLOCK_WEIGHTS]){0});
    if (error < least) best = scale;
    least = fmin(least, error);
  }
  return best;
}

tn_status scheme_round_blocks(const scheme_layer *layer, int bits, arena *memory, blocked_weights *result) {
  const onnx_tensor *matrix = layer->weights;
  tn_type type = matrix->element == ONNX_FLOAT ? TN_TYPE_F32 : TN_TYPE_F16;
  int64_t outputs = matrix->shape.dims[layer->output_axis],
          depth = matrix->shape.dims[1 - layer->output_axis];
  int64_t blocks = divide_up(depth, BLOCK_WEIGHTS), block_bytes = BLOCK_WEIGHTS * bits / 8;
  uint8_t *codes = arena_alloc(memory, (size_t)(outputs * blocks), (size_t)block_bytes);
  char *scales = arena_alloc(memory, (size_t)(outputs * blocks), tn_type_size(type));
  double error = 0, size = 0;
  for (int64_t first = 0; first < depth; first += BLOCK_WEIGHTS)
    for (int64_t output = 0; output < outputs; output++) {
      block b = {.middle = 1 << (bits - 1)};
      for (int64_t i = first; i < min_i64(depth, first + BLOCK_WEIGHTS); i++) {
        int64_t at = layer->output_axis ? i * outputs + output : output * depth + i;
        double weight = type_read_double(type, matrix->data, (size_t)at);
        b.weights[i - first] = (float)weight;
        size += weight * weight;
      }
      if (!isfinite(size))
        return fail(TN_ERROR_MODEL, "layer \"%s\" has a weight that is not finite. Keep it in fp32",
                    layer->name);
      float scale = choose_scale(&b, type);
      int steps[BLOCK_WEIGHTS];
      error += round_block(&b, scale, steps);
      int64_t place = output * blocks + first / BLOCK_WEIGHTS;
      type_convert(type, scales + place * (int64_t)tn_type_size(type), TN_TYPE_F32, &scale, 1);
      for (int i = 0; i < BLOCK_WEIGHTS; i++)
        codes[place * block_bytes + i * bits / 8] |= (uint8_t)((steps[i] + b.middle) << (i * bits % 8));
    }
  *result = (blocked_weights){{NULL, TN_TYPE_U8, {3, {outputs, blocks, block_bytes}}, codes},
                              {NULL, type, {2, {outputs, blocks}}, scales},
                              size > 0 ? sqrt(error / size) : 0};
  return TN_OK;
}
