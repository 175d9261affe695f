// Records an optimiser's step: its state, the gradients, their check, and an update of each variable.
#include <math.h>

#include "base/type.h"
#include "frontend/builder/train/calls.h"

#define FUNCTION "tn_minimize"
#define STATE_PREFIX "optimizer/"

typedef ARRAY(tn_value) tn_value_list;

typedef struct minimizer {
  tn_graph *g;
  tn_minimize_desc desc;
  arena memory;
  const char *prefix; // of the state's names
  tn_value loss, step;
  tn_value_list variables, assignments;
} minimizer;

static double or_default(double number, double fallback) { return number == 0 ? fallback : fmax(number, 0); }

static bool check_number(minimizer *m, const char *name, double number, double low, double high) {
  if (number >= low && number < high) return true;
  if (isinf(high))
    record_fail(m->g, FUNCTION, "`%s` must be finite%s, but is %g", name, low == 0 ? " and not negative" : "",
                number);
  else
    record_fail(m->g, FUNCTION, "`%s` must be below %g, but is %g", name, high, number);
  return false;
}

static bool check_settings(minimizer *m) {
  const tn_minimize_desc *d = &m->desc;
  bool is_sgd = d->optimizer == TN_OPTIMIZER_SGD;
  if (!is_sgd && d->optimizer != TN_OPTIMIZER_ADAMW)
    return record_fail(m->g, FUNCTION, "there is no optimizer %d", (int)d->optimizer);
  if (!is_sgd && (d->momentum != 0 || d->nesterov))
    return record_fail(m->g, FUNCTION, "`momentum` and `nesterov` are SGD's. Choose it, or set `beta1`.");
  if (!d->variables && d->variable_count) return record_fail(m->g, FUNCTION, "`variables` is NULL");
  return check_number(m, "learning_rate", d->learning_rate, -INFINITY, INFINITY) &&
         check_number(m, "weight_decay", d->weight_decay, 0, INFINITY) &&
         check_number(m, "momentum", d->momentum, 0, INFINITY) &&
         check_number(m, "beta1", d->beta1, -INFINITY, 1) &&
         check_number(m, "beta2", d->beta2, -INFINITY, 1) &&
         check_number(m, "epsilon", d->epsilon, -INFINITY, INFINITY) &&
         check_number(m, "max_gradient_norm", d->max_gradient_norm, 0, INFINITY) &&
         check_number(m, "loss_scale", d->loss_scale, 0, INFINITY) &&
         check_number(m, "growth_interval", d->growth_interval, 0, INFINITY);
}

static bool choose_variables(minimizer *m) {
  tn_graph *g = m->g;
  hash_table listed = {.memory = &m->memory};
  for (size_t i = 0; i < m->desc.variable_count; i++) {
    tn_value v = m->desc.variables[i];
    hash128 key = hash_bytes((hash128){0}, &v, sizeof v);
    if (!record_is_variable(g, v) || !type_is_float(tn_value_port(g, v)->type))
      return record_fail(g, FUNCTION, "item %zu of `variables` is not a float variable of this graph", i);
    if (hash_table_add(&listed, key, 1)) ARRAY_PUSH(&m->memory, m->variables, v);
  }
  if (!m->desc.variables) {
    m->variables.items = ARENA_NEW(&m->memory, tn_value, tn_variable_count(g));
    m->variables.count = record_weights_behind(g, FUNCTION, m->loss, m->variables.items);
  }
  return m->variables.count ||
         record_fail(g, FUNCTION, "the loss depends on no variable that can be trained");
}

static const char *choose_prefix(minimizer *m) {
  if (m->desc.name) return arena_format(&m->memory, STATE_PREFIX "%s/", m->desc.name);
  size_t number = 0;
  while (tn_find(m->g, arena_format(&m->memory, STATE_PREFIX "%zu/step", number))) number++;
  return arena_format(&m->memory, STATE_PREFIX "%zu/", number);
}

static tn_value state(minimizer *m, const char *name, tn_type type, const tn_shape *shape, double fill) {
  name = arena_format(&m->memory, "%s%s", m->prefix, name);
  tn_value found = tn_find(m->g, name);
  return found ? found
               : record_variable(m->g, FUNCTION,
                                 &(variable_desc){name, type, shape, .fill = fill, .is_frozen = true});
}

static tn_value state_of(minimizer *m, tn_value variable, const char *what) {
  tn_port port = *tn_value_port(m->g, variable);
  return state(m, arena_format(&m->memory, "%s/%s", port.name, what),
               port.type == TN_TYPE_F64 ? port.type : TN_TYPE_F32, &port.shape, 0);
}

static tn_value assign(minimizer *m, tn_value variable, tn_value x) {
  tn_value assignment = record_assign(m->g, FUNCTION, variable, x);
  ARRAY_PUSH(&m->memory, m->assignments, assignment);
  return assignment;
}

