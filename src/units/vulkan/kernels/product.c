#include "units/vulkan/kernels/product.h"

#include "base/number.h"
#include "ir/shape.h"
#include "units/vulkan/kernels/decoding/packed.h"

int64_t product_readable(const shader *s, int operand, int axis) {
  const plan_tensor *tensor = s->plan->tensor_of[s->anchor->operands[operand]];
  int64_t count = operand_shape(s, operand)->dims[axis];
  bool padded = tensor && tensor->space == PLAN_WEIGHT && tensor->layout.inner_axis == axis && count > 1;
  return padded ? tensor->layout.inner_pitch : count;
}

int64_t product_readable_columns(const shader *s, const product_problem *p) {
  return p->batches == 1 ? product_readable(s, 1, 0) : p->columns;
}

static expr *matmul_element(shader *s, const product_problem *p, int operand, expr *batch, expr *line,
                            expr *k) {
  int last = s->anchor->shape.rank - 1, depth_axis = last - operand;
  site where = site_origin(s);
  walk_to(s, &p->batch_walk, batch, 0, &where);
  if (operand == 0)
    walk_to(s, &p->row_walk, line, 0, &where);
  else
    where.place.at[last] = index_within(&s->pool, line, p->columns, &where.guard);
  where.place.at[depth_axis] =
      index_within(&s->pool, k, product_readable(s, operand, depth_axis), &where.guard);
  return element_or_zero(s, s->anchor->operands[operand], &where);
}

static expr *conv_element(shader *s, const product_problem *p, int operand, expr *batch, expr *line,
                          expr *k) {
  expr_pool *pool = &s->pool;
  walk window = p->depth_walk;
  if (operand == 1) window.inner_extent = min_i64(product_readable(s, 1, 1), window.dims[window.count - 1]);
  site tap = site_origin(s);
  walk_to(s, &window, k, 0, &tap);
  if (operand == 1) {
    tap.place.at[0] = index_mul_add(pool, batch, p->columns,
                                    index_within(pool, line, product_readable_columns(s, p), &tap.guard));
    return element_or_zero(s, s->anchor->operands[1], &tap);
  }

  site pixel = tap;
  walk_to(s, &p->row_walk, line, 0, &pixel);
  return element_under_tap(s, s->anchor, pixel, &tap.place, batch);
}

static void operand_lanes(shader *s, const product_problem *p, int operand, bool along_depth,
                          product_tile tile, expr **values) {
  expr_pool *pool = &s->pool;
  int64_t lines = operand == 0 ? round_up(p->rows, tile.rows) : round_up(p->columns, tile.columns);
  int64_t depth = round_up(p->depth, tile.depth * p->packed);
  expr *batch = index_variable(pool, "batch", p->batches);
  expr *line = index_variable(pool, "line", along_depth ? lines : lines / p->lanes);
  expr *k = index_variable(pool, "k", along_depth ? depth / p->lanes : depth);
  for (int lane = 0; lane < p->lanes; lane++) {
    // The sums of lines past the end are never stored, so those may repeat the last, which needs no guard.
    expr *own_line = along_depth ? index_clamp(pool, line, operand == 0 ? p->rows : p->columns)
                                 : index_affine(pool, line, p->lanes, lane);
    expr *own_k = along_depth ? index_affine(pool, k, p->lanes, lane) : k;
    values[lane] =
        (s->anchor->op == IR_CONV ? conv_element : matmul_element)(s, p, operand, batch, own_line, own_k);
  }
}

static product_problem matmul_product(const shader *s) {
  const tn_shape *shape = &s->anchor->shape;
  int last = shape->rank - 1;
  // Where the right side is the same for every batch, the batches are just more rows.
  ir_axes batch_axes = shape_span(operand_shape(s, 1), 0, last - 1) == 1 ? 0 : all_axes(shape) >> 2;
  product_problem p = {.columns = shape->dims[last], .depth = operand_shape(s, 0)->dims[last]};
  p.batch_walk = walk_padded(shape, batch_axes, last, 1);
  p.row_walk = walk_padded(shape, all_axes(shape) >> 1 & ~batch_axes, last, 1);
  p.batches = p.batch_walk.vectors;
  return p;
}

