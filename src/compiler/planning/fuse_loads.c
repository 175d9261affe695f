#include "base/number.h"
#include "base/type.h"
#include "compiler/planning/fusion.h"
#include "compiler/rewrite/images.h"
#include "compiler/rewrite/quantised.h"
#include "compiler/rewrite/training.h"
#include "ir/shape.h"

// These bound the size of a shader, and the generator's recursion.
#define MAX_WEIGHT 160
#define MAX_DEPTH 64
// Each goes through the whole graph, so this keeps the pass linear.
#define MOST_REFITS 8
// Below this many elements, computing a broadcast value again for each costs less than a dispatch.
#define SMALL_KERNEL 65536

// In training, backward needs forward's statistics again. Up to this size, they are computed again too.
#define FEW_ELEMENTS 4096

#define SAMPLE_DEPTH 3
#define FEW_CHANNELS 32
#define VECTOR_CHANNELS 8
#define LARGE_IMAGE (1 << 20)

#define MANY_STEPS UINT32_MAX

// How a value would be computed if it were not stored.
typedef struct demand {
  ir_value step; // the root of the step that would compute it, or MANY_STEPS
  bool reread;   // by an anchor that reads each element many times
  bool looped;   // at each trip of a loop that it is outside of
  bool moved;    // through a view
  bool repeated; // at more than one place for each element of the step
  bool parted;   // likewise, but through slices that share no element
} demand;

// Views, isolated copies and casts between floats cost nothing, one number is cheaper to compute again than
// to wait for, and int8 is cheaper to widen again than to read wide.
static bool is_worth_storing(const ir_graph *g, ir_value v) {
  return ir_at(g, v)->op == IR_MAP && !ir_at(g, v)->is_isolated && !match_float_cast(g, v) &&
         !value_is_dequantised(g, v) && ir_elements(g, v) > 1;
}

// One multiplication of a tensor, by itself or by a number, costs less to repeat than the loads that it
// follows.
static bool is_square_or_scale(const ir_graph *g, ir_value v) {
  const ir_node *node = ir_at(g, v);
  if (node->op != IR_MAP || node->scalar != IR_MUL) return false;
  ir_value x = node->operands[0], y = node->operands[1];
  return x == y || (ir_at(g, y)->is_constant && ir_elements(g, y) == 1);
}

static bool is_cheap_to_repeat(const ir_graph *g, ir_value v) {
  return is_square_or_scale(g, v) && !is_square_or_scale(g, ir_at(g, v)->operands[0]);
}

static bool rereads(const ir_node *node, int operand) {
  if (node->op == IR_ATTENTION) return operand < 3;
  if (node->op == IR_SUPPRESS) return operand == 0;
  return node->op == IR_MATMUL || node->op == IR_CONV || node->op == IR_STENCIL || node->op == IR_SORT;
}

static bool enters_loop(const ir_graph *g, ir_scope from, ir_scope to) {
  for (; to > from; to = g->scopes.items[to].parent)
    if (g->scopes.items[to].is_loop) return true;
  return false;
}

static bool slices_are_disjoint(const ir_node *a, const ir_node *b) {
  for (int axis = 0; axis < a->shape.rank; axis++) {
    int64_t step = a->slice.step[axis], distance = b->slice.start[axis] - a->slice.start[axis];
    if (step < 1 || step != b->slice.step[axis]) continue;
    if (distance % step || distance / step >= a->shape.dims[axis] || -distance / step >= b->shape.dims[axis])
      return true;
  }
  return false;
}

// Two slices read it, and share no element.
static bool is_parted(const fusion *f, ir_value v) {
  const plan_values *users = &f->values[v].users;
  if (users->count != 2) return false;
  const ir_node *a = ir_at(f->graph, users->items[0]), *b = ir_at(f->graph, users->items[1]);
  return a->op == IR_SLICE && b->op == IR_SLICE && slices_are_disjoint(a, b);
}

static bool reads_table(const ir_graph *g, const ir_node *node) {
  return node->op == IR_SLICE || (node->op == IR_GATHER && ir_at(g, node->operands[1])->is_constant);
}

// The last terms of a sum include a gather by data, as a warped image's do.
static bool is_sampled(const ir_graph *g, ir_value v, int depth) {
  const ir_node *node = ir_at(g, v);
  if (node->op == IR_GATHER) return !reads_table(g, node);
  for (int i = 0; depth > 0 && node->op == IR_MAP && i < node->operand_count; i++)
    if (is_sampled(g, node->operands[i], depth - 1)) return true;
  return false;
}

// The first axis of a bilinear resize. Its two loads cost less to repeat for the second than a step does.
static bool is_half_resized(const fusion *f, ir_value v) {
  const ir_graph *g = f->graph;
  const ir_node *sum = match_map(g, v, IR_ADD);
  const plan_values *users = &f->values[v].users;
  if (!sum || users->count != 2) return false;
  ir_value tap, weights;
  for (int i = 0; i < 2; i++)
    if (!match_constant(g, sum->operands[i], IR_MUL, &tap, &weights) || !reads_table(g, ir_at(g, tap)) ||
        !reads_table(g, ir_at(g, users->items[i])))
      return false;
  return true;
}

