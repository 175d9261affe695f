// Losses, and dropout.
#include "base/type.h"
#include "frontend/builder/train/calls.h"
#include "ir/gradient/terms.h"

static ir_value scalar_sum(ir_graph *g, ir_value x) {
  return with_first_axes(g, sum_over(g, x, axis_range(0, ir_rank(g, x))), 0);
}

static ir_value scalar_mean(ir_graph *g, ir_value x) {
  return by_number(g, IR_DIV, scalar_sum(g, x), (double)ir_elements(g, x));
}

static void require_targets(ir_graph *g, ir_value x, ir_value targets, tn_type type, const tn_shape *shape) {
  if (!type_is_float(ir_type(g, x)))
    ir_fail(g, TN_ERROR_MODEL, "a loss takes floats, but has %s", tn_type_name(ir_type(g, x)));
  if (ir_type(g, targets) != type || !shape_equal(ir_shape(g, targets), shape))
    ir_fail(g, TN_ERROR_MODEL, "the targets of %s%s must be %s%s, but are %s%s", tn_type_name(ir_type(g, x)),
            shape_describe(ir_shape(g, x)).chars, tn_type_name(type), shape_describe(shape).chars,
            tn_type_name(ir_type(g, targets)), shape_describe(ir_shape(g, targets)).chars);
}

static tn_shape without_axis(const tn_shape *shape, int axis) {
  tn_shape rest = {0};
  for (int i = 0; i < shape->rank; i++)
    if (i != axis) rest.dims[rest.rank++] = shape->dims[i];
  return rest;
}

static ir_value labelled_loss(ir_graph *g, ir_value logarithms, ir_value labels, int axis) {
  labels = ir_unsqueeze(g, labels, axis);
  ir_value is_left_out = by_number(g, IR_LESS, labels, 0);
  ir_value chosen = ir_gather(g, logarithms, by_number(g, IR_MAX, labels, 0), axis);
  ir_value count = scalar_sum(g, ir_cast(g, ir_unary(g, IR_NOT, is_left_out), TN_TYPE_I32));
  count = ir_cast(g, by_number(g, IR_MAX, count, 1), ir_type(g, chosen));
  return ir_div(g, scalar_sum(g, except_where(g, is_left_out, ir_unary(g, IR_NEG, chosen))), count);
}

// A class that is masked out has a logarithm of -infinity, and adds nothing if its probability is 0.
static ir_value soft_loss(ir_graph *g, ir_value logarithms, ir_value probabilities, int axis) {
  ir_value is_absent =
      ir_binary(g, IR_AND, by_number(g, IR_EQUAL, probabilities, 0), ir_unary(g, IR_IS_INF, logarithms));
  ir_value terms = ir_mul(g, probabilities, except_where(g, is_absent, logarithms));
  return ir_unary(g, IR_NEG, scalar_mean(g, sum_over(g, terms, axis_set(axis))));
}

static void lower_cross_entropy(call_site *site) {
  ir_graph *g = site->graph;
  ir_value logits = site->operands[0], targets = site->operands[1];
  int axis = axis_from(site, ir_rank(g, logits));
  tn_type type = ir_type(g, targets);
  bool has_labels = !type_is_float(type);
  tn_shape shape = has_labels ? without_axis(ir_shape(g, logits), axis) : *ir_shape(g, logits);
  require_targets(g, logits, targets,
                  !has_labels           ? ir_type(g, logits)
                  : type == TN_TYPE_I32 ? type
                                        : TN_TYPE_I64,
                  &shape);
  keep_call_wide(g);
  ir_value logarithms = ir_softmax(g, widened(g, logits), axis, true);
  site->results[0] = has_labels ? labelled_loss(g, logarithms, targets, axis)
                                : soft_loss(g, logarithms, widened(g, targets), axis);
}

static void lower_squared_error(call_site *site) {
  ir_graph *g = site->graph;
  ir_value x = site->operands[0], targets = site->operands[1];
  require_targets(g, x, targets, ir_type(g, x), ir_shape(g, x));
  keep_call_wide(g);
  ir_value errors = ir_sub(g, widened(g, x), widened(g, targets));
  site->results[0] = scalar_mean(g, ir_mul(g, errors, errors));
}

// Where one of the two has an open size, it is the other's. `skipped` is an axis that the targets lack.
static void share_sizes(tn_shape *x, tn_shape *targets, int64_t skipped) {
  for (int axis = 0; axis < targets->rank && axis + (axis >= skipped) < x->rank; axis++) {
    int64_t *own = &x->dims[axis + (axis >= skipped)], *other = &targets->dims[axis];
    if (*own == TN_OPEN) *own = *other;
    if (*other == TN_OPEN) *other = *own;
  }
}

static tn_status agree_on_targets(call_ports *ports) {
  share_sizes(&ports->operands[0].shape, &ports->operands[1].shape, TN_MAX_RANK);
  return TN_OK;
}

static tn_status agree_on_labels(call_ports *ports) {
  tn_shape *logits = &ports->operands[0].shape, *targets = &ports->operands[1].shape;
  int64_t axis = field_int(ports->fields, "axis");
  share_sizes(logits, targets,
              logits->rank == targets->rank ? TN_MAX_RANK
              : axis < 0                    ? axis + logits->rank
                                            : axis);
  return TN_OK;
}

const call_kind cross_entropy_call = {"cross_entropy", lower_cross_entropy, .agree = agree_on_labels,
                                      .fields = "axis:int"};
const call_kind squared_error_call = {"squared_error", lower_squared_error, .agree = agree_on_targets};

tn_value tn_cross_entropy(tn_graph *g, tn_value logits, tn_value targets, int64_t axis) {
  return RECORD(g, cross_entropy, CALL_OPERANDS(logits, targets), FIELDS(INT_FIELD("axis", axis)));
}

tn_value tn_squared_error(tn_graph *g, tn_value x, tn_value targets) {
  return record_call(g, &(call_desc){&squared_error_call, __func__, CALL_OPERANDS(x, targets)}, NULL);
}

tn_value tn_dropout(tn_graph *g, tn_value x, double rate) {
  if (!(rate >= 0 && rate <= 1))
    return record_fail(g, __func__, "the rate must be from 0 to 1, but is %g", rate);
  // Draws in 16 bits would round the rate.
  tn_value draws = tn_random_uniform(g, tn_cast(g, x, TN_TYPE_F32), 0, 1);
  tn_value kept = tn_mul(g, x, tn_scalar_like(g, x, rate < 1 ? 1 / (1 - rate) : 0));
  return tn_select(g, tn_less(g, draws, tn_scalar(g, TN_TYPE_F32, rate)), tn_scalar_like(g, x, 0), kept);
}
