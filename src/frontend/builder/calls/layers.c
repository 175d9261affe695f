// Products, normalisations and attention.
#include "frontend/builder/calls/kinds.h"
#include "frontend/builder/calls/record.h"
#include "frontend/builder/calls/trial.h"
#include "ir/gradient/batch_norm.h"

#include <math.h>

#define DEFAULT_MOMENTUM 0.1
#define DEFAULT_EPSILON 1e-5

// In a description 0 means the default, so a negative number means 0.
static double or_default(double given, double fallback) {
  return given == 0 ? fallback : given < 0 ? 0 : given;
}

static void lower_matmul(call_site *site) {
  ir_graph *g = site->graph;
  ir_value x = site->operands[0], y = site->operands[1];
  bool is_row = ir_rank(g, x) == 1, is_column = ir_rank(g, y) == 1;
  ir_value product = ir_matmul(g, is_row ? ir_unsqueeze(g, x, 0) : x, is_column ? ir_unsqueeze(g, y, 1) : y);
  if (g->status != TN_OK) return;
  site->results[0] =
      ir_squeeze(g, product, ((ir_axes)is_row | (ir_axes)is_column << 1) << (ir_rank(g, product) - 2));
}

static tn_status agree_matmul(call_ports *ports) {
  tn_port *x = &ports->operands[0], *y = &ports->operands[1];
  if (x->type && y->type && x->type != y->type) return ports_mismatch(x, y, "the types differ. Use tn_cast.");
  if (x->shape.rank == 0 || y->shape.rank == 0) return ports_mismatch(x, y, "each needs an axis");
  if (x->shape.rank < 0 || y->shape.rank < 0) return TN_OK;
  if (!sizes_agree(&x->shape.dims[x->shape.rank - 1],
                   &y->shape.dims[y->shape.rank > 1 ? y->shape.rank - 2 : 0]))
    return ports_mismatch(x, y, "the inner sizes differ");
  return shapes_broadcast(&x->shape, &y->shape, 2) ? TN_OK
                                                   : ports_mismatch(x, y, "the leading axes don't broadcast");
}

const call_kind matmul_call = {"matmul", lower_matmul, NULL, agree_matmul};

tn_value tn_matmul(tn_graph *g, tn_value x, tn_value y) { return RECORD(g, matmul, CALL_OPERANDS(x, y)); }

static void lower_softmax(call_site *site) {
  ir_graph *g = site->graph;
  ir_value x = site->operands[0];
  site->results[0] = ir_softmax(g, x, axis_from(site, ir_rank(g, x)), field_int(site->fields, "log"));
}

const call_kind softmax_call = {"softmax", lower_softmax, .fields = "axis:int log:int"};

tn_value tn_softmax(tn_graph *g, tn_value x, int64_t axis) {
  return RECORD(g, softmax, CALL_OPERANDS(x), FIELDS(INT_FIELD("axis", axis)));
}

tn_value tn_log_softmax(tn_graph *g, tn_value x, int64_t axis) {
  return RECORD(g, softmax, CALL_OPERANDS(x), FIELDS(INT_FIELD("axis", axis), INT_FIELD("log", true)));
}

static ir_value scale_and_shift(ir_graph *g, ir_value x, ir_value scale, ir_value bias) {
  if (scale) x = ir_mul(g, x, scale);
  return bias ? ir_add(g, x, bias) : x;
}

static void lower_normalize(call_site *site) {
  ir_graph *g = site->graph;
  ir_value x = site->operands[0];
  ir_value y = ir_normalize(g, x, axes_from(site, ir_rank(g, x)), field_int(site->fields, "center"),
                            field_float(site->fields, "epsilon"));
  site->results[0] = scale_and_shift(g, y, site->operands[1], site->operands[2]);
}

const call_kind normalize_call = {"normalize", lower_normalize, .agree = agree_by_broadcast,
                                  .fields = "center:int epsilon:float axes:axes"};

tn_value tn_normalize(tn_graph *g, tn_value x, const int64_t *axes, size_t count, bool center,
                      double epsilon) {
  return RECORD(g, normalize, CALL_OPERANDS(x, TN_NO_VALUE, TN_NO_VALUE),
                FIELDS(INT_FIELD("center", center), FLOAT_FIELD("epsilon", epsilon),
                       axes_field(g, __func__, "axes", axes, count)),
                .optional_count = 2);
}

tn_value tn_layer_norm(tn_graph *g, tn_value x, tn_value scale, tn_value bias, double epsilon) {
  return RECORD(
      g, normalize, CALL_OPERANDS(x, scale, bias),
      FIELDS(INT_FIELD("center", true), FLOAT_FIELD("epsilon", epsilon), TN_INTS_ATTRIBUTE("axes", -1)),
      .optional_count = 2);
}

enum { NORM_X, NORM_SCALE, NORM_BIAS, NORM_MEAN, NORM_VARIANCE, NORM_OPERANDS };

static tn_status agree_batch_norm(call_ports *ports) {
  tn_port *x = &ports->operands[NORM_X];
  if (x->shape.rank == 0 || x->shape.rank == 1)
    return fail(TN_ERROR_ARGUMENT, "it takes [N, C, ..], but has %s", port_describe(x).chars);
  for (tn_port *v = x + 1; x->shape.rank > 0 && v < x + NORM_OPERANDS; v++)
    if (v->shape.rank >= 0 && (v->shape.rank != 1 || !sizes_agree(&x->shape.dims[1], &v->shape.dims[0])))
      return ports_mismatch(x, v, "it needs one element for each channel");
  return TN_OK;
}

