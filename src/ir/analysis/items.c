#include "ir/analysis/items.h"

#include "ir/analysis/proof.h"
#include "ir/block.h"
#include "ir/constant.h"
#include "ir/node.h"

#include <string.h>

// A model's value takes one or two. This keeps the proof linear for any graph.
#define MOST_CLAIMS_A_NODE 16

void add_claim(proof *p, ir_value many, ir_value one, int64_t run, ir_value reader) {
  claim c = {ir_skip_reshape(p->many, many), ir_skip_reshape(p->one, one), run, reader};
  int64_t identity[] = {c.many, c.one, run};
  if (hash_table_add(&p->seen, hash_bytes((hash128){0}, identity, sizeof identity), 1))
    ARRAY_PUSH(p->many->memory, p->waiting, c);
}

bool has_item_shape(const proof *p, ir_value many, ir_value one, item_axis items) {
  tn_shape part = item_shape(ir_shape(p->many, many), items, p->count);
  return is_fixed(p) || shape_equal(&part, ir_shape(p->one, one));
}

const char *claim_operand(proof *p, claim c, int operand, item_axis items) {
  ir_value many = node_of_many(p, c)->operands[operand], one = node_of_one(p, c)->operands[operand];
  if (!has_item_shape(p, many, one, items)) return p->has_items[many] ? MIXES : DIFFERS;
  add_claim(p, many, one, item_flat_run(ir_shape(p->many, many), items), c.many);
  return NULL;
}

bool fold_both(proof *p, ir_value many, ir_value one, const void *data[2]) {
  arena_free(&p->folded);
  return ir_at(p->one, one)->is_constant &&
         ir_constant_compute(p->many, many, &p->folded, &data[0]) == TN_OK &&
         ir_constant_compute(p->one, one, &p->folded, &data[1]) == TN_OK;
}

int64_t place_alone(const proof *p, int64_t place, int64_t run) {
  int64_t round = run * p->count;
  return place / round * (is_fixed(p) ? round : run) + place % run;
}

static const char *check_constant(proof *p, claim c) {
  const ir_node *node = node_of_many(p, c);
  if (!c.run && hash_equal(node->key, node_of_one(p, c)->key)) return NULL;
  const void *data[2];
  if (!fold_both(p, c.many, c.one, data)) return DIFFERS;
  int64_t elements = ir_elements(p->many, c.many), run = c.run ? c.run : elements;
  size_t size = tn_type_size(node->type);
  for (int64_t at = 0; at < elements; at += run)
    if (memcmp((const char *)data[0] + at * size, (const char *)data[1] + place_alone(p, at, run) * size,
               run * size) != 0)
      return DIFFERS;
  return NULL;
}

static const char *check_input(const proof *p, claim c) {
  const ir_node *node = node_of_many(p, c), *alone = node_of_one(p, c);
  if (alone->op != IR_INPUT || alone->input != node->input) return DIFFERS;
  if (!p->is_split[node->input]) return c.run ? DIFFERS : NULL;
  return c.run * p->count == ir_elements(p->many, c.many) ? NULL : MIXES;
}

static const char *check_view(proof *p, claim c, item_axis items) {
  const ir_node *view = node_of_many(p, c), *alone = node_of_one(p, c);
  item_axis source;
  if (!item_axis_of_operand(p->many, view, 0, items, p->count, &source)) return MIXES;
  item_walk walk = item_walk_of(p->many, view, items, source, p->count);
  int64_t run = item_flat_run(ir_shape(p->many, view->operands[0]), source);
  if (!is_fixed(p) && item_walk_changes_nothing(&walk)) {
    add_claim(p, view->operands[0], c.one, run, c.many);
    return NULL;
  }
  if (!is_strided_view(alone)) return DIFFERS;
  item_walk walk_alone = item_walk_of(p->one, alone, (item_axis){0}, (item_axis){0}, 1);
  if (!is_fixed(p) && memcmp(&walk, &walk_alone, sizeof walk) != 0) return DIFFERS;
  add_claim(p, view->operands[0], alone->operands[0], run, c.many);
  return NULL;
}

static bool same_operation(const proof *p, claim c, item_axis items) {
  const ir_node *node = node_of_many(p, c), *alone = node_of_one(p, c);
  if (node->op != alone->op || node->operand_count != alone->operand_count ||
      !has_item_shape(p, c.many, c.one, items))
    return false;
  int64_t numbers[2][NODE_MAX_ATTRIBUTES];
  int count = node_attributes(node, numbers[0]);
  return count == node_attributes(alone, numbers[1]) &&
         memcmp(numbers[0], numbers[1], (size_t)count * sizeof(int64_t)) == 0;
}

