#include "network.h"

tn_shape network_shape(int tensor) {
  static const int64_t channels[LAYERS + 1] = {3, FEATURES, FEATURES, 12};
  int layer = tensor / 2;
  return tensor % 2 ? (tn_shape){1, {channels[layer + 1]}}
                    : (tn_shape){4, {channels[layer + 1], channels[layer], 3, 3}};
}

size_t network_count(int tensor) {
  tn_shape shape = network_shape(tensor);
  return (size_t)(tensor % 2 ? shape.dims[0] : shape.dims[0] * shape.dims[1] * 9);
}

tn_value network_apply(tn_graph *g, tn_value small, const tn_value tensors[TENSORS]) {
  const tn_port *port = tn_value_port(g, small);
  if (!port) return TN_NO_VALUE;
  int64_t items = port->shape.dims[0], height = port->shape.dims[2], width = port->shape.dims[3];
  tn_value x = small;
  for (size_t layer = 0; layer < LAYERS; layer++) {
    x = tn_conv(g, x, tensors[2 * layer],
                TN_DESC(tn_conv_desc, .bias = tensors[2 * layer + 1], .window.same = true));
    if (layer + 1 < LAYERS) x = tn_relu(g, x);
  }
  x = tn_add(g, tn_reshape(g, x, TN_SHAPE(items, 3, 2, 2, height, width)),
             tn_reshape(g, small, TN_SHAPE(items, 3, 1, 1, height, width)));
  return tn_reshape(g, tn_transpose(g, x, TN_INTS(0, 1, 4, 2, 5, 3)),
                    TN_SHAPE(items, 3, 2 * height, 2 * width));
}
