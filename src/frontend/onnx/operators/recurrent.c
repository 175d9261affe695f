// RNN, GRU and LSTM, as loops over time. The input's product with W is one matmul for all steps.
#include "frontend/onnx/control.h"
#include "frontend/onnx/operators/named_activation.h"
#include "frontend/onnx/operators/quantize.h"

// Unrolled steps copy no state, and fuse with their neighbours. But a loop of small steps runs in one shader,
// which soon beats three dispatches a step.
#define MOST_UNROLLED 64
#define MOST_UNROLLED_SMALL 16
#define SMALL_STEP_PRODUCTS 16384

enum { RNN, GRU, LSTM, QUANTIZED_LSTM };
enum { X, W, R, B, LENGTHS, INITIAL_H, INITIAL_C, PEEPHOLES, W_SCALE, W_ZERO, R_SCALE, R_ZERO };
enum { FORWARD, REVERSE, BIDIRECTIONAL };

// Each is [batch, hidden]. Only LSTM has a cell.
typedef struct state {
  ir_value hidden, cell;
} state;

// One direction of a layer.
typedef struct recurrence {
  onnx_node *node;
  int64_t size;             // of the hidden state
  onnx_quantized weights;   // [hidden, gates * hidden]; no scale unless they are quantised
  ir_value bias, peepholes; // of the recurrence; either may be IR_NONE
  onnx_activation functions[3];
  ir_value inputs;  // [time, batch, gates * hidden]: their products with W
  ir_value lengths; // int64 [batch, 1], or IR_NONE
  state initial;
  tn_type factor_type; // to which products round the hidden state
  bool reverse;
} recurrence;

static ir_value gate(const recurrence *r, ir_value gates, int index) {
  return gates ? ir_narrow(r->node->graph, gates, -1, index * r->size, r->size) : IR_NONE;
}

static ir_value activate(const recurrence *r, int function, ir_value x) {
  double clip = onnx_float(r->node, "clip", 0);
  if (onnx_has(r->node, "clip")) x = onnx_clamp(r->node->graph, x, -clip, clip);
  return onnx_activate(r->node->graph, &r->functions[function], x);
}

static ir_value project(onnx_node *node, ir_value x, onnx_quantized weights) {
  ir_graph *g = node->graph;
  if (!weights.scale) return ir_matmul(g, x, weights.values);
  return onnx_dequantize(g, onnx_quantized_matmul(node, onnx_quantize_dynamically(g, x), weights));
}

static ir_value as_factor(const recurrence *r, ir_value hidden) {
  ir_graph *g = r->node->graph;
  return ir_cast(g, ir_cast(g, hidden, r->factor_type), ir_type(g, hidden));
}

static ir_value recur(const recurrence *r, ir_value hidden) {
  return add_optional(r->node->graph, project(r->node, as_factor(r, hidden), r->weights), r->bias);
}

static state step_rnn(const recurrence *r, ir_value input, state last) {
  return (state){activate(r, 0, ir_add(r->node->graph, input, recur(r, last.hidden)))};
}

static state step_gru(const recurrence *r, ir_value input, state last) {
  ir_graph *g = r->node->graph;
  bool linear = onnx_flag(r->node, "linear_before_reset", false);
  ir_value weights = r->weights.values;
  ir_value hidden = as_factor(r, last.hidden), fed = linear ? recur(r, last.hidden) : IR_NONE, terms[3] = {0};
  // Where the gates don't meet in one step, each has a product whose step finishes it.
  for (int i = 0; i < (linear ? 3 : 2); i++)
    terms[i] = linear ? gate(r, fed, i)
                      : add_optional(g, ir_matmul(g, hidden, gate(r, weights, i)), gate(r, r->bias, i));
  ir_value update = activate(r, 0, ir_add(g, gate(r, input, 0), terms[0]));
  ir_value reset = activate(r, 0, ir_add(g, gate(r, input, 1), terms[1]));
  ir_value memory =
      linear ? ir_mul(g, reset, terms[2])
             : add_optional(g, ir_matmul(g, as_factor(r, ir_mul(g, reset, last.hidden)), gate(r, weights, 2)),
                            gate(r, r->bias, 2));
  ir_value candidate = activate(r, 1, ir_add(g, gate(r, input, 2), memory));
  ir_value fresh = ir_sub(g, ir_number_like(g, update, 1), update);
  return (state){ir_add(g, ir_mul(g, fresh, candidate), ir_mul(g, update, last.hidden))};
}

