// A gated unit or a recurrent cell cuts a product's channels into gates, and combines those element by
// element. So does a rotation, in each head. With the weights interleaved, one thread holds a channel's
// gates, and the store expression can do that.
#include "compiler/rewrite/rewrite.h"
#include "plan/traits.h"

// These keep a unit within what a store expression may hold.
#define MOST_BEFORE 6
#define MOST_AFTER 40

typedef struct gating {
  weighted_product product;
  ir_value gates[MOST_GATES]; // slices of `whole`, in order, or twin products
  int count;
  ir_value whole;              // maps and views lead to it from the product; IR_NONE for twins
  int axis;                    // of the gates
  int64_t width;               // of one
  ir_value plain, interleaved; // the sweep's last value up to `whole`, in both orders
} gating;

typedef struct finder {
  compilation *c;
  const uint32_t *uses;
  plan_values *users;
  gating **gating_of;   // for a unit's gates, the values that lead to them, and its maps on all of them
  hash_table unmatched; // products, by what twins share
} finder;

typedef struct members {
  ir_value items[MOST_GATES + MOST_AFTER];
  int count;
} members;

static bool is_among(const ir_value *values, int count, ir_value v) {
  for (int i = 0; i < count; i++)
    if (values[i] == v) return true;
  return false;
}

static ir_value first_user_after(const finder *f, const members *m, ir_value last) {
  ir_value first = IR_NONE;
  for (int i = 0; i < m->count; i++)
    for (size_t k = 0; k < f->users[m->items[i]].count; k++) {
      ir_value user = f->users[m->items[i]].items[k];
      if (user > last && (first == IR_NONE || user < first)) first = user;
    }
  return first;
}

static bool spans_gates(const ir_graph *g, const gating *unit, ir_value v) {
  return unit->whole != IR_NONE && shape_equal(ir_shape(g, v), ir_shape(g, unit->whole));
}

static bool may_be_member(const ir_graph *g, const gating *unit, ir_value v, int operands_inside) {
  const ir_node *node = ir_at(g, v), *gate = ir_at(g, unit->gates[0]);
  if (v == IR_NONE || node->scope != gate->scope) return false;
  if (node->op == IR_MAP) return shape_equal(&node->shape, &gate->shape) || spans_gates(g, unit, v);
  if (node->op != IR_CONCAT) return is_among(unit->gates, unit->count, v);
  for (int i = 0; i < node->operand_count; i++)
    if (!shape_equal(ir_shape(g, node->operands[i]), &gate->shape)) return false;
  return operands_inside == node->operand_count && operands_inside <= unit->count;
}

// Adds the maps and concatenations that lead from the members to one value. False if anything else looks into
// them.
static bool gates_meet(const finder *f, const gating *unit, members *m) {
  const ir_graph *g = f->c->graph;
  int64_t open_uses = 0;
  for (int i = 0; i < m->count; i++) open_uses += f->uses[m->items[i]];
  for (ir_value last = IR_NONE; m->count < (int)COUNT_OF(m->items) && open_uses <= MOST_AFTER;) {
    last = first_user_after(f, m, last);
    const ir_node *node = ir_at(g, last);
    int inside = 0;
    for (int i = 0; i < node->operand_count; i++) inside += is_among(m->items, m->count, node->operands[i]);
    if (!may_be_member(g, unit, last, inside) || f->gating_of[last]) return false;
    m->items[m->count++] = last;
    open_uses -= inside;
    if (open_uses == 0) return true;
    if (node->op == IR_CONCAT && !spans_gates(g, unit, last)) return false;
    open_uses += f->uses[last];
  }
  return false;
}

static bool find_slices(const finder *f, gating *unit) {
  const ir_graph *g = f->c->graph;
  const plan_values *users = &f->users[unit->whole];
  int axis = unit->axis;
  for (size_t i = 0; i < users->count; i++) unit->count += ir_at(g, users->items[i])->op == IR_SLICE;
  if (unit->count < 2 || unit->count > MOST_GATES || ir_dim(g, unit->whole, axis) % unit->count) return false;
  unit->width = ir_dim(g, unit->whole, axis) / unit->count;
  for (size_t i = 0; i < users->count; i++) {
    const ir_node *slice = ir_at(g, users->items[i]);
    if (slice->op != IR_SLICE) continue;
    if (!node_is_crop(slice) || slice->shape.dims[axis] != unit->width ||
        slice->slice.start[axis] % unit->width ||
        shape_elements(&slice->shape) * unit->count != ir_elements(g, unit->whole) ||
        slice->scope != ir_at(g, unit->whole)->scope)
      return false;
    unit->gates[slice->slice.start[axis] / unit->width] = users->items[i];
  }
  return unit->width > 1 && !is_among(unit->gates, unit->count, IR_NONE);
}

