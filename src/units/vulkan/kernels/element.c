#include "units/vulkan/kernels/element.h"

#include "base/type.h"
#include "ir/analysis/index_range.h"
#include "ir/shape.h"
#include "plan/texels.h"
#include "plan/traits.h"
#include "units/vulkan/kernels/extent.h"
#include "units/vulkan/kernels/walk.h"

expr *element_address(shader *s, const plan_tensor *tensor, const coordinates *place) {
  if (extent_sets_strides(s, tensor)) return extent_address(s, tensor, place);
  const tn_shape *shape = ir_shape(s->graph, tensor->value);
  int64_t strides[TN_MAX_RANK];
  plan_strides(shape, tensor->layout, strides);
  expr *address = index_constant(&s->pool, 0);
  for (int i = 0; i < shape->rank; i++) address = index_mul_add(&s->pool, place->at[i], strides[i], address);
  return address;
}

static expr *load(shader *s, ir_value v, const site *where) {
  int tensor = 1;
  while (s->step->reads[tensor - 1] != v) tensor++;
  expr *address = element_address(s, s->plan->tensor_of[v], &where->place);
  return expr_load(&s->pool, ir_type(s->graph, v), tensor, address,
                   extent_guard(s, v, &where->place, where->guard));
}

static expr *literal(shader *s, const ir_node *node) {
  if (type_is_float(node->type))
    return expr_float(&s->pool, node->type, type_read_double(node->type, node->data, 0));
  return expr_integer(&s->pool, node->type, type_read_int(node->type, node->data, 0));
}

static expr *zero(shader *s, tn_type type) { return expr_integer(&s->pool, type, 0); }

expr *element_broadcast(shader *s, ir_value v, const site *where) {
  const tn_shape *shape = ir_shape(s->graph, v);
  site source = *where;
  for (int i = 0; i < shape->rank; i++)
    if (shape->dims[i] == 1) source.place.at[i] = index_constant(&s->pool, 0);
  return element_at(s, v, &source);
}

expr *element_or_zero(shader *s, ir_value v, const site *where) {
  return expr_choose(&s->pool, where->guard, element_broadcast(s, v, where), zero(s, ir_type(s->graph, v)));
}

expr *element_under_tap(shader *s, const ir_node *node, site pixel, const coordinates *tap,
                        expr *channel_group) {
  expr_pool *pool = &s->pool;
  const ir_conv_attributes *conv = &node->conv;
  const tn_shape *image = ir_shape(s->graph, node->operands[0]);
  pixel.place.at[1] = index_mul_add(pool, channel_group, ir_dim(s->graph, node->operands[1], 1), tap->at[1]);
  for (int i = 2; i < image->rank; i++) {
    expr *offset = index_affine(pool, tap->at[i], conv->dilation[i - 2], -conv->before[i - 2]);
    expr *x = index_mul_add(pool, pixel.place.at[i], conv->stride[i - 2], offset);
    pixel.place.at[i] = index_within(pool, x, image->dims[i], &pixel.guard);
  }
  return element_or_zero(s, node->operands[0], &pixel);
}

// An int8 is loaded as an int, so a widened load is still one that can be moved whole. NULL if `e` is no
// load.
static expr *loaded_as(expr_pool *pool, expr *e, tn_type type) {
  expr *const *loads;
  int count = expr_alternatives(&e, &loads);
  if (count < 0) return NULL;
  expr **wide = ARENA_NEW(pool->memory, expr *, count);
  for (int i = 0; i < count; i++)
    wide[i] = expr_load(pool, type, (int)loads[i]->number, loads[i]->args[0], loads[i]->args[1]);
  return expr_either(pool, type, wide, count);
}

