// Calls that only move elements.
#include "base/number.h"
#include "frontend/builder/calls/kinds.h"
#include "frontend/builder/calls/trial.h"

#include <inttypes.h>

static int axis_of(const call_site *site, const char *field) {
  return ir_resolve_axis(site->graph, field_int(site->fields, field),
                         ir_rank(site->graph, site->operands[0]));
}

static void lower_reshape(call_site *site) {
  ir_graph *g = site->graph;
  ir_value x = site->operands[0];
  tn_shape shape = field_shape(site->fields, "shape");
  int64_t others = 1, *left = NULL;
  for (int axis = 0; axis < shape.rank; axis++) {
    if (shape.dims[axis] == -1 && !left)
      left = &shape.dims[axis];
    else if (!checked_mul(others, shape.dims[axis], &others))
      others = 0;
  }
  if (left && (others <= 0 || ir_elements(g, x) % others))
    ir_fail(g, TN_ERROR_ARGUMENT, "can't reshape %s to %s: no size fits in place of the -1",
            shape_describe(ir_shape(g, x)).chars, shape_describe(&shape).chars);
  else if (left)
    *left = ir_elements(g, x) / others;
  site->results[0] = ir_reshape(g, x, &shape);
}

// Where open sizes defeat the trial, the result still has the shape that was asked for.
static tn_status agree_as_asked(call_ports *ports) {
  ports->results[0] = (tn_port){NULL, ports->operands[0].type, field_shape(ports->fields, "shape")};
  return TN_OK;
}

static tn_status agree_like_second(call_ports *ports) {
  ports->results[0] = (tn_port){NULL, ports->operands[0].type, ports->operands[1].shape};
  return TN_OK;
}

const call_kind reshape_call = {"reshape", lower_reshape, .agree = agree_as_asked, .fields = "shape:axes"};

tn_value tn_reshape(tn_graph *g, tn_value x, const tn_shape *shape) {
  return RECORD(g, reshape, CALL_OPERANDS(x), FIELDS(shape_field(g, __func__, "shape", shape)));
}

static void lower_reshape_like(call_site *site) {
  site->results[0] = ir_reshape(site->graph, site->operands[0], ir_shape(site->graph, site->operands[1]));
}

const call_kind reshape_like_call = {"reshape_like", lower_reshape_like, NULL, agree_like_second};

tn_value tn_reshape_like(tn_graph *g, tn_value x, tn_value like) {
  return RECORD(g, reshape_like, CALL_OPERANDS(x, like));
}

static void lower_flatten(call_site *site) {
  ir_graph *g = site->graph;
  const tn_shape *from = ir_shape(g, site->operands[0]);
  int first = axis_of(site, "first"), last = axis_of(site, "last");
  if (first > last) ir_fail(g, TN_ERROR_ARGUMENT, "the first axis, %d, is after the last, %d", first, last);
  tn_shape shape = {0};
  for (int axis = 0; axis < from->rank; axis++)
    if (axis <= first || axis > last)
      shape.dims[shape.rank++] = axis == first ? shape_span(from, first, last + 1) : from->dims[axis];
  site->results[0] = ir_reshape(g, site->operands[0], &shape);
}

const call_kind flatten_call = {"flatten", lower_flatten, .fields = "first:int last:int"};

tn_value tn_flatten(tn_graph *g, tn_value x, int64_t first, int64_t last) {
  return RECORD(g, flatten, CALL_OPERANDS(x), FIELDS(INT_FIELD("first", first), INT_FIELD("last", last)));
}

static void lower_squeeze(call_site *site) {
  site->results[0] = ir_squeeze(site->graph, site->operands[0], (ir_axes)1 << axis_of(site, "axis"));
}

static tn_status agree_squeeze(call_ports *ports) {
  tn_shape *shape = &ports->operands[0].shape;
  int64_t axis = field_int(ports->fields, "axis");
  if (axis < 0 && axis >= -TN_MAX_RANK) axis += shape->rank;
  if (axis >= 0 && axis < shape->rank && shape->dims[axis] == TN_OPEN) shape->dims[axis] = 1;
  return TN_OK;
}

const call_kind squeeze_call = {"squeeze", lower_squeeze, .agree = agree_squeeze, .fields = "axis:int"};

tn_value tn_squeeze(tn_graph *g, tn_value x, int64_t axis) {
  return RECORD(g, squeeze, CALL_OPERANDS(x), FIELDS(INT_FIELD("axis", axis)));
}

static void lower_unsqueeze(call_site *site) {
  ir_graph *g = site->graph;
  ir_value x = site->operands[0];
  site->results[0] = ir_unsqueeze(g, x, axis_from(site, ir_rank(g, x) + 1));
}

const call_kind unsqueeze_call = {"unsqueeze", lower_unsqueeze, .fields = "axis:int"};

tn_value tn_unsqueeze(tn_graph *g, tn_value x, int64_t axis) {
  return RECORD(g, unsqueeze, CALL_OPERANDS(x), FIELDS(INT_FIELD("axis", axis)));
}

