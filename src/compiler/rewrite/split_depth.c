// A product with a long depth and few results, such as a weight's gradient, has too few tiles to fill a GPU.
// Its depth is cut into parts, which become a batch of products and a sum.
#include "compiler/rewrite/split_depth.h"
#include "base/number.h"
#include "base/type.h"
#include "compiler/rewrite/rewrite.h"

#define LONG_DEPTH 2048
#define SHORTEST_PART 128
// What fills a large GPU, counted in tiles of this side.
#define TILES_WANTED 512
#define TILE_SIDE 64
// Parts of this multiple keep their vector loads.
#define PART_MULTIPLE 8

// 0 if no count of parts, from `parts` down to half as many, gives whole multiples.
static int64_t even_length(int64_t length, int64_t parts, int64_t multiple) {
  for (int64_t fewer = parts; fewer > parts / 2; fewer--)
    if (length % (fewer * multiple) == 0) return length / fewer;
  return 0;
}

int64_t part_length(int64_t length, int64_t parts, bool may_be_unaligned) {
  int64_t even = even_length(length, parts, PART_MULTIPLE);
  if (!even && may_be_unaligned) even = even_length(length, parts, 1);
  return even ? even : round_up(divide_up(length, parts), PART_MULTIPLE);
}

// The operand with its depth, on `axis`, cut into parts that lie along a new first axis.
static ir_value cut(ir_graph *g, ir_value x, int axis, int64_t length) {
  const tn_shape *from = ir_shape(g, x);
  int64_t parts = divide_up(from->dims[axis], length), after[TN_MAX_RANK] = {0};
  after[axis] = parts * length - from->dims[axis];
  tn_shape shape = {.rank = from->rank + 1};
  for (int i = 0; i < from->rank; i++) shape.dims[i + (i > axis)] = from->dims[i];
  shape.dims[axis] = parts;
  shape.dims[axis + 1] = length;
  x = ir_pad(g, x, (int64_t[TN_MAX_RANK]){0}, after, IR_EDGE_FILL, IR_NONE);
  return ir_move_axis(g, ir_reshape(g, x, &shape), axis, 0);
}

ir_value split_depth(ir_graph *g, ir_value v) {
  const ir_node *node = ir_at(g, v);
  const tn_shape *shape = &node->shape;
  int last = shape->rank - 1;
  ir_value a = node->operands[0], b = node->operands[1];
  // Weights that were cut to suit one shape could not be shared with the next.
  if (ir_at(g, a)->is_constant || ir_at(g, b)->is_constant || shape->rank == TN_MAX_RANK) return IR_NONE;
  int64_t depth = ir_dim(g, a, last);
  int64_t tiles = shape_span(shape, 0, last - 1) * divide_up(shape->dims[last - 1], TILE_SIDE) *
                  divide_up(shape->dims[last], TILE_SIDE);
  int64_t parts = min_i64(TILES_WANTED / tiles, depth / SHORTEST_PART);
  if (depth < LONG_DEPTH || parts < 3) return IR_NONE;
  tn_type type = type_unhalved(node->type);
  int64_t length = part_length(depth, parts, true);
  ir_value partial =
      ir_matmul(g, cut(g, ir_cast(g, a, type), last, length), cut(g, ir_cast(g, b, type), last - 1, length));
  return ir_cast(g, ir_reshape(g, ir_reduce(g, partial, IR_COMBINE_SUM, 1), shape), node->type);
}
