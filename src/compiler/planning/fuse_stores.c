#include "compiler/planning/fusion.h"
#include "compiler/rewrite/images.h"
#include "compiler/rewrite/quantised.h"
#include "ir/shape.h"

#include <stdlib.h>

#define MAX_MEMBERS 48

typedef struct member {
  ir_value value;
  ir_value view; // the last view between the anchor and it: members that share one share an element's place
} member;

typedef struct chain {
  member members[MAX_MEMBERS];
  int count;
  ir_value others[PLAN_MAX_READS + IR_MAX_OPERANDS]; // operands from outside, each of which may need a read
  int other_count;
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
  return c->other_count <= PLAN_MAX_READS;
}

static bool join(const fusion *f, chain *c, ir_value v) {
  const ir_node *node = ir_at(f->graph, v);
  if (c->count == MAX_MEMBERS || f->values[v].root != IR_NONE) return false;
  if (node->scope != ir_at(f->graph, c->members[0].value)->scope) return false;
  if (!images_allow_store(f->compilation, c->members[0].value, v, f->scratch)) return false;
  ir_value view = v;
  if (node->op == IR_MAP) {
    view = IR_NONE;
    for (int i = 0; i < node->operand_count; i++) {
      const member *m = find_member(c, node->operands[i]);
      if (!m) continue;
      if (!shape_equal(ir_shape(f->graph, m->value), &node->shape) || (view != IR_NONE && view != m->view))
        return false;
      view = m->view;
    }
  } else if (node->op != IR_RESHAPE && node->op != IR_TRANSPOSE && !images_allow_crop(f->compilation, v)) {
    return false;
  }
  if (!add_operands(f, c, node)) return false;
  c->members[c->count++] = (member){v, view};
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
  chain c = {.members = {{anchor, anchor}}, .count = 1};
  add_operands(f, &c, node);
  int kept = 1;
  // A scatter writes its result twice, so nothing can follow it in its kernel.
  bool grows = node->op != IR_SCATTER && !f->compilation->options->no_fusion;
  while (grows) {
    bool closed;
    ir_value next = next_user(f, &c, &closed), last = c.members[c.count - 1].value;
    // A view at the end is just as free in the next kernel's loads, and so is widening int8.
    if (closed && ir_at(f->graph, last)->op == IR_MAP && !value_is_dequantised(f->graph, last))
      kept = c.count;
    grows = next != IR_NONE && !f->values[last].stored && join(f, &c, next);
  }
  ir_value root = c.members[kept - 1].value;
  for (int i = 0; i < kept; i++) f->values[c.members[i].value].root = root;
  f->values[root].anchor = anchor;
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
    if (ir_is_anchor(node->op)) ARRAY_PUSH(f->scratch, anchors, (ranked_anchor){++depths[v], v});
  }
  if (anchors.count) qsort(anchors.items, anchors.count, sizeof *anchors.items, deepest_first);
  for (size_t i = 0; i < anchors.count; i++) grow(f, anchors.items[i].value);
}