static expr *apply(shader *s, const ir_node *node, expr **args, expr *guard) {
  if (node->scalar == IR_COPY) return args[0];
  bool widens = node->scalar == IR_CAST && node->type == TN_TYPE_I32 &&
                ir_type(s->graph, node->operands[0]) == TN_TYPE_I8;
  expr *loaded = widens ? loaded_as(&s->pool, args[0], node->type) : NULL;
  if (loaded) return loaded;
  if (node->scalar == IR_CHECK)
    return expr_scalar(&s->pool, IR_CHECK, node->type, (expr *[]){args[0], args[1], guard}, 3);
  expr *result = expr_scalar(&s->pool, node->scalar, node->type, args, node->operand_count);
  if (!plan_step_watches(s->step, WATCH_ARITHMETIC) || !plan_may_fail_by_rounding(s->plan, node))
    return result;
  expr *watched[] = {result, args[0], args[node->operand_count > 1], guard};
  return expr_intern(&s->pool, (expr){EXPR_WATCHED, node->type, .args = watched, .count = 4});
}

static expr *map(shader *s, const ir_node *node, const site *where) {
  expr *args[IR_MAX_OPERANDS] = {0};
  for (int i = 0; i < node->operand_count; i++) args[i] = element_broadcast(s, node->operands[i], where);
  return apply(s, node, args, where->guard);
}

static expr *reflected(expr_pool *pool, expr *x, int64_t count) {
  if (count == 1) return index_constant(pool, 0);
  if (x->low >= 0 && x->high < count) return x;
  int64_t last = count - 1;
  expr *folded =
      x->low >= -last && x->high <= 2 * last ? index_magnitude(pool, x) : index_remainder(pool, x, 2 * last);
  return index_affine(pool, index_magnitude(pool, index_affine(pool, folded, -1, last)), -1, last);
}

static expr *pad(shader *s, const ir_node *node, const site *where) {
  expr_pool *pool = &s->pool;
  const tn_shape *from = ir_shape(s->graph, node->operands[0]);
  site source = *where;
  expr *inside = node->pad.edge == IR_EDGE_MASK ? extent_mask(s, node, &where->place) : expr_true(pool);
  for (int i = 0; i < from->rank; i++) {
    if (node->pad.before[i] == 0 && node->shape.dims[i] == from->dims[i]) continue;
    expr *x = index_affine(pool, where->place.at[i], 1, -node->pad.before[i]), **at = &source.place.at[i];
    switch (node->pad.edge) {
    case IR_EDGE_FILL: *at = index_within(pool, x, from->dims[i], &inside); break;
    case IR_EDGE_CLAMP: *at = index_clamp(pool, x, from->dims[i]); break;
    case IR_EDGE_REFLECT: *at = reflected(pool, x, from->dims[i]); break;
    case IR_EDGE_MASK: break;
    case IR_EDGE_WRAP: *at = index_remainder(pool, x, from->dims[i]); break;
    }
  }
  source.guard = expr_and(pool, where->guard, inside);
  expr *value = element_at(s, node->operands[0], &source);
  if (expr_is_true(inside)) return value;
  expr *fill = element_broadcast(s, node->operands[1], where);
  if (expr_is_zero(fill)) return expr_choose(pool, inside, value, fill);
  return expr_scalar(pool, IR_SELECT, node->type, (expr *[]){inside, value, fill}, 3);
}

static expr *concat(shader *s, const ir_node *node, const site *where) {
  expr_pool *pool = &s->pool;
  expr *result = zero(s, node->type);
  int64_t start = 0;
  for (int i = 0; i < node->operand_count; i++) {
    int64_t count = ir_dim(s->graph, node->operands[i], node->axis);
    site source = *where;
    expr *inside = expr_true(pool), *x = index_affine(pool, where->place.at[node->axis], 1, -start);
    source.place.at[node->axis] = index_within(pool, x, count, &inside);
    source.guard = expr_and(pool, where->guard, inside);
    result = expr_choose(pool, inside, element_at(s, node->operands[i], &source), result);
    start += count;
  }
  return result;
}

