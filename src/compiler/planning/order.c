// Puts each block's steps between its markers, and drops moves: a source is written straight to its move's
// place if all that read the old value there can come first.
#include "compiler/passes.h"
#include "ir/block_node.h"

typedef struct task task;
typedef ARRAY(task *) task_list;

// A move that its scope ends with.
typedef struct move {
  ir_value *slot;    // names the value that ends in the place: the move's, until it is dropped
  ir_value place;    // a value that has the place
  ir_value old;      // what the place holds as the scope starts, or IR_NONE
  task *writer;      // of the source; NULL if the move stays
  task_list readers; // of the old value, but for the writer
  size_t waits;      // for those
} move;
typedef ARRAY(move) move_list;

// A step, or a whole block.
struct task {
  plan_step step;
  plan_values reads; // a block's are all that it reads from outside
  size_t waits, level;
  task_list followers;
  ARRAY(move *) writes, delays;
  bool is_passed; // the sweep has been by, and had to leave it
  bool is_done;
};

typedef struct orderer {
  ir_graph *graph;
  plan *plan;
  arena *scratch;
  task_list *tasks_of; // for each scope
  task **writer_of;    // these three are for each value
  move **move_over;
  ir_value *replaced_by; // a branch's result: the old value whose place it takes
} orderer;

static void read_from_outside(orderer *o, task *t, hash_table *seen, const ir_value *values, size_t count) {
  for (size_t i = 0; i < count; i++) {
    const ir_node *node = ir_at(o->graph, values[i]);
    if (values[i] == IR_NONE || node->scope > ir_at(o->graph, t->step.root)->scope ||
        !hash_table_add(seen, node->key, 1))
      continue;
    ARRAY_PUSH(o->scratch, t->reads, values[i]);
  }
}

static void describe_block(orderer *o, task *t) {
  const plan_block *block = t->step.block;
  hash_table seen = {.memory = o->scratch};
  read_from_outside(o, t, &seen, &block->enter, 1);
  read_from_outside(o, t, &seen, block->operands.items, block->operands.count);
  for (size_t i = 0; i < block->results.count; i++) o->writer_of[block->results.items[i]] = t;
  for (size_t i = 0; i < block->links.count; i++) {
    read_from_outside(o, t, &seen, &block->links.items[i].first, 1);
    o->writer_of[block->links.items[i].result] = t;
  }
  if (block->going != IR_NONE) o->writer_of[block->going] = t;
  int scopes = t->step.kind == PLAN_IF ? 2 : t->step.kind == PLAN_LOOP;
  for (int side = 0; side < scopes; side++) {
    const task_list *inner = &o->tasks_of[ir_at(o->graph, t->step.root)->block->scopes[side]];
    for (size_t i = 0; i < inner->count; i++)
      read_from_outside(o, t, &seen, inner->items[i]->reads.items, inner->items[i]->reads.count);
  }
}

static void add_task(orderer *o, const plan_step *step) {
  task *t = o->writer_of[step->root] = ARENA_NEW(o->scratch, task, 1);
  t->step = *step;
  t->reads = (plan_values){t->step.reads, (size_t)step->read_count};
  if (step->block) describe_block(o, t);
  ir_scope scope = ir_at(o->graph, step->root)->scope;
  ARRAY_PUSH(o->scratch, o->tasks_of[scope], t);
  for (size_t i = 0; i < t->reads.count; i++) {
    task *writer = o->writer_of[t->reads.items[i]];
    if (!writer || ir_at(o->graph, writer->step.root)->scope != scope) continue;
    ARRAY_PUSH(o->scratch, writer->followers, t);
    t->waits++;
    if (writer->level >= t->level) t->level = writer->level + 1;
  }
}

static void share(orderer *o, ir_value v, ir_value place) {
  plan_tensor *tensor = o->plan->tensor_of[v];
  tensor->space = PLAN_SHARED;
  tensor->home = plan_home(o->plan->tensor_of[place]);
}

static ir_value source_of(const orderer *o, const move *m) { return source_of_move(o->graph, *m->slot); }

static bool reads_value(const task *t, ir_value v) {
  for (size_t i = 0; i < t->reads.count; i++)
    if (t->reads.items[i] == v) return true;
  return false;
}

