// Loop, Scan and SequenceMap.
#include "frontend/onnx/control.h"
#include "frontend/onnx/operators/terms.h"

#include <inttypes.h>
#include <string.h>

// So few trips fuse with their neighbours, and need no copies of the carried values.
#define MOST_UNROLLED 2

typedef struct loop_body {
  const program_block *block;
  size_t first_input, first_output; // of the carried values
  const ir_value *scanned;          // Scan's inputs, in the order of the trips along their first axis
  size_t scanned_count;
} loop_body;

// Exporters carry constants through a loop. Outside it, they stay constants.
static bool is_unchanged(const onnx_node *node, const loop_body *body, size_t index) {
  const program_slot *slots = node->binding->lowering->program->slots.items;
  slot_id id = body->block->outputs.items[body->first_output + index];
  while (slots[id].block == body->block && slots[id].producer && slots[id].producer->inputs.count == 1 &&
         strcmp(slots[id].producer->kind, "Identity") == 0)
    id = slots[id].producer->inputs.items[0];
  return id == body->block->inputs.items[body->first_input + index];
}

static const onnx_value *lower_numbered(onnx_node *node, const program_block *body, const onnx_value *inputs,
                                        ir_value number) {
  lowering *l = node->binding->lowering;
  onnx_trip_link trip = {number, l->trips};
  l->trips = &trip;
  const onnx_value *outputs = onnx_lower_body(node, body, inputs);
  l->trips = trip.outer;
  return outputs;
}

// Fills in the carried ones among `inputs`, and lowers the body.
static const onnx_value *lower_trip(const onnx_loop *loop, ir_value number, const onnx_value *carried,
                                    onnx_value *inputs, onnx_trip *trip) {
  onnx_node *node = loop->node;
  const loop_body *body = loop->context;
  for (size_t i = 0; i < loop->carried_count; i++)
    inputs[body->first_input + i] = is_unchanged(node, body, i) ? loop->initial[i] : carried[i];
  const onnx_value *outputs = lower_numbered(node, body->block, inputs, number);
  ir_value *rows = ARENA_NEW(node->graph->memory, ir_value, loop->row_count);
  *trip = (onnx_trip){outputs + body->first_output, rows};
  for (size_t i = 0, at = loop->carried_count; i < loop->row_count; i++, at++) {
    if (!onnx_wants_output(node, (int)at)) continue;
    if (trip->next[at].widened)
      onnx_unsupported(node, "a scan output has a type of less than 8 bits, or fp8");
    rows[i] = onnx_tensor_of(node, trip->next[at], "a scan output");
  }
  return outputs;
}

// A stack of no rows, in the shape that the body declares. An open size is 0, as in ONNX Runtime.
static ir_value declared_stack(onnx_node *node, size_t output) {
  const onnx_port *port = &onnx_find_attribute(node, "body")->value->graph->outputs[output];
  if (!port->type || port->shape.rank == TN_MAX_RANK)
    return onnx_unsupported(node, "it makes no trip, and its body does not declare the type of \"%s\"",
                            port->name);
  tn_shape shape = {.rank = port->shape.rank < 0 ? 1 : port->shape.rank + 1};
  for (int axis = 1; axis < shape.rank; axis++)
    shape.dims[axis] = port->shape.dims[axis - 1] < 0 ? 0 : port->shape.dims[axis - 1];
  return ir_full(node->graph, port->type, &shape, 0);
}

static onnx_loop_results run_body(const onnx_loop *loop) {
  onnx_node *node = loop->node;
  const loop_body *body = loop->context;
  onnx_loop_results results = onnx_run_loop(loop);
  onnx_value *finals = ARENA_NEW(node->graph->memory, onnx_value, loop->carried_count);
  for (size_t i = 0; i < loop->carried_count; i++)
    finals[i] = is_unchanged(node, body, i) ? loop->initial[i] : results.finals[i];
  results.finals = finals;
  for (size_t i = 0, at = loop->carried_count; i < loop->row_count; i++, at++)
    if (!results.stacks[i] && onnx_wants_output(node, (int)at))
      results.stacks[i] = declared_stack(node, body->first_output + at);
  return results;
}

