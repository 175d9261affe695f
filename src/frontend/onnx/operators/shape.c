// Operators that lay the same elements out in another shape, or repeat them.
#include "frontend/onnx/operators/common.h"

#include "base/number.h"

#include <inttypes.h>

onnx_int_list onnx_ints_or_input(onnx_node *node, const char *name, int index) {
  if (!onnx_has_input(node, index)) return onnx_ints(node, name);
  onnx_require(node, !onnx_has(node, name), "\"%s\" is given both as an attribute and as an input", name);
  return onnx_known_ints(node, index);
}

static void lower_reshape(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0);
  onnx_input(node, 1);
  onnx_int_list asked = onnx_known_ints(node, 1);
  int64_t *dims = arena_copy(g->memory, asked.items, asked.count * sizeof *dims);
  int64_t *inferred = NULL, known = 1;
  bool zero_copies = !onnx_flag(node, "allowzero", false);
  for (size_t i = 0; i < asked.count && i < TN_MAX_RANK; i++) {
    if (dims[i] == 0 && zero_copies) {
      onnx_require(node, (int)i < ir_rank(g, x),
                   "a 0 in its shape copies the axis %zu, which its input lacks", i);
      dims[i] = ir_dim(g, x, (int)i);
    } else if (dims[i] == -1 && !inferred) {
      inferred = &dims[i];
      dims[i] = 1;
    }
    onnx_require(node, checked_mul(known, dims[i], &known), "its shape is too large");
  }
  tn_shape shape = onnx_shape_of(node, (onnx_int_list){dims, asked.count});
  if (inferred && !onnx_failed(node)) {
    bool divides = known > 0 && ir_elements(g, x) % known == 0;
    shape.dims[inferred - dims] = divides ? ir_elements(g, x) / known : -1;
    onnx_require(node, divides, "%s can't be reshaped to %s", shape_describe(ir_shape(g, x)).chars,
                 shape_describe(&shape).chars);
  }
  onnx_output(node, 0, ir_reshape(g, x, &shape));
}

ir_value onnx_flatten(ir_graph *g, ir_value x, int axis) {
  const tn_shape *shape = ir_shape(g, x);
  return ir_reshape(g, x, SHAPE(shape_span(shape, 0, axis), shape_span(shape, axis, shape->rank)));
}

static void lower_flatten(onnx_node *node) {
  ir_value x = onnx_input(node, 0);
  int rank = ir_rank(node->graph, x);
  int axis = onnx_int(node, "axis", 1) == rank ? rank : onnx_axis(node, "axis", 1, rank);
  onnx_output(node, 0, onnx_flatten(node->graph, x, axis));
}

static void lower_squeeze(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0);
  onnx_int_list named = onnx_ints_or_input(node, "axes", 1);
  ir_axes axes = onnx_axes_of(node, named, ir_rank(g, x));
  bool squeeze_all = !named.count && !onnx_has_input(node, 1);
  for (int axis = 0; axis < ir_rank(g, x) && squeeze_all; axis++) {
    if (ir_dim(g, x, axis) == 1) axes |= 1u << axis;
  }
  onnx_output(node, 0, ir_squeeze(g, x, axes));
}

static void lower_unsqueeze(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0);
  if (!onnx_has_input(node, 1)) onnx_require_attribute(node, "axes");
  onnx_int_list named = onnx_ints_or_input(node, "axes", 1);
  size_t rank = (size_t)ir_rank(g, x) + named.count;
  tn_shape shape = onnx_shape_of(node, (onnx_int_list){ARENA_NEW(g->memory, int64_t, rank), rank});
  ir_axes axes = onnx_axes_of(node, named, shape.rank);
  for (int axis = 0, kept = 0; axis < shape.rank; axis++)
    shape.dims[axis] = axes >> axis & 1 ? 1 : ir_dim(g, x, kept++);
  onnx_output(node, 0, ir_reshape(g, x, &shape));
}

static void lower_transpose(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0);
  int rank = ir_rank(g, x), order[TN_MAX_RANK] = {0};
  onnx_int_list perm = onnx_ints(node, "perm");
  onnx_require(node, !perm.count || perm.count == (size_t)rank, "\"perm\" has %zu axes, and its input %d",
               perm.count, rank);
  onnx_axes_of(node, perm, rank);
  if (onnx_failed(node)) return;
  for (int i = 0; i < rank; i++)
    order[i] = perm.count ? ir_resolve_axis(g, perm.items[i], rank) : rank - 1 - i;
  onnx_output(node, 0, ir_transpose(g, x, order));
}

// Both sides broadcast: a 1 in the shape keeps the input's size.
static void lower_expand(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0);
  onnx_input(node, 1);
  tn_shape asked = onnx_shape_of(node, onnx_known_ints(node, 1));
  tn_shape shape = {.rank = (int32_t)max_i64(asked.rank, ir_rank(g, x))};
  for (int back = 1; back <= shape.rank; back++) {
    int64_t size = back <= asked.rank ? asked.dims[asked.rank - back] : 1;
    shape.dims[shape.rank - back] = size == 1 ? ir_dim(g, x, -back) : size;
  }
  onnx_output(node, 0, ir_broadcast(g, x, &shape));
}