// A view may cut a matmul's columns into heads.
static bool keeps_channels(const ir_graph *g, ir_value from, const ir_node *next, bool is_matmul) {
  int last = next->shape.rank - 1;
  if (next->scope != ir_at(g, from)->scope) return false;
  if (next->op == IR_MAP) return shape_equal(&next->shape, ir_shape(g, from));
  if (!is_matmul || last < 0) return false;
  return next->op == IR_RESHAPE ? ir_dim(g, from, -1) % next->shape.dims[last] == 0
                                : next->op == IR_TRANSPOSE && next->order[last] == last;
}

static gating *keep_unit(finder *f, const gating *unit) {
  gating *kept = arena_copy(&f->c->scratch, unit, sizeof *unit);
  for (int i = 0; i < unit->count; i++) f->gating_of[unit->gates[i]] = kept;
  return kept;
}

static bool find_sliced(finder *f, ir_value v, gating unit) {
  const ir_graph *g = f->c->graph;
  bool is_matmul = ir_at(g, v)->op == IR_MATMUL;
  ir_value path[1 + MOST_BEFORE] = {v};
  int length = 1;
  while (length < (int)COUNT_OF(path) && f->uses[v] == 1 && f->users[v].count == 1) {
    if (!keeps_channels(g, v, ir_at(g, f->users[v].items[0]), is_matmul)) return false;
    path[length++] = v = f->users[v].items[0];
  }
  unit.whole = v;
  unit.axis = is_matmul ? ir_rank(g, v) - 1 : 1;
  members m = {{v}, 1};
  if (f->gating_of[v] || !find_slices(f, &unit) || !gates_meet(f, &unit, &m)) return false;
  gating *kept = keep_unit(f, &unit);
  for (int i = 0; i < length; i++) f->gating_of[path[i]] = kept;
  for (int i = 0; i < m.count; i++)
    if (ir_at(g, m.items[i])->op == IR_MAP && spans_gates(g, kept, m.items[i]))
      f->gating_of[m.items[i]] = kept;
  return true;
}

static void find_twin(finder *f, ir_value v, gating unit) {
  const ir_node *node = ir_at(f->c->graph, v);
  unit.axis = unit.product.result_axis;
  unit.width = node->shape.dims[unit.axis];
  hash128 key = hash_bytes(sibling_key(f->c->graph, v, &unit.product), &unit.width, sizeof unit.width);
  unit.gates[0] = (ir_value)hash_table_get(&f->unmatched, key);
  unit.gates[1] = v;
  unit.count = 2;
  // Twins become one layer, so neither may need more than the other.
  if (layer_is_widened(f->c, node->layer)) return;
  members m = {{unit.gates[0], v}, 2};
  if (unit.gates[0] != IR_NONE && !f->gating_of[unit.gates[0]] && gates_meet(f, &unit, &m))
    keep_unit(f, &unit);
  else
    hash_table_set(&f->unmatched, key, v);
}

// Three gates take the room of four.
static int64_t room_for(const gating *unit) { return unit->count == 3 ? 4 : unit->count; }

static tn_shape with_room(const gating *unit, tn_shape shape, int axis) {
  shape.dims[axis] = shape.dims[axis] / unit->count * room_for(unit);
  return shape;
}

static ir_value interleave(ir_graph *g, const gating *unit, ir_value x, int axis) {
  const tn_shape *shape = ir_shape(g, x), result = with_room(unit, *shape, axis);
  if (shape->dims[axis] == 1) return x;
  int64_t heads = shape->dims[axis] / unit->count / unit->width;
  x = ir_reshape(g, x,
                 SHAPE(shape_span(shape, 0, axis), heads, unit->count, unit->width,
                       shape_span(shape, axis + 1, shape->rank)));
  x = ir_pad(g, x, (int64_t[5]){0}, (int64_t[5]){0, 0, room_for(unit) - unit->count}, IR_EDGE_CLAMP, IR_NONE);
  return ir_reshape(g, ir_swap_axes(g, x, 2, 3), &result);
}

static ir_value pick(ir_graph *g, const gating *unit, int gate) {
  tn_shape shape = *ir_shape(g, unit->interleaved);
  int64_t start[TN_MAX_RANK] = {0}, step[TN_MAX_RANK];
  for (int i = 0; i < TN_MAX_RANK; i++) step[i] = i == unit->axis ? room_for(unit) : 1;
  start[unit->axis] = gate;
  shape.dims[unit->axis] = unit->width;
  return ir_slice(g, unit->interleaved, start, step, &shape);
}

