#include "compiler/planning/fusion.h"
#include "compiler/rewrite/images.h"
#include "compiler/rewrite/quantised.h"
#include "ir/shape.h"
#include "plan/traits.h"

#include <stdlib.h>

#define MAX_MEMBERS 48

typedef struct member {
  ir_value value;
  ir_value view; // the last view between the anchor and it: members that share one share an element's place
  int gates;     // the step of the slices that lead to it, or 0
  int run_axis;  // along which the anchor's neighbours on its gate_axis still are; -1 if there is none
} member;

typedef struct chain {
  member members[MAX_MEMBERS];
  int count;
  ir_value others[PLAN_MAX_READS + IR_MAX_OPERANDS]; // operands from outside, each of which may need a read
  int other_count, extra_reads;
  const member *first_gate;
} chain;

static const member *find_member(const chain *c, ir_value v) {
  for (int i = 0; i < c->count; i++)
    if (c->members[i].value == v) return &c->members[i];
  return NULL;
}

static bool add_operands(const fusion *f, chain *c, const ir_node *node) {
  for (int i = 0; i < node->operand_count; i++) {
    ir_value operand = node->operands[i];
    bool known = find_member(c, operand) ||
                 (ir_at(f->graph, operand)->is_constant && ir_elements(f->graph, operand) == 1);
    for (int j = 0; j < c->other_count; j++) known |= c->others[j] == operand;
    if (!known) c->others[c->other_count++] = operand;
  }
  return c->other_count + c->extra_reads <= PLAN_MAX_READS;
}

// The step of a slice that takes one of each run of the anchor's neighbours; else 0.
static int gates_of(const fusion *f, const chain *c, const ir_node *node) {
  const member *source = find_member(c, node->operands[0]);
  if (node->op != IR_SLICE || source->run_axis < 0) return 0;
  const tn_shape *whole = ir_shape(f->graph, source->value);
  int axis = source->run_axis;
  int64_t step = node->slice.step[axis];
  const ir_node *anchor = ir_at(f->graph, c->members[0].value);
  if ((step != 2 && step != MOST_GATES) || node->shape.dims[axis] * step != whole->dims[axis] ||
      anchor->shape.dims[gate_axis(anchor)] % step)
    return 0;
  for (int i = 0; i < node->shape.rank; i++)
    if (i != axis && (node->slice.step[i] != 1 || node->shape.dims[i] != whole->dims[i])) return 0;
  return (int)step;
}

// All the gates of a chain share the places of its first.
static bool join_gate(const fusion *f, const chain *c, member *joined) {
  if (!c->first_gate) return true;
  const member *source = find_member(c, ir_at(f->graph, joined->value)->operands[0]);
  joined->view = c->first_gate->view;
  return joined->gates == c->first_gate->gates &&
         source->view == find_member(c, ir_at(f->graph, c->first_gate->value)->operands[0])->view;
}

static int run_axis_after(const fusion *f, const member *source, const ir_node *view) {
  int last = view->shape.rank - 1;
  bool was_last = source->run_axis >= 0 && source->run_axis == ir_rank(f->graph, source->value) - 1;
  return was_last && (view->op == IR_RESHAPE || (view->op == IR_TRANSPOSE && view->order[last] == last))
             ? last
             : -1;
}

// A transposed convolution ends in one. The channels stay whole, and so do their vectors.
static bool crops_image(const fusion *f, const chain *c, const ir_node *node) {
  const ir_node *anchor = ir_at(f->graph, c->members[0].value);
  return node_is_crop(node) && anchor->op == IR_CONV && node_is_product(f->graph, anchor) &&
         node->shape.rank == anchor->shape.rank &&
         node->shape.dims[1] == ir_dim(f->graph, node->operands[0], 1);
}

// A map's operands from the chain must be at one place, and so must all those of a concatenation of gates.
static bool join_operands(const fusion *f, const chain *c, const ir_node *node, member *joined) {
  const member *first = NULL;
  for (int i = 0; i < node->operand_count; i++) {
    const member *m = find_member(c, node->operands[i]);
    if (!first) first = m;
    if (m && m->view != first->view) return false;
    if (node->op == IR_MAP ? m && !shape_equal(ir_shape(f->graph, m->value), &node->shape) : !m) return false;
  }
  if (!first) return false;
  joined->gates = first->gates;
  if (node->op == IR_MAP) *joined = (member){joined->value, first->view, first->gates, first->run_axis};
  return node->op == IR_MAP ||
         (c->first_gate && node->operand_count <= first->gates && first->view == c->first_gate->view);
}

