#include "compiler/rewrite/images.h"

#include "base/number.h"
#include "compiler/rewrite/rewrite.h"
#include "ir/block_node.h"
#include "plan/traits.h"

#include <string.h>

#define IMAGE_TYPES (1u << TN_TYPE_F32 | 1u << TN_TYPE_F16 | 1u << TN_TYPE_BF16 | 1u << TN_TYPE_U8)
// Four times this is what a shader indexes.
#define MOST_TEXELS (INT64_C(1) << 28)
// A thread of a product holds up to two texels.
#define TEXELS_IN_A_VECTOR 2

// Of an input and an output with one name, the input is meant.
static const ir_port *find_port(const ir_graph *g, const char *name) {
  for (size_t i = 0; i < g->inputs.count + g->outputs.count; i++) {
    const ir_port *port = i < g->inputs.count ? &g->inputs.items[i] : &g->outputs.items[i - g->inputs.count];
    if (strcmp(port->name, name) == 0) return port;
  }
  return NULL;
}

// Once outputs are isolated, each binding has a value of its own.
static const tn_image_binding *image_of(const compilation *c, ir_value v) {
  for (size_t i = 0; i < c->options->image_count; i++) {
    const ir_port *port = find_port(c->graph, c->options->images[i].name);
    if (port && port->value == v) return &c->options->images[i];
  }
  return NULL;
}

static tn_status check_binding(const ir_node *node, uint32_t flags) {
  if (!(IMAGE_TYPES >> node->type & 1) && !image_integers(node->type))
    return fail(TN_ERROR_ARGUMENT, "it is %s, and an image holds floats, uint8, int32 or uint32",
                tn_type_name(node->type));
  if (image_integers(node->type) && flags & TN_IMAGE_SRGB_MODEL)
    return fail(TN_ERROR_ARGUMENT, "it is %s, and plain integers have no sRGB curve",
                tn_type_name(node->type));
  image_axes axes = node->shape.rank < 3 ? (image_axes){0} : image_axes_of(&node->shape, flags);
  if (shape_elements(&node->shape) == 0 || axes.channels < 1 || axes.channels > TEXEL_CHANNELS)
    return fail(TN_ERROR_ARGUMENT, "its shape is %s, and an image has rows, columns and 1 to 4 channels",
                shape_describe(&node->shape).chars);
  if (axes.layers * axes.height * axes.width > MOST_TEXELS)
    return fail(TN_ERROR_UNSUPPORTED, "it has over 2^28 texels, the most that a shader indexes");
  return TN_OK;
}

static bool holds_texels(const ir_node *anchor, texel_channel channel) {
  if (channel.count == 0 || channel.stride != 1) return false;
  int64_t size = anchor->shape.dims[channel.axis];
  return size == channel.count ||
         (channel.count == TEXEL_CHANNELS && size % ((int64_t)TEXEL_CHANNELS * TEXELS_IN_A_VECTOR) == 0);
}

// The same convolution, computed with each texel's channels side by side and padded to four.
static ir_value order_by_texel(rewriter *r, ir_value v) {
  ir_graph *g = r->graph;
  texel_channel channel = ((const texel_channel *)r->context)[r->original];
  const ir_node *conv = ir_at(g, v);
  if (conv->op != IR_CONV || conv->conv.groups != 1 || channel.count < 2 || channel.axis != 1 ||
      holds_texels(conv, channel))
    return IR_NONE;
  int64_t count = channel.count, inner = channel.stride, outer = conv->shape.dims[1] / (count * inner);
  int64_t texels = outer * inner, padded = round_up(texels, TEXELS_IN_A_VECTOR);

  tn_shape window = *ir_shape(g, conv->operands[1]);
  int64_t taps = shape_span(&window, 1, window.rank);
  window.dims[0] = padded * TEXEL_CHANNELS;
  ir_value w = ir_swap_axes(g, ir_reshape(g, conv->operands[1], SHAPE(outer, count, inner, taps)), 1, 2);
  w = ir_pad(g, ir_reshape(g, w, SHAPE(texels, count, taps)), (int64_t[3]){0},
             (int64_t[]){padded - texels, TEXEL_CHANNELS - count, 0}, IR_EDGE_FILL, IR_NONE);
  ir_value y = ir_conv(g, conv->operands[0], ir_reshape(g, w, &window), &conv->conv);

  // The columns stay an axis of their own, so that a range of sizes can skip those past the end.
  int64_t items = conv->shape.dims[0], columns = ir_dim(g, v, -1);
  int64_t rows = shape_span(&conv->shape, 2, conv->shape.rank) / columns;
  y = ir_slice(g, ir_reshape(g, y, SHAPE(items, padded, TEXEL_CHANNELS, rows, columns)), (int64_t[5]){0},
               (int64_t[]){1, 1, 1, 1, 1}, SHAPE(items, texels, count, rows, columns));
  y = ir_swap_axes(g, ir_reshape(g, y, SHAPE(items, outer, inner, count, rows, columns)), 2, 3);
  return ir_reshape(g, y, &conv->shape);
}

