// Images whose channels lie in blocks: [N, C / 8, H, W, 8]. Without AVX-512, oneDNN's pointwise and depthwise
// convolutions are a fifth faster on those. As a view, such an image has the shape [N, C / 8, 8, H, W].
#include "units/cpu/fast/builder.h"

const fast_order fast_blocked_order = {{0, 1, 3, 4, 2}};

fast_view fast_split_channels(const fast_view *image) {
  const int64_t *dims = image->shape.dims;
  int64_t block = dims[1] == 1 ? 1 : FAST_BLOCK;
  fast_view split;
  fast_reshaped(image, SHAPE(dims[0], dims[1] / block, block, dims[2], dims[3]), &split);
  return split;
}

fast_view fast_blocked_tensor_for(fast_builder *b, ir_value v) {
  fast_order dense = fast_row_major();
  fast_view image = fast_tensor_for(b, v, &dense), split = fast_split_channels(&image);
  split.strides = fast_strides_in(&split.shape, &fast_blocked_order);
  return split;
}

fast_view fast_blocked_view_of(fast_builder *b, ir_value v) {
  fast_value *value = &b->values[v];
  if (value->blocked.buffer) return value->blocked;
  fast_view image = fast_view_of(b, v), split = fast_split_channels(&image);
  fast_view blocked = fast_blocked_tensor_for(b, v);
  fast_add_copy(b, &split, &blocked);
  if (!value->is_captured) value->blocked = blocked;
  return blocked;
}

void fast_unblock(fast_builder *b, ir_value v, const fast_order *order) {
  fast_value *value = &b->values[v];
  if (value->view.buffer || !value->blocked.buffer) return;
  value->view = fast_tensor_for(b, v, order);
  fast_view split = fast_split_channels(&value->view);
  fast_add_copy(b, &value->blocked, &split);
}

// Other convolutions gain nothing, and would only pay for the copies in and out.
bool fast_blocks_pay(const ir_graph *g, const uint32_t *uses) {
  int64_t lead = 0;
  for (ir_value v = 1; v < g->nodes.count; v++) {
    const ir_node *node = ir_at(g, v);
    if (!uses[v] || node->op != IR_CONV) continue;
    const tn_shape *weights = ir_shape(g, node->operands[1]);
    lead += weights->dims[1] == 1 || shape_span(weights, 2, weights->rank) == 1 ? 1 : -1;
  }
  return lead > 0;
}