static bool join(const fusion *f, chain *c, ir_value v) {
  const ir_node *node = ir_at(f->graph, v);
  if (c->count == MAX_MEMBERS || f->values[v].root != IR_NONE) return false;
  if (node->scope != ir_at(f->graph, c->members[0].value)->scope) return false;
  if (!images_allow_store(f->compilation, c->members[0].value, v, f->scratch)) return false;
  member joined = {v, v, gates_of(f, c, node), -1};
  if (joined.gates) {
    if (!join_gate(f, c, &joined)) return false;
  } else if (node->op == IR_MAP || node->op == IR_CONCAT) {
    if (!join_operands(f, c, node, &joined)) return false;
  } else if (node->op == IR_RESHAPE || node->op == IR_TRANSPOSE || images_allow_crop(f->compilation, v) ||
             crops_image(f, c, node)) {
    const member *source = find_member(c, node->operands[0]);
    joined.gates = source->gates;
    joined.run_axis = run_axis_after(f, source, node);
  } else {
    return false;
  }
  if (!add_operands(f, c, node)) return false;
  if (joined.gates && !c->first_gate) c->first_gate = &c->members[c->count];
  c->members[c->count++] = joined;
  return true;
}

// The first user of the chain that is not in it yet. `closed` says that only its last member has such users.
static ir_value next_user(const fusion *f, const chain *c, bool *closed) {
  ir_value last = c->members[c->count - 1].value, next = IR_NONE;
  *closed = true;
  for (int i = 0; i < c->count; i++) {
    const plan_values *users = &f->values[c->members[i].value].users;
    size_t at = 0;
    while (at < users->count && users->items[at] <= last) at++;
    if (at == users->count) continue;
    *closed &= i == c->count - 1;
    if (next == IR_NONE || users->items[at] < next) next = users->items[at];
  }
  return next;
}

static void grow(fusion *f, ir_value anchor) {
  const ir_node *node = ir_at(f->graph, anchor);
  chain c = {.members = {{anchor, anchor, 0, node_may_have_gates(node) ? gate_axis(node) : -1}},
             .count = 1,
             .extra_reads = fuse_extra_reads(f, node)};
  add_operands(f, &c, node);
  int kept = 1;
  // A scatter writes its result twice, so nothing can follow it in its kernel.
  bool grows = node->op != IR_SCATTER && !f->compilation->options->no_fusion;
  while (grows) {
    bool closed;
    ir_value next = next_user(f, &c, &closed), last = c.members[c.count - 1].value;
    // A view at the end is just as free in the next kernel's loads, and so is widening int8.
    ir_op op = ir_at(f->graph, last)->op;
    if (closed && (op == IR_CONCAT || (op == IR_MAP && !value_is_dequantised(f->graph, last))))
      kept = c.count;
    grows = next != IR_NONE && !f->values[last].stored && join(f, &c, next);
  }
  ir_value root = c.members[kept - 1].value;
  for (int i = 0; i < kept; i++) f->values[c.members[i].value].root = root;
  f->values[root].anchor = anchor;
  f->values[root].gates = c.members[kept - 1].gates;
  f->values[root].stored = true;
}

typedef struct ranked_anchor {
  uint32_t depth;
  ir_value value;
} ranked_anchor;

static int deepest_first(const void *a, const void *b) {
  const ranked_anchor *x = a, *y = b;
  if (x->depth != y->depth) return x->depth > y->depth ? -1 : 1;
  return x->value > y->value ? -1 : 1;
}

// Where two anchors meet in a sum, the later one takes it, and the other can run beside earlier steps.
void fuse_stores(fusion *f) {
  uint32_t *depths = ARENA_NEW(f->scratch, uint32_t, f->graph->nodes.count);
  ARRAY(ranked_anchor) anchors = {0};
  for (ir_value v = 1; v < f->graph->nodes.count; v++) {
    const ir_node *node = ir_at(f->graph, v);
    if (!f->values[v].needed || node->is_constant) continue;
    for (int i = 0; i < node->operand_count; i++)
      if (depths[node->operands[i]] > depths[v]) depths[v] = depths[node->operands[i]];
    if (ir_is_anchor(node->op) && !f->values[v].is_in_load)
      ARRAY_PUSH(f->scratch, anchors, (ranked_anchor){++depths[v], v});
  }
  if (anchors.count) qsort(anchors.items, anchors.count, sizeof *anchors.items, deepest_first);
  for (size_t i = 0; i < anchors.count; i++) grow(f, anchors.items[i].value);
}
