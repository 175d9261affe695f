// Within a shader, drivers take floats for real numbers: (x + c) - c becomes x. They can't see through
// memory, so a value is stored if another layer would undo it. What one layer composes may be simplified.
#include "base/type.h"
#include "compiler/planning/fusion.h"
#include "compiler/rewrite/rewrite.h"

#include <math.h>

#define MAX_TERMS 16

// A sum or a product, with its inverse.
typedef struct group {
  ir_scalar direct, inverse;
} group;

typedef struct term {
  ir_value value;
  int sign;
} term;

// The terms of an expression, and each of its parts.
typedef struct terms {
  term items[MAX_TERMS];
  int count;
} terms;

// A shader computes nothing for these.
static ir_value skip_views(const ir_graph *g, ir_value v) {
  for (int depth = 0; depth < MAX_TERMS; depth++, v = ir_at(g, v)->operands[0]) {
    ir_op op = ir_at(g, v)->op;
    bool is_view = op == IR_RESHAPE || op == IR_TRANSPOSE || op == IR_SLICE || op == IR_BROADCAST;
    if (!is_view && !match_map(g, v, IR_COPY)) break;
  }
  return v;
}

static void collect(const fusion *f, group kind, ir_value v, int sign, terms *found) {
  const ir_graph *g = f->graph;
  if (found->count == MAX_TERMS) return;
  if (!f->values[v].is_fenced) v = skip_views(g, v);
  found->items[found->count++] = (term){v, sign};
  const ir_node *node = ir_at(g, v);
  if (node->op != IR_MAP || node->is_constant || f->values[v].is_fenced) return;
  if (node->scalar == IR_NEG)
    collect(f, kind, node->operands[0], kind.direct == IR_ADD ? -sign : sign, found);
  if (node->scalar != kind.direct && node->scalar != kind.inverse) return;
  collect(f, kind, node->operands[0], sign, found);
  collect(f, kind, node->operands[1], node->scalar == kind.direct ? sign : -sign, found);
}

// Numbers fold whatever their size, which matters when little is left of them. Scales may be folded.
static bool cancel(ir_graph *g, group kind, term a, term b) {
  double x, y;
  if (!ir_uniform_number(g, a.value, &x) || !ir_uniform_number(g, b.value, &y))
    return a.value == b.value && a.sign != b.sign;
  return kind.direct == IR_ADD && fabs(a.sign * x + b.sign * y) < fabs(x) / 2;
}

static void fence(fusion *f, ir_value v, const ir_node *reader) {
  const ir_node *node = ir_at(f->graph, v);
  if (node->op == IR_MAP && !node->is_constant && node->layer != reader->layer)
    f->values[v].stored = f->values[v].is_fenced = true;
}

static void fence_terms(fusion *f, const ir_node *node, group kind) {
  terms left = {0}, right = {0};
  collect(f, kind, node->operands[0], 1, &left);
  collect(f, kind, node->operands[1], node->scalar == kind.direct ? 1 : -1, &right);
  for (int i = 0; i < left.count; i++)
    for (int j = 0; j < right.count; j++) {
      if (i + j == 0 || !cancel(f->compilation->graph, kind, left.items[i], right.items[j])) continue;
      fence(f, (i > 0 ? left : right).items[0].value, node);
    }
}

static bool undoes(const ir_graph *g, const ir_node *outer, const ir_node *inner) {
  if (inner->op != IR_MAP) return false;
  tn_type first = ir_type(g, inner->operands[0]);
  switch (outer->scalar) {
  case IR_EXP: return inner->scalar == IR_LOG;
  case IR_LOG: return inner->scalar == IR_EXP;
  case IR_MUL: return inner->scalar == IR_SQRT && outer->operands[0] == outer->operands[1];
  case IR_CAST:
    return inner->scalar == IR_CAST && type_is_float(inner->type) &&
           type_is_float(first) == type_is_float(outer->type) && tn_type_size(first) >= 4 &&
           (type_is_integer(first) || (first == TN_TYPE_F64 && outer->type == TN_TYPE_F64));
  default: return false;
  }
}

void fuse_fences(fusion *f) {
  const ir_graph *g = f->graph;
  for (ir_value v = 1; v < g->nodes.count; v++) {
    const ir_node *node = ir_at(g, v);
    if (!f->values[v].needed || node->op != IR_MAP || node->is_constant) continue;
    ir_value operand = skip_views(g, node->operands[0]);
    if (undoes(g, node, ir_at(g, operand))) fence(f, operand, node);
    if (!type_is_float(node->type)) continue;
    if (node->scalar == IR_ADD || node->scalar == IR_SUB) fence_terms(f, node, (group){IR_ADD, IR_SUB});
    if (node->scalar == IR_MUL || node->scalar == IR_DIV) fence_terms(f, node, (group){IR_MUL, IR_DIV});
  }
}
