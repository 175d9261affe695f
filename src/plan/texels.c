#include "plan/texels.h"

#include "ir/shape.h"

image_axes image_axes_of(const tn_shape *shape, uint32_t flags) {
  int first = shape->rank - 3;
  bool last = flags & TN_IMAGE_CHANNELS_LAST || shape->dims[first] > TEXEL_CHANNELS;
  int channel = last ? first + 2 : first, row = last ? first : first + 1;
  return (image_axes){channel,
                      row,
                      shape_span(shape, 0, first),
                      shape->dims[channel],
                      shape->dims[row],
                      shape->dims[row + 1]};
}

static texel_channel reshaped(const tn_shape *from, texel_channel channel, const tn_shape *to) {
  int64_t stride = channel.stride * shape_span(from, channel.axis + 1, from->rank);
  for (int axis = 0; axis < to->rank; axis++) {
    int64_t inner = shape_span(to, axis + 1, to->rank);
    if (stride % inner == 0 && to->dims[axis] % (stride / inner * channel.count) == 0)
      return (texel_channel){axis, stride / inner, channel.count};
  }
  return (texel_channel){0};
}

static texel_channel cropped(const ir_node *crop, texel_channel channel, const tn_shape *source) {
  int64_t kept = crop->shape.dims[channel.axis], all = source->dims[channel.axis];
  if (kept == all) return channel;
  bool drops_spares = kept == channel.count && crop->slice.start[channel.axis] == 0 && all <= TEXEL_CHANNELS;
  return (texel_channel){channel.axis, 1, drops_spares ? all : 0};
}

texel_channel texel_channel_in(const ir_graph *g, const ir_node *node, int operand, texel_channel channel) {
  const tn_shape *source = ir_shape(g, node->operands[operand]);
  if (channel.count == 0 || (node->op == IR_MAP && shape_equal(source, &node->shape))) return channel;
  if (node->op == IR_RESHAPE) return reshaped(&node->shape, channel, source);
  if (node->op == IR_TRANSPOSE)
    return (texel_channel){node->order[channel.axis], channel.stride, channel.count};
  return node_is_crop(node) ? cropped(node, channel, source) : (texel_channel){0};
}

texel_channel texel_channel_at(const ir_graph *g, ir_value anchor, ir_value root, uint32_t flags,
                               arena *scratch) {
  image_axes axes = image_axes_of(ir_shape(g, root), flags);
  texel_channel *found = ARENA_NEW(scratch, texel_channel, root - anchor + 1);
  found[root - anchor] = (texel_channel){axes.channel, 1, axes.channels};
  for (ir_value v = root; v > anchor; v--) {
    const ir_node *node = ir_at(g, v);
    for (int i = 0; found[v - anchor].count && i < node->operand_count; i++)
      if (node->operands[i] >= anchor)
        found[node->operands[i] - anchor] = texel_channel_in(g, node, i, found[v - anchor]);
  }
  return found[0];
}

const plan *plan_without_images(const plan *p, arena *memory) {
  plan *copy = NULL;
  for (size_t i = 0; i < p->tensors.count; i++) {
    const plan_tensor *tensor = p->tensors.items[i];
    if (!tensor->is_image) continue;
    if (!copy) {
      copy = arena_copy(memory, p, sizeof *p);
      copy->tensor_of = (plan_tensor **)arena_copy(memory, (const void *)p->tensor_of,
                                                   p->graph->nodes.count * sizeof(plan_tensor *));
    }
    copy->tensor_of[tensor->value] = arena_copy(memory, tensor, sizeof *tensor);
    copy->tensor_of[tensor->value]->is_image = false;
  }
  return copy ? copy : p;
}
