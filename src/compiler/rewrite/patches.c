// A network's first convolution has three channels, which fill little of a matrix, and a stride, which rules
// out sharing a halo. Taking a block of pixels at each stride as one pixel mends both, and is only views.
#include "base/number.h"
#include "compiler/rewrite/images.h"
#include "compiler/rewrite/rewrite.h"
#include "plan/traits.h"

#define FEW_CHANNELS 8
#define VECTOR_BYTES 16
#define MANY_PIXELS (1 << 17)

// How one axis is cut. Blocks start a stride apart.
typedef struct cut {
  int64_t stride, extent, taps;
} cut;

// Where the stride does not divide the window, blocks of floats overlap so that they end with it. Zero
// weights behind it would turn a neighbour's infinity into NaN.
static cut cut_window(int64_t window, int64_t stride, bool is_float) {
  if (is_float) return (cut){stride, stride + window % stride, window / stride};
  return (cut){stride, stride, divide_up(window, stride)};
}

// [N, C, H, W], padded or cropped to `blocks`, as [N, C * extents, blocks..].
static ir_value to_blocks(ir_graph *g, ir_value x, const int64_t *before, const int64_t *blocks,
                          const cut *cuts) {
  const int64_t *dims = ir_shape(g, x)->dims;
  int64_t ahead[4] = {0, 0, before[0], before[1]}, behind[4] = {0};
  for (int i = 0; i < 2; i++)
    behind[2 + i] = (blocks[i] - 1) * cuts[i].stride + cuts[i].extent - dims[2 + i] - before[i];
  x = ir_pad(g, x, ahead, behind, IR_EDGE_FILL, IR_NONE);
  if (cuts[0].extent == cuts[0].stride && cuts[1].extent == cuts[1].stride) {
    x = ir_reshape(g, x, SHAPE(dims[0], dims[1], blocks[0], cuts[0].extent, blocks[1], cuts[1].extent));
    x = ir_transpose(g, x, (int[]){0, 1, 3, 5, 2, 4});
  } else {
    for (int i = 0; i < 2; i++) x = ir_unfold(g, x, 2 + i, cuts[i].extent, cuts[i].stride, 1);
    x = ir_transpose(g, x, (int[]){0, 1, 4, 5, 2, 3});
  }
  return ir_reshape(g, x, SHAPE(dims[0], dims[1] * cuts[0].extent * cuts[1].extent, blocks[0], blocks[1]));
}

// Two blocks that overlap each take half of a weight there. The second takes what the first's rounding left.
static ir_value share_weights(ir_graph *g, ir_value weights, const cut *cuts) {
  if (cuts[0].extent == cuts[0].stride && cuts[1].extent == cuts[1].stride) return weights;
  tn_shape whole = *ir_shape(g, weights);
  int64_t channels = whole.dims[1] / cuts[0].extent / cuts[1].extent;
  weights = ir_reshape(
      g, weights, SHAPE(whole.dims[0], channels, cuts[0].extent, cuts[1].extent, cuts[0].taps, cuts[1].taps));
  for (int i = 0; i < 2; i++) {
    cut c = cuts[i];
    if (c.extent == c.stride || c.taps == 1) continue;
    ir_value place = count_along(g, TN_TYPE_I32, c.extent, 2 + i, 6),
             tap = count_along(g, TN_TYPE_I32, c.taps, 4 + i, 6);
    ir_value is_first = ir_binary(g, IR_AND, ir_unary(g, IR_NOT, with_integer(g, IR_LESS, place, c.stride)),
                                  with_integer(g, IR_LESS, tap, c.taps - 1));
    ir_value is_second = ir_binary(g, IR_AND, with_integer(g, IR_LESS, place, c.extent - c.stride),
                                   ir_unary(g, IR_NOT, with_integer(g, IR_LESS, tap, 1)));
    // A kernel rounds only at a cast.
    ir_value half = ir_mul(g, ir_cast(g, weights, TN_TYPE_F32), ir_number(g, TN_TYPE_F32, 0.5));
    half = ir_cast(g, half, ir_type(g, weights));
    ir_value rest =
        ir_select(g, ir_equal(g, half, weights), half, ir_sub(g, weights, half)); // or it is infinite
    weights = ir_select(g, is_first, half, ir_select(g, is_second, rest, weights));
  }
  return ir_reshape(g, weights, &whole);
}

