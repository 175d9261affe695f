// Convolutions, pools and stencils.
#include "base/number.h"
#include "base/type.h"
#include "frontend/builder/calls/kinds.h"
#include "frontend/builder/calls/trial.h"
#include "frontend/onnx/call.h"
#include "ir/constant.h"

// Up to this many weights, a stencil is arithmetic on shifted views, which joins any kernel.
#define MOST_SHIFTED_TAPS 16

typedef struct window_axis {
  int64_t stride, dilation, before, after, offset;
} window_axis;

#define WINDOW_TYPES "stride:ints dilation:ints before:ints after:ints same:int "
#define PER_AXIS(name, list) {name, TN_ATTRIBUTE_INTS, list, TN_MAX_WINDOW_RANK}
#define WINDOW_FIELDS(window)                                                   \
  PER_AXIS("stride", (window).stride), PER_AXIS("dilation", (window).dilation), \
      PER_AXIS("before", (window).before), PER_AXIS("after", (window).after),   \
      INT_FIELD("same", (window).same)

// With the defaults filled in, for a window of `taps` on an axis of `size`.
static window_axis resolve_axis(const call_site *site, int index, int64_t size, int64_t taps,
                                bool is_transposed) {
  ir_graph *g = site->graph;
  call_fields f = site->fields;
  window_axis a = {field_int_at(f, "stride", index), field_int_at(f, "dilation", index),
                   field_int_at(f, "before", index), field_int_at(f, "after", index),
                   field_int_at(f, "offset", index)};
  if (!a.stride) a.stride = 1;
  if (!a.dilation) a.dilation = 1;
  if (a.stride < 0 || a.dilation < 0 || taps < 1)
    ir_fail(g, TN_ERROR_ARGUMENT, "windows, strides and dilations must be positive");
  const int64_t amounts[] = {a.stride, a.dilation, a.before, a.after, a.offset, taps};
  for (size_t i = 0; i < COUNT_OF(amounts); i++)
    if (!check_amount(g, amounts[i], "a window, stride, dilation, pad or offset")) return (window_axis){1, 1};
  if (!field_int(f, "same")) return a;
  int64_t reach = (taps - 1) * a.dilation + 1;
  int64_t total = is_transposed ? reach - a.stride
                                : max_i64((divide_up(size, a.stride) - 1) * a.stride + reach - size, 0);
  a.before = floor_divide(total, 2);
  a.after = total - a.before;
  return a;
}

static void lower_conv(call_site *site) {
  ir_graph *g = site->graph;
  ir_value x = site->operands[0], weights = site->operands[1], bias = site->operands[2];
  bool is_transposed = field_int(site->fields, "transposed");
  ir_conv_attributes conv = {field_int(site->fields, "groups")};
  for (int i = 0; i < IR_MAX_SPATIAL && i + 2 < ir_rank(g, x); i++) {
    window_axis a = resolve_axis(site, i, ir_dim(g, x, i + 2), ir_dim(g, weights, i + 2), is_transposed);
    conv.stride[i] = a.stride;
    conv.dilation[i] = a.dilation;
    conv.before[i] = a.before;
    conv.after[i] = a.after;
  }
  ir_value y = is_transposed ? ir_conv_transpose(g, x, weights, &conv) : ir_conv(g, x, weights, &conv);
  if (bias && !shape_equal(ir_shape(g, bias), SHAPE(ir_dim(g, y, 1))))
    fail_mismatch(g, weights, bias, "the bias needs one element for each output channel");
  site->results[0] = bias ? ir_add(g, y, ir_along(g, bias, 1, ir_rank(g, y))) : y;
}

static tn_status agree_conv(call_ports *ports) {
  tn_port *x = &ports->operands[0], *weights = &ports->operands[1];
  bool is_transposed = field_int(ports->fields, "transposed");
  if (x->shape.rank < 2 || weights->shape.rank < 2) return TN_OK;
  if (x->shape.rank != weights->shape.rank) return ports_mismatch(x, weights, "the ranks differ");
  int64_t channels = weights->shape.dims[is_transposed ? 0 : 1];
  if (channels < 0 ||
      !checked_mul(channels, is_transposed ? 1 : max_i64(field_int(ports->fields, "groups"), 1), &channels))
    return TN_OK;
  return sizes_agree(&x->shape.dims[1], &channels) ? TN_OK
                                                   : ports_mismatch(x, weights, "the channels differ");
}

const call_kind conv_call = {"conv", lower_conv, .agree = agree_conv,
                             .fields = WINDOW_TYPES "groups:int transposed:int"};

