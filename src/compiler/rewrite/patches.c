// A network's first convolution has three channels, which fill little of a matrix, and a stride, which rules
// out sharing a halo. Taking each block of stride x stride pixels as one pixel mends both, and is only views.
#include "base/number.h"
#include "compiler/rewrite/rewrite.h"
#include "plan/traits.h"

#define FEW_CHANNELS 8
#define VECTOR_BYTES 16

// [N, C, H, W], padded or cropped to `blocks`, as [N, C * stride * stride, blocks..].
static ir_value to_blocks(ir_graph *g, ir_value x, const int64_t *before, const int64_t *blocks,
                          const int64_t *stride) {
  const int64_t *dims = ir_shape(g, x)->dims;
  int64_t ahead[4] = {0, 0, before[0], before[1]}, behind[4] = {0};
  for (int i = 0; i < 2; i++) behind[2 + i] = blocks[i] * stride[i] - dims[2 + i] - before[i];
  x = ir_pad(g, x, ahead, behind, IR_EDGE_FILL, IR_NONE);
  x = ir_reshape(g, x, SHAPE(dims[0], dims[1], blocks[0], stride[0], blocks[1], stride[1]));
  x = ir_transpose(g, x, (int[]){0, 1, 3, 5, 2, 4});
  return ir_reshape(g, x, SHAPE(dims[0], dims[1] * stride[0] * stride[1], blocks[0], blocks[1]));
}

// Bytes are quantised straight into their blocks, which are filled up to a whole vector.
static ir_value fill_vector(ir_graph *g, ir_value x) {
  int64_t channels = ir_dim(g, x, 1);
  x = ir_pad(g, x, (int64_t[4]){0}, (int64_t[4]){0, round_up(channels, VECTOR_BYTES) - channels},
             IR_EDGE_FILL, IR_NONE);
  return ir_cast(g, ir_cast(g, x, TN_TYPE_I8), TN_TYPE_I32);
}

static bool runs_in_half(const rewriter *r, ir_value v) {
  tn_precision precision = r->c->options->precision;
  if (rewrite_keeps_fp32(r, v) || precision == TN_PRECISION_FP32) return false;
  tn_type type = ir_type(r->graph, v);
  return type == TN_TYPE_F16 || (type == TN_TYPE_F32 && precision_narrows(precision));
}

static ir_value take_blocks(rewriter *r, ir_value v) {
  ir_graph *g = r->graph;
  const ir_node *node = ir_at(g, v);
  if (node->op != IR_CONV || node->shape.rank != 4 || node->conv.groups != 1) return IR_NONE;
  bool bytes = node_is_byte_product(g, node);
  if (!bytes && !runs_in_half(r, v)) return IR_NONE;
  const ir_conv_attributes *conv = &node->conv;
  const int64_t *window = ir_shape(g, node->operands[1])->dims;
  if (window[1] >= FEW_CHANNELS || conv->stride[0] * conv->stride[1] == 1) return IR_NONE;

  int64_t window_blocks[2], image_blocks[2];
  for (int i = 0; i < 2; i++) {
    if (conv->dilation[i] != 1 || window[2 + i] < conv->stride[i]) return IR_NONE;
    window_blocks[i] = divide_up(window[2 + i], conv->stride[i]);
    image_blocks[i] = node->shape.dims[2 + i] + window_blocks[i] - 1;
  }
  ir_value image = to_blocks(g, node->operands[0], conv->before, image_blocks, conv->stride);
  ir_value weights = to_blocks(g, node->operands[1], (int64_t[]){0, 0}, window_blocks, conv->stride);
  return ir_conv(g, bytes ? fill_vector(g, image) : image, bytes ? fill_vector(g, weights) : weights,
                 &(ir_conv_attributes){.groups = 1, .stride = {1, 1, 1}, .dilation = {1, 1, 1}});
}

tn_status pass_patches(compilation *c) {
  return c->on_device && c->options->target.units & TN_UNIT_MATRIX ? rewrite_graph(c, take_blocks, NULL)
                                                                   : TN_OK;
}