// The gates are in the order input, output, forget, cell; so are the first three's peepholes.
static ir_value lstm_gate(const recurrence *r, ir_value gates, int index, ir_value cell) {
  ir_graph *g = r->node->graph;
  ir_value peep = r->peepholes ? ir_mul(g, gate(r, r->peepholes, index), cell) : IR_NONE;
  return activate(r, 0, add_optional(g, gate(r, gates, index), peep));
}

static state step_lstm(const recurrence *r, ir_value input, state last) {
  ir_graph *g = r->node->graph;
  ir_value gates = ir_add(g, input, recur(r, last.hidden)), admit = lstm_gate(r, gates, 0, last.cell);
  ir_value keep = onnx_flag(r->node, "input_forget", false) ? ir_sub(g, ir_number_like(g, admit, 1), admit)
                                                            : lstm_gate(r, gates, 2, last.cell);
  ir_value cell = ir_add(g, ir_mul(g, keep, last.cell), ir_mul(g, admit, activate(r, 1, gate(r, gates, 3))));
  return (state){ir_mul(g, lstm_gate(r, gates, 1, cell), onnx_activate(g, &r->functions[2], cell)), cell};
}

static const struct cell_kind {
  state (*step)(const recurrence *r, ir_value input, state last);
  int gates, function_count;
  const char *functions[3];
} kinds[] = {
    [RNN] = {step_rnn, 1, 1, {"Tanh"}},
    [GRU] = {step_gru, 3, 2, {"Sigmoid", "Tanh"}},
    [LSTM] = {step_lstm, 4, 3, {"Sigmoid", "Tanh", "Tanh"}},
    [QUANTIZED_LSTM] = {step_lstm, 4, 3, {"Sigmoid", "Tanh", "Tanh"}},
};

// Each function that has parameters takes the next of activation_alpha and activation_beta.
static void read_functions(onnx_node *node, recurrence *directions, int direction_count) {
  const struct cell_kind *kind = &kinds[node->variant];
  onnx_string_list names = onnx_strings(node, "activations");
  onnx_float_list alphas = onnx_floats(node, "activation_alpha"),
                  betas = onnx_floats(node, "activation_beta");
  size_t wanted = (size_t)direction_count * (size_t)kind->function_count, alpha = 0, beta = 0;
  if (!onnx_require(node, !names.count || names.count >= wanted, "activations must name %zu functions",
                    wanted))
    return;
  for (size_t i = 0; i < wanted; i++) {
    size_t place = i % (size_t)kind->function_count;
    onnx_activation f = onnx_activation_named(node, names.count ? names.items[i] : kind->functions[place]);
    if (f.parameter_count > 0 && alpha < alphas.count) f.alpha = alphas.items[alpha++];
    if (f.parameter_count > 1 && beta < betas.count) f.beta = betas.items[beta++];
    directions[i / (size_t)kind->function_count].functions[place] = f;
  }
}

// With time first, whatever the layout.
static ir_value time_major(onnx_node *node, ir_value x) {
  return x && onnx_flag(node, "layout", false) ? ir_swap_axes(node->graph, x, 0, 1) : x;
}

// One direction's part of an input that may be left out. Gates and states are computed in fp32 at least.
static ir_value part_of(ir_graph *g, ir_value x, int direction) {
  return x ? onnx_widen_half(g, item(g, x, 0, direction)) : IR_NONE;
}