// A loop can swap two places for nothing, so there it is not worth a barrier, unless it saves copying.
static bool is_worth_trying(const orderer *o, const move *m, bool is_loop) {
  plan_step step = m->writer->step;
  if (m->old == IR_NONE || step.kind == PLAN_IF) return true;
  if (reads_value(m->writer, m->old) && (step.block || !plan_can_replace(o->plan, &step, m->old, o->scratch)))
    return false;
  step.replaces = m->old;
  for (size_t i = 0; is_loop && !plan_scatters_in_place(o->plan, &step) && i < m->readers.count; i++)
    if (m->readers.items[i]->level >= m->writer->level) return false;
  return true;
}

// A side of a branch that only hands on the old value has nothing to do.
static bool drop_if_idle(orderer *o, move *m) {
  const ir_node *source = ir_at(o->graph, source_of(o, m));
  if (source->op != IR_MAP || !source->is_isolated || source->operands[0] != m->old) return false;
  m->writer->is_done = true;
  o->plan->tensor_of[source_of(o, m)] = o->plan->tensor_of[*m->slot] = NULL;
  *m->slot = m->old;
  return true;
}

static void propose_moves(orderer *o, ir_scope scope, move_list *moves) {
  for (move *m = moves->items; m && m < moves->items + moves->count; m++) {
    o->writer_of[*m->slot]->is_done = true;
    m->writer = o->writer_of[source_of(o, m)];
    if (!drop_if_idle(o, m) && m->old != IR_NONE) o->move_over[m->old] = m;
  }
  const task_list *tasks = &o->tasks_of[scope];
  for (size_t i = 0; i < tasks->count; i++)
    for (size_t k = 0; k < tasks->items[i]->reads.count && !tasks->items[i]->is_done; k++) {
      move *m = o->move_over[tasks->items[i]->reads.items[k]];
      if (m && m->writer != tasks->items[i]) ARRAY_PUSH(o->scratch, m->readers, tasks->items[i]);
    }
  for (move *m = moves->items; m && m < moves->items + moves->count; m++) {
    o->move_over[m->old] = NULL;
    if (m->writer->is_done) continue;
    if (!is_worth_trying(o, m, o->graph->scopes.items[scope].is_loop)) {
      m->writer = NULL;
      continue;
    }
    ARRAY_PUSH(o->scratch, m->writer->writes, m);
    m->writer->waits += m->waits = m->readers.count;
    for (size_t i = 0; i < m->readers.count; i++) ARRAY_PUSH(o->scratch, m->readers.items[i]->delays, m);
  }
}

// The moves that still wait for a reader stay.
static void settle_writes(orderer *o, task *t) {
  for (size_t i = 0; i < t->writes.count; i++) {
    move *m = t->writes.items[i];
    if (m->waits) {
      m->writer = NULL;
      continue;
    }
    ir_value source = source_of(o, m);
    share(o, source, m->place);
    o->plan->tensor_of[*m->slot] = NULL;
    *m->slot = source;
    o->replaced_by[source] = m->old;
    if (!t->step.block) t->step.replaces = m->old;
  }
}

static size_t emit(orderer *o, plan_step step, plan_step_kind kind) {
  step.kind = kind;
  step.depth = o->graph->scopes.items[ir_at(o->graph, step.root)->scope].depth;
  ARRAY_PUSH(o->graph->memory, o->plan->steps, step);
  return o->plan->steps.count - 1;
}

static void emit_moves(orderer *o, const move_list *moves, plan_step_kind kind) {
  for (const move *m = moves->items; m && m < moves->items + moves->count; m++) {
    if (m->writer) continue;
    plan_step step = o->writer_of[*m->slot]->step;
    step.replaces = m->old;
    share(o, step.root, m->place);
    emit(o, step, kind);
    if (kind != PLAN_CARRY) continue;
    plan_tensor *home = o->plan->tensor_of[m->place], *twin = o->plan->tensor_of[step.reads[0]];
    home->twin = twin;
    twin->twin = home;
  }
}

static void order_scope(orderer *o, ir_scope scope, move_list *moves);

