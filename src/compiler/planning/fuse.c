// Decides which values are in memory, and makes a step for each that must be computed.
#include "base/type.h"
#include "compiler/planning/fusion.h"
#include "ir/constant.h"
#include "plan/traits.h"

// A shader can make these constants itself.
static bool is_generated(const ir_graph *g, ir_value v) {
  return ir_elements(g, v) == 1 || ir_at(g, v)->op == IR_BROADCAST || ir_at(g, v)->op == IR_IOTA;
}

static void pin(fusion *f, ir_value v) {
  if (v != IR_NONE) f->values[v].needed = f->values[v].stored = f->values[v].is_pinned = true;
}

static void pin_move(fusion *f, ir_value move) {
  pin(f, move);
  pin(f, source_of_move(f->graph, move));
}

static void pin_block(fusion *f, const plan_step *step) {
  const plan_block *block = step->block;
  pin(f, step->root);
  pin(f, block->enter);
  pin(f, block->again);
  pin(f, block->going);
  for (size_t i = 0; i < block->operands.count; i++) pin(f, block->operands.items[i]);
  for (size_t i = 0; i < block->results.count; i++) pin(f, block->results.items[i]);
  for (size_t i = 0; i < block->links.count; i++) {
    const plan_link *link = &block->links.items[i];
    (step->kind == PLAN_IF ? pin_move : pin)(f, link->first);
    pin_move(f, link->second);
    pin(f, link->parameter);
    pin(f, link->result);
  }
}

static void find_needed(compilation *c, fusion *f) {
  ir_graph *g = c->graph;
  for (size_t i = 0; i < g->inputs.count; i++) f->values[g->inputs.items[i].value].stored = true;
  for (size_t i = 0; i < g->outputs.count; i++) {
    ir_value v = g->outputs.items[i].value;
    f->values[v] =
        (fusion_value){.needed = ir_elements(g, v) > 0, .is_output = true, .is_pinned = true, .stored = true};
  }
  for (size_t i = 0; i < c->blocks.count; i++) pin_block(f, &c->blocks.items[i]);
  for (size_t i = 0; i < g->variables.count; i++) {
    if (!ir_is_assigned(g->variables.items[i])) continue;
    pin(f, g->variables.items[i].source);
    pin_move(f, g->variables.items[i].value);
  }
  for (ir_value v = (ir_value)g->nodes.count - 1; v > IR_NONE; v--) {
    const ir_node *node = ir_at(g, v);
    fusion_value *value = &f->values[v];
    if (!value->needed) continue;
    if (node->is_constant) {
      value->stored |= !c->on_device || !is_generated(g, v);
      if (value->stored) continue;
      if (ir_elements(g, v) == 1) {
        ir_constant_data(g, v); // the generator reads it from the node
        continue;
      }
    } else if (ir_needs_memory(node->op)) {
      value->stored = true;
    } else if (!c->on_device) {
      value->stored |= node->op != IR_RESHAPE;
      value->anchor = ir_is_anchor(node->op) ? v : IR_NONE;
    }
    for (int i = 0; i < node->operand_count; i++) f->values[node->operands[i]].needed = true;
  }
}

static void find_users(fusion *f) {
  for (ir_value v = 1; v < f->graph->nodes.count; v++) {
    const ir_node *node = ir_at(f->graph, v);
    if (!f->values[v].needed || node->is_constant) continue;
    for (int i = 0; i < node->operand_count; i++)
      ARRAY_PUSH(f->scratch, f->values[node->operands[i]].users, v);
  }
}

// What a block hands on stays wide, since its rounding would build up from trip to trip.
static tn_type stored_type(const fusion *f, ir_value v, plan_space space) {
  const compilation *c = f->compilation;
  tn_type type = ir_type(c->graph, v);
  if (!c->on_device || space == PLAN_INPUT || space == PLAN_OUTPUT || space == PLAN_VARIABLE) return type;
  if (space == PLAN_WEIGHT && value_is_bytes(c->graph, v)) return TN_TYPE_I8;
  bool stays_wide = f->values[v].is_pinned || (f->values[v].is_fenced && type != TN_TYPE_F16);
  if (c->is_half[v] && !stays_wide && c->options->target.gpu_types >> TN_TYPE_F16 & 1) return TN_TYPE_F16;
  return space == PLAN_HEAP ? type_unhalved(type) : type;
}