// [depth, gates * hidden]
static onnx_quantized weights_of(onnx_node *node, int index, int direction) {
  ir_graph *g = node->graph;
  ir_value values = part_of(g, onnx_input(node, index), direction);
  if (node->variant != QUANTIZED_LSTM) return (onnx_quantized){ir_swap_axes(g, values, 0, 1)};
  int scale = index == W ? W_SCALE : R_SCALE;
  return (onnx_quantized){values, part_of(g, onnx_input(node, scale), direction),
                          part_of(g, onnx_input(node, scale + 1), direction)};
}

static bool check_shapes(onnx_node *node, ir_value x, int64_t directions, int64_t size) {
  ir_graph *g = node->graph;
  int64_t batch = ir_dim(g, x, 1), depth = ir_dim(g, x, 2), width = kinds[node->variant].gates * size;
  bool transposed = node->variant == QUANTIZED_LSTM;
  onnx_require_rank(node, x, 3, "X");
  onnx_require_shape(node, onnx_input(node, W),
                     transposed ? SHAPE(directions, depth, width) : SHAPE(directions, width, depth), "W");
  onnx_require_shape(node, onnx_input(node, R),
                     transposed ? SHAPE(directions, size, width) : SHAPE(directions, width, size), "R");
  onnx_require_shape(node, onnx_optional_input(node, B), SHAPE(directions, 2 * width), "B");
  onnx_require_shape(node, onnx_optional_input(node, LENGTHS), SHAPE(batch), "sequence_lens");
  onnx_require_shape(node, onnx_optional_input(node, PEEPHOLES), SHAPE(directions, 3 * size), "P");
  for (int i = INITIAL_H; i <= INITIAL_C; i++)
    onnx_require_shape(node, time_major(node, onnx_optional_input(node, i)), SHAPE(directions, batch, size),
                       i == INITIAL_H ? "initial_h" : "initial_c");
  return !onnx_failed(node);
}

static ir_value initial_state(const recurrence *r, int index, int direction, ir_value x) {
  ir_graph *g = r->node->graph;
  ir_value given = part_of(g, time_major(r->node, onnx_optional_input(r->node, index)), direction);
  return given ? given : ir_full(g, ir_type(g, x), SHAPE(ir_dim(g, x, 1), r->size), 0);
}

// int64 [batch, 1], or IR_NONE.
static ir_value lengths_of(onnx_node *node, int64_t steps) {
  ir_graph *g = node->graph;
  if (!onnx_has_input(node, LENGTHS)) return IR_NONE;
  ir_value lengths = ir_cast(g, onnx_input(node, LENGTHS), TN_TYPE_I64);
  return ir_unsqueeze(g, ir_binary(g, IR_CHECK, lengths, within(g, lengths, 0, (double)steps)), 1);
}

// The step's inputs, and for each item of the batch whether it has that step, if the lengths differ.
static ir_value inputs_at(const recurrence *r, ir_value time, ir_value *live) {
  ir_graph *g = r->node->graph;
  if (!ir_at(g, time)->is_constant) {
    if (r->lengths) *live = ir_less(g, time, r->lengths);
    return ir_take(g, r->inputs, time, 0);
  }
  // A slice would put the step's number in its kernel. With the rows in memory, all steps share one.
  int64_t batch = ir_dim(g, r->inputs, 1), gates = kinds[r->node->variant].gates, each = batch * gates;
  ir_value rows =
      ir_reshape(g, ir_add(g, ir_iota(g, each), times(g, time, (double)each)), SHAPE(batch, gates));
  if (r->lengths) *live = ir_narrow(g, ir_less(g, rows, times(g, r->lengths, (double)each)), 1, 0, 1);
  ir_value table = ir_reshape(g, r->inputs, SHAPE(ir_dim(g, r->inputs, 0) * each, 1, r->size));
  return ir_reshape(g, ir_gather(g, table, ir_unsqueeze(g, rows, 2), 0), SHAPE(batch, gates * r->size));
}