static void lower_transpose(call_site *site) {
  ir_graph *g = site->graph;
  tn_shape list = field_shape(site->fields, "order");
  int rank = ir_rank(g, site->operands[0]), order[TN_MAX_RANK] = {0};
  if (list.rank && list.rank != rank)
    ir_fail(g, TN_ERROR_ARGUMENT, "the order %s does not have %d axes", shape_describe(&list).chars, rank);
  for (int i = 0; i < rank; i++) order[i] = list.rank ? ir_resolve_axis(g, list.dims[i], rank) : rank - 1 - i;
  site->results[0] = ir_transpose(g, site->operands[0], order);
}

const call_kind transpose_call = {"transpose", lower_transpose, .fields = "order:axes"};

tn_value tn_transpose(tn_graph *g, tn_value x, const int64_t *order, size_t count) {
  return RECORD(g, transpose, CALL_OPERANDS(x), FIELDS(axes_field(g, __func__, "order", order, count)));
}

// An end of a slice, as Python clamps it.
static int64_t clamp_end(int64_t end, int64_t size, int64_t step) {
  if (end < 0) end += size;
  return step > 0 ? max_i64(0, min_i64(end, size)) : max_i64(-1, min_i64(end, size - 1));
}

static void lower_slice(call_site *site) {
  ir_graph *g = site->graph;
  int64_t step = field_int(site->fields, "step");
  tn_shape shape = *ir_shape(g, site->operands[0]);
  int axis = axis_of(site, "axis");
  if (!step) ir_fail(g, TN_ERROR_ARGUMENT, "the step is 0");
  if (g->status != TN_OK) return;
  int64_t size = shape.dims[axis], start[TN_MAX_RANK] = {0}, steps[TN_MAX_RANK];
  for (int i = 0; i < TN_MAX_RANK; i++) steps[i] = 1;
  step = steps[axis] = max_i64(-size - 1, min_i64(step, size + 1));
  start[axis] = clamp_end(field_int(site->fields, "start"), size, step);
  int64_t span = clamp_end(field_int(site->fields, "end"), size, step) - start[axis];
  shape.dims[axis] = step > 0 ? divide_up(max_i64(span, 0), step) : divide_up(max_i64(-span, 0), -step);
  site->results[0] = ir_slice(g, site->operands[0], start, steps, &shape);
}

const call_kind slice_call = {"slice", lower_slice, .fields = "axis:int start:int end:int step:int"};

tn_value tn_slice(tn_graph *g, tn_value x, int64_t axis, int64_t start, int64_t end, int64_t step) {
  return RECORD(g, slice, CALL_OPERANDS(x),
                FIELDS(INT_FIELD("axis", axis), INT_FIELD("start", start), INT_FIELD("end", end),
                       INT_FIELD("step", step)));
}

tn_value tn_flip(tn_graph *g, tn_value x, int64_t axis) {
  return RECORD(g, slice, CALL_OPERANDS(x),
                FIELDS(INT_FIELD("axis", axis), INT_FIELD("start", INT64_MAX), INT_FIELD("end", INT64_MIN),
                       INT_FIELD("step", -1)));
}

static void lower_broadcast(call_site *site) {
  tn_shape shape = field_shape(site->fields, "shape");
  site->results[0] = ir_broadcast(site->graph, site->operands[0], &shape);
}

const call_kind broadcast_call = {"broadcast", lower_broadcast, .agree = agree_as_asked,
                                  .fields = "shape:axes"};

tn_value tn_broadcast(tn_graph *g, tn_value x, const tn_shape *shape) {
  return RECORD(g, broadcast, CALL_OPERANDS(x), FIELDS(shape_field(g, __func__, "shape", shape)));
}

static void lower_broadcast_like(call_site *site) {
  site->results[0] = ir_broadcast(site->graph, site->operands[0], ir_shape(site->graph, site->operands[1]));
}

static tn_status agree_broadcast_like(call_ports *ports) {
  TRY(agree_by_broadcast(ports));
  return agree_like_second(ports);
}

const call_kind broadcast_like_call = {"broadcast_like", lower_broadcast_like, NULL, agree_broadcast_like};

tn_value tn_broadcast_like(tn_graph *g, tn_value x, tn_value like) {
  return RECORD(g, broadcast_like, CALL_OPERANDS(x, like));
}

static void lower_concat(call_site *site) {
  site->results[0] = ir_concat(site->graph, site->operands, site->operand_count, axis_of(site, "axis"));
}

