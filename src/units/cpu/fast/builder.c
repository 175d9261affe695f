// Turns a graph into steps.
#include "units/cpu/fast/builder.h"

#include <string.h>

// An elementwise kernel comes after the products, which would rather have a map in their own step.
static bool (*const matchers[])(fast_builder *b, ir_value v) = {
    fast_match_product, fast_match_map,  fast_match_view,      fast_match_join,
    fast_match_pool,    fast_match_rows, fast_match_attention,
};

bool fast_takes(const ir_graph *g) {
  for (ir_value v = 1; v < g->nodes.count; v++)
    if (ir_at(g, v)->op >= IR_VARIABLE && ir_at(g, v)->op <= IR_RESULT) return false;
  return true;
}

void fast_need(fast_builder *b, ir_value root, ir_value v) {
  fast_value *value = &b->values[v];
  value->is_shared |= value->is_needed && value->reader != root;
  value->is_needed = true;
  value->reader = root;
}

bool fast_take(fast_builder *b, ir_value v, fast_emitter *emit) {
  const ir_node *node = ir_at(b->graph, v);
  for (int i = 0; i < node->operand_count; i++) fast_need(b, v, node->operands[i]);
  b->values[v].emit = emit;
  return true;
}

static fast_buffer *new_buffer(fast_builder *b, fast_space space, uint64_t bytes) {
  fast_buffer *buffer = ARENA_NEW(b->memory, fast_buffer, 1);
  *buffer = (fast_buffer){.space = space, .bytes = bytes};
  return buffer;
}

static uint64_t bytes_of(const ir_graph *g, ir_value v) {
  return (uint64_t)ir_elements(g, v) * tn_type_size(ir_type(g, v));
}

static fast_view dense_view(const ir_graph *g, ir_value v, fast_buffer *buffer) {
  return (fast_view){buffer, ir_type(g, v), *ir_shape(g, v), 0, cpu_dense_strides(ir_shape(g, v))};
}

fast_buffer *fast_weight(fast_builder *b, ir_value constant, hash128 key, uint64_t bytes) {
  fast_buffer *buffer = (fast_buffer *)hash_table_get(&b->weights, key);
  if (buffer) return buffer;
  buffer = new_buffer(b, FAST_WEIGHT, bytes);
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
  ir_value source = ir_at(g, v)->op == IR_BROADCAST ? ir_at(g, v)->operands[0] : v;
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
  fast_view view = dense_view(b->graph, v, new_buffer(b, FAST_HEAP, bytes_of(b->graph, v)));
  view.buffer->first_step = b->program->steps.count;
  view.strides = fast_strides_in(&view.shape, order);
  return view;
}

fast_view fast_view_in(fast_builder *b, ir_value v, const fast_order *order) {
  fast_unblock(b, v, order);
  fast_view view = fast_view_of(b, v);
  if (fast_is_dense_in(&view, order)) return view;
  b->values[v].view = fast_tensor_for(b, v, order);
  fast_add_copy(b, &view, &b->values[v].view);
  return b->values[v].view;
}

fast_step *fast_add_step(fast_builder *b, const fast_kernel *kernel, const fast_view *in, int in_count,
                         const fast_view *out) {
  fast_program *program = b->program;
  fast_step step = {kernel, kernel->name, b->current, b->pending, .out = *out, .in_count = in_count};
  step.in = arena_copy(b->memory, in, (size_t)in_count * sizeof *in);
  b->pending = (plan_values){0};
  for (int i = 0; i < in_count; i++)
    if (in[i].buffer) in[i].buffer->last_step = program->steps.count;
  out->buffer->last_step = program->steps.count;
  ARRAY_PUSH(b->memory, program->steps, step);
  return &program->steps.items[program->steps.count - 1];
}

void fast_add_scratch(fast_builder *b, fast_step *step, uint64_t bytes) {
  step->scratch = new_buffer(b, FAST_HEAP, bytes);
  step->scratch->first_step = step->scratch->last_step = b->program->steps.count - 1;
}

static tn_status run_portable(const fast_step *step, const fast_call *call) {
  const ir_graph *g = call->program->graph;
  if (ir_at(g, step->root)->op == IR_SEED) {
    memcpy(call->out, &call->seed, sizeof call->seed);
    return TN_OK;
  }
  ir_evaluator portable = cpu_evaluator(call->program->options.threads);
  return portable.evaluate(portable.context, g, step->root, call->in, call->out);
}