// As in ONNX Runtime, the body's condition ends the loop even if the node has none for the first trip.
static onnx_trip loop_trip(const onnx_loop *loop, ir_value number, const onnx_value *carried) {
  onnx_node *node = loop->node;
  ir_graph *g = node->graph;
  const onnx_port *declared = onnx_find_attribute(node, "body")->value->graph->inputs;
  onnx_value *inputs = ARENA_NEW(g->memory, onnx_value, 2 + loop->carried_count);
  inputs[0].value = declared[0].shape.rank == 1 ? ir_unsqueeze(g, number, 0) : number;
  inputs[1].value = ir_full(g, TN_TYPE_BOOL, declared[1].shape.rank == 1 ? SHAPE(1) : SCALAR_SHAPE, 1);
  onnx_trip trip;
  const onnx_value *outputs = lower_trip(loop, number, carried, inputs, &trip);
  trip.again = onnx_scalar_of(node, outputs[0], TN_TYPE_BOOL, "the body's condition");
  return trip;
}

static ir_value optional_scalar(onnx_node *node, int index, tn_type type, const char *role) {
  return onnx_has_input(node, index) ? onnx_scalar_of(node, onnx_any_input(node, index), type, role)
                                     : IR_NONE;
}

static void lower_loop(onnx_node *node) {
  size_t carried = node->input_count > 2 ? (size_t)node->input_count - 2 : 0,
         outputs = (size_t)node->output_count;
  if (!onnx_require(node, outputs >= carried, "it carries %zu values, but has %zu outputs", carried, outputs))
    return;
  loop_body body = {onnx_body(node, "body", 2 + carried, 1 + outputs), 2, 1};
  onnx_loop loop = {node,
                    loop_trip,
                    &body,
                    .count = optional_scalar(node, 0, TN_TYPE_I64, "the trip count"),
                    .enter = optional_scalar(node, 1, TN_TYPE_BOOL, "the condition"),
                    .initial = onnx_any_inputs(node, 2),
                    .carried_count = carried,
                    .row_count = outputs - carried,
                    .most_unrolled = MOST_UNROLLED,
                    .may_pad = onnx_may_pad_from(node, (int)carried)};
  if (onnx_failed(node)) return;
  onnx_loop_results results = run_body(&loop);
  for (size_t i = 0; i < carried; i++) onnx_output_any(node, (int)i, results.finals[i]);
  for (size_t i = carried; i < outputs; i++)
    onnx_output_padded(node, (int)i, results.stacks[i - carried], results.padded_trips);
}

static onnx_trip scan_trip(const onnx_loop *loop, ir_value number, const onnx_value *carried) {
  ir_graph *g = loop->node->graph;
  const loop_body *body = loop->context;
  onnx_value *inputs = ARENA_NEW(g->memory, onnx_value, body->block->inputs.count);
  for (size_t i = 0; i < body->scanned_count; i++) {
    // A scan of no rows still lowers one trip, for its shapes.
    ir_value x = body->scanned[i], rows = ir_dim(g, x, 0) ? x : onnx_pad_axis(g, x, 0, 0, 1, 0);
    size_t at = loop->carried_count + i;
    inputs[at] = (onnx_value){ir_take(g, rows, number, 0), .widened = loop->initial[at].widened};
  }
  onnx_trip trip;
  lower_trip(loop, number, carried, inputs, &trip);
  return trip;
}

// `first` is the first input that the body takes. False on failure.
static bool read_scan(onnx_node *node, int first, loop_body *body, onnx_loop *loop) {
  int64_t given = node->input_count - first, scanned = onnx_size_attribute(node, "num_scan_inputs", 0, 1);
  if (!onnx_require(node, scanned <= given && given - scanned <= node->output_count,
                    "num_scan_inputs is %" PRId64 ", which does not fit its inputs and outputs", scanned))
    return false;
  size_t carried = (size_t)(given - scanned), outputs = (size_t)node->output_count;
  *body = (loop_body){onnx_body(node, "body", (size_t)given, outputs), .scanned_count = (size_t)scanned};
  *loop = (onnx_loop){node,
                      scan_trip,
                      body,
                      .initial = onnx_any_inputs(node, first),
                      .carried_count = carried,
                      .row_count = outputs - carried,
                      .most_unrolled = MOST_UNROLLED};
  return !onnx_failed(node);
}