static ir_value part_of(ir_graph *g, const gating *unit, ir_value x, int gate) {
  const ir_node *node = ir_at(g, x);
  if (x == unit->plain) return pick(g, unit, gate);
  if (ir_dim(g, x, unit->axis) == 1) return x;
  bool is_joined = node->op == IR_CONCAT && node->axis == unit->axis && node->operand_count == unit->count;
  for (int i = 0; is_joined && i < unit->count; i++)
    is_joined = ir_dim(g, node->operands[i], unit->axis) == unit->width;
  return is_joined ? node->operands[gate] : ir_narrow(g, x, unit->axis, gate * unit->width, unit->width);
}

static ir_value map_each_gate(ir_graph *g, const gating *unit, ir_value v) {
  const ir_node *node = ir_at(g, v);
  ir_value parts[MOST_GATES], operands[IR_MAX_OPERANDS] = {0};
  for (int gate = 0; gate < unit->count; gate++) {
    for (int i = 0; i < node->operand_count; i++) operands[i] = part_of(g, unit, node->operands[i], gate);
    parts[gate] = ir_rebuild(g, v, operands);
  }
  return ir_concat(g, parts, (size_t)unit->count, unit->axis);
}

// The node of `original`, which has become `v`, with its channels in the new order.
static ir_value interleaved_node(ir_graph *g, const gating *unit, ir_value original, ir_value v) {
  const ir_node *node = ir_at(g, original), *now = ir_at(g, v);
  ir_value operands[IR_MAX_OPERANDS] = {now->operands[0], now->operands[1]};
  if (node->op == IR_TRANSPOSE) return ir_transpose(g, unit->interleaved, node->order);
  if (node->op == IR_RESHAPE) {
    tn_shape shape = with_room(unit, node->shape, node->shape.rank - 1);
    return ir_reshape(g, unit->interleaved, &shape);
  }
  if (node->op == IR_MAP) {
    int axis = unit->product.weight_axis == 0 ? 1 : node->shape.rank - 1;
    for (int i = 0; i < now->operand_count; i++)
      operands[i] =
          now->operands[i] == unit->plain ? unit->interleaved : interleave(g, unit, now->operands[i], axis);
    return ir_rebuild(g, v, operands);
  }
  if (unit->whole == IR_NONE)
    operands[1] = ir_concat(g, (ir_value[]){operands[1], ir_at(g, unit->gates[1])->operands[1]}, 2,
                            unit->product.weight_axis);
  operands[1] = interleave(g, unit, operands[1], unit->product.weight_axis);
  return ir_rebuild(g, v, operands);
}

static ir_value interleave_gates(rewriter *r, ir_value v) {
  ir_graph *g = r->graph;
  gating *unit = ((finder *)r->context)->gating_of[r->original];
  if (!unit) return IR_NONE;
  bool is_ahead = r->original <= unit->whole || unit->interleaved == IR_NONE;
  if (is_ahead) {
    unit->interleaved = interleaved_node(g, unit, r->original, v);
    unit->plain = v;
  }
  for (int i = 0; i < unit->count; i++)
    if (unit->gates[i] == r->original) return pick(g, unit, i);
  return is_ahead ? IR_NONE : map_each_gate(g, unit, v);
}

tn_status pass_gates(compilation *c) {
  const ir_graph *g = c->graph;
  if (!c->on_device || c->options->no_fusion) return TN_OK;
  finder f = {c,
              ir_count_uses(g, &c->scratch),
              ARENA_NEW(&c->scratch, plan_values, g->nodes.count),
              ARENA_NEW(&c->scratch, gating *, g->nodes.count),
              {.memory = &c->scratch}};
  for (ir_value v = 1; v < g->nodes.count; v++)
    for (int i = 0; f.uses[v] && i < ir_at(g, v)->operand_count; i++)
      ARRAY_PUSH(&c->scratch, f.users[ir_at(g, v)->operands[i]], v);
  for (ir_value v = 1, count = (ir_value)g->nodes.count; v < count; v++) {
    gating unit = {0};
    if (!f.uses[v] || !node_may_have_gates(ir_at(g, v)) || !match_weighted_product(g, v, &unit.product))
      continue;
    if (ir_dim(g, v, unit.product.result_axis) > 1 && !find_sliced(&f, v, unit)) find_twin(&f, v, unit);
  }
  return rewrite_graph(c, interleave_gates, &f);
}