expr *element_position(shader *s, ir_value indices, int64_t count, site *where) {
  expr *args[] = {element_broadcast(s, indices, where), where->guard};
  expr draft = {
      .kind = EXPR_POSITION, .args = args, .count = 2, .number = count, .low = -1, .high = count - 1};
  if (!s->largest_int && ir_indices_fit(s->graph, indices, count)) draft.low = 0;
  return index_within(&s->pool, expr_intern(&s->pool, draft), count, &where->guard);
}

static expr *gather(shader *s, const ir_node *node, const site *where) {
  site source = *where;
  int64_t count = ir_dim(s->graph, node->operands[0], node->axis);
  source.place.at[node->axis] = element_position(s, node->operands[1], count, &source);
  return element_or_zero(s, node->operands[0], &source);
}

static expr *depthwise(shader *s, const ir_node *node, const site *where) {
  const tn_shape *window = ir_shape(s->graph, node->operands[1]);
  expr *channel = where->place.at[1], *sum = NULL;
  site weight = site_origin(s);
  weight.place.at[0] = channel;
  weight.guard = where->guard;
  for (int64_t tap = 0; tap < shape_span(window, 2, window->rank); tap++) {
    for (int i = 2; i < window->rank; i++)
      weight.place.at[i] =
          index_constant(&s->pool, tap / shape_span(window, i + 1, window->rank) % window->dims[i]);
    expr *factors[] = {element_under_tap(s, node, *where, &weight.place, channel),
                       element_at(s, node->operands[1], &weight)};
    expr *term = expr_scalar(&s->pool, IR_MUL, node->type, factors, 2);
    sum = sum ? expr_scalar(&s->pool, IR_ADD, node->type, (expr *[]){sum, term}, 2) : term;
  }
  return sum;
}

// The template of a product of few rows has worked these out for the row. Other products scale their sums.
static expr *normalised(shader *s, const ir_node *node, const site *where) {
  if (node->normalize.is_folded) return element_at(s, node->operands[0], where);
  expr *args[] = {element_at(s, node->operands[0], where), expr_named(&s->pool, node->type, "row_centre")};
  if (node->normalize.centre) args[0] = expr_scalar(&s->pool, IR_SUB, node->type, args, 2);
  args[1] = expr_named(&s->pool, node->type, "row_scale");
  return expr_scalar(&s->pool, IR_MUL, node->type, args, 2);
}

static expr *view(shader *s, const ir_node *node, const site *where) {
  site source = *where;
  if (node->op == IR_RESHAPE)
    source.place =
        index_reshape(&s->pool, &where->place, &node->shape, ir_shape(s->graph, node->operands[0]));
  for (int i = 0; i < node->shape.rank; i++) {
    expr *x = where->place.at[i];
    if (node->op == IR_TRANSPOSE) source.place.at[node->order[i]] = x;
    if (node->op == IR_SLICE)
      source.place.at[i] = index_affine(&s->pool, x, node->slice.step[i], node->slice.start[i]);
  }
  if (node->op == IR_UNFOLD && node->shape.rank > 0) {
    expr **at = &source.place.at[node->unfold.axis], *tap = where->place.at[node->shape.rank - 1];
    *at = index_mul_add(&s->pool, *at, node->unfold.stride,
                        index_affine(&s->pool, tap, node->unfold.dilation, 0));
  }
  return element_broadcast(s, node->operands[0], &source);
}

static expr *compute(shader *s, ir_value v, const site *where) {
  const ir_node *node = ir_at(s->graph, v);
  if (expr_is_false(where->guard)) return zero(s, node->type);
  if (s->plan->tensor_of[v] && v != s->step->root) return load(s, v, where);
  if (node->is_constant && node->data && shape_elements(&node->shape) == 1) return literal(s, node);
  switch (node->op) {
  case IR_IOTA:
    return expr_intern(&s->pool,
                       (expr){EXPR_OF_INDEX, node->type, .args = (expr *[]){where->place.at[0]}, .count = 1});
  case IR_SEED: return expr_named(&s->pool, node->type, "args.seed");
  case IR_MAP: return map(s, node, where);
  case IR_PAD: return pad(s, node, where);
  case IR_CONCAT: return concat(s, node, where);
  case IR_GATHER: return gather(s, node, where);
  case IR_CONV: return depthwise(s, node, where);
  case IR_NORMALIZE: return normalised(s, node, where);
  default: return view(s, node, where);
  }
}