static ir_value repeat_axis(onnx_node *node, ir_value x, int axis, int64_t times) {
  ir_graph *g = node->graph;
  tn_shape shape = *ir_shape(g, x);
  int64_t outer = shape_span(&shape, 0, axis), inner = shape_span(&shape, axis, shape.rank);
  bool was_single = shape.dims[axis] == 1;
  onnx_require(node, checked_mul(shape.dims[axis], times, &shape.dims[axis]), "its result is too large");
  if (was_single) return ir_broadcast(g, x, &shape);
  return ir_reshape(g, ir_broadcast(g, ir_reshape(g, x, SHAPE(outer, 1, inner)), SHAPE(outer, times, inner)),
                    &shape);
}

static void lower_tile(onnx_node *node) {
  ir_value x = onnx_input(node, 0);
  onnx_input(node, 1);
  tn_shape repeats = onnx_shape_of(node, onnx_known_ints(node, 1));
  onnx_require(node, repeats.rank == ir_rank(node->graph, x), "it needs one count of repeats for each axis");
  for (int axis = 0; axis < repeats.rank && !onnx_failed(node); axis++) {
    if (repeats.dims[axis] != 1) x = repeat_axis(node, x, axis, repeats.dims[axis]);
  }
  onnx_output(node, 0, x);
}

typedef struct blocks {
  int64_t n, c, h, w, size;
  bool depth_first; // the DCR order
} blocks;

static blocks read_blocks(onnx_node *node, ir_value x) {
  const tn_shape *shape = ir_shape(node->graph, x);
  onnx_require_attribute(node, "blocksize");
  int64_t size = onnx_int(node, "blocksize", 1), bound = max_i64(shape->dims[1], 1);
  onnx_require(node, shape->rank == 4, "its input must have rank 4, not the shape %s",
               shape_describe(shape).chars);
  bool fits = size >= 1 && size <= INT16_MAX && checked_mul(bound, size * size, &bound);
  onnx_require(node, fits, "the block size %" PRId64 " is out of range", size);
  return (blocks){shape->dims[0], shape->dims[1], shape->dims[2],
                  shape->dims[3], size,           onnx_choice(node, "mode", "DCR CRD") == 0};
}

static void lower_depth_to_space(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0);
  blocks b = read_blocks(node, x);
  if (onnx_failed(node)) return;
  int64_t c = b.c / (b.size * b.size);
  if (!onnx_require(node, c * b.size * b.size == b.c, "its %" PRId64 " channels don't fill whole blocks",
                    b.c))
    return;
  if (b.depth_first) {
    x = ir_transpose(g, ir_reshape(g, x, SHAPE(b.n, b.size, b.size, c, b.h, b.w)), (int[]){0, 3, 4, 1, 5, 2});
  } else {
    x = ir_transpose(g, ir_reshape(g, x, SHAPE(b.n, c, b.size, b.size, b.h, b.w)), (int[]){0, 1, 4, 2, 5, 3});
  }
  if (!onnx_failed(node)) onnx_output(node, 0, ir_reshape(g, x, SHAPE(b.n, c, b.h * b.size, b.w * b.size)));
}

static void lower_space_to_depth(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_input(node, 0);
  blocks b = read_blocks(node, x);
  if (onnx_failed(node)) return;
  onnx_require(node, b.h % b.size == 0 && b.w % b.size == 0, "its height and width don't fill whole blocks");
  int64_t h = b.h / b.size, w = b.w / b.size;
  x = ir_reshape(g, x, SHAPE(b.n, b.c, h, b.size, w, b.size));
  x = ir_transpose(g, x, b.depth_first ? (int[]){0, 3, 5, 1, 2, 4} : (int[]){0, 1, 3, 5, 2, 4});
  onnx_output(node, 0, ir_reshape(g, x, SHAPE(b.n, b.c * b.size * b.size, h, w)));
}

static const onnx_operator operators[] = {
    {"DepthToSpace", lower_depth_to_space, 1, 1, "blocksize mode"},
    {"Expand", lower_expand, 8, 2, .traits = ONNX_MOVES_ELEMENTS},
    {"Flatten", lower_flatten, 1, 1, "axis", .traits = ONNX_MOVES_ELEMENTS},
    {"Reshape", lower_reshape, 5, 2, "allowzero", .traits = ONNX_MOVES_ELEMENTS},
    {"SpaceToDepth", lower_space_to_depth, 1, 1, "blocksize mode"},
    {"Squeeze", lower_squeeze, 1, 2, "axes", .traits = ONNX_MOVES_ELEMENTS},
    {"Tile", lower_tile, 6, 2, .traits = ONNX_MOVES_ELEMENTS},
    {"Transpose", lower_transpose, 1, 1, "perm", .traits = ONNX_MOVES_ELEMENTS | ONNX_KEEPS_PADDING},
    {"Unsqueeze", lower_unsqueeze, 1, 2, "axes", .traits = ONNX_MOVES_ELEMENTS},
};
ONNX_DEFINE_FAMILY(shape, operators);
