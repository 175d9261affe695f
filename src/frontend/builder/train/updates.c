// The arithmetic of an optimiser's step. A step that is skipped selects the old values, so it needs no
// branch.
#include <math.h>

#include "base/type.h"
#include "frontend/builder/train/calls.h"
#include "ir/constant.h"
#include "ir/gradient/terms.h"

// PyTorch's, which keeps a norm of 0 from dividing.
#define NORM_EPSILON 1e-6
#define LEAST_LOSS_SCALE 0x1p-24
#define GREATEST_LOSS_SCALE 0x1p64

static bool is_zero(ir_graph *g, ir_value x) {
  double number;
  return ir_uniform_number(g, x, &number) && number == 0;
}

// Joined and not added: each sum's kernel would take an addition, and wait for the sum before it.
static ir_value joint_norm(ir_graph *g, const ir_value *gradients, size_t count) {
  ir_value *sums = ARENA_NEW(g->memory, ir_value, count);
  size_t used = 0;
  for (size_t i = 0; i < count; i++) {
    if (is_zero(g, gradients[i])) continue;
    ir_value x = gradients[i]; // any order will do, so it is read as it lies
    while (ir_at(g, x)->op == IR_RESHAPE || ir_at(g, x)->op == IR_TRANSPOSE) x = ir_at(g, x)->operands[0];
    x = ir_cast(g, x, TN_TYPE_F32);
    sums[used++] = ir_reshape(g, sum_over(g, ir_mul(g, x, x), axis_range(0, ir_rank(g, x))), SHAPE(1));
  }
  if (used == 0) return ir_number(g, TN_TYPE_F32, 0);
  return ir_unary(g, IR_SQRT, with_first_axes(g, sum_over(g, ir_concat(g, sums, used, 0), axis_set(0)), 0));
}

// From the gradients and the loss's scale, if it has one, to UPDATE_FACTOR and UPDATE_IS_MADE. One number
// serves for both: the norm is finite only if every gradient is.
static void lower_gradient_check(call_site *site) {
  ir_graph *g = site->graph;
  keep_call_wide(g);
  size_t count = site->operand_count ? site->operand_count - 1 : 0;
  ir_value norm = joint_norm(g, site->operands, count), scale = site->operands[count],
           one = ir_number_like(g, norm, 1);
  ir_value factor = scale ? ir_div(g, one, scale) : one;
  double most = field_float(site->fields, "max_gradient_norm");
  if (most > 0) {
    ir_value unscaled = by_number(g, IR_ADD, ir_mul(g, norm, factor), NORM_EPSILON);
    ir_value clip = ir_div(g, ir_number_like(g, norm, most), unscaled);
    factor = ir_mul(g, factor, ir_min(g, clip, one));
  }
  site->results[0] = factor;
  site->results[1] = by_number(g, IR_LESS, norm, INFINITY);
}

// From the scale, the good steps in a row and UPDATE_IS_MADE, to the next two.
static void lower_loss_scale(call_site *site) {
  ir_graph *g = site->graph;
  keep_call_wide(g);
  ir_value scale = site->operands[0], is_made = site->operands[2];
  ir_value good = only_where(g, is_made, by_number(g, IR_ADD, site->operands[1], 1));
  ir_value holds = by_number(g, IR_LESS, good, (double)field_int(site->fields, "growth_interval"));
  ir_value doubled = by_number(g, IR_MIN, by_number(g, IR_MUL, scale, 2), GREATEST_LOSS_SCALE);
  ir_value halved = by_number(g, IR_MAX, by_number(g, IR_MUL, scale, 0.5), LEAST_LOSS_SCALE);
  site->results[0] = ir_select(g, is_made, ir_select(g, holds, scale, doubled), halved);
  site->results[1] = only_where(g, holds, good);
}

typedef struct update {
  ir_graph *g;
  const ir_value *operands;
  ir_value weights, gradient, rate; // in the type of the state
} update;