static bool is_operand(const ir_node *anchor, ir_value v) {
  for (int i = 0; anchor && i < anchor->operand_count; i++)
    if (anchor->operands[i] == v) return true;
  return false;
}

static bool is_plain_load(expr *e) {
  expr *const *loads;
  int count = expr_alternatives(&e, &loads);
  for (int i = 0; i < count; i++)
    if (loads[i]->args[0]->reads_memory) return false;
  return count >= 0;
}

// Past what is needed of them, tensors read as zero. Arithmetic on that could trip a watch, or make a bad
// index.
static expr *compute_if_needed(shader *s, ir_value v, const site *where) {
  expr *e = compute(s, v, where);
  if (!s->sizing || !is_operand(s->anchor, v) || is_plain_load(e)) return e;
  expr *needed = extent_guard(s, v, &where->place, expr_true(&s->pool));
  site narrow = {where->place, expr_and(&s->pool, where->guard, needed)};
  return expr_choose(&s->pool, needed, compute(s, v, &narrow), zero(s, e->type));
}

// The fuse pass bounds the depth of this recursion.
expr *element_at(shader *s, ir_value v, const site *where) {
  uint32_t ids[TN_MAX_RANK + 2] = {v, where->guard->id};
  for (int i = 0; i < ir_rank(s->graph, v); i++) ids[i + 2] = where->place.at[i]->id;
  hash128 key = hash_bytes((hash128){0}, ids, sizeof ids);
  expr *e = (expr *)hash_table_get(&s->elements, key);
  if (!e) hash_table_set(&s->elements, key, (uintptr_t)(e = compute_if_needed(s, v, where)));
  return e;
}

// A node between the anchor and the root, at the elements that a thread's lanes of the anchor lead to.
typedef struct follower {
  ir_value value;
  int count;
  expr **elements;
  site *sites;
} follower;

static const follower *find_follower(const follower *followers, size_t count, ir_value v) {
  for (size_t i = 0; i < count; i++)
    if (followers[i].value == v) return &followers[i];
  return NULL;
}

// A bias needs no guard on the row, and without one it is loaded once for many rows.
static expr *side_operand(shader *s, ir_value v, site where) {
  uint64_t variables = 0;
  for (int i = 0; i < ir_rank(s->graph, v); i++)
    if (ir_dim(s->graph, v, i) > 1) variables |= where.place.at[i]->variables;
  where.guard = expr_guard_of(&s->pool, where.guard, variables);
  return element_broadcast(s, v, &where);
}

static void move_site(shader *s, const ir_node *node, site *where) {
  coordinates from = where->place;
  if (node->op == IR_RESHAPE)
    where->place = index_reshape(&s->pool, &from, ir_shape(s->graph, node->operands[0]), &node->shape);
  for (int i = 0; i < node->shape.rank && node->op == IR_TRANSPOSE; i++)
    where->place.at[i] = from.at[node->order[i]];
  // The clamp gives the exact range, which later reshapes need to keep a texel's channels apart.
  for (int i = 0; i < node->shape.rank && node->op == IR_SLICE; i++) {
    expr *x = index_affine(&s->pool, from.at[i], 1, -node->slice.start[i]);
    x = index_within(&s->pool, x, node->shape.dims[i], &where->guard);
    where->place.at[i] = index_clamp(&s->pool, x, node->shape.dims[i]);
  }
}

static void add_lane(follower *f, expr *element, site where) {
  f->elements[f->count] = element;
  f->sites[f->count++] = where;
}

