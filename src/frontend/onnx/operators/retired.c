// Experimental operators that the standard has dropped, and that conversions to opsets 7 to 9 still hold.
#include "frontend/onnx/operators/terms.h"

static void lower_scale(onnx_node *node) {
  onnx_output(node, 0, times(node->graph, onnx_input(node, 0), onnx_float(node, "scale", 1)));
}

static void lower_image_scaler(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0), y = times(g, x, onnx_float(node, "scale", 1));
  onnx_float_list bias = onnx_floats(node, "bias");
  onnx_require_rank(node, x, 4, "the input");
  if (!onnx_require(node, !bias.count || (int64_t)bias.count == ir_dim(g, x, 1),
                    "\"bias\" needs a number for each channel"))
    return;
  if (bias.count)
    y = add_optional(g, y, ir_constant(g, TN_TYPE_F64, SHAPE((int64_t)bias.count, 1, 1), bias.items));
  onnx_output(node, 0, y);
}

// The border is left, top, right and bottom. A "scale", the height and the width, overrules the last two.
static void lower_crop(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0);
  int64_t border[4], kept[2];
  onnx_require_rank(node, x, 4, "the input");
  onnx_sizes(node, onnx_ints(node, "border"), 4, 0, "border", border);
  onnx_sizes(node, onnx_ints(node, "scale"), 2, 0, "scale", kept);
  for (int i = 0; i < 2; i++) {
    int64_t start = border[1 - i], size = ir_dim(g, x, 2 + i);
    if (!onnx_has(node, "scale")) kept[i] = size - start - border[3 - i];
    if (!onnx_require(node, kept[i] >= 0 && start + kept[i] <= size, "it crops more than the image has"))
      return;
    x = ir_narrow(g, x, 2 + i, start, kept[i]);
  }
  onnx_output(node, 0, x);
}

static void lower_constant_fill(onnx_node *node) {
  ir_graph *g = node->graph;
  tn_shape shape = !onnx_has_input(node, 0)                   ? onnx_shape_of(node, onnx_ints(node, "shape"))
                   : onnx_flag(node, "input_as_shape", false) ? onnx_shape_of(node, onnx_known_ints(node, 0))
                                                              : *ir_shape(g, onnx_input(node, 0));
  tn_shape extra = onnx_shape_of(node, onnx_ints(node, "extra_shape"));
  if (!onnx_require_rank_fits(node, (size_t)shape.rank + (size_t)extra.rank, "its result has")) return;
  for (int i = 0; i < extra.rank; i++) shape.dims[shape.rank++] = extra.dims[i];
  onnx_output(node, 0,
              ir_full(g, onnx_type(node, "dtype", TN_TYPE_F32), &shape, onnx_float(node, "value", 0)));
}

static const onnx_operator operators[] = {
    {"ConstantFill", lower_constant_fill, 1, 1, "dtype extra_shape input_as_shape shape value"},
    {"Crop", lower_crop, 1, 1, "border scale"},
    {"ImageScaler", lower_image_scaler, 1, 1, "bias scale"},
    {"Scale", lower_scale, 1, 1, "scale"},
};
ONNX_DEFINE_FAMILY(retired, operators);