// `operands` has those that all variables share.
static void update_variable(minimizer *m, tn_value *operands) {
  tn_value variable = operands[UPDATE_WEIGHTS], results[3];
  const tn_minimize_desc *d = &m->desc;
  bool is_adamw = d->optimizer == TN_OPTIMIZER_ADAMW;
  uint32_t states = is_adamw ? 2 : d->momentum != 0;
  if (states > 0) operands[UPDATE_FIRST] = state_of(m, variable, is_adamw ? "mean" : "velocity");
  if (states > 1) operands[UPDATE_SECOND] = state_of(m, variable, "mean_square");
  const tn_attribute rate = FLOAT_FIELD("learning_rate", or_default(d->learning_rate, 1e-3));
  const tn_attribute decay = FLOAT_FIELD("weight_decay", d->weight_decay);
  call_fields sgd =
      FIELDS(rate, decay, FLOAT_FIELD("momentum", d->momentum), INT_FIELD("nesterov", d->nesterov));
  call_fields adamw = FIELDS(rate, decay, FLOAT_FIELD("beta1", or_default(d->beta1, 0.9)),
                             FLOAT_FIELD("beta2", or_default(d->beta2, 0.999)),
                             FLOAT_FIELD("epsilon", or_default(d->epsilon, 1e-8)));
  record_call(m->g,
              &(call_desc){is_adamw ? &adamw_call : &sgd_call, FUNCTION, operands, UPDATE_OPERANDS,
                           is_adamw ? adamw : sgd, 1 + states, UPDATE_OPERANDS - UPDATE_FIRST},
              results);
  for (uint32_t i = 0; i < states; i++) assign(m, operands[UPDATE_FIRST + i], results[1 + i]);
  assign(m, variable, results[0]);
}

static void adapt_scale(minimizer *m, tn_value scale, tn_value is_made) {
  tn_value good_steps = state(m, "good_steps", TN_TYPE_I32, NULL, 0), next[2];
  call_fields fields =
      FIELDS(INT_FIELD("growth_interval", m->desc.growth_interval ? m->desc.growth_interval : 2000));
  record_call(m->g,
              &(call_desc){&loss_scale_call, FUNCTION, CALL_OPERANDS(scale, good_steps, is_made), fields, 2},
              next);
  assign(m, scale, next[0]);
  assign(m, good_steps, next[1]);
}

static tn_status record_step(void *context) {
  minimizer *m = context;
  tn_graph *g = m->g;
  if (!check_settings(m) || !choose_variables(m)) return TN_OK;
  m->prefix = choose_prefix(m);
  size_t count = m->variables.count;
  double first_scale = or_default(m->desc.loss_scale, 65536);
  tn_value scale =
      m->desc.mixed_precision ? state(m, "loss_scale", TN_TYPE_F32, NULL, first_scale) : TN_NO_VALUE;
  tn_value *gradients = ARENA_NEW(&m->memory, tn_value, count + 1), checked[2] = {0};
  gradients[count] = scale;
  record_gradients(g, FUNCTION, m->desc.variables ? GRADIENT_OF_LISTED : GRADIENT_OF_SOME, m->loss, scale,
                   m->variables.items, count, gradients);
  call_fields clip = FIELDS(FLOAT_FIELD("max_gradient_norm", m->desc.max_gradient_norm));
  if (scale || m->desc.max_gradient_norm > 0)
    record_call(g, &(call_desc){&gradient_check_call, FUNCTION, gradients, count + 1, clip, 2, 1}, checked);
  tn_value is_made = scale ? checked[1] : tn_scalar(g, TN_TYPE_BOOL, 1);

  tn_value steps = state(m, "step", TN_TYPE_I32, NULL, 0);
  tn_value operands[UPDATE_OPERANDS] = {
      [UPDATE_STEP] = assign(m, steps, tn_add(g, steps, tn_cast(g, is_made, TN_TYPE_I32))),
      [UPDATE_SCHEDULE] = m->desc.schedule,
      [UPDATE_FACTOR] = checked[0],
      [UPDATE_IS_MADE] = scale ? is_made : TN_NO_VALUE};
  for (size_t i = 0; i < count && record_is_open(g); i++) {
    operands[UPDATE_WEIGHTS] = m->variables.items[i];
    operands[UPDATE_GRADIENT] = gradients[i];
    update_variable(m, operands);
  }
  if (scale) adapt_scale(m, scale, is_made);
  m->step = record_after(g, FUNCTION, is_made, m->assignments.items, m->assignments.count);
  return TN_OK;
}

tn_value tn_minimize(tn_graph *g, tn_value loss, const tn_minimize_desc *desc) {
  minimizer m = {.g = g, .loss = loss};
  if (!RECORD_DESC(g, tn_minimize_desc, desc, &m.desc)) return TN_NO_VALUE;
  tn_status status = arena_guard(record_step, &m);
  arena_free(&m.memory);
  return status == TN_OK ? m.step : record_fail_with(g, __func__, status);
}
