// The gradients of sliding windows. Each element gathers from the windows that it lay in.
#include "base/number.h"
#include "ir/gradient/rules.h"

// The windows along one axis, over `size` elements that have `before` of padding ahead of them.
typedef struct window_axis {
  int axis;
  int64_t size, before, places, taps, stride, dilation;
} window_axis;

// A reader's number is its window's place * taps + its tap.
static reader_table window_readers(ir_graph *g, const window_axis *w) {
  int64_t count;
  reader_table table = {0};
  if (checked_mul(w->places, w->taps, &count) && count <= INT32_MAX) {
    int64_t *sources = ARENA_NEW(g->memory, int64_t, count);
    for (int64_t i = 0; i < count; i++) {
      int64_t source = i / w->taps * w->stride + i % w->taps * w->dilation - w->before;
      sources[i] = source >= 0 && source < w->size ? source : -1;
    }
    table = readers_of(g, sources, count, w->size, INT32_MAX);
  }
  if (table.places == IR_NONE)
    ir_fail(g, TN_ERROR_UNSUPPORTED, "the gradient of a window is limited to 2^31 taps along one axis");
  return table;
}

// From [.., places, .., taps] to [.., size, ..].
static ir_value fold(ir_graph *g, ir_value x, const window_axis *w) {
  tn_shape merged = *ir_shape(g, x);
  merged.rank--;
  merged.dims[w->axis] *= w->taps;
  reader_table table = window_readers(g, w);
  return readers_sum(g, &table, ir_reshape(g, ir_move_axis(g, x, -1, w->axis + 1), &merged), w->axis);
}

ir_value unfold_gradient(ir_graph *g, ir_value y, ir_value dy, int operand) {
  const ir_node *node = ir_at(g, y);
  int axis = node->unfold.axis;
  return fold(g, dy,
              &(window_axis){axis, ir_dim(g, node->operands[operand], axis), 0, node->shape.dims[axis],
                             ir_dim(g, y, -1), node->unfold.stride, node->unfold.dilation});
}

typedef struct pool {
  const ir_node *node;
  ir_value x;
  window_axis axes[TN_MAX_RANK]; // those along which it has a window or a stride
  int count;
  int64_t before[TN_MAX_RANK], after[TN_MAX_RANK]; // constant padding, which needs no gradient
} pool;

static pool pool_of(const ir_graph *g, ir_value y) {
  pool p = {.node = ir_at(g, y), .x = operand_of(g, y, 0)};
  const ir_stencil_attributes *stencil = &p.node->stencil;
  const ir_node *pad = ir_at(g, p.x);
  bool is_padded =
      pad->op == IR_PAD && pad->pad.edge == IR_EDGE_FILL && ir_at(g, pad->operands[1])->is_constant;
  for (int axis = 0; axis < p.node->shape.rank; axis++) {
    if (stencil->window[axis] == 1 && stencil->stride[axis] == 1) continue;
    int64_t size = ir_dim(g, is_padded ? pad->operands[0] : p.x, axis);
    p.before[axis] = is_padded ? pad->pad.before[axis] : 0;
    p.after[axis] = ir_dim(g, p.x, axis) - size - p.before[axis];
    p.axes[p.count++] = (window_axis){axis,
                                      size,
                                      p.before[axis],
                                      p.node->shape.dims[axis],
                                      stencil->window[axis],
                                      stencil->stride[axis],
                                      stencil->dilation[axis]};
  }
  return p;
}

// As [the result's shape.., taps of each axis..].
static ir_value windows_of(ir_graph *g, const pool *p) {
  ir_value x = p->x;
  for (int i = 0; i < p->count; i++)
    x = ir_unfold(g, x, p->axes[i].axis, p->axes[i].taps, p->axes[i].stride, p->axes[i].dilation);
  return x;
}