static ir_value as_output(onnx_node *node, ir_value y) {
  return ir_cast(node->graph, y, ir_type(node->graph, onnx_input(node, X)));
}

// The directions that one loop takes.
typedef struct sweep {
  const recurrence *directions;
  size_t count;
} sweep;

// One tensor holds both parts, so that one step can write them.
static ir_value packed(ir_graph *g, state s) { return s.cell ? joined(g, s.hidden, s.cell, 1) : s.hidden; }

static state unpacked(const recurrence *r, ir_value both) {
  return r->node->variant >= LSTM ? (state){gate(r, both, 0), gate(r, both, 1)} : (state){both};
}

// Past its length, a sequence keeps its state.
static onnx_trip take_step(const onnx_loop *loop, ir_value number, const onnx_value *carried) {
  const sweep *s = loop->context;
  ir_graph *g = loop->node->graph;
  onnx_value *next = ARENA_NEW(g->memory, onnx_value, s->count);
  ir_value *rows = ARENA_NEW(g->memory, ir_value, s->count);
  for (size_t i = 0; i < s->count; i++) {
    const recurrence *r = &s->directions[i];
    ir_value time = r->reverse ? ir_sub(g, plus(g, loop->count, -1), number) : number, live = IR_NONE;
    state last = unpacked(r, carried[i].value);
    next[i].value = packed(g, kinds[r->node->variant].step(r, inputs_at(r, time, &live), last));
    if (live) next[i].value = ir_select(g, live, next[i].value, carried[i].value);
    if (onnx_wants_output(r->node, 0)) rows[i] = as_output(r->node, unpacked(r, next[i].value).hidden);
  }
  return (onnx_trip){next, rows};
}

// A state that its functions keep small may be an fp16 factor, which the matrix unit takes whole.
static bool has_bounded_state(const recurrence *r) {
  for (int i = 0; i < kinds[r->node->variant].function_count; i++)
    if (!r->functions[i].is_bounded) return false;
  return true;
}

static void read_direction(recurrence *r, ir_value x, int direction) {
  onnx_node *node = r->node;
  ir_graph *g = node->graph;
  int64_t width = kinds[node->variant].gates * r->size;
  ir_value biases = part_of(g, onnx_optional_input(node, B), direction);
  r->inputs = project(node, x, weights_of(node, W, direction));
  if (biases) {
    r->inputs = ir_add(g, r->inputs, ir_narrow(g, biases, 0, 0, width));
    r->bias = ir_narrow(g, biases, 0, width, width);
  }
  bool is_half = ir_type(g, onnx_input(node, X)) == TN_TYPE_F16;
  r->factor_type = is_half && has_bounded_state(r) ? TN_TYPE_F16 : ir_type(g, x);
  r->lengths = lengths_of(node, ir_dim(g, x, 0));
  r->weights = weights_of(node, R, direction);
  r->peepholes = part_of(g, onnx_optional_input(node, PEEPHOLES), direction);
  r->initial.hidden = initial_state(r, INITIAL_H, direction, x);
  if (node->variant >= LSTM) r->initial.cell = initial_state(r, INITIAL_C, direction, x);
}

// Past its length, a sequence gives zeros.
static ir_value within_lengths(const recurrence *r, ir_value y) {
  ir_graph *g = r->node->graph;
  if (!r->lengths) return y;
  return kept_or(g, ir_less(g, ir_along(g, ir_iota(g, ir_dim(g, y, 0)), 0, 3), r->lengths), y, 0);
}

