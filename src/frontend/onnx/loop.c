// Chooses between a block and unrolling, and builds the block.
#include "frontend/onnx/control.h"

// A loop of constants is unrolled up to this count, so that its results are constants too.
#define MOST_FOLDED_TRIPS 256

static bool known_count(ir_graph *g, ir_value count, int64_t *trips) {
  const void *data;
  if (!ir_is_uniform(g, count, &data)) return false;
  *trips = *(const int64_t *)data;
  return true;
}

static bool is_true(ir_graph *g, ir_value flag) {
  double number = 0;
  return !flag || (ir_uniform_number(g, flag, &number) && number != 0);
}

static bool reads_only_constants(const onnx_loop *loop) {
  ir_graph *g = loop->node->graph;
  slot_list reads = loop->node->binding->step->reads;
  for (size_t i = 0; i < reads.count; i++) {
    onnx_value read = onnx_read_slot(loop->node->binding->lowering, reads.items[i]);
    ir_values tensors = onnx_tensors_in(g, &read, 1);
    for (size_t at = 0; at < tensors.count; at++)
      if (!ir_at(g, tensors.items[at])->is_constant) return false;
  }
  return true;
}

static bool prefers_unrolling(const onnx_loop *loop) {
  ir_graph *g = loop->node->graph;
  double enter = 1;
  int64_t count = 0;
  if (ir_uniform_number(g, loop->enter, &enter) && enter == 0) return true;
  if (!known_count(g, loop->count, &count)) return false;
  if (count <= 0) return true;
  return is_true(g, loop->enter) &&
         (count <= loop->most_unrolled || (count <= MOST_FOLDED_TRIPS && reads_only_constants(loop)));
}

typedef struct block {
  onnx_loop_results results;
  ir_value trips;
  bool lacks_rows;     // some are wanted, and it does not keep them
  bool always_goes_on; // its body never ends it
} block;

typedef struct block_form {
  ir_value count, enter;
  bool keeps_rows;   // even if its number of trips is not known
  bool trusts_count; // the count is the number of trips, so no condition is needed
} block_form;

// Fails the graph if the body needs the host.
static block build_block(const onnx_loop *loop, block_form form) {
  ir_graph *g = loop->node->graph;
  ir_value first = (ir_value)g->nodes.count;
  ir_values initial = onnx_tensors_in(g, loop->initial, loop->carried_count), rows = {0};
  ir_value *carried = ARENA_NEW(g->memory, ir_value, initial.count);
  ir_value number =
      ir_begin_loop(g, &(ir_loop_head){form.count, form.enter, 0, initial.items, initial.count}, carried);
  block made = {0};
  if (g->status != TN_OK) return made;
  onnx_trip trip = loop->trip(loop, number, onnx_values_like(g, loop->initial, loop->carried_count, carried));
  onnx_check_constants(g, first);
  if (g->status == TN_OK && !onnx_values_agree(g, loop->initial, trip.next, loop->carried_count))
    onnx_unsupported(loop->node, "a carried value changes its shape");
  if (g->status != TN_OK) return made;
  made.always_goes_on = is_true(g, trip.again);
  form.keeps_rows |=
      made.always_goes_on && is_true(g, form.enter) && form.count && ir_at(g, form.count)->is_constant;
  for (size_t i = 0; i < loop->row_count; i++) {
    made.lacks_rows |= trip.rows[i] && !form.keeps_rows;
    if (trip.rows[i] && form.keeps_rows) ARRAY_PUSH(g->memory, rows, trip.rows[i]);
  }
  ir_loop_tail tail = {form.trusts_count || made.always_goes_on ? IR_NONE : trip.again,
                       onnx_tensors_in(g, trip.next, loop->carried_count).items, rows.items, rows.count};
  ir_loop_results ended = ir_end_loop(g, &tail);
  if (g->status != TN_OK) return made;
  made.trips = ended.trips;
  made.results.finals = onnx_values_like(g, loop->initial, loop->carried_count, ended.finals);
  made.results.stacks = ARENA_NEW(g->memory, ir_value, loop->row_count);
  for (size_t i = 0, kept = 0; i < loop->row_count && form.keeps_rows; i++)
    if (trip.rows[i]) made.results.stacks[i] = ended.stacks[kept++];
  return made;
}

// A count that is an input of the model costs no wait, which the block's own would.
static int64_t ask_trips(const onnx_loop *loop, const block *tried) {
  ir_graph *g = loop->node->graph;
  bool by_count = tried->always_goes_on && loop->count;
  const bool *enter = by_count && loop->enter ? ir_known_data(g, loop->enter) : NULL;
  if (enter && !*enter) return 0;
  const int64_t *trips = ir_known_data(g, by_count ? loop->count : tried->trips);
  return trips ? *trips : 0;
}

// The stacks' length is part of their shape. Where only a run can tell it, a block without them finds it, and
// another then fills them.
static onnx_loop_results build_with_rows(const onnx_loop *loop, const block *tried, ir_value bound) {
  ir_graph *g = loop->node->graph;
  int64_t trips = tried->always_goes_on ? -1 : onnx_foresee_trips(loop);
  if (trips < 0 && loop->may_pad && bound && ir_at(g, bound)->is_constant) {
    block padded = build_block(loop, (block_form){bound, loop->enter, .keeps_rows = true});
    padded.results.padded_trips = padded.trips;
    return padded.results;
  }
  if (trips < 0) trips = ask_trips(loop, tried);
  onnx_loop counted = *loop;
  counted.count = ir_integer(g, TN_TYPE_I64, trips);
  counted.enter = IR_NONE;
  if (trips <= 1) return onnx_unroll(&counted);
  return build_block(loop, (block_form){counted.count, .keeps_rows = true, .trusts_count = true}).results;
}

onnx_loop_results onnx_run_loop(const onnx_loop *loop) {
  ir_graph *g = loop->node->graph;
  if (g->status != TN_OK || prefers_unrolling(loop)) return onnx_unroll(loop);
  // Exporters write a while loop as one with the largest count.
  int64_t most = 0;
  ir_value count = known_count(g, loop->count, &most) && most >= IR_MAX_TRIPS ? IR_NONE : loop->count;
  ir_mark mark = ir_set_mark(g);
  block tried = build_block(loop, (block_form){count, loop->enter});
  if (g->status != TN_OK) {
    ir_rewind(g, mark);
    return onnx_unroll(loop);
  }
  onnx_loop_results results = tried.lacks_rows ? build_with_rows(loop, &tried, count) : tried.results;
  return g->status == TN_OK ? results : tried.results;
}
