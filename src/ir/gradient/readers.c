// Tables of the places that read each element: see rules.h.
#include "base/number.h"
#include "ir/gradient/rules.h"

reader_table readers_of(ir_graph *g, const int64_t *sources, int64_t count, int64_t size, int64_t most) {
  reader_table table = {.size = size, .width = 1};
  if (count > INT32_MAX || size > most) return table;
  int32_t *counts = ARENA_NEW(g->memory, int32_t, size);
  for (int64_t i = 0; i < count; i++)
    if (sources[i] >= 0) table.width = max_i64(table.width, ++counts[sources[i]]);
  if (table.width > most / size) return table;

  int32_t *places = ARENA_NEW(g->memory, int32_t, size *table.width);
  for (int64_t i = 0; i < size * table.width; i++) places[i] = -1;
  for (int64_t i = 0; i < count; i++)
    if (sources[i] >= 0) places[sources[i] * table.width + --counts[sources[i]]] = (int32_t)i;
  table.places = ir_constant(g, TN_TYPE_I32, SHAPE(size, table.width), places);
  return table;
}

ir_value readers_along(ir_graph *g, ir_value table, int axis, int rank) {
  tn_shape shape = {.rank = rank};
  for (int i = 0; i < rank && i < TN_MAX_RANK; i++)
    shape.dims[i] = i == axis ? ir_dim(g, table, 0) : i == rank - 1 ? ir_dim(g, table, 1) : 1;
  return ir_reshape(g, table, &shape);
}

ir_value readers_gather(ir_graph *g, ir_value x, ir_value places, int axis) {
  x = ir_unsqueeze(g, x, -1);
  return ir_gather(g, x, readers_along(g, by_number(g, IR_MAX, places, 0), axis, ir_rank(g, x)), axis);
}

ir_value readers_sum(ir_graph *g, const reader_table *table, ir_value dy, int axis) {
  int rank = ir_rank(g, dy);
  ir_value is_none = by_number(g, IR_LESS, readers_along(g, table->places, axis, rank + 1), 0);
  ir_value terms = except_where(g, is_none, readers_gather(g, dy, table->places, axis));
  return with_first_axes(g, sum_over(g, terms, axis_set(rank)), rank);
}