plan_fragments product_fragments(const shader *s) {
  const plan_tensor *weights = s->plan->tensor_of[s->anchor->operands[1]];
  return weights ? weights->layout.fragments : (plan_fragments){0};
}

void product_define_ready_weights(shader *s, int64_t depth) {
  ir_value weights = s->anchor->operands[1];
  int read = 0;
  while (s->step->reads[read] != weights) read++;
  shader_setting_text(s, "WEIGHTS", arena_format(s->memory, "args.tensors[%d]", read + 1));
  shader_size(s, "DEPTH_FRAGMENTS", divide_up(depth, s->plan->tensor_of[weights]->layout.fragments.side));
}

static product_problem conv_product(const shader *s, int lanes) {
  const tn_shape *shape = &s->anchor->shape, *weights = operand_shape(s, 1);
  product_problem p = {.batches = s->anchor->conv.groups,
                       .columns = weights->dims[0] / s->anchor->conv.groups};
  p.row_walk = walk_padded(shape, all_axes(shape) & ~2u, 1, 1);
  // Padded channels keep a vector within one pixel. The walk is then taken an element at a time.
  int side = product_fragments(s).side, multiple = side ? side : weights->dims[1] > lanes / 4 ? lanes : 1;
  p.depth_walk = walk_padded(weights, all_axes(weights) & ~1u, 1, multiple);
  p.depth = p.depth_walk.vectors *= p.depth_walk.lanes;
  p.depth_walk.lanes = 1;
  return p;
}

static product_problem sizes_of(const shader *s, int lanes, int packed) {
  product_problem p = s->anchor->op == IR_CONV ? conv_product(s, lanes) : matmul_product(s);
  walk_shorten(s, &p.batch_walk, s->step->anchor);
  walk_shorten(s, &p.row_walk, s->step->anchor);
  p.rows = p.row_walk.vectors;
  p.lanes = lanes;
  p.left_loads = 1;
  p.result_lanes = lanes / packed;
  p.packed = packed;
  return p;
}

product_problem product_of_bytes(shader *s, int lanes, int packed) {
  product_problem p = sizes_of(s, lanes, packed);
  p.bytes = p.along_depth[0] = p.along_depth[1] = true;
  return p;
}

product_problem product_of(shader *s, int lanes) {
  product_problem p = sizes_of(s, lanes, 1);
  ir_value left = s->anchor->operands[0];
  if (ir_at(s->graph, left)->op == IR_NORMALIZE && !s->plan->tensor_of[left]) p.norm = ir_at(s->graph, left);
  for (size_t i = 0; i < s->values.count; i++)
    p.has_depthwise |=
        s->values.items[i] != s->step->anchor && ir_at(s->graph, s->values.items[i])->op == IR_CONV;
  p.along_depth[1] = p.is_ready = product_fragments(s).side != 0;
  for (int operand = 0; operand < 2 - p.is_ready; operand++) {
    int cost[2];
    for (int along_depth = 0; along_depth < 2; along_depth++) {
      expr *values[MAX_LANES];
      operand_lanes(s, &p, operand, along_depth, (product_tile){lanes, lanes, lanes}, values);
      cost[along_depth] = emit_cost(s, values, lanes);
    }
    int64_t lines = operand == 0 ? p.rows : p.columns;
    p.along_depth[operand] =
        cost[1] <= cost[0] || lines < lanes || (operand == 0 && (p.norm || p.has_depthwise));
    if (operand == 0 && !p.has_depthwise) p.left_loads = cost[p.along_depth[0]];
  }
  return p;
}