// Gives each direction's Y [time, batch, hidden], Y_h and Y_c.
static void run_sweep(const sweep *s, ir_value x, int64_t most_unrolled, ir_value (*results)[3]) {
  onnx_node *node = s->directions->node;
  ir_graph *g = node->graph;
  int64_t steps = ir_dim(g, x, 0);
  onnx_value initial[2] = {0};
  for (size_t i = 0; i < s->count; i++) initial[i].value = packed(g, s->directions[i].initial);
  onnx_loop loop = {node,
                    take_step,
                    s,
                    ir_integer(g, TN_TYPE_I64, steps),
                    .initial = initial,
                    .carried_count = s->count,
                    .row_count = steps > 0 ? s->count : 0,
                    .most_unrolled = most_unrolled};
  onnx_loop_results ran = onnx_run_loop(&loop);
  for (size_t i = 0; i < s->count; i++) {
    const recurrence *r = &s->directions[i];
    if (!steps) results[i][0] = ir_full(g, ir_type(g, x), SHAPE(0, ir_dim(g, x, 1), r->size), 0);
    if (steps && ran.stacks[i])
      results[i][0] = within_lengths(r, r->reverse ? ir_flip(g, ran.stacks[i], 0) : ran.stacks[i]);
    state last = unpacked(r, ran.finals[i].value);
    results[i][1] = last.hidden;
    results[i][2] = last.cell;
    for (int k = 1; k < 3 && r->lengths && results[i][k]; k++)
      results[i][k] = kept_or(g, at_least(g, r->lengths, 1), results[i][k], 0);
  }
}

static void lower_recurrent(onnx_node *node) {
  ir_graph *g = node->graph;
  ir_value x = onnx_widen_half(g, time_major(node, onnx_input(node, X)));
  int way = onnx_choice(node, "direction", "forward reverse bidirectional"),
      count = way == BIDIRECTIONAL ? 2 : 1;
  int64_t size = onnx_size_attribute(
      node, "hidden_size", ir_dim(g, onnx_input(node, R), node->variant == QUANTIZED_LSTM ? 1 : 2), 1);
  recurrence directions[2] = {{node, size, .reverse = way == REVERSE}, {node, size, .reverse = true}};
  read_functions(node, directions, count);
  if (!check_shapes(node, x, count, size)) return;

  ir_value results[2][3] = {{0}};
  for (int i = 0; i < count; i++) read_direction(&directions[i], x, i);
  double products = (double)ir_dim(g, x, 1) * kinds[node->variant].gates * (double)size * (double)size;
  bool is_small = g->is_for_proof || products <= SMALL_STEP_PRODUCTS;
  // In one loop the directions share their barriers. A small one has none to share, as it is one shader.
  int together = is_small ? 1 : count;
  for (int i = 0; i < count; i += together)
    run_sweep(&(sweep){&directions[i], (size_t)together}, x, is_small ? MOST_UNROLLED_SMALL : MOST_UNROLLED,
              &results[i]);
  for (int i = 0; i < (node->variant >= LSTM ? 3 : 2); i++) {
    if (!onnx_wants_output(node, i)) continue;
    int axis = i == 0 ? 1 : 0;
    ir_value y = ir_unsqueeze(g, results[0][i], axis);
    if (count == 2) y = joined(g, y, ir_unsqueeze(g, results[1][i], axis), axis);
    y = as_output(node, y);
    onnx_output(node, i, onnx_flag(node, "layout", false) ? ir_move_axis(g, y, axis + 1, 0) : y);
  }
}

#define SHARED_ATTRIBUTES "activation_alpha activation_beta activations clip direction hidden_size"

static const onnx_operator operators[] = {
    {"GRU", lower_recurrent, 7, 6, SHARED_ATTRIBUTES " layout linear_before_reset", GRU},
    {"LSTM", lower_recurrent, 7, 8, SHARED_ATTRIBUTES " input_forget layout", LSTM},
    {"RNN", lower_recurrent, 7, 6, SHARED_ATTRIBUTES " layout", RNN},
    {"com.microsoft.DynamicQuantizeLSTM", lower_recurrent, 1, 12, SHARED_ATTRIBUTES " input_forget",
     QUANTIZED_LSTM},
};
ONNX_DEFINE_FAMILY(recurrent, operators);
