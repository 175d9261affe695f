// A loop as its trips in a row, each with its own shapes.
//
// Where data ends it, the host must say when. Each stage of a run is a wait, and is lowered from the start,
// so asking after every trip would cost the square of the trips. Instead one question looks ahead by as many
// trips as have been made, each inside a branch that skips it once the loop has ended.
#include "frontend/onnx/control.h"

#include "base/number.h"
#include "frontend/onnx/operators/terms.h"

#define LEAST_LOOK_AHEAD 4
#define MOST_FORESEEN_TRIPS 4096
// Looking ahead stops where the carried values have grown by this factor, since the room is needed either
// way.
#define MOST_GROWTH 4
#define SMALL_ELEMENTS 65536

typedef struct walk {
  const onnx_loop *loop;
  ir_graph *graph;
  int64_t made, count;
  const onnx_value *carried;
  ir_value go; // before the next trip
} walk;

static walk begin_walk(const onnx_loop *loop, const int64_t *count) {
  ir_graph *g = loop->node->graph;
  return (walk){loop,
                g,
                0,
                count ? *count : INT64_MAX,
                loop->initial,
                loop->enter ? loop->enter : ir_number(g, TN_TYPE_BOOL, 1)};
}

static const ir_value *advance(walk *w) {
  ir_graph *g = w->graph;
  onnx_trip trip = w->loop->trip(w->loop, ir_integer(g, TN_TYPE_I64, w->made++), w->carried);
  w->carried = trip.next;
  w->go = trip.again ? trip.again : ir_number(g, TN_TYPE_BOOL, 1);
  return trip.rows;
}

int64_t onnx_foresee_trips(const onnx_loop *loop) {
  ir_graph *g = loop->node->graph;
  const void *count = NULL;
  if (loop->count && !ir_is_uniform(g, loop->count, &count)) return -1;
  ir_mark mark = ir_set_mark(g);
  walk w = begin_walk(loop, count);
  for (double go = 0; w.made <= MOST_FORESEEN_TRIPS && g->status == TN_OK; advance(&w)) {
    if (w.made >= w.count) return w.made;
    if (!ir_uniform_number(g, w.go, &go)) break;
    if (go == 0) return w.made;
  }
  ir_rewind(g, mark);
  return -1;
}

static double carried_elements(const walk *w) {
  ir_values tensors = onnx_tensors_in(w->graph, w->carried, w->loop->carried_count);
  double total = 0;
  for (size_t i = 0; i < tensors.count; i++) total += (double)ir_elements(w->graph, tensors.items[i]);
  return total;
}

// A trip that is made only if `go` holds, and else gives zeros. What it does not compute stays as it is.
static void advance_if_going(walk *w) {
  ir_graph *g = w->graph;
  ir_value first = (ir_value)g->nodes.count;
  ir_values before = onnx_tensors_in(g, w->carried, w->loop->carried_count), made = {0}, zeros = {0};
  ir_begin_if(g, w->go);
  advance(w);
  onnx_check_constants(g, first);
  if (g->status != TN_OK) return;
  ir_values tensors = onnx_tensors_in(g, w->carried, w->loop->carried_count);
  bool *passes = ARENA_NEW(g->memory, bool, tensors.count);
  for (size_t i = 0; i < tensors.count; i++) {
    ir_value v = tensors.items[i];
    passes[i] = ir_at(g, v)->is_constant || (i < before.count && v == before.items[i]);
    if (!passes[i]) ARRAY_PUSH(g->memory, made, v);
  }
  ARRAY_PUSH(g->memory, made, w->go);
  ir_begin_else(g, made.items, made.count);
  for (size_t i = 0; i < made.count; i++) {
    ir_value zero = ir_full(g, ir_type(g, made.items[i]), ir_shape(g, made.items[i]), 0);
    ARRAY_PUSH(g->memory, zeros, zero);
  }
  ir_value *results = ARENA_NEW(g->memory, ir_value, made.count);
  ir_end_if(g, zeros.items, zeros.count, results);
  for (size_t i = 0; i < tensors.count; i++)
    if (!passes[i]) tensors.items[i] = *results++;
  w->go = *results;
  w->carried = onnx_values_like(g, w->carried, w->loop->carried_count, tensors.items);
}