static tn_value convolve(tn_graph *g, const char *function, tn_value x, tn_value weights,
                         const tn_conv_desc *given, bool is_transposed) {
  tn_conv_desc desc;
  record_read_desc(g, function, given, &desc, sizeof desc, "tn_conv_desc");
  call_fields fields = FIELDS(WINDOW_FIELDS(desc.window), INT_FIELD("groups", desc.groups),
                              INT_FIELD("transposed", is_transposed));
  return record_call(
      g,
      &(call_desc){&conv_call, function, CALL_OPERANDS(x, weights, desc.bias), fields, .optional_count = 1},
      NULL);
}

tn_value tn_conv(tn_graph *g, tn_value x, tn_value weights, const tn_conv_desc *desc) {
  return convolve(g, __func__, x, weights, desc, false);
}

tn_value tn_conv_transpose(tn_graph *g, tn_value x, tn_value weights, const tn_conv_desc *desc) {
  return convolve(g, __func__, x, weights, desc, true);
}

static void lower_pool(call_site *site) {
  ir_graph *g = site->graph;
  const tn_shape size = field_shape(site->fields, "size"), *from = ir_shape(g, site->operands[0]);
  if (size.rank < 1 || size.rank > TN_MAX_WINDOW_RANK || size.rank + 2 != from->rank) {
    ir_fail(g, TN_ERROR_ARGUMENT, "the window %s does not have a size for each spatial axis of %s",
            shape_describe(&size).chars, shape_describe(from).chars);
    return;
  }
  int64_t strides[TN_MAX_WINDOW_RANK], dilations[TN_MAX_WINDOW_RANK], pads[2 * TN_MAX_WINDOW_RANK];
  size_t count = (size_t)size.rank;
  for (int i = 0; i < size.rank; i++) {
    window_axis a = resolve_axis(site, i, from->dims[i + 2], size.dims[i], false);
    strides[i] = a.stride;
    dilations[i] = a.dilation;
    pads[i] = a.before;
    pads[i + size.rank] = a.after;
  }
  const onnx_attribute attributes[] = {{"kernel_shape", ATTRIBUTE_INTS, count, .ints = size.dims},
                                       {"strides", ATTRIBUTE_INTS, count, .ints = strides},
                                       {"dilations", ATTRIBUTE_INTS, count, .ints = dilations},
                                       {"pads", ATTRIBUTE_INTS, 2 * count, .ints = pads}};
  const char *kind = field_int(site->fields, "reduction") == TN_REDUCE_MAX ? "MaxPool" : "AveragePool";
  onnx_lower_operation(g, &(onnx_operation){kind, 0, site->operands, attributes, 1, COUNT_OF(attributes), 1},
                       site->results);
}

const call_kind pool_call = {"pool", lower_pool, .fields = WINDOW_TYPES "reduction:int size:axes"};

static tn_value pool(tn_graph *g, const char *function, tn_value x, const tn_shape *size,
                     const tn_window *window, tn_reduction reduction) {
  tn_window moves = window ? *window : (tn_window){0};
  for (int i = 0; !window && size && i < TN_MAX_WINDOW_RANK && i < size->rank; i++)
    moves.stride[i] = size->dims[i];
  call_fields fields =
      FIELDS(WINDOW_FIELDS(moves), INT_FIELD("reduction", reduction), shape_field(g, function, "size", size));
  return record_call(g, &(call_desc){&pool_call, function, CALL_OPERANDS(x), fields}, NULL);
}

tn_value tn_max_pool(tn_graph *g, tn_value x, const tn_shape *size, const tn_window *window) {
  return pool(g, __func__, x, size, window, TN_REDUCE_MAX);
}

tn_value tn_average_pool(tn_graph *g, tn_value x, const tn_shape *size, const tn_window *window) {
  return pool(g, __func__, x, size, window, TN_REDUCE_MEAN);
}

typedef struct stencil {
  ir_value source; // all that the windows read, edges included
  ir_value weights;
  int first_axis; // of the window, among those of the source
  window_axis axes[TN_MAX_WINDOW_RANK];
  tn_shape shape; // of the result
  ir_combine combine;
} stencil;

static void lay_out_windows(const call_site *site, stencil *s) {
  ir_graph *g = site->graph;
  tn_shape covered = s->shape = *ir_shape(g, s->source);
  int64_t start[TN_MAX_RANK] = {0};
  for (int axis = s->first_axis; axis < covered.rank; axis++) {
    int i = axis - s->first_axis;
    int64_t taps = ir_dim(g, s->weights, i);
    window_axis a = s->axes[i] = resolve_axis(site, i, covered.dims[axis], taps, false);
    if (g->status != TN_OK) return;
    int64_t reach = (taps - 1) * a.dilation + 1, padded = covered.dims[axis] + a.before + a.after;
    if (reach > padded)
      fail_mismatch(g, site->operands[0], site->operands[1], "the window is larger than its padded axis");
    s->shape.dims[axis] = (padded - reach) / a.stride + 1;
    covered.dims[axis] = (s->shape.dims[axis] - 1) * a.stride + reach;
    start[axis] = a.offset - a.before;
  }
  s->source = extend(g, s->source, start, &covered, field_int(site->fields, "edge"),
                     field_float(site->fields, "constant"));
}