void fast_emit_portable(fast_builder *b, ir_value v, void *match) {
  (void)match;
  static const fast_kernel kernel = {"portable", run_portable};
  const ir_node *node = ir_at(b->graph, v);
  fast_order dense = fast_row_major();
  fast_view in[IR_MAX_OPERANDS];
  for (int i = 0; i < node->operand_count; i++) in[i] = fast_view_in(b, node->operands[i], &dense);
  b->values[v].view = fast_tensor_for(b, v, &dense);
  fast_add_step(b, &kernel, in, node->operand_count, &b->values[v].view)->name = ir_node_name(node);
}

// A tensor that already lies as the output must is written there in the first place.
static void emit_output(fast_builder *b, ir_value v, void *match) {
  (void)match;
  fast_order dense = fast_row_major();
  fast_unblock(b, ir_at(b->graph, v)->operands[0], &dense);
  fast_view source = fast_view_of(b, ir_at(b->graph, v)->operands[0]), *output = &b->values[v].view;
  if (source.buffer->space == FAST_HEAP && source.buffer->bytes == output->buffer->bytes &&
      fast_is_dense_in(&source, &dense))
    *source.buffer = *output->buffer;
  else
    fast_add_copy(b, &source, output);
}

static void bind_ports(fast_builder *b) {
  const ir_graph *g = b->graph;
  for (size_t i = 0; i < g->inputs.count + g->outputs.count; i++) {
    bool is_input = i < g->inputs.count;
    size_t binding = is_input ? i : i - g->inputs.count;
    ir_value v = (is_input ? g->inputs.items : g->outputs.items)[binding].value;
    b->values[v].view = dense_view(g, v, new_buffer(b, is_input ? FAST_INPUT : FAST_OUTPUT, bytes_of(g, v)));
    b->values[v].view.buffer->binding = (uint32_t)binding;
    if (!is_input && ir_elements(g, v)) fast_take(b, v, emit_output);
  }
}

static void match_value(fast_builder *b, ir_value v) {
  for (size_t i = 0; i < COUNT_OF(matchers); i++)
    if (matchers[i](b, v)) return;
  fast_take(b, v, fast_emit_portable);
}

// What a step computes besides its root is listed with it, for reports.
static void emit_value(fast_builder *b, ir_value v) {
  size_t steps = b->program->steps.count;
  b->current = v;
  b->values[v].emit(b, v, b->values[v].match);
  if (b->program->steps.count > steps)
    ARRAY_PUSH(b->memory, b->program->steps.items[b->program->steps.count - 1].values, v);
  else
    ARRAY_PUSH(b->memory, b->pending, v);
}

static tn_status build(void *context) {
  fast_builder *b = context;
  ir_graph *g = b->graph;
  ir_value count = (ir_value)g->nodes.count;
  const uint32_t *uses = ir_count_uses(g, &b->scratch);
  b->values = ARENA_NEW(&b->scratch, fast_value, count);
  for (ir_value v = 0; v < count; v++) b->values[v].uses = uses[v];
  b->prefers_blocks = fast_blocks_pay(g, uses);
  bind_ports(b);
  for (ir_value v = count - 1; v > IR_NONE; v--)
    if (b->values[v].is_needed && !ir_at(g, v)->is_constant && ir_at(g, v)->op != IR_INPUT) match_value(b, v);
  TRY(g->status);
  for (ir_value v = 1; v < count; v++)
    if (b->values[v].emit) emit_value(b, v);
  fast_program *program = b->program;
  for (size_t i = 0; i < b->pending.count && program->steps.count; i++)
    ARRAY_PUSH(b->memory, program->steps.items[program->steps.count - 1].values, b->pending.items[i]);
  return fast_pack_heap(program, &b->scratch);
}

tn_status fast_program_create(fast_program *program, ir_graph *g, const fast_options *options) {
  *program = (fast_program){.graph = g, .options = *options};
  fast_builder b = {.program = program, .graph = g, .memory = &program->memory};
  b.weights.memory = &b.scratch;
  tn_status status = arena_guard(build, &b);
  arena_free(&b.scratch);
  return status;
}