// Twice over the parts, so that each learns the sizes of all.
static tn_status agree_concat(call_ports *ports) {
  if (!ports->operand_count) return fail(TN_ERROR_ARGUMENT, "it needs at least one part");
  tn_port *first = ports->operands;
  int64_t axis = field_int(ports->fields, "axis");
  if (axis < -first->shape.rank || axis >= first->shape.rank) return TN_OK;
  if (axis < 0) axis += first->shape.rank;
  for (size_t i = 0; i < 2 * ports->operand_count; i++) {
    tn_port *part = &ports->operands[i % ports->operand_count], a = *first, b = *part;
    if (part->shape.rank < 0) continue;
    a.shape.dims[axis] = b.shape.dims[axis] = 0;
    if (!ports_agree(&a, &b)) return ports_mismatch(first, part, "they may differ only along the axis");
    a.shape.dims[axis] = first->shape.dims[axis];
    b.shape.dims[axis] = part->shape.dims[axis];
    *first = a;
    *part = b;
  }
  return TN_OK;
}

const call_kind concat_call = {"concat", lower_concat, .agree = agree_concat, .fields = "axis:int"};

tn_value tn_concat(tn_graph *g, const tn_value *parts, size_t count, int64_t axis) {
  return RECORD(g, concat, parts, count, FIELDS(INT_FIELD("axis", axis)));
}

// The IR has no such edge, so a constant table says where each position reads.
static ir_value extend_symmetric(ir_graph *g, ir_value x, int axis, int64_t start, int64_t count) {
  int64_t period = 2 * ir_dim(g, x, axis);
  if (!period && count) return ir_fail(g, TN_ERROR_ARGUMENT, "an axis with no elements has no edge");
  int64_t phase = period ? start - floor_divide(start, period) * period : 0;
  ir_value place = ir_add(g, ir_iota(g, count), ir_integer(g, TN_TYPE_I64, phase));
  place = ir_binary(g, IR_REM, place, ir_integer(g, TN_TYPE_I64, period));
  place = ir_min(g, place, ir_sub(g, ir_integer(g, TN_TYPE_I64, period - 1), place));
  return ir_take(g, x, ir_cast(g, place, period <= INT32_MAX ? TN_TYPE_I32 : TN_TYPE_I64), axis);
}

ir_value extend(ir_graph *g, ir_value x, const int64_t *start, const tn_shape *shape, int64_t edge,
                double constant) {
  static const ir_edge edges[] = {[TN_EDGE_CLAMP] = IR_EDGE_CLAMP,
                                  [TN_EDGE_REFLECT] = IR_EDGE_REFLECT,
                                  [TN_EDGE_SYMMETRIC] = IR_EDGE_CLAMP,
                                  [TN_EDGE_PERIODIC] = IR_EDGE_WRAP};
  if (!check_choice(g, edge, TN_EDGE_PERIODIC, "an edge")) return IR_NONE;
  int64_t before[TN_MAX_RANK] = {0}, after[TN_MAX_RANK] = {0}, first[TN_MAX_RANK] = {0}, steps[TN_MAX_RANK];
  for (int axis = 0; axis < shape->rank; axis++) {
    steps[axis] = 1;
    int64_t under = max_i64(-start[axis], 0),
            over = max_i64(start[axis] + shape->dims[axis] - ir_dim(g, x, axis), 0);
    if (edge == TN_EDGE_SYMMETRIC && (under > 1 || over > 1)) { // for one element it is a clamp
      x = extend_symmetric(g, x, axis, start[axis], shape->dims[axis]);
      continue;
    }
    before[axis] = under;
    after[axis] = over;
    first[axis] = max_i64(start[axis], 0);
  }
  ir_value fill = ir_number_like(g, x, edge == TN_EDGE_CONSTANT ? constant : 0);
  return ir_slice(g, ir_pad(g, x, before, after, edges[edge], fill), first, steps, shape);
}

static void lower_pad(call_site *site) {
  ir_graph *g = site->graph;
  int64_t before = field_int(site->fields, "before"), after = field_int(site->fields, "after");
  int64_t start[TN_MAX_RANK] = {0};
  tn_shape shape = *ir_shape(g, site->operands[0]);
  int axis = axis_of(site, "axis");
  if (!check_amount(g, before, "a pad") || !check_amount(g, after, "a pad")) return;
  if (shape.dims[axis] + before + after < 0)
    ir_fail(g, TN_ERROR_ARGUMENT, "axis %d of %s is too short to lose %" PRId64 " elements", axis,
            shape_describe(&shape).chars, -before - after);
  start[axis] = -before;
  shape.dims[axis] += before + after;
  site->results[0] = extend(g, site->operands[0], start, &shape, field_int(site->fields, "edge"),
                            field_float(site->fields, "constant"));
}

const call_kind pad_call = {"pad", lower_pad,
                            .fields = "axis:int before:int after:int edge:int constant:float"};

tn_value tn_pad(tn_graph *g, tn_value x, int64_t axis, int64_t before, int64_t after, tn_edge edge,
                double constant) {
  return RECORD(g, pad, CALL_OPERANDS(x),
                FIELDS(INT_FIELD("axis", axis), INT_FIELD("before", before), INT_FIELD("after", after),
                       INT_FIELD("edge", edge), FLOAT_FIELD("constant", constant)));
}
