// Turns a graph into steps.
#include "units/cpu/fast/builder.h"

#include <string.h>

// An elementwise kernel comes after the products, which would rather have a map in their own step.
static bool (*const matchers[])(fast_builder *b, ir_value v) = {
    fast_match_packed, fast_match_product, fast_match_map,  fast_match_view,
    fast_match_join,   fast_match_pool,    fast_match_rows, fast_match_attention,
};

// A reshape takes its turn with its operand.
static ir_scope scope_of(const ir_graph *g, ir_value v) { return ir_at(g, ir_skip_reshape(g, v))->scope; }

void fast_need(fast_builder *b, ir_value root, ir_value v) {
  fast_value *value = &b->values[v];
  value->is_shared |= value->is_needed && value->reader != root;
  value->is_needed = true;
  value->is_captured |= scope_of(b->graph, v) != scope_of(b->graph, root);
  value->reader = root;
  ARRAY_PUSH(&b->scratch, value->reads, b->values[root].turn);
}

bool fast_take(fast_builder *b, ir_value v, fast_emitter *emit) {
  const ir_node *node = ir_at(b->graph, v);
  for (int i = 0; i < node->operand_count; i++) fast_need(b, v, node->operands[i]);
  b->values[v].emit = emit;
  return true;
}

fast_buffer *fast_new_buffer(fast_builder *b, fast_space space, uint64_t bytes) {
  fast_buffer *buffer = ARENA_NEW(b->memory, fast_buffer, 1);
  *buffer = (fast_buffer){.space = space, .bytes = bytes, .first_step = SIZE_MAX};
  return buffer;
}

void fast_touch(fast_buffer *buffer, size_t step) {
  buffer = fast_home(buffer);
  if (step < buffer->first_step) buffer->first_step = step;
  if (step > buffer->last_step) buffer->last_step = step;
}

static uint64_t bytes_of(const ir_graph *g, ir_value v) {
  return (uint64_t)ir_elements(g, v) * tn_type_size(ir_type(g, v));
}

fast_view fast_dense_view(const ir_graph *g, ir_value v, fast_buffer *buffer) {
  return (fast_view){buffer, ir_type(g, v), *ir_shape(g, v), 0, cpu_dense_strides(ir_shape(g, v))};
}

fast_buffer *fast_weight(fast_builder *b, ir_value constant, hash128 key, uint64_t bytes) {
  fast_buffer *buffer = (fast_buffer *)hash_table_get(&b->weights, key);
  if (buffer) return buffer;
  buffer = fast_new_buffer(b, FAST_WEIGHT, bytes);
  hash_table_set(&b->weights, key, (uintptr_t)buffer);
  buffer->constant = constant;
  buffer->key = hash_string(key, "fast");
  b->program->weight_bytes += bytes;
  ARRAY_PUSH(b->memory, b->program->weights, buffer);
  return buffer;
}

// A broadcast is not written out, and elements that the graph holds are read where they lie.
static fast_view constant_view(fast_builder *b, ir_value v) {
  const ir_graph *g = b->graph;
  ir_value source =
      ir_at(g, v)->op == IR_BROADCAST && !b->values[v].is_captured ? ir_at(g, v)->operands[0] : v;
  cpu_strides strides = cpu_dense_strides(ir_shape(g, source));
  if (ir_at(g, source)->op == IR_RESHAPE) source = ir_at(g, source)->operands[0];
  fast_buffer *buffer = fast_weight(b, source, ir_at(g, source)->key, bytes_of(g, source));
  buffer->data = ir_at(g, source)->data;
  return (fast_view){buffer, ir_type(g, v), *ir_shape(g, v), 0, strides};
}

fast_view fast_view_of(fast_builder *b, ir_value v) {
  fast_order channels_last = fast_order_with_inner(4, 1);
  fast_unblock(b, v, &channels_last);
  if (!b->values[v].view.buffer) b->values[v].view = constant_view(b, v);
  return b->values[v].view;
}

fast_view fast_tensor_for(fast_builder *b, ir_value v, const fast_order *order) {
  fast_view view = fast_dense_view(b->graph, v, fast_new_buffer(b, FAST_HEAP, bytes_of(b->graph, v)));
  view.strides = fast_strides_in(&view.shape, order);
  return view;
}

fast_view fast_copy_of(fast_builder *b, ir_value v, const fast_order *order) {
  fast_view copy = fast_tensor_for(b, v, order);
  fast_add_copy(b, &b->values[v].view, &copy);
  return copy;
}

// Later readers take the copy too, unless a block may skip it, or the next value may be computed in place.
fast_view fast_view_in(fast_builder *b, ir_value v, const fast_order *order) {
  fast_unblock(b, v, order);
  fast_view view = fast_view_of(b, v);
  if (fast_is_dense_in(&view, order)) return view;
  view = fast_copy_of(b, v, order);
  if (!b->values[v].is_captured && (!b->program->places[v] || ir_at(b->graph, v)->op == IR_INPUT))
    b->values[v].view = view;
  return view;
}

fast_step *fast_add_step(fast_builder *b, const fast_kernel *kernel, const fast_view *in, int in_count,
                         const fast_view *out) {
  fast_program *program = b->program;
  fast_step step = {kernel,      kernel->name,         b->current,       b->pending,
                    .out = *out, .in_count = in_count, .depth = b->depth};
  step.in = arena_copy(b->memory, in, (size_t)in_count * sizeof *in);
  b->pending = (plan_values){0};
  for (int i = 0; i < in_count; i++)
    if (in[i].buffer) fast_touch(in[i].buffer, program->steps.count);
  if (out->buffer) fast_touch(out->buffer, program->steps.count);
  ARRAY_PUSH(b->memory, program->steps, step);
  return &program->steps.items[program->steps.count - 1];
}