// All the gates of a run get the site of its first lane.
static void follow_gate(shader *s, const ir_node *slice, const follower *source, follower *next) {
  int axis = 0, gates = s->step->gates;
  while (slice->slice.step[axis] == 1) axis++;
  for (int first = 0; first + gates <= source->count; first += gates) {
    site where = source->sites[first];
    where.place.at[axis] = index_divide(&s->pool, where.place.at[axis], gates);
    add_lane(next, source->elements[first + slice->slice.start[axis]], where);
  }
}

static bool holds_whole_runs(shader *s, const site *sites, int lanes) {
  int axis = gate_axis(s->anchor), gates = s->step->gates;
  for (int lane = 0; lane < lanes; lane++) {
    const site *first = &sites[lane - lane % gates];
    expr *channel = index_divide(&s->pool, first->place.at[axis], gates);
    if (!expr_is_false(first->guard) &&
        sites[lane].place.at[axis] != index_affine(&s->pool, channel, gates, lane % gates))
      return false;
  }
  return lanes % gates == 0;
}

static void follow_concat(shader *s, const ir_node *node, const follower *followers, size_t count,
                          follower *next) {
  int64_t start = 0;
  for (int i = 0; i < node->operand_count; i++) {
    const follower *part = find_follower(followers, count, node->operands[i]);
    for (int lane = 0; lane < part->count; lane++) {
      site where = part->sites[lane];
      where.place.at[node->axis] = index_affine(&s->pool, where.place.at[node->axis], 1, start);
      add_lane(next, part->elements[lane], where);
    }
    start += ir_dim(s->graph, node->operands[i], node->axis);
  }
}

static bool follow(shader *s, ir_value v, follower *followers, size_t count) {
  const ir_node *node = ir_at(s->graph, v);
  const follower *source = NULL;
  for (int i = 0; !source && i < node->operand_count; i++)
    source = find_follower(followers, count, node->operands[i]);
  if (!source) return false;

  follower *next = &followers[count];
  *next = (follower){v, 0, ARENA_NEW(s->memory, expr *, followers->count),
                     ARENA_NEW(s->memory, site, followers->count)};
  if (node->op == IR_CONCAT) {
    follow_concat(s, node, followers, count, next);
  } else if (node->op == IR_SLICE && !node_is_crop(node)) {
    follow_gate(s, node, source, next);
  } else {
    for (int lane = 0; lane < source->count; lane++) {
      site where = source->sites[lane];
      move_site(s, node, &where);
      if (node->op == IR_RESHAPE) where.guard = extent_guard(s, v, &where.place, where.guard);
      expr *args[IR_MAX_OPERANDS] = {0};
      for (int i = 0; i < node->operand_count; i++) {
        const follower *operand = find_follower(followers, count, node->operands[i]);
        args[i] = operand ? operand->elements[lane] : side_operand(s, node->operands[i], where);
      }
      add_lane(next, node->op == IR_MAP ? apply(s, node, args, where.guard) : args[0], where);
    }
  }
  return true;
}

void element_after_anchor(shader *s, expr **values, site *sites, int lanes) {
  follower *followers = ARENA_NEW(s->memory, follower, s->values.count + 1);
  size_t count = 1;
  for (int lane = 0; lane < lanes; lane++)
    sites[lane].guard = extent_guard(s, s->step->anchor, &sites[lane].place, sites[lane].guard);
  s->splits_gates |= s->step->gates && !holds_whole_runs(s, sites, lanes);
  followers[0] = (follower){s->step->anchor, lanes, values, sites};
  for (size_t i = 0; i < s->values.count; i++)
    if (s->values.items[i] > s->step->anchor) count += follow(s, s->values.items[i], followers, count);
  const follower *root = &followers[count - 1];
  for (int lane = 0; lane < lanes; lane++) {
    values[lane] = lane < root->count ? root->elements[lane] : zero(s, ir_type(s->graph, root->value));
    if (lane < root->count)
      sites[lane] = root->sites[lane];
    else
      sites[lane].guard = expr_false(&s->pool);
  }
}