const char *product_describe(shader *s, const product_problem *p) {
  const char *batches = p->batches > 1 ? arena_format(s->memory, "%lld of ", (long long)p->batches) : "";
  static const char *const splits[] = {[PLAN_WHOLE] = "",
                                       [PLAN_TWO_HALVES] = "2xfp16 ",
                                       [PLAN_TWO_BFLOATS] = "2xbf16 ",
                                       [PLAN_THREE_BFLOATS] = "3xbf16 "};
  return arena_format(s->memory, "%s%s %s%lldx%lldx%lld", p->bytes ? "int8 " : splits[s->step->factors],
                      ir_node_name(s->anchor), batches, (long long)p->rows, (long long)p->columns,
                      (long long)p->depth);
}

static void emit_results(shader *s, const product_problem *p, product_tile tile) {
  expr_pool *pool = &s->pool;
  bool conv = s->anchor->op == IR_CONV;
  int lanes = p->result_lanes;
  expr *batch = index_variable(pool, "batch", p->batches);
  expr *vector = index_variable(pool, "column", round_up(p->columns, tile.columns) / lanes);
  site row = site_origin(s), sites[MAX_LANES];
  if (!conv) walk_to(s, &p->batch_walk, batch, 0, &row);
  walk_to(s, &p->row_walk, index_variable(pool, "row", round_up(p->rows, tile.rows)), 0, &row);
  for (int lane = 0; lane < lanes; lane++) {
    sites[lane] = row;
    expr *column =
        index_within(pool, index_affine(pool, vector, lanes, lane), p->columns, &sites[lane].guard);
    if (conv)
      sites[lane].place.at[1] = index_mul_add(pool, batch, p->columns, column);
    else
      sites[lane].place.at[s->anchor->shape.rank - 1] = column;
  }
  emit_epilogue(s, "int batch, int row, int column", sites, lanes);
}

void product_emit_word(shader *s, const product_problem *p, int factor, const char *name,
                       const char *parameters, expr *const *values) {
  tn_type type = p->bytes ? TN_TYPE_I8 : s->step->factors == PLAN_WHOLE ? TN_TYPE_F16 : TN_TYPE_F32;
  emit_word(s, factor, name, parameters, type, values, p->lanes);
}

int64_t product_emit(shader *s, const product_problem *p, product_tile tile) {
  static const char *const names[] = {"load_left", "load_right"}, *const parameters =
                                                                      "int batch, int line, int k";
  for (int operand = 0; operand < 2 - p->is_ready; operand++) {
    if (operand == 1 && p->along_depth[1] &&
        packed_emit_factor(s, round_up(p->columns, tile.columns), round_up(p->depth, tile.depth)))
      break;
    expr *values[MAX_FACTOR_LANES];
    operand_lanes(s, p, operand, p->along_depth[operand], tile, values);
    if (s->step->unit == TN_UNIT_MATRIX || p->bytes || p->in_pairs)
      product_emit_word(s, p, operand, names[operand], parameters, values);
    else
      emit_values_later(s, operand ? "RightWord" : "LeftWord", operand ? "right_of" : "left_of", parameters,
                        values, p->lanes);
  }
  emit_results(s, p, tile);

  int64_t column_tiles = divide_up(p->columns, tile.columns);
  shader_setting(s, "TILE_ROWS", tile.rows);
  shader_setting(s, "TILE_COLUMNS", tile.columns);
  shader_setting(s, "TILE_DEPTH", tile.depth);
  shader_setting(s, "LEFT_ALONG_DEPTH", p->along_depth[0]);
  shader_setting(s, "RIGHT_ALONG_DEPTH", p->along_depth[1]);
  walk_tiles(s, NULL, &p->batch_walk, 1);
  int64_t row_tiles = walk_tiles(s, "ROW_TILES", &p->row_walk, tile.rows);
  shader_size(s, "COLUMN_TILES", column_tiles);
  shader_size(s, "STAGES", divide_up(p->depth, tile.depth * p->packed));
  return p->batches * row_tiles * column_tiles;
}