// How many more trips are certain. Sets `ends` if there are no others.
static int64_t look_ahead(walk w, bool *ends) {
  ir_graph *g = w.graph;
  ir_value first = w.go, total = ir_cast(g, w.go, TN_TYPE_I32);
  // Before the first trip, the condition may be an input, which costs no wait.
  int64_t asked = 1, most = w.made ? min_i64(max_i64(w.made, LEAST_LOOK_AHEAD), w.count - w.made) : 1;
  double room = MOST_GROWTH * carried_elements(&w) + SMALL_ELEMENTS;
  for (; asked < most && g->status == TN_OK && carried_elements(&w) <= room; asked++) {
    ir_mark mark = ir_set_mark(g);
    advance_if_going(&w);
    if (g->status != TN_OK) {
      ir_rewind(g, mark);
      break;
    }
    total = ir_add(g, total, ir_cast(g, w.go, TN_TYPE_I32));
  }
  const void *answer = ir_known_data(g, asked == 1 ? first : total);
  int64_t certain = !answer ? 0 : asked == 1 ? *(const bool *)answer : *(const int32_t *)answer;
  *ends = certain < asked;
  return certain;
}

// A trip that is never made gives the rows' types and shapes, if it can be lowered.
static void stack_no_rows(const onnx_loop *loop, ir_value *stacks) {
  ir_graph *g = loop->node->graph;
  ir_mark mark = ir_set_mark(g);
  // Inside a branch, it asks the host nothing about what it computes.
  ir_begin_if(g, ir_isolate(g, ir_number(g, TN_TYPE_BOOL, 1)));
  onnx_trip trip = loop->trip(loop, ir_integer(g, TN_TYPE_I64, 0), loop->initial);
  bool is_lowered = g->status == TN_OK;
  if (!ir_rewind(g, mark) || !is_lowered) return;
  for (size_t i = 0; i < loop->row_count; i++) {
    if (!trip.rows[i]) continue;
    ir_value row = ir_full(g, ir_type(g, trip.rows[i]), ir_shape(g, trip.rows[i]), 0);
    stacks[i] = ir_narrow(g, ir_unsqueeze(g, row, 0), 0, 0, 0);
  }
}

static void hold_trips_so_far(const walk *w, const ir_values *rows) {
  ir_hold(w->graph, w->go);
  for (size_t i = 0; i < w->loop->carried_count; i++) onnx_hold(w->graph, w->carried[i]);
  for (size_t i = 0; i < w->loop->row_count; i++)
    for (size_t at = 0; at < rows[i].count; at++) ir_hold(w->graph, rows[i].items[at]);
}

onnx_loop_results onnx_unroll(const onnx_loop *loop) {
  ir_graph *g = loop->node->graph;
  walk w = begin_walk(loop, loop->count ? ir_known_data(g, loop->count) : NULL);
  ir_values *rows = ARENA_NEW(g->memory, ir_values, loop->row_count);
  bool ends = false;
  for (int64_t certain = 0; w.made < w.count && g->status == TN_OK; certain--) {
    double go = 0;
    if (!certain && !ends) certain = ir_uniform_number(g, w.go, &go) ? go != 0 : look_ahead(w, &ends);
    if (!certain || !onnx_require_unrollable(loop->node, w.made + 1)) break;
    const ir_value *made = advance(&w);
    for (size_t i = 0; i < loop->row_count && g->status == TN_OK; i++) {
      ir_value row = made[i] ? ir_unsqueeze(g, made[i], 0) : IR_NONE;
      if (row) ARRAY_PUSH(g->memory, rows[i], row);
    }
  }
  if (g->question) hold_trips_so_far(&w, rows);
  ir_value *stacks = ARENA_NEW(g->memory, ir_value, loop->row_count);
  if (g->status != TN_OK) return (onnx_loop_results){loop->initial, stacks};
  if (!w.made && loop->row_count) stack_no_rows(loop, stacks);
  for (size_t i = 0; i < loop->row_count; i++)
    if (rows[i].count) stacks[i] = ir_concat(g, rows[i].items, rows[i].count, 0);
  return (onnx_loop_results){w.carried, stacks};
}