// The tap of each window's first extreme, counted over all its axes.
static ir_value winning_taps(ir_graph *g, const pool *p) {
  int rank = p->node->shape.rank;
  ir_value windows = windows_of(g, p);
  if (g->status != TN_OK) return IR_NONE;
  tn_shape merged = *ir_shape(g, windows);
  merged.dims[rank] = shape_span(&merged, rank, merged.rank);
  merged.rank = rank + 1;
  ir_combine search = p->node->stencil.combine == IR_COMBINE_MAX ? IR_COMBINE_ARG_MAX : IR_COMBINE_ARG_MIN;
  ir_value taps = ir_reduce(g, ir_reshape(g, windows, &merged), search, axis_set(rank));
  return ir_cast(g, with_first_axes(g, taps, rank), TN_TYPE_I32);
}

// An element takes the gradient of each window that it lay in, or of each that it won if there are `winners`.
static ir_value gathered_from_windows(ir_graph *g, const pool *p, ir_value dy, ir_value winners) {
  int rank = p->node->shape.rank;
  ir_value is_none = IR_NONE, tap = IR_NONE; // both have an axis of readers for each axis so far
  for (int i = 0; i < p->count; i++) {
    const window_axis *w = &p->axes[i];
    ir_value readers = window_readers(g, w).places, taps = ir_integer(g, TN_TYPE_I32, w->taps);
    dy = readers_gather(g, dy, ir_div(g, readers, taps), w->axis);
    if (winners) winners = readers_gather(g, winners, ir_div(g, readers, taps), w->axis);
    readers = readers_along(g, readers, w->axis, rank + i + 1);
    ir_value own_none = by_number(g, IR_LESS, readers, 0), own_tap = ir_binary(g, IR_REM, readers, taps);
    is_none = i ? ir_binary(g, IR_OR, ir_unsqueeze(g, is_none, -1), own_none) : own_none;
    tap = i ? ir_add(g, ir_mul(g, ir_unsqueeze(g, tap, -1), taps), own_tap) : own_tap;
  }
  ir_value terms =
      winners
          ? only_where(g, ir_equal(g, winners, ir_select(g, is_none, ir_number_like(g, tap, -1), tap)), dy)
          : except_where(g, is_none, dy);
  return with_first_axes(g, sum_over(g, terms, axis_range(rank, rank + p->count)), rank);
}

// Without a stride, the gradient of a moving sum is a moving sum.
static ir_value moving_sum(ir_graph *g, const pool *p, ir_value dy) {
  int64_t before[TN_MAX_RANK] = {0}, after[TN_MAX_RANK] = {0};
  for (int i = 0; i < p->count; i++) {
    const window_axis *w = &p->axes[i];
    before[w->axis] = (w->taps - 1) * w->dilation - w->before;
    after[w->axis] = (w->taps - 1) * w->dilation - p->after[w->axis];
  }
  return ir_stencil(g, ir_pad(g, dy, before, after, IR_EDGE_FILL, IR_NONE), &p->node->stencil);
}

static ir_value product_gradient(ir_graph *g, const pool *p, ir_value dy) {
  int rank = p->node->shape.rank;
  for (int i = 0; i < p->count; i++) dy = ir_unsqueeze(g, dy, -1);
  ir_value terms = ir_mul(g, dy, other_factors(g, windows_of(g, p), axis_range(rank, rank + p->count)));
  for (int i = p->count - 1; i >= 0 && g->status == TN_OK; i--) terms = fold(g, terms, &p->axes[i]);
  return terms;
}

ir_value stencil_gradient(ir_graph *g, ir_value y, ir_value dy, int operand) {
  (void)operand;
  pool p = pool_of(g, y);
  ir_combine combine = p.node->stencil.combine;
  bool has_stride = false;
  for (int i = 0; i < p.count; i++) has_stride |= p.axes[i].stride > 1;
  ir_value dx = IR_NONE;
  if (combine == IR_COMBINE_PRODUCT)
    dx = product_gradient(g, &p, dy);
  else if (combine == IR_COMBINE_SUM)
    dx = has_stride ? gathered_from_windows(g, &p, dy, IR_NONE) : moving_sum(g, &p, dy);
  else
    dx = gathered_from_windows(g, &p, dy, winning_taps(g, &p));
  return ir_pad(g, dx, p.before, p.after, IR_EDGE_FILL, IR_NONE);
}