// A large image of a few odd parts, which a convolution would put together element by element for each tap.
static bool is_ragged_image(const fusion *f, ir_value v) {
  const ir_node *node = ir_at(f->graph, v);
  if (node->op != IR_CONCAT || node->axis != 1 || node->shape.dims[1] > FEW_CHANNELS ||
      shape_elements(&node->shape) < LARGE_IMAGE)
    return false;
  bool is_ragged = false, is_convolved = false;
  for (int i = 0; i + 1 < node->operand_count; i++)
    is_ragged |= ir_dim(f->graph, node->operands[i], 1) % VECTOR_CHANNELS != 0;
  for (size_t i = 0; i < f->values[v].users.count; i++)
    is_convolved |= ir_at(f->graph, f->values[v].users.items[i])->op == IR_CONV;
  return is_ragged && is_convolved;
}

// Planes that the patches pass has filled up to whole vectors of channels, for a convolution.
static bool is_gathered_image(const ir_graph *g, ir_value v) {
  const ir_node *node = ir_at(g, v);
  if (node->op != IR_PAD || node->shape.rank != 4 || !type_is_float(node->type)) return false;
  int64_t channels = ir_dim(g, node->operands[0], 1);
  return channels % VECTOR_CHANNELS != 0 && node->shape.dims[1] == round_up(channels, VECTOR_CHANNELS);
}

static void pass_demand_on(const fusion *f, demand *demands, ir_value v) {
  const ir_node *node = ir_at(f->graph, v);
  const fusion_value *value = &f->values[v];
  demand own = value->root != IR_NONE ? (demand){value->root} : value->stored ? (demand){v} : demands[v];
  int64_t elements = ir_elements(f->graph, v);
  // The map that writes a ragged image knows which part each of its lanes is from.
  bool reads_once = node->op == IR_SCATTER || is_ragged_image(f, v);
  for (int i = 0; i < node->operand_count; i++) {
    ir_value operand = node->operands[i];
    demand *d = &demands[operand];
    d->step = d->step == IR_NONE || d->step == own.step ? own.step : MANY_STEPS;
    d->looped |= own.looped || enters_loop(f->graph, ir_at(f->graph, operand)->scope, node->scope);
    d->reread |= own.reread || rereads(node, i) || d->looped;
    d->moved |= node->op != IR_MAP;
    d->parted |= own.parted || is_parted(f, operand);
    d->repeated |= own.repeated || (d->moved && f->values[operand].users.count > 1 && !is_parted(f, operand));
    d->repeated |= !reads_once && elements >= SMALL_KERNEL && elements >= 4 * ir_elements(f->graph, operand);
  }
}

// A stored tensor, shifted or scaled by a far smaller one, is as cheap to read as its result would be.
static bool is_cheap_for_each_step(const fusion *f, ir_value v, bool trains) {
  const ir_graph *g = f->graph;
  if (trains && ir_elements(g, v) <= FEW_ELEMENTS) return true;
  const ir_node *node = ir_at(g, v);
  bool is_affine = node->scalar == IR_ADD || node->scalar == IR_SUB || node->scalar == IR_MUL;
  if (!is_affine || !f->values[value_behind_views(g, node->operands[0])].stored) return false;
  return ir_elements(g, node->operands[1]) == 1 || ir_elements(g, node->operands[1]) * 8 <= ir_elements(g, v);
}

static void store_costly(fusion *f) {
  bool trains = graph_trains(f->graph);
  demand *demands = ARENA_NEW(f->scratch, demand, f->graph->nodes.count);
  for (ir_value v = (ir_value)f->graph->nodes.count - 1; v > IR_NONE; v--) {
    const ir_node *node = ir_at(f->graph, v);
    fusion_value *value = &f->values[v];
    if (!value->needed || node->is_constant) continue;
    demand d = demands[v];
    value->is_repeated = d.repeated || is_parted(f, v);
    if (is_half_resized(f, v)) d.repeated = demands[v].repeated = false;
    d.repeated |= d.parted && is_sampled(f->graph, v, SAMPLE_DEPTH);
    if (value->root == IR_NONE && node->operand_count > 0 && !value->is_in_load && !value->is_small) {
      if (f->compilation->options->no_fusion) value->stored |= node->op != IR_RESHAPE;
      if (node->op == IR_GATHER) value->stored |= d.reread;
      value->stored |= is_ragged_image(f, v) || (d.reread && is_gathered_image(f->graph, v));
      if (node->op == IR_MAP && ir_elements(f->graph, v) == 1) value->stored |= d.looped;
      if (is_worth_storing(f->graph, v))
        value->stored |= (d.step == MANY_STEPS && !is_cheap_for_each_step(f, v, trains)) || d.reread ||
                         (d.repeated && !is_cheap_to_repeat(f->graph, v));
    }
    pass_demand_on(f, demands, v);
  }
}

