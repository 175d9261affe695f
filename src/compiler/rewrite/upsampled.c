// After a nearest upsampling, several taps of a window read one pixel. With their weights summed, the
// convolution is a transposed one of the small image: 4 taps for 9, where the image is doubled.
#include "base/type.h"
#include "compiler/rewrite/rewrite.h"

// The result has a border to crop, which takes it one more trip through memory. Less work does not repay
// that.
#define FEWEST_CHANNELS 128
#define SHORTEST_SIDE 16

// Undoes ir_repeat. Gives x itself if it is none.
static ir_value unrepeated(ir_graph *g, ir_value x, int axis) {
  const ir_node *spread = ir_at(g, ir_skip_reshape(g, x));
  if (spread->op != IR_BROADCAST || spread->shape.rank <= axis + 1) return x;
  tn_shape shape = *ir_shape(g, x);
  shape.dims[axis] = spread->shape.dims[axis];
  if (shape_elements(&shape) != ir_elements(g, spread->operands[0]) || ir_dim(g, x, axis) % shape.dims[axis])
    return x;
  ir_value small = ir_reshape(g, spread->operands[0], &shape);
  return ir_repeat(g, small, axis, ir_dim(g, x, axis) / shape.dims[axis]) == x ? small : x;
}

static ir_value convolve_small_image(rewriter *r, ir_value v) {
  ir_graph *g = r->graph;
  const ir_node *node = ir_at(g, v);
  if (node->op != IR_CONV || node->shape.rank != 4 || node->conv.groups != 1 || !type_is_float(node->type))
    return IR_NONE;
  ir_value large = node->operands[0], weights = node->operands[1];
  if (!ir_at(g, weights)->is_constant || ir_dim(g, large, 1) < FEWEST_CHANNELS) return IR_NONE;
  ir_value x = unrepeated(g, unrepeated(g, unrepeated(g, large, 2), 3), 2);
  ir_conv_attributes conv = node->conv;
  ir_stencil_attributes box = {IR_COMBINE_SUM};
  int64_t margins[4] = {0};
  for (int i = 0; i < 2; i++) {
    int64_t factor = ir_dim(g, large, 2 + i) / ir_dim(g, x, 2 + i), reach = ir_dim(g, weights, 2 + i) - 1;
    if (factor == 1 || reach == 0 || reach % factor || conv.stride[i] != 1 || conv.dilation[i] != 1 ||
        ir_dim(g, x, 2 + i) < SHORTEST_SIDE)
      return IR_NONE;
    conv.stride[i] = factor;
    conv.before[i] = reach - conv.before[i];
    conv.after[i] = reach - conv.after[i];
    box.window[2 + i] = (int32_t)factor;
    margins[2 + i] = factor - 1;
  }
  weights = ir_flip(g, ir_flip(g, ir_swap_axes(g, weights, 0, 1), 2), 3);
  weights = ir_stencil(g, ir_pad(g, weights, margins, margins, IR_EDGE_FILL, IR_NONE), &box);
  return ir_conv_transpose(g, x, weights, &conv);
}

tn_status pass_upsampled(compilation *c) { return rewrite_graph(c, convolve_small_image, NULL); }
