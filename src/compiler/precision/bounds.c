#include "compiler/precision/bounds.h"

#include <math.h>

#include "base/number.h"
#include "base/type.h"
#include "compiler/rewrite/rewrite.h"

#define MOST_NODES 16
// A bias may have dead channels: up to one in this many.
#define DEAD_SHARE 8
// A larger constant is no bias, and is not read.
#define LONGEST_BIAS 65536
// A normalised row has an element of about 1 or more, which such a scale leaves normal.
#define LEAST_SCALE 0x1p-7

typedef struct tracer {
  const plan *plan;
  const plan_step *step;
  magnitudes *constants;
  int nodes; // left to visit
} tracer;

static bool is_computed(tracer *t, ir_value v) {
  return t->nodes-- > 0 && (v == t->step->root || !t->plan->tensor_of[v]);
}

static bool keeps_elements(const ir_node *node) { return node->op == IR_RESHAPE || node->op == IR_TRANSPOSE; }

// Attention takes averages of values that the matrix unit holds as fp16.
static bool averages_halves(const tracer *t, const ir_node *node) {
  return node->op == IR_ATTENTION && t->step->unit == TN_UNIT_MATRIX;
}

static double normalised_length(const ir_node *node) {
  double length = 1;
  for (int axis = 0; axis < node->shape.rank; axis++)
    if (node->normalize.axes >> axis & 1) length *= (double)node->shape.dims[axis];
  return length;
}

static double largest(tracer *t, ir_value v) {
  ir_graph *g = t->constants->graph;
  const ir_node *node = ir_at(g, v);
  ir_value x, constant, inner;
  double top, bottom;
  if (!is_computed(t, v)) return INFINITY;
  if (keeps_elements(node)) return largest(t, node->operands[0]);
  if (averages_halves(t, node)) return HALF_MAX;
  if (node->op == IR_NORMALIZE) return sqrt(normalised_length(node));
  if (match_number(g, v, IR_MIN, &x, &top) && match_number(g, x, IR_MAX, &inner, &bottom))
    return fmax(fabs(top), fabs(bottom));
  if (match_constant(g, v, IR_MUL, &x, &constant))
    return largest(t, x) * magnitude_of(t->constants, constant);
  if (match_constant(g, v, IR_ADD, &x, &constant))
    return largest(t, x) + magnitude_of(t->constants, constant);
  return INFINITY;
}

bool root_may_overflow(const plan *p, const plan_step *step, magnitudes *constants) {
  return !(largest(&(tracer){p, step, constants, MOST_NODES}, step->root) <= HALF_MAX);
}

static bool is_normal_bias(ir_graph *g, ir_value v) {
  int64_t count = ir_elements(g, v), dead = 0;
  const void *data = count <= LONGEST_BIAS ? ir_constant_data(g, v) : NULL;
  for (int64_t i = 0; data && i < count; i++)
    dead += !(fabs(type_read_double(ir_type(g, v), data, i)) >= HALF_NORMAL_MIN);
  return data && dead * DEAD_SHARE <= count;
}

static bool has_normal_term(tracer *t, ir_value v) {
  ir_graph *g = t->constants->graph;
  const ir_node *node = ir_at(g, v);
  ir_value x, scale;
  if (node->is_constant) return is_normal_bias(g, v);
  if (!is_computed(t, v)) return false;
  if (keeps_elements(node)) return has_normal_term(t, node->operands[0]);
  if (match_map(g, v, IR_ADD))
    return has_normal_term(t, node->operands[1]) || has_normal_term(t, node->operands[0]);
  if (match_constant(g, v, IR_MUL, &x, &scale) && ir_at(g, x)->op == IR_NORMALIZE) {
    if (magnitude_of(t->constants, scale) < LEAST_SCALE) return false;
    node = ir_at(g, x);
  }
  if (node->op != IR_NORMALIZE) return averages_halves(t, node);
  // A small epsilon lifts any row that fp16 has held.
  const plan_tensor *row = t->plan->tensor_of[ir_skip_reshape(g, node->operands[0])];
  return row && row->type == TN_TYPE_F16 && node->normalize.epsilon <= LEAST_SCALE * LEAST_SCALE;
}

bool root_may_underflow(const plan *p, const plan_step *step, magnitudes *constants) {
  tracer t = {p, step, constants, MOST_NODES};
  ir_graph *g = constants->graph;
  ir_value v = step->root, x;
  double limit;
  while (is_computed(&t, v) &&
         (match_number(g, v, IR_MAX, &x, &limit) || match_number(g, v, IR_MIN, &x, &limit)) &&
         (limit == 0 || fabs(limit) >= HALF_NORMAL_MIN))
    v = x;
  return !has_normal_term(&t, v);
}