// The expression that computes a value from tensors.
typedef struct expression {
  ir_value reads[PLAN_MAX_READS + 1];
  int read_count; // stops at one too many
  int depth;
  double weight;
} expression;

static void add_read(expression *e, ir_value v) {
  for (int i = 0; i < e->read_count; i++)
    if (e->reads[i] == v) return;
  if (e->read_count <= PLAN_MAX_READS) e->reads[e->read_count++] = v;
}

static expression combine(const fusion *f, const expression *expressions, const plan_values *operands) {
  expression e = {.weight = 1};
  for (size_t i = 0; i < operands->count; i++) {
    ir_value v = operands->items[i];
    const expression *part = &expressions[v];
    if (f->values[v].stored) {
      add_read(&e, v);
      continue;
    }
    for (int j = 0; j < part->read_count; j++) add_read(&e, part->reads[j]);
    if (part->depth >= e.depth) e.depth = part->depth + 1;
    // The users of a map that is not stored are all in one step. They share it if they read the same element.
    bool shared = is_worth_storing(f->graph, v) && !f->values[v].is_repeated && f->values[v].users.count > 0;
    e.weight += part->weight / (shared ? (double)f->values[v].users.count : 1);
  }
  return e;
}

static bool reads_too_many(const fusion *f, const expression *e, ir_value root) {
  const compilation *c = f->compilation;
  int64_t images = f->values[root].is_output && value_is_image(c, root);
  for (int i = 0; i < e->read_count; i++)
    images += ir_at(f->graph, e->reads[i])->op == IR_INPUT && value_is_image(c, e->reads[i]);
  return e->read_count > PLAN_MAX_READS || images > c->options->target.gpu_step_images;
}

static double burden(const expression *e, const expression *whole, bool by_reads) {
  if (by_reads) return e->read_count;
  return whole->depth > MAX_DEPTH ? e->depth : e->weight;
}

// Stores operands, the heaviest first, until their expressions fit one kernel.
static expression fit(fusion *f, const expression *expressions, const plan_values *operands, ir_value root,
                      bool *has_stored) {
  for (;;) {
    expression whole = combine(f, expressions, operands);
    bool by_reads = reads_too_many(f, &whole, root);
    if (!by_reads && whole.depth <= MAX_DEPTH && whole.weight <= MAX_WEIGHT) return whole;
    ir_value heaviest = IR_NONE;
    for (size_t i = 0; i < operands->count; i++) {
      ir_value v = operands->items[i];
      if (f->values[v].stored || f->values[v].is_in_load || ir_at(f->graph, v)->is_constant) continue;
      if (heaviest == IR_NONE ||
          burden(&expressions[v], &whole, by_reads) > burden(&expressions[heaviest], &whole, by_reads))
        heaviest = v;
    }
    if (heaviest == IR_NONE) return whole;
    f->values[heaviest].stored = *has_stored = true;
  }
}

// After this, a value is in one expression only, so storing it upsets no other.
static void store_shared(fusion *f, const plan_values *roots) {
  for (size_t i = 0; i < roots->count; i++) {
    fusion_value *value = &f->values[roots->items[i]];
    value->stored |=
        value->users.count > 1 && !value->is_in_load && !ir_at(f->graph, roots->items[i])->is_constant;
  }
}

static void store_oversized(fusion *f) {
  size_t count = f->graph->nodes.count;
  expression *expressions = ARENA_NEW(f->scratch, expression, count);
  // An anchor and its store expression are fitted as one, at their root.
  plan_values *operands = ARENA_NEW(f->scratch, plan_values, count);
  plan_values roots = {0};
  bool has_stored = false;
  for (ir_value v = 1; v < count; v++) {
    const ir_node *node = ir_at(f->graph, v);
    const fusion_value *value = &f->values[v];
    if (!value->needed || (node->is_constant && (value->stored || ir_elements(f->graph, v) == 1))) continue;
    ir_value root = value->root != IR_NONE ? value->root : v;
    for (int i = 0; i < node->operand_count; i++)
      if (f->values[node->operands[i]].root != root)
        ARRAY_PUSH(f->scratch, operands[root], node->operands[i]);
    if (v != root) continue;
    expressions[v] = fit(f, expressions, &operands[v], v, &has_stored);
    ARRAY_PUSH(f->scratch, roots, v);
  }
  // What is stored for one expression is one more read for an earlier one, which may read its operands too.
  for (int round = 0; has_stored; round++) {
    has_stored = false;
    if (round == MOST_REFITS) store_shared(f, &roots);
    for (size_t i = 0; i < roots.count; i++)
      expressions[roots.items[i]] =
          fit(f, expressions, &operands[roots.items[i]], roots.items[i], &has_stored);
  }
}

void fuse_loads(fusion *f) {
  store_costly(f);
  store_oversized(f);
}