// Bytes are quantised straight into their blocks, which are filled up to a whole vector.
static ir_value fill_vector(ir_graph *g, ir_value x) {
  int64_t channels = ir_dim(g, x, 1);
  x = ir_pad(g, x, (int64_t[4]){0}, (int64_t[4]){0, round_up(channels, VECTOR_BYTES) - channels},
             IR_EDGE_FILL, IR_NONE);
  return ir_cast(g, ir_cast(g, x, TN_TYPE_I8), TN_TYPE_I32);
}

static ir_value pad_channels(ir_graph *g, ir_value x) {
  int64_t channels = ir_dim(g, x, 1);
  return ir_pad(g, x, (int64_t[4]){0}, (int64_t[4]){0, round_up(channels, FEW_CHANNELS) - channels},
                IR_EDGE_FILL, IR_NONE);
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

  cut cuts[2];
  int64_t window_blocks[2], image_blocks[2];
  for (int i = 0; i < 2; i++) {
    if (conv->dilation[i] != 1 || window[2 + i] < conv->stride[i]) return IR_NONE;
    cuts[i] = cut_window(window[2 + i], conv->stride[i], !bytes);
    window_blocks[i] = cuts[i].taps;
    image_blocks[i] = node->shape.dims[2 + i] + window_blocks[i] - 1;
  }
  ir_value image = to_blocks(g, node->operands[0], conv->before, image_blocks, cuts);
  ir_value weights = to_blocks(g, node->operands[1], (int64_t[]){0, 0}, window_blocks, cuts);
  weights = bytes ? fill_vector(g, weights) : share_weights(g, weights, cuts);
  // Blocks that several taps read are stored, as fill_planes has it.
  if (!bytes && cuts[0].taps * cuts[1].taps > 1 && ir_at(g, weights)->is_constant)
    image = pad_channels(g, image), weights = pad_channels(g, weights);
  return ir_conv(g, bytes ? fill_vector(g, image) : image, weights,
                 &(ir_conv_attributes){.groups = 1, .stride = {1, 1, 1}, .dilation = {1, 1, 1}});
}

// A large input's planes would be gathered element by element for each patch. Filled up to whole vectors,
// they are stored once with their channels side by side: see is_gathered_image.
static ir_value fill_planes(rewriter *r, ir_value v) {
  ir_graph *g = r->graph;
  const ir_node *node = ir_at(g, v);
  if (!conv_has_halo(g, node) || node->conv.groups != 1 || !runs_in_half(r, v) ||

      node->shape.dims[0] * node->shape.dims[2] * node->shape.dims[3] < MANY_PIXELS)
    return IR_NONE;
  const ir_node *joined = ir_at(g, node->operands[0]);
  bool is_joined = joined->op == IR_CONCAT && joined->axis == 1;
  int count = is_joined ? joined->operand_count : 1;
  ir_value *parts = arena_copy(&r->c->scratch, is_joined ? joined->operands : node->operands,
                               (size_t)count * sizeof *parts);
  ir_value planes = parts[count - 1], weights = node->operands[1];
  if (ir_at(g, planes)->op != IR_INPUT || value_is_image(r->c, planes) || !ir_at(g, weights)->is_constant ||
      ir_dim(g, planes, 1) % FEW_CHANNELS == 0 ||
      (ir_dim(g, weights, 1) - ir_dim(g, planes, 1)) % FEW_CHANNELS != 0)
    return IR_NONE;
  parts[count - 1] = pad_channels(g, planes);
  return ir_conv(g, is_joined ? ir_concat(g, parts, count, 1) : parts[0], pad_channels(g, weights),
                 &node->conv);
}

static ir_value ease_first_layer(rewriter *r, ir_value v) {
  ir_value blocks = take_blocks(r, v);
  return blocks != IR_NONE ? blocks : fill_planes(r, v);
}

tn_status pass_patches(compilation *c) {
  return c->on_device && c->options->target.units & TN_UNIT_MATRIX ? rewrite_graph(c, ease_first_layer, NULL)
                                                                   : TN_OK;
}