// One entry of an attribute that has one for each of `count` inputs or outputs; 0 if it is absent.
static int64_t entry_of(onnx_node *node, const char *name, size_t index, size_t count) {
  onnx_int_list list = onnx_ints(node, name);
  bool fits = onnx_require(node, !list.count || list.count == count, "%s must have %zu entries", name, count);
  return fits && list.count ? list.items[index] : 0;
}

static ir_value in_direction(onnx_node *node, ir_value x, const char *name, size_t index, size_t count) {
  int64_t direction = entry_of(node, name, index, count);
  onnx_require(node, direction == 0 || direction == 1, "%s must hold only 0 and 1", name);
  return direction ? ir_flip(node->graph, x, 0) : x;
}

static onnx_loop_results run_scan(onnx_loop *loop, loop_body *body, const ir_value *scanned) {
  ir_graph *g = loop->node->graph;
  int64_t length = ir_dim(g, scanned[0], 0);
  for (size_t i = 1; i < body->scanned_count; i++)
    onnx_require(loop->node, ir_dim(g, scanned[i], 0) == length,
                 "its scan inputs have the lengths %" PRId64 " and %" PRId64, length,
                 ir_dim(g, scanned[i], 0));
  body->scanned = scanned;
  loop->count = ir_integer(g, TN_TYPE_I64, length);
  return run_body(loop);
}

static void lower_scan(onnx_node *node) {
  ir_graph *g = node->graph;
  loop_body body;
  onnx_loop loop;
  if (!read_scan(node, 0, &body, &loop)) return;
  ir_value *scanned = ARENA_NEW(g->memory, ir_value, body.scanned_count);
  for (size_t i = 0; i < body.scanned_count; i++) {
    ir_value x = onnx_input(node, (int)(loop.carried_count + i));
    int axis = ir_resolve_axis(g, entry_of(node, "scan_input_axes", i, body.scanned_count), ir_rank(g, x));
    scanned[i] =
        in_direction(node, ir_move_axis(g, x, axis, 0), "scan_input_directions", i, body.scanned_count);
  }
  onnx_loop_results results = run_scan(&loop, &body, scanned);
  for (size_t i = 0; i < loop.carried_count; i++) onnx_output_any(node, (int)i, results.finals[i]);
  for (size_t i = 0; i < loop.row_count; i++) {
    if (!results.stacks[i]) continue;
    ir_value y = in_direction(node, results.stacks[i], "scan_output_directions", i, loop.row_count);
    int axis = ir_resolve_axis(g, entry_of(node, "scan_output_axes", i, loop.row_count), ir_rank(g, y));
    onnx_output(node, (int)(loop.carried_count + i), ir_move_axis(g, y, 0, axis));
  }
}

// Fills in one part of each output, `stride` apart. Rows past `length` are zeros.
static void scan_batch_item(onnx_loop loop, loop_body *body, int64_t index, int64_t length, ir_value *parts,
                            size_t stride) {
  onnx_node *node = loop.node;
  ir_graph *g = node->graph;
  onnx_value *initial = ARENA_NEW(g->memory, onnx_value, loop.carried_count + body->scanned_count);
  ir_value *scanned = ARENA_NEW(g->memory, ir_value, body->scanned_count);
  for (size_t i = 0; i < loop.carried_count; i++)
    initial[i].value = item(g, onnx_input(node, 1 + (int)i), 0, index);
  for (size_t i = 0; i < body->scanned_count; i++) {
    ir_value x = item(g, onnx_input(node, 1 + (int)(loop.carried_count + i)), 0, index);
    scanned[i] = in_direction(node, ir_narrow(g, x, 0, 0, length), "directions", i, body->scanned_count);
  }
  loop.initial = initial;
  lowering *l = node->binding->lowering;
  onnx_trip_link place = {ir_integer(g, TN_TYPE_I64, index), l->trips};
  l->trips = &place;
  onnx_loop_results results = run_scan(&loop, body, scanned);
  l->trips = place.outer;
  int64_t longest = ir_dim(g, onnx_input(node, node->input_count - 1), 1);
  for (size_t i = 0; i < (size_t)node->output_count; i++) {
    if (!onnx_wants_output(node, (int)i)) continue;
    ir_value y = i < loop.carried_count
                     ? onnx_tensor_of(node, results.finals[i], "a state")
                     : onnx_pad_axis(g, results.stacks[i - loop.carried_count], 0, 0, longest - length, 0);
    parts[i * stride] = ir_unsqueeze(g, y, 0);
  }
}