static void lower_batch_norm(call_site *site) {
  ir_graph *g = site->graph;
  double momentum = field_float(site->fields, "momentum"), epsilon = field_float(site->fields, "epsilon");
  const ir_value *operands = site->operands;
  ir_value x = operands[NORM_X], mean = operands[NORM_MEAN], variance = operands[NORM_VARIANCE];
  for (int i = NORM_SCALE; i < NORM_OPERANDS; i++)
    if (operands[i] && (ir_rank(g, x) < 2 || !shape_equal(ir_shape(g, operands[i]), SHAPE(ir_dim(g, x, 1)))))
      fail_mismatch(g, x, operands[i], "it needs one element for each channel");
  if (field_int(site->fields, "training")) {
    ir_batch_statistics batch = ir_batch_statistics_of(g, x);
    if (mean) site->results[1] = ir_running_mean(g, mean, batch.mean, momentum);
    if (mean) site->results[2] = ir_running_variance(g, variance, &batch, momentum);
    mean = batch.mean;
    variance = batch.variance;
  }
  site->results[0] = ir_batch_norm(g, x, mean, variance, operands[NORM_SCALE], operands[NORM_BIAS], epsilon);
}

const call_kind batch_norm_call = {"batch_norm", lower_batch_norm, .agree = agree_batch_norm,
                                   .fields = "training:int momentum:float epsilon:float"};

tn_value tn_batch_norm(tn_graph *g, tn_value x, const tn_batch_norm_desc *desc) {
  tn_batch_norm_desc d;
  if (!RECORD_DESC(g, tn_batch_norm_desc, desc, &d)) return TN_NO_VALUE;
  bool updates = d.training && (d.mean || d.variance);
  if (updates && (!record_is_variable(g, d.mean) || !record_is_variable(g, d.variance)))
    return record_fail(g, __func__,
                       "in training, the running mean and variance are both variables, or both left out");
  if (!d.training && (!d.mean || !d.variance))
    return record_fail(g, __func__, "outside training, it needs the running mean and variance");
  call_fields fields = FIELDS(INT_FIELD("training", d.training),
                              FLOAT_FIELD("momentum", or_default(d.momentum, DEFAULT_MOMENTUM)),
                              FLOAT_FIELD("epsilon", or_default(d.epsilon, DEFAULT_EPSILON)));
  tn_value results[3];
  record_call(g,
              &(call_desc){&batch_norm_call, __func__, CALL_OPERANDS(x, d.scale, d.bias, d.mean, d.variance),
                           fields, updates ? 3 : 1, NORM_OPERANDS - 1},
              results);
  if (record_is_variable(g, d.mean)) draft_facts(g->draft, d.mean)->variable->is_frozen = true;
  if (record_is_variable(g, d.variance)) draft_facts(g->draft, d.variance)->variable->is_frozen = true;
  if (!updates) return results[0];
  tn_value assignments[2];
  assignments[0] = record_assign(g, __func__, d.mean, results[1]);
  assignments[1] = record_assign(g, __func__, d.variance, results[2]);
  return record_after(g, __func__, results[0], assignments, COUNT_OF(assignments));
}

// Adds 0 where `sees` holds, and else -infinity, to a bias that may be IR_NONE.
static ir_value hide_keys(ir_graph *g, ir_value sees, ir_value bias, ir_value q) {
  return ir_select(g, sees, bias ? bias : ir_number_like(g, q, 0), ir_number_like(g, q, -INFINITY));
}

static void lower_attention(call_site *site) {
  ir_graph *g = site->graph;
  ir_value q = site->operands[0], k = site->operands[1], mask = site->operands[3];
  ir_value bias = mask && ir_type(g, mask) == TN_TYPE_BOOL ? hide_keys(g, mask, IR_NONE, q) : mask;
  if (field_int(site->fields, "causal")) {
    ir_value queries = ir_unsqueeze(g, ir_iota(g, ir_dim(g, q, -2)), 1);
    bias = hide_keys(g, ir_binary(g, IR_LESS_EQUAL, ir_iota(g, ir_dim(g, k, -2)), queries), bias, q);
  }
  double scale = or_default(field_float(site->fields, "scale"), 1 / sqrt(fmax((double)ir_dim(g, q, -1), 1)));
  site->results[0] = ir_attention(g, q, k, site->operands[2], bias, scale, mask ? IR_ZEROES_MASKED_ROWS : 0);
}

static tn_status agree_attention(call_ports *ports) {
  tn_port *q = &ports->operands[0], *k = &ports->operands[1], *v = &ports->operands[2];
  if (q->shape.rank < 2 || k->shape.rank < 2 || v->shape.rank < 2) return TN_OK;
  if (!sizes_agree(&q->shape.dims[q->shape.rank - 1], &k->shape.dims[k->shape.rank - 1]))
    return ports_mismatch(q, k, "queries and keys differ in width");
  if (!sizes_agree(&k->shape.dims[k->shape.rank - 2], &v->shape.dims[v->shape.rank - 2]))
    return ports_mismatch(k, v, "keys and values differ in count");
  for (tn_port *other = k; other < q + ports->operand_count; other++)
    if (!shapes_broadcast(&q->shape, &other->shape, 2))
      return ports_mismatch(q, other, "the leading axes don't broadcast");
  return TN_OK;
}

const call_kind attention_call = {"attention", lower_attention, .agree = agree_attention,
                                  .fields = "causal:int scale:float"};

tn_value tn_attention(tn_graph *g, tn_value q, tn_value k, tn_value v, const tn_attention_desc *desc) {
  tn_attention_desc d;
  RECORD_DESC(g, tn_attention_desc, desc, &d);
  return RECORD(g, attention, CALL_OPERANDS(q, k, v, d.mask),
                FIELDS(INT_FIELD("causal", d.causal), FLOAT_FIELD("scale", d.scale)), .optional_count = 1);
}