static const char *check_operation(proof *p, claim c, item_axis items) {
  const ir_node *node = node_of_many(p, c);
  if (!same_operation(p, c, items)) return DIFFERS;
  if (items.run && node->op == IR_GATHER && p->has_items[node->operands[0]] &&
      (items.axis == node->axis || ir_dim(p->many, node->operands[0], items.axis) == 1))
    return check_flat_gather(p, c, items);
  if (items.run && node->op == IR_SCATTER && items.axis == node->scatter.axis)
    return check_flat_scatter(p, c, items);
  if (items.run && !node->operand_count) return DIFFERS;
  for (int i = 0; i < node->operand_count; i++) {
    item_axis operand;
    if (!item_axis_of_operand(p->many, node, i, items, p->count, &operand)) return MIXES;
    const char *obstacle = claim_operand(p, c, i, operand);
    if (obstacle) return obstacle;
  }
  return NULL;
}

// Where the items run into one value, so that the blame falls there and not further back.
static bool gathers_items(const proof *p, const ir_node *node) {
  for (int i = 0; i < node->operand_count; i++)
    if (p->has_items[node->operands[i]] &&
        ir_elements(p->many, node->operands[i]) > shape_elements(&node->shape))
      return true;
  return false;
}

static const char *check_claim(proof *p, claim c) {
  const ir_node *node = node_of_many(p, c), *alone = node_of_one(p, c);
  int64_t elements = shape_elements(&node->shape), share = c.run && !is_fixed(p) ? p->count : 1;
  if (c.run ? elements % (c.run * p->count) != 0 : gathers_items(p, node)) return MIXES;
  if (node->type != alone->type || elements != shape_elements(&alone->shape) * share) return DIFFERS;
  if (elements == 0) return NULL;
  if (node->is_constant) return check_constant(p, c);
  if (node->op == IR_INPUT) return check_input(p, c);
  if (node->op == IR_PARAMETER) return check_parameter(p, c);
  if (node->op == IR_RESULT) return check_result(p, c);
  item_axis items;
  if (!item_axis_find(&node->shape, c.run, p->count, &items)) return MIXES;
  return is_strided_view(node) ? check_view(p, c, items) : check_operation(p, c, items);
}

static const char *blame(const proof *p, claim c, const char *obstacle) {
  const ir_node *node = node_of_many(p, c);
  if (node->is_constant || !node->operand_count) node = ir_at(p->many, c.reader);
  const ir_layer *layer = &p->many->layers.items[node->layer];
  return arena_format(p->many->memory, "layer \"%s\" (%s) %s", layer->name, layer->kind, obstacle);
}

static void mark_items(proof *p) {
  p->has_items = ARENA_NEW(p->many->memory, bool, p->many->nodes.count);
  for (ir_value v = 1; v < p->many->nodes.count; v++) {
    const ir_node *node = ir_at(p->many, v);
    p->has_items[v] = node->op == IR_INPUT && p->is_split[node->input];
    for (int i = 0; i < node->operand_count && node->op != IR_BUNDLE && !ir_is_block(node->op); i++)
      p->has_items[v] |= p->has_items[node->operands[i]];
  }
}

static const char *claim_outputs(proof *p) {
  if (p->many->outputs.count != p->one->outputs.count) return "the count of outputs depends on that of items";
  for (size_t i = 0; i < p->many->outputs.count; i++) {
    const ir_port *port = &p->many->outputs.items[i];
    const tn_shape *shape = ir_shape(p->many, port->value);
    ir_value alone = p->one->outputs.items[i].value;
    item_axis rows = {0, 1};
    if (shape->rank == 0 || shape->dims[0] != p->count || !has_item_shape(p, port->value, alone, rows))
      return arena_format(p->many->memory, "output \"%s\" has the shape %s, which is not a row for each item",
                          port->name, shape_describe(shape).chars);
    add_claim(p, port->value, alone, item_flat_run(shape, rows), port->value);
  }
  return NULL;
}

static tn_status prove(void *context) {
  proof *p = context;
  p->loops = ARENA_NEW(p->many->memory, value_pair, p->many->scopes.count);
  mark_items(p);
  p->obstacle = ir_assigns_variables(p->many) ? "it assigns variables" : claim_outputs(p);
  for (size_t next = 0; next < p->waiting.count && !p->obstacle; next++) {
    claim c = p->waiting.items[next];
    const char *obstacle = next < MOST_CLAIMS_A_NODE * p->many->nodes.count ? check_claim(p, c) : MIXES;
    if (obstacle) p->obstacle = blame(p, c, obstacle);
  }
  return TN_OK;
}

tn_status ir_prove_items_apart(ir_graph *many, ir_graph *one, int64_t count, const bool *is_split) {
  proof p = {many, one, count, is_split, .seen.memory = many->memory};
  tn_status status = arena_guard(prove, &p);
  arena_free(&p.folded);
  return status == TN_OK && p.obstacle ? fail(TN_ERROR_UNSUPPORTED, "%s", p.obstacle) : status;
}