// False if no gradient flows to the variable, which then keeps its value and its state.
static bool start_update(call_site *site, update *u) {
  ir_graph *g = site->graph;
  const ir_value *operands = site->operands;
  keep_call_wide(g);
  *u = (update){g, operands, widened(g, operands[UPDATE_WEIGHTS]), widened(g, operands[UPDATE_GRADIENT])};
  tn_type type = ir_type(g, u->weights);
  if (operands[UPDATE_FACTOR])
    u->gradient = ir_mul(g, u->gradient, ir_cast(g, operands[UPDATE_FACTOR], type));
  u->rate = ir_number(g, type, field_float(site->fields, "learning_rate"));
  ir_value schedule = operands[UPDATE_SCHEDULE];
  if (schedule && (ir_elements(g, schedule) != 1 || !type_is_float(ir_type(g, schedule))))
    ir_fail(g, TN_ERROR_MODEL, "the schedule must be a float with one element, but is %s%s",
            tn_type_name(ir_type(g, schedule)), shape_describe(ir_shape(g, schedule)).chars);
  if (schedule) u->rate = ir_mul(g, u->rate, ir_cast(g, ir_reshape(g, schedule, SCALAR_SHAPE), type));
  site->results[0] = operands[UPDATE_WEIGHTS];
  for (size_t i = 1; i < site->result_count && i <= 2; i++) site->results[i] = operands[UPDATE_FIRST + i - 1];
  return !is_zero(g, operands[UPDATE_GRADIENT]);
}

// The next value of an operand.
static ir_value next_value(const update *u, int operand, ir_value value) {
  ir_value old = u->operands[operand], is_made = u->operands[UPDATE_IS_MADE];
  value = ir_cast(u->g, value, ir_type(u->g, old));
  return is_made ? ir_select(u->g, is_made, value, old) : value;
}

static ir_value plus_share(ir_graph *g, ir_value x, ir_value other, double share) {
  return share == 0 ? x : ir_add(g, x, by_number(g, IR_MUL, other, share));
}

static void lower_sgd(call_site *site) {
  update u;
  if (!start_update(site, &u)) return;
  ir_graph *g = u.g;
  ir_value direction = plus_share(g, u.gradient, u.weights, field_float(site->fields, "weight_decay"));
  if (site->result_count > 1) {
    double momentum = field_float(site->fields, "momentum");
    ir_value velocity =
        next_value(&u, UPDATE_FIRST, plus_share(g, direction, u.operands[UPDATE_FIRST], momentum));
    direction = field_int(site->fields, "nesterov") ? plus_share(g, direction, velocity, momentum) : velocity;
    site->results[1] = velocity;
  }
  site->results[0] = next_value(&u, UPDATE_WEIGHTS, ir_sub(g, u.weights, ir_mul(g, u.rate, direction)));
}

static ir_value moving_average(const update *u, int operand, ir_value x, double beta) {
  return next_value(u, operand,
                    plus_share(u->g, by_number(u->g, IR_MUL, x, 1 - beta), u->operands[operand], beta));
}

// 1 - beta^step, which a power would round badly while beta^step is near 1.
static ir_value bias_correction(const update *u, double beta) {
  ir_graph *g = u->g;
  if (beta == 0) return ir_number_like(g, u->rate, 1);
  ir_value step = ir_cast(g, u->operands[UPDATE_STEP], ir_type(g, u->rate));
  return ir_unary(g, IR_NEG, ir_unary(g, IR_EXPM1, by_number(g, IR_MUL, step, log(beta))));
}

static void lower_adamw(call_site *site) {
  update u;
  if (!start_update(site, &u)) return;
  ir_graph *g = u.g;
  double beta1 = field_float(site->fields, "beta1"), beta2 = field_float(site->fields, "beta2");
  ir_value mean = moving_average(&u, UPDATE_FIRST, u.gradient, beta1);
  ir_value square = moving_average(&u, UPDATE_SECOND, ir_mul(g, u.gradient, u.gradient), beta2);
  ir_value size = ir_unary(g, IR_SQRT, ir_div(g, square, bias_correction(&u, beta2)));
  ir_value direction = ir_div(g, ir_div(g, mean, bias_correction(&u, beta1)),
                              by_number(g, IR_ADD, size, field_float(site->fields, "epsilon")));
  direction = plus_share(g, direction, u.weights, field_float(site->fields, "weight_decay"));
  site->results[0] = next_value(&u, UPDATE_WEIGHTS, ir_sub(g, u.weights, ir_mul(g, u.rate, direction)));
  site->results[1] = mean;
  site->results[2] = square;
}

const call_kind gradient_check_call = {"gradient_check", lower_gradient_check,
                                       .fields = "max_gradient_norm:float"};
const call_kind loss_scale_call = {"loss_scale", lower_loss_scale, .fields = "growth_interval:int"};
const call_kind sgd_call = {"sgd", lower_sgd,
                            .fields = "learning_rate:float weight_decay:float momentum:float nesterov:int"};
const call_kind adamw_call = {
    "adamw", lower_adamw,
    .fields = "learning_rate:float weight_decay:float beta1:float beta2:float epsilon:float"};