static void emit_branch(orderer *o, const plan_step *step) {
  plan_block *block = step->block;
  block->begin = emit(o, *step, PLAN_IF);
  for (int side = 0; side < 2; side++) {
    move_list moves = {0};
    for (plan_link *link = block->links.items; link && link < block->links.items + block->links.count; link++)
      ARRAY_PUSH(o->scratch, moves,
                 (move){side ? &link->second : &link->first, link->result, o->replaced_by[link->result]});
    order_scope(o, ir_at(o->graph, step->root)->block->scopes[side], &moves);
    emit_moves(o, &moves, PLAN_COMPUTE);
    if (side == 0) block->middle = emit(o, *step, PLAN_ELSE);
  }
  block->end = emit(o, *step, PLAN_END_IF);
}

static void emit_loop(orderer *o, const plan_step *step) {
  plan_block *block = step->block;
  move_list moves = {0};
  for (plan_link *link = block->links.items; link && link < block->links.items + block->links.count; link++) {
    share(o, link->first, link->parameter);
    share(o, link->result, link->parameter);
    ARRAY_PUSH(o->scratch, moves, (move){&link->second, link->parameter, link->parameter});
  }
  block->begin = emit(o, *step, PLAN_LOOP);
  order_scope(o, ir_at(o->graph, step->root)->block->scopes[0], &moves);
  block->middle = o->plan->steps.count;
  emit_moves(o, &moves, PLAN_CARRY);
  block->end = emit(o, *step, PLAN_END_LOOP);
}

static void release(orderer *o, task *t, task_list *ready) {
  if (--t->waits == 0 && t->is_passed && !t->is_done) ARRAY_PUSH(o->scratch, *ready, t);
}

// Emits the task, and then those that the sweep had left for its sake.
static void emit_task(orderer *o, task *first) {
  task_list ready = {0};
  ARRAY_PUSH(o->scratch, ready, first);
  for (size_t next = 0; next < ready.count; next++) {
    task *t = ready.items[next];
    t->is_done = true;
    settle_writes(o, t);
    if (t->step.kind == PLAN_IF)
      emit_branch(o, &t->step);
    else if (t->step.kind == PLAN_LOOP)
      emit_loop(o, &t->step);
    else
      emit(o, t->step, t->step.kind);
    for (size_t i = 0; i < t->followers.count; i++) release(o, t->followers.items[i], &ready);
    for (size_t i = 0; i < t->delays.count; i++) {
      move *m = t->delays.items[i];
      m->waits--;
      if (m->writer) release(o, m->writer, &ready);
    }
  }
}

// What one sweep leaves waits in a circle. The first such task waits only for readers, so its moves stay.
// The limit on nesting bounds the recursion.
static void order_scope(orderer *o, ir_scope scope, move_list *moves) {
  propose_moves(o, scope, moves);
  const task_list *tasks = &o->tasks_of[scope];
  for (size_t i = 0; i < tasks->count; i++) {
    task *t = tasks->items[i];
    if (!t->is_done && t->waits == 0) emit_task(o, t);
    t->is_passed = true;
  }
  for (size_t i = 0; i < tasks->count; i++)
    if (!tasks->items[i]->is_done) emit_task(o, tasks->items[i]);
}

static void drop_unused_tensors(plan *p) {
  size_t kept = 0;
  for (size_t i = 0; i < p->tensors.count; i++)
    if (p->tensor_of[p->tensors.items[i]->value]) p->tensors.items[kept++] = p->tensors.items[i];
  p->tensors.count = kept;
}

tn_status pass_order(compilation *c) {
  ir_graph *g = c->graph;
  plan *p = c->plan;
  if (!c->blocks.count && !g->variables.count) return TN_OK;
  orderer o = {g,
               p,
               &c->scratch,
               ARENA_NEW(&c->scratch, task_list, g->scopes.count),
               ARENA_NEW(&c->scratch, task *, g->nodes.count),
               ARENA_NEW(&c->scratch, move *, g->nodes.count),
               ARENA_NEW(&c->scratch, ir_value, g->nodes.count)};
  for (size_t i = 0; i < p->steps.count; i++) add_task(&o, &p->steps.items[i]);
  p->steps.count = 0;
  move_list moves = {0};
  for (size_t i = 0; i < g->variables.count; i++) {
    ir_variable_state *variable = &g->variables.items[i];
    if (ir_is_assigned(*variable))
      ARRAY_PUSH(&c->scratch, moves, (move){&variable->value, variable->source, variable->source});
  }
  order_scope(&o, 0, &moves);
  emit_moves(&o, &moves, PLAN_COMPUTE);
  drop_unused_tensors(p);
  return TN_OK;
}
