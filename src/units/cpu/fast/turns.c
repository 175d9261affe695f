// The order in which values take their turns to add steps, and the markers of the blocks between them.
#include "ir/block_node.h"
#include "units/cpu/fast/builder.h"

// A reshape has no step in the plan, and follows its operand. `reshapes` lists them for each value.
static void add_turn(fast_builder *b, ir_value v, const plan_values *reshapes) {
  b->values[v].turn = b->turns.count;
  ARRAY_PUSH(&b->scratch, b->turns, (fast_turn){v});
  for (size_t i = 0; reshapes && i < reshapes[v].count; i++) add_turn(b, reshapes[v].items[i], NULL);
}

static void add_marker_turns(fast_builder *b, const plan_step *marker, const plan_values *reshapes) {
  const plan_block *block = marker->block;
  bool ends = marker->kind == PLAN_END_IF || marker->kind == PLAN_END_LOOP;
  if (ends || marker->kind == PLAN_ELSE)
    b->scopes[ir_at(b->graph, marker->root)->block->scopes[marker->kind == PLAN_END_IF]].end_turn =
        b->turns.count;
  ARRAY_PUSH(&b->scratch, b->turns, (fast_turn){.marker = marker});
  for (size_t i = 0; i < block->links.count && (ends || marker->kind == PLAN_LOOP); i++)
    add_turn(b, ends ? block->links.items[i].result : block->links.items[i].parameter, reshapes);
  if (ends && block->going) add_turn(b, block->going, reshapes);
}

static void follow_plan(fast_builder *b) {
  const plan *p = b->program->plan;
  const ir_graph *g = b->graph;
  plan_values *reshapes = ARENA_NEW(&b->scratch, plan_values, g->nodes.count);
  for (ir_value v = 1; v < g->nodes.count; v++)
    if (ir_at(g, v)->op == IR_RESHAPE && !p->tensor_of[v])
      ARRAY_PUSH(&b->scratch, reshapes[ir_skip_reshape(g, v)], v);
  for (ir_value v = 1; v < g->nodes.count; v++)
    if (ir_at(g, v)->op == IR_INPUT || ir_at(g, v)->op == IR_VARIABLE) add_turn(b, v, reshapes);
  for (const plan_step *step = p->steps.items; step && step < p->steps.items + p->steps.count; step++)
    if (step->block)
      add_marker_turns(b, step, reshapes);
    else
      add_turn(b, step->root, reshapes);
}

// Where nothing is skipped or overwritten, the graph's own order serves: it keeps a layer's steps together.
tn_status fast_order_turns(fast_builder *b) {
  const plan *p = b->program->plan;
  bool has_flow = ir_assigns_variables(b->graph);
  for (const plan_step *step = p->steps.items; step && step < p->steps.items + p->steps.count; step++) {
    if (step->kind == PLAN_CUSTOM)
      return fail(TN_ERROR_UNSUPPORTED, "the kernel \"%s\" has no fused form", plan_step_name(p, step));
    has_flow |= step->block != NULL;
  }
  if (has_flow) follow_plan(b);
  for (ir_value v = 1; v < b->graph->nodes.count && !has_flow; v++) add_turn(b, v, NULL);
  b->scopes[0].end_turn = b->turns.count;
  return TN_OK;
}

// Each trip needs what was written before the loop.
static void keep_through_loop(fast_program *program, size_t begin) {
  size_t end = program->steps.count - 1;
  for (const fast_step *step = program->steps.items + begin; step < program->steps.items + end; step++)
    for (int i = 0; i <= step->in_count; i++) {
      fast_buffer *buffer = i < step->in_count ? step->in[i].buffer : step->out.buffer;
      if (buffer && buffer->first_step < begin) fast_touch(buffer, end);
    }
}

// The second side of a branch starts from where the first did.
static void undo_rescues(fast_builder *b, size_t kept) {
  while (b->rescued.count > kept) {
    fast_rescued last = b->rescued.items[--b->rescued.count];
    last.value->view = last.view;
  }
}

// Its predicates are listed so that they stay alive. Either may be IR_NONE.
static void add_marker_step(fast_builder *b, const plan_step *marker, ir_value read, ir_value written) {
  static const fast_kernel kernel = {"marker"};
  fast_program *program = b->program;
  fast_view out = {program->places[written], TN_TYPE_U32, *SHAPE(0)};
  ARRAY_PUSH(b->memory, b->pending, marker->root);
  program->marker_steps[marker - program->plan->steps.items] = program->steps.count;
  fast_step *step = fast_add_step(b, &kernel, &b->values[read].view, read != IR_NONE, &out);
  step->name = plan_step_name(program->plan, marker);
}

void fast_add_marker(fast_builder *b, const plan_step *marker) {
  const plan_block *block = marker->block;
  const ir_node *node = ir_at(b->graph, marker->root);
  fast_scope *first = &b->scopes[node->block->scopes[0]], *body = first;
  if (marker->kind == PLAN_END_IF || marker->kind == PLAN_END_LOOP) {
    add_marker_step(b, marker, block->again, block->going);
    if (marker->kind == PLAN_END_LOOP) keep_through_loop(b->program, first->first_step);
    return;
  }
  for (size_t i = 0; i < block->links.count && marker->kind == PLAN_IF; i++)
    fast_rescue(b, b->program->places[block->links.items[i].result],
                b->scopes[node->block->scopes[1]].end_turn, node->scope);
  if (marker->kind == PLAN_ELSE) {
    undo_rescues(b, first->first_rescue);
    body = &b->scopes[node->block->scopes[1]];
  }
  add_marker_step(b, marker, marker->kind == PLAN_ELSE ? IR_NONE : block->enter, IR_NONE);
  body->first_step = b->program->steps.count;
  body->first_rescue = b->rescued.count;
}