// In opset 8, every input and output has a batch axis, and each item of the batch its own length.
static void lower_batched_scan(onnx_node *node) {
  ir_graph *g = node->graph;
  loop_body body;
  onnx_loop loop;
  if (!read_scan(node, 1, &body, &loop)) return;
  ir_value last = onnx_input(node, node->input_count - 1);
  int64_t batch = ir_dim(g, last, 0), longest = ir_dim(g, last, 1);
  for (int i = 1; i < node->input_count; i++) {
    ir_value x = onnx_input(node, i);
    bool is_state = (size_t)i <= loop.carried_count;
    onnx_require(node,
                 ir_rank(g, x) > !is_state && ir_dim(g, x, 0) == batch &&
                     (is_state || ir_dim(g, x, 1) == longest),
                 "its input %d does not have the batch size and length of the others", i);
  }
  onnx_require_shape(node, onnx_optional_input(node, 0), SHAPE(batch), "sequence_lens");
  onnx_int_list lengths = onnx_known_ints(node, 0);
  if (!batch) onnx_unsupported(node, "an empty batch is not supported");
  if (!onnx_require_unrollable(node, batch)) return;
  ir_value *parts = ARENA_NEW(g->memory, ir_value, batch * node->output_count);
  for (int64_t i = 0; i < batch; i++) {
    int64_t length = lengths.count ? lengths.items[i] : longest;
    if (!onnx_require(node, length >= 0 && length <= longest, "sequence_lens holds %" PRId64, length)) return;
    scan_batch_item(loop, &body, i, length, parts + i, (size_t)batch);
  }
  for (int i = 0; i < node->output_count; i++)
    if (onnx_wants_output(node, i)) onnx_output(node, i, ir_concat(g, parts + i * batch, (size_t)batch, 0));
}

// The elements may differ in shape, and don't depend on each other, so each has its own copy of the body.
static void lower_sequence_map(onnx_node *node) {
  ir_graph *g = node->graph;
  size_t inputs = (size_t)node->input_count, outputs = (size_t)node->output_count;
  size_t length = onnx_list_input(node, 0).count;
  const program_block *body = onnx_body(node, "body", inputs, outputs);
  const onnx_value *given = onnx_any_inputs(node, 0);
  for (size_t i = 0; i < inputs; i++)
    onnx_require(node, !given[i].list || given[i].list->count == length, "its sequences differ in length");
  ir_value *items = ARENA_NEW(g->memory, ir_value, outputs * length);
  onnx_value *arguments = ARENA_NEW(g->memory, onnx_value, inputs);
  for (size_t at = 0; at < length && !onnx_failed(node); at++) {
    for (size_t i = 0; i < inputs; i++)
      arguments[i] = given[i].list ? (onnx_value){given[i].list->items[at]} : given[i];
    const onnx_value *results =
        lower_numbered(node, body, arguments, ir_integer(g, TN_TYPE_I64, (int64_t)at));
    for (size_t i = 0; i < outputs; i++)
      items[i * length + at] = onnx_tensor_of(node, results[i], "the body's output");
  }
  for (size_t i = 0; i < outputs; i++)
    onnx_output_list(node, (int)i, (onnx_list){items + i * length, length});
}

static const onnx_operator operators[] = {
    {"Loop", lower_loop, 1, ONNX_ANY_COUNT, "body"},
    {"Scan", lower_batched_scan, 8, ONNX_ANY_COUNT, "body directions num_scan_inputs", .last_opset = 8},
    {"Scan", lower_scan, 9, ONNX_ANY_COUNT,
     "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions"},
    {"SequenceMap", lower_sequence_map, 17, ONNX_ANY_COUNT, "body"},
};
ONNX_DEFINE_FAMILY(loops, operators);