// A user's kernel takes buffers.
static ir_value copy_custom_operands(rewriter *r, ir_value v) {
  ir_graph *g = r->graph;
  if (ir_at(g, v)->op != IR_CUSTOM) return IR_NONE;
  ir_values operands = ir_operands(g, v);
  bool has_image = false;
  for (size_t i = 0; i < operands.count; i++) {
    ir_value source = ir_skip_reshape(g, operands.items[i]);
    if (ir_at(g, source)->op != IR_INPUT || !image_of(r->c, source)) continue;
    operands.items[i] = ir_unary(g, IR_COPY, operands.items[i]);
    has_image = true;
  }
  return has_image ? block_with_operands(g, v, operands.items, operands.count) : IR_NONE;
}

// Carries the outputs' channels back through the values that lead nowhere else.
static void trace_channels(compilation *c, texel_channel *channels, uint32_t *traced_uses) {
  const ir_graph *g = c->graph;
  const uint32_t *uses = ir_count_uses(g, &c->scratch);
  for (ir_value v = (ir_value)g->nodes.count - 1; v > IR_NONE; v--) {
    const ir_node *node = ir_at(g, v);
    if (traced_uses[v] != uses[v]) channels[v].count = 0;
    for (int i = 0; channels[v].count && i < node->operand_count; i++) {
      channels[node->operands[i]] = texel_channel_in(g, node, i, channels[v]);
      traced_uses[node->operands[i]]++;
    }
  }
}

tn_status pass_images(compilation *c) {
  const ir_graph *g = c->graph;
  if (c->options->image_count == 0) return TN_OK;
  texel_channel *channels = ARENA_NEW(&c->scratch, texel_channel, g->nodes.count);
  uint32_t *traced_uses = ARENA_NEW(&c->scratch, uint32_t, g->nodes.count);
  for (size_t i = 0; i < c->options->image_count; i++) {
    const tn_image_binding *image = &c->options->images[i];
    const ir_port *port = find_port(g, image->name);
    if (!port) continue;
    const ir_node *node = ir_at(g, port->value);
    TRY(fail_context(check_binding(node, image->flags), "\"%s\" can't be an image", image->name));
    if (node->op == IR_INPUT) continue;
    image_axes axes = image_axes_of(&node->shape, image->flags);
    channels[port->value] = (texel_channel){axes.channel, 1, axes.channels};
    traced_uses[port->value]++;
  }
  trace_channels(c, channels, traced_uses);
  TRY(rewrite_graph(c, order_by_texel, channels));
  return rewrite_graph(c, copy_custom_operands, NULL);
}

// The axis along which a thread's results lie is fixed for a product. Other sums take any.
static bool runs_along(const ir_graph *g, const ir_node *anchor, int axis) {
  if (anchor->op == IR_MATMUL) return axis == anchor->shape.rank - 1;
  if (node_is_product(g, anchor)) return axis == 1 && anchor->conv.groups == 1;
  return anchor->op == IR_CONV || anchor->op == IR_STENCIL || anchor->op == IR_REDUCE;
}

bool images_allow_store(const compilation *c, ir_value anchor, ir_value v, arena *scratch) {
  const tn_image_binding *image = image_of(c, v);
  if (!image || image_axes_of(ir_shape(c->graph, v), image->flags).channels == 1) return true;
  texel_channel channel = texel_channel_at(c->graph, anchor, v, image->flags, scratch);
  const ir_node *node = ir_at(c->graph, anchor);
  return holds_texels(node, channel) && runs_along(c->graph, node, channel.axis);
}

bool images_lay_out(const compilation *c, plan_tensor *tensor) {
  bool is_binding = tensor->space == PLAN_INPUT || tensor->space == PLAN_OUTPUT;
  const tn_image_binding *image = is_binding ? image_of(c, tensor->value) : NULL;
  if (!image) return false;
  image_axes axes = image_axes_of(ir_shape(c->graph, tensor->value), image->flags);
  tensor->is_image = true;
  tensor->image_flags = image->flags;
  tensor->layout = (plan_layout){axes.channel, TEXEL_CHANNELS};
  tensor->bytes = axes.layers * axes.height * axes.width * TEXEL_CHANNELS * tn_type_size(tensor->type);
  return true;
}

bool value_is_image(const compilation *c, ir_value v) { return image_of(c, v) != NULL; }
