#include "frontend/builder/calls/kinds.h"

#include "base/type.h"
#include "frontend/builder/calls/trial.h"

#include <inttypes.h>

tn_attribute axes_field(tn_graph *g, const char *function, const char *name, const int64_t *axes,
                        size_t count) {
  if (count > TN_MAX_RANK)
    record_fail(g, function, "a list of %zu axes is past the limit of %d", count, TN_MAX_RANK);
  else if (count && !axes)
    record_fail(g, function, "a list of axes is NULL, but its count is not 0");
  return (tn_attribute){name, TN_ATTRIBUTE_INTS, axes, count};
}

tn_attribute shape_field(tn_graph *g, const char *function, const char *name, const tn_shape *shape) {
  if (!shape) return axes_field(g, function, name, NULL, 0);
  if (shape->rank < 0 || shape->rank > TN_MAX_RANK)
    record_fail(g, function, "the rank is %d. It must be from 0 to %d.", shape->rank, TN_MAX_RANK);
  return axes_field(g, function, name, shape->dims, (size_t)shape->rank);
}

int axis_from(const call_site *site, int rank) {
  return ir_resolve_axis(site->graph, field_int(site->fields, "axis"), rank);
}

ir_axes axes_from(const call_site *site, int rank) {
  ir_graph *g = site->graph;
  tn_shape list = field_shape(site->fields, "axes");
  ir_axes axes = list.rank ? 0 : ((ir_axes)1 << rank) - 1;
  for (int i = 0; i < list.rank; i++) {
    ir_axes axis = (ir_axes)1 << ir_resolve_axis(g, list.dims[i], rank);
    if (axes & axis) ir_fail(g, TN_ERROR_ARGUMENT, "axis %" PRId64 " is listed twice", list.dims[i]);
    axes |= axis;
  }
  return g->status == TN_OK ? axes : 0;
}

bool check_choice(ir_graph *g, int64_t choice, int64_t last, const char *noun) {
  if (choice >= 0 && choice <= last) return g->status == TN_OK;
  ir_fail(g, TN_ERROR_ARGUMENT, "%" PRId64 " is not %s that it takes", choice, noun);
  return false;
}

bool check_amount(ir_graph *g, int64_t amount, const char *noun) {
  if (amount < -INT32_MAX || amount > INT32_MAX)
    ir_fail(g, TN_ERROR_ARGUMENT, "%s of %" PRId64 " is past the limit of 2^31", noun, amount);
  return g->status == TN_OK;
}

ir_value fail_mismatch(ir_graph *g, ir_value a, ir_value b, const char *why) {
  tn_port left = {NULL, ir_type(g, a), *ir_shape(g, a)}, right = {NULL, ir_type(g, b), *ir_shape(g, b)};
  if (g->status == TN_OK) g->status = ports_mismatch(&left, &right, why);
  return IR_NONE;
}

ir_combine combine_from(ir_graph *g, int64_t reduction, tn_reduction last) {
  static const ir_combine combines[] = {
      [TN_REDUCE_SUM] = IR_COMBINE_SUM,         [TN_REDUCE_MEAN] = IR_COMBINE_SUM,
      [TN_REDUCE_MIN] = IR_COMBINE_MIN,         [TN_REDUCE_MAX] = IR_COMBINE_MAX,
      [TN_REDUCE_PRODUCT] = IR_COMBINE_PRODUCT, [TN_REDUCE_REPLACE] = IR_COMBINE_REPLACE};
  return check_choice(g, reduction, last, "a reduction") ? combines[reduction] : IR_COMBINE_SUM;
}

ir_value widen_half(ir_graph *g, ir_value x) {
  tn_type type = ir_type(g, x);
  return x && type_is_float(type) && tn_type_size(type) < sizeof(float) ? ir_cast(g, x, TN_TYPE_F32) : x;
}
