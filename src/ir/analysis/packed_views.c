// Where passes have joined or reordered the columns of packed weights, the same is done to the rows of their
// tables.
#include "ir/analysis/packed.h"

#include "ir/compose.h"

#define TABLES 3
// Merging and interleaving take no more.
#define MOST_VIEWS 6

// Equal for weights whose tables can be joined.
static hash128 form_of(const ir_graph *g, const packed_weights *w) {
  int64_t form[] = {w->bits, w->block, ir_type(g, w->scales), w->zeros ? ir_type(g, w->zeros) : TN_TYPE_NONE};
  return hash_bytes(hash_bytes((hash128){0}, form, sizeof form), &w->zero, sizeof w->zero);
}

static ir_value *table_of(packed_weights *w, int index) {
  return index == 0 ? &w->bytes : index == 1 ? &w->scales : &w->zeros;
}

// The first axis of a view's columns, if it leaves the depth alone; else 0.
static int first_column_axis(const ir_graph *g, const ir_node *view, int64_t depth) {
  if (view->op != IR_TRANSPOSE && view->op != IR_CONCAT &&
      (view->op != IR_PAD || view->pad.edge != IR_EDGE_CLAMP))
    return 0;
  for (int axis = 0; axis + 1 < view->shape.rank; axis++) {
    if (view->op == IR_TRANSPOSE ? view->order[axis] != axis
                                 : view->shape.dims[axis] != ir_dim(g, view->operands[0], axis))
      return 0;
    if (shape_span(&view->shape, 0, axis + 1) == depth) return axis + 1;
  }
  return 0;
}

// The view of one table of each operand.
static ir_value mirror(ir_graph *g, const ir_node *view, int first, packed_weights *parts, int index) {
  int rank = view->shape.rank - first, count = view->op == IR_CONCAT ? view->operand_count : 1,
      order[TN_MAX_RANK];
  int64_t before[TN_MAX_RANK] = {0}, after[TN_MAX_RANK] = {0};
  ir_value tables[IR_MAX_OPERANDS] = {0};
  for (int i = 0; i < count; i++) {
    ir_value table = *table_of(&parts[i], index);
    tn_shape shape = {.rank = rank + 1};
    for (int axis = 0; axis < rank; axis++) shape.dims[axis] = ir_dim(g, view->operands[i], first + axis);
    shape.dims[rank] = ir_elements(g, table) / parts[i].columns;
    tables[i] = ir_reshape(g, table, &shape);
  }
  if (view->op == IR_CONCAT) return ir_concat(g, tables, (size_t)count, view->axis - first);
  if (view->op == IR_TRANSPOSE) {
    for (int axis = 0; axis <= rank; axis++)
      order[axis] = axis < rank ? view->order[first + axis] - first : axis;
    return ir_transpose(g, tables[0], order);
  }
  for (int axis = 0; axis < rank; axis++) {
    before[axis] = view->pad.before[first + axis];
    after[axis] = view->shape.dims[first + axis] - ir_dim(g, tables[0], axis) - before[axis];
  }
  return ir_pad(g, tables[0], before, after, IR_EDGE_CLAMP, IR_NONE);
}

// `v` has the elements of [depth, columns].
static bool match_through_views(ir_graph *g, ir_value v, int64_t depth, int views_left,
                                packed_weights *found) {
  v = ir_skip_reshape(g, v);
  if (packed_weights_match(g, v, found)) return found->depth == depth;
  const ir_node *view = ir_at(g, v);
  int first = first_column_axis(g, view, depth);
  if (!first || !views_left) return false;
  packed_weights parts[IR_MAX_OPERANDS];
  for (int i = 0; i == 0 || (view->op == IR_CONCAT && i < view->operand_count); i++)
    if (!match_through_views(g, view->operands[i], depth, views_left - 1, &parts[i]) ||
        !hash_equal(form_of(g, &parts[i]), form_of(g, &parts[0])))
      return false;
  *found = parts[0];
  found->columns = shape_elements(&view->shape) / depth;
  for (int index = 0; index < TABLES; index++)
    if (*table_of(found, index)) *table_of(found, index) = mirror(g, view, first, parts, index);
  return true;
}

bool packed_weights_match_views(ir_graph *g, ir_value right, packed_weights *found) {
  return ir_at(g, right)->is_constant &&
         match_through_views(g, right, ir_dim(g, right, -2), MOST_VIEWS, found) &&
         found->columns == ir_dim(g, right, -1);
}

hash128 hash_packing(hash128 key, ir_graph *g, ir_value right) {
  packed_weights weights;
  if (!packed_weights_match_views(g, right, &weights)) return key;
  hash128 form = form_of(g, &weights);
  return hash_bytes(key, &form, sizeof form);
}