void fast_add_scratch(fast_builder *b, fast_step *step, uint64_t bytes) {
  step->scratch = fast_new_buffer(b, FAST_HEAP, bytes);
  fast_touch(step->scratch, b->program->steps.count - 1);
}

static tn_status run_portable(const fast_step *step, const fast_call *call) {
  const ir_graph *g = call->program->graph;
  if (ir_at(g, step->root)->op == IR_SEED) {
    memcpy(call->out, &call->seed, sizeof call->seed);
    return TN_OK;
  }
  ir_folder portable = cpu_folder(call->program->options.threads);
  return portable.fold(portable.context, g, step->root, call->in, call->out);
}

void fast_emit_portable(fast_builder *b, ir_value v, void *match) {
  (void)match;
  static const fast_kernel kernel = {"portable", run_portable};
  const ir_node *node = ir_at(b->graph, v);
  fast_order dense = fast_row_major();
  fast_view in[IR_MAX_OPERANDS];
  for (int i = 0; i < node->operand_count; i++) in[i] = fast_view_in(b, node->operands[i], &dense);
  b->values[v].view = fast_tensor_for(b, v, &dense);
  fast_step *step = fast_add_step(b, &kernel, in, node->operand_count, &b->values[v].view);
  step->name = ir_node_name(node);
  step->overwritable = node->op == IR_MAP ? node->operand_count : node->op == IR_SCATTER;
}

static void emit_move(fast_builder *b, ir_value v, void *match) {
  (void)match;
  fast_settle(b, v, ir_at(b->graph, v)->operands[0]);
}

static void match_value(fast_builder *b, ir_value v) {
  const ir_node *node = ir_at(b->graph, v);
  bool has_place = b->program->places[v] && ir_elements(b->graph, v);
  if (node->is_constant || ir_needs_memory(node->op) || !(has_place || b->values[v].is_needed)) return;
  b->values[v].is_shared |= has_place;
  if (has_place && node->op == IR_MAP && node->scalar == IR_COPY) {
    fast_take(b, v, emit_move);
    return;
  }
  for (size_t i = 0; i < COUNT_OF(matchers); i++)
    if (matchers[i](b, v)) return;
  fast_take(b, v, fast_emit_portable);
}

// What a step computes besides its root is listed with it, for reports.
static void emit_value(fast_builder *b, ir_value v) {
  fast_value *value = &b->values[v];
  const fast_buffer *place = b->program->places[v];
  fast_order dense = fast_row_major();
  size_t steps = b->program->steps.count;
  if (place) fast_rescue(b, place, value->turn, scope_of(b->graph, v));
  value->emit(b, v, value->match);
  if (place) fast_settle(b, v, v);
  if (value->is_captured) value->view = fast_view_in(b, v, &dense);
  if (b->program->steps.count > steps)
    ARRAY_PUSH(b->memory, b->program->steps.items[b->program->steps.count - 1].values, v);
  else
    ARRAY_PUSH(b->memory, b->pending, v);
}

static void take_turn(fast_builder *b, fast_turn turn) {
  b->current = turn.marker ? turn.marker->root : turn.value;
  b->depth = b->graph->scopes.items[scope_of(b->graph, b->current)].depth;
  if (turn.marker) {
    fast_add_marker(b, turn.marker);
    return;
  }
  fast_value *value = &b->values[turn.value];
  fast_buffer *place = b->program->places[turn.value];
  if (value->emit)
    emit_value(b, turn.value);
  else if (place)
    value->view = fast_dense_view(b->graph, turn.value, place);
  fast_buffer *viewed = value->view.buffer;
  if (viewed && viewed->is_place) ARRAY_PUSH(b->memory, viewed->viewers, turn.value);
}

static tn_status build(void *context) {
  fast_builder *b = context;
  ir_graph *g = b->graph;
  ir_value count = (ir_value)g->nodes.count;
  const uint32_t *uses = ir_count_uses(g, &b->scratch);
  b->values = ARENA_NEW(&b->scratch, fast_value, count);
  b->scopes = ARENA_NEW(&b->scratch, fast_scope, g->scopes.count);
  b->program->marker_steps = ARENA_NEW(b->memory, size_t, b->program->plan->steps.count);
  for (ir_value v = 0; v < count; v++) b->values[v].uses = uses[v];
  b->prefers_blocks = fast_blocks_pay(g, uses);
  fast_find_places(b);
  TRY(fast_order_turns(b));
  for (size_t i = b->turns.count; i-- > 0;)
    if (!b->turns.items[i].marker) match_value(b, b->turns.items[i].value);
  TRY(g->status);
  for (size_t i = 0; i < b->turns.count; i++) take_turn(b, b->turns.items[i]);
  fast_program *program = b->program;
  for (size_t i = 0; i < b->pending.count && program->steps.count; i++)
    ARRAY_PUSH(b->memory, program->steps.items[program->steps.count - 1].values, b->pending.items[i]);
  return fast_pack_heap(program, &b->scratch);
}

tn_status fast_program_create(fast_program *program, const plan *p, const fast_options *options) {
  *program = (fast_program){.plan = p, .graph = p->graph, .options = *options};
  fast_builder b = {.program = program, .graph = p->graph, .memory = &program->memory};
  b.weights.memory = &b.scratch;
  tn_status status = arena_guard(build, &b);
  arena_free(&b.scratch);
  return status;
}