static void add_tensor(const fusion *f, ir_value v, plan_space space, size_t binding) {
  const compilation *c = f->compilation;
  plan_tensor *tensor = ARENA_NEW(c->graph->memory, plan_tensor, 1);
  *tensor = (plan_tensor){
      .value = v, .space = space, .type = stored_type(f, v, space), .binding = (uint32_t)binding};
  c->plan->tensor_of[v] = tensor;
  ARRAY_PUSH(c->graph->memory, c->plan->tensors, tensor);
}

static void add_step(compilation *c, ir_value root, const fusion_value *value) {
  plan *p = c->plan;
  plan_step step = {.anchor = value->anchor, .root = root, .gates = value->gates};
  plan_values values = plan_step_values(p, &step, &c->scratch);
  for (size_t i = 0; i < values.count; i++) {
    const ir_node *node = ir_at(p->graph, values.items[i]);
    for (int j = 0; j < node->operand_count && !plan_is_literal(p, values.items[i]); j++) {
      ir_value operand = node->operands[j];
      bool known = !p->tensor_of[operand];
      for (int k = 0; k < step.read_count; k++) known |= step.reads[k] == operand;
      // One too many is left out here, and the verifier then refuses the plan.
      if (!known && step.read_count < PLAN_MAX_READS) step.reads[step.read_count++] = operand;
    }
  }
  ARRAY_PUSH(c->graph->memory, p->steps, step);
}

static void add_block_step(compilation *c, const plan_step *step) {
  plan_tensor *nothing = c->plan->tensor_of[step->root] = ARENA_NEW(c->graph->memory, plan_tensor, 1);
  *nothing = (plan_tensor){.value = step->root, .space = PLAN_HEAP, .type = TN_TYPE_U32};
  ARRAY_PUSH(c->graph->memory, c->plan->steps, *step);
}

tn_status pass_fuse(compilation *c) {
  ir_graph *g = c->graph;
  fusion f = {c, g, &c->scratch, ARENA_NEW(&c->scratch, fusion_value, g->nodes.count)};
  find_needed(c, &f);
  TRY(g->status);
  if (c->on_device) {
    find_users(&f);
    fuse_fences(&f);
    fuse_into_products(&f);
    fuse_stores(&f);
    fuse_into_attention(&f);
    fuse_loads(&f);
    TRY(fuse_bools(&f));
  }

  c->plan->tensor_of = ARENA_NEW(g->memory, plan_tensor *, g->nodes.count);
  for (size_t i = 0; i < g->inputs.count; i++) add_tensor(&f, g->inputs.items[i].value, PLAN_INPUT, i);
  for (size_t i = 0; i < g->outputs.count; i++) add_tensor(&f, g->outputs.items[i].value, PLAN_OUTPUT, i);
  const plan_step *next_block = c->blocks.items;
  for (ir_value v = 1; v < g->nodes.count; v++) {
    const ir_node *node = ir_at(g, v);
    if (!f.values[v].needed || !f.values[v].stored || node->op == IR_INPUT) continue;
    if (ir_is_block(node->op)) add_block_step(c, next_block++);
    if (ir_is_block(node->op) || node->op == IR_BUNDLE) continue;
    plan_space space = node->is_constant ? PLAN_WEIGHT : node->op == IR_VARIABLE ? PLAN_VARIABLE : PLAN_HEAP;
    if (!f.values[v].is_output) add_tensor(&f, v, space, 0);
    if (!node->is_constant && !ir_needs_memory(node->op)) add_step(c, v, &f.values[v]);
  }
  return TN_OK;
}