static ir_value weigh(ir_graph *g, ir_value x, ir_value weight) {
  double number;
  return ir_uniform_number(g, weight, &number) && number == 1 ? x : ir_mul(g, x, weight);
}

static ir_value by_shifts(ir_graph *g, const stencil *s) {
  static const ir_scalar scalars[] = {[IR_COMBINE_SUM] = IR_ADD,
                                      [IR_COMBINE_PRODUCT] = IR_MUL,
                                      [IR_COMBINE_MIN] = IR_MIN,
                                      [IR_COMBINE_MAX] = IR_MAX};
  int64_t taps = ir_elements(g, s->weights), start[TN_MAX_RANK] = {0}, steps[TN_MAX_RANK];
  ir_value flat = ir_reshape(g, s->weights, SHAPE(taps)), total = IR_NONE;
  for (int axis = 0; axis < s->shape.rank; axis++)
    steps[axis] = axis < s->first_axis ? 1 : s->axes[axis - s->first_axis].stride;
  for (int64_t tap = 0; tap < taps; tap++) {
    int64_t rest = tap;
    for (int i = ir_rank(g, s->weights) - 1; i >= 0; rest /= ir_dim(g, s->weights, i--))
      start[s->first_axis + i] = rest % ir_dim(g, s->weights, i) * s->axes[i].dilation;
    ir_value term = weigh(g, ir_slice(g, s->source, start, steps, &s->shape), ir_narrow(g, flat, 0, tap, 1));
    total = tap ? ir_binary(g, scalars[s->combine], total, term) : term;
  }
  return total;
}

static ir_value by_unfolding(ir_graph *g, const stencil *s) {
  ir_value windows = s->source;
  ir_axes along_windows = 0;
  for (int i = 0; i < ir_rank(g, s->weights); i++) {
    windows = ir_unfold(g, windows, s->first_axis + i, ir_dim(g, s->weights, i), s->axes[i].stride,
                        s->axes[i].dilation);
    along_windows |= (ir_axes)1 << (s->shape.rank + i);
  }
  return ir_reshape(g, ir_reduce(g, weigh(g, windows, s->weights), s->combine, along_windows), &s->shape);
}

static void lower_stencil(call_site *site) {
  ir_graph *g = site->graph;
  ir_value x = site->operands[0], weights = site->operands[1];
  int64_t reduction = field_int(site->fields, "reduction"), taps = ir_elements(g, weights);
  int rank = ir_rank(g, weights);
  if (ir_type(g, x) != ir_type(g, weights)) fail_mismatch(g, x, weights, "the types differ. Use tn_cast.");
  if (rank < 1 || rank > TN_MAX_WINDOW_RANK || rank > ir_rank(g, x))
    fail_mismatch(g, x, weights, "the weights need one to four axes, and no more than the data has");
  stencil s = {widen_half(g, x), widen_half(g, weights), ir_rank(g, x) - rank,
               .combine = combine_from(g, reduction, TN_REDUCE_PRODUCT)};
  // The mean of small integers fits their type, though their sum may not.
  if (reduction == TN_REDUCE_MEAN && type_is_integer(ir_type(g, x)) &&
      tn_type_size(ir_type(g, x)) < sizeof(int32_t)) {
    s.source = ir_cast(g, x, TN_TYPE_I64);
    s.weights = ir_cast(g, weights, TN_TYPE_I64);
  }
  if (g->status == TN_OK) lay_out_windows(site, &s);
  if (g->status != TN_OK) return;
  ir_value y = taps <= MOST_SHIFTED_TAPS ? by_shifts(g, &s) : by_unfolding(g, &s);
  if (reduction == TN_REDUCE_MEAN) y = ir_div(g, y, ir_number_like(g, y, (double)taps));
  site->results[0] = ir_cast(g, y, ir_type(g, x));
}

const call_kind stencil_call = {"stencil", lower_stencil,
                                .fields = WINDOW_TYPES "offset:ints reduction:int edge:int constant:float"};

tn_value tn_stencil(tn_graph *g, tn_value x, tn_value weights, const tn_stencil_desc *desc) {
  tn_stencil_desc wanted;
  RECORD_DESC(g, tn_stencil_desc, desc, &wanted);
  return RECORD(g, stencil, CALL_OPERANDS(x, weights),
                FIELDS(WINDOW_FIELDS(wanted.window), PER_AXIS("offset", wanted.offset),
                       INT_FIELD("reduction", wanted.reduction), INT_FIELD("edge", wanted.edge),
                       FLOAT_FIELD("constant", wanted.constant)));
}
