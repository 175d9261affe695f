// The proof goes from the outputs back to the inputs, through both graphs at once. A claim on a value holds
// if its node is the same in both, and the claims that follow on its operands hold. A claim that comes round
// again, in a loop, holds by induction on the trips.
#include "ir/analysis/items.h"

#include "base/type.h"
#include "ir/analysis/item_axes.h"
#include "ir/block_node.h"
#include "ir/constant.h"
#include "ir/node.h"

#include <string.h>

// A model's value takes one or two. This keeps the proof linear for any graph.
#define MOST_CLAIMS_A_NODE 16

#define MIXES "may mix the items"
#define DIFFERS "may depend on the count of items, or on their places"

// Each item's part of `many` is what `one` gives for that item.
typedef struct claim {
  ir_value many, one;
  int64_t run;     // among the flat elements, as in item_axis
  ir_value reader; // in `many`; it takes the blame for an input or a constant
} claim;

typedef struct block_pair {
  ir_value many, one;
} block_pair;

typedef struct proof {
  ir_graph *many, *one;
  int64_t count;
  const bool *is_split;
  bool *has_items;   // for each value: it surely comes from a split input
  block_pair *loops; // for each scope
  ARRAY(claim) waiting;
  hash_table seen;
  arena folded;
  const char *obstacle;
} proof;

static bool is_fixed(const proof *p) { return p->many == p->one; }
static const ir_node *node_of_many(const proof *p, claim c) { return ir_at(p->many, c.many); }
static const ir_node *node_of_one(const proof *p, claim c) { return ir_at(p->one, c.one); }

static void add_claim(proof *p, ir_value many, ir_value one, int64_t run, ir_value reader) {
  claim c = {ir_skip_reshape(p->many, many), ir_skip_reshape(p->one, one), run, reader};
  int64_t identity[] = {c.many, c.one, run};
  if (hash_table_add(&p->seen, hash_bytes((hash128){0}, identity, sizeof identity), 1))
    ARRAY_PUSH(p->many->memory, p->waiting, c);
}

static bool has_item_shape(const proof *p, ir_value many, ir_value one, item_axis items) {
  tn_shape part = item_shape(ir_shape(p->many, many), items, p->count);
  return is_fixed(p) || shape_equal(&part, ir_shape(p->one, one));
}

// This and the checks below return NULL, or what the node does that is in the way.
static const char *claim_operand(proof *p, claim c, int operand, item_axis items) {
  ir_value many = node_of_many(p, c)->operands[operand], one = node_of_one(p, c)->operands[operand];
  if (!has_item_shape(p, many, one, items)) return p->has_items[many] ? MIXES : DIFFERS;
  add_claim(p, many, one, item_flat_run(ir_shape(p->many, many), items), c.many);
  return NULL;
}

// A constant that can't be folded proves nothing.
static bool fold_both(proof *p, ir_value many, ir_value one, const void *data[2]) {
  arena_free(&p->folded);
  return ir_at(p->one, one)->is_constant &&
         ir_constant_compute(p->many, many, &p->folded, &data[0]) == TN_OK &&
         ir_constant_compute(p->one, one, &p->folded, &data[1]) == TN_OK;
}

// Where the `one` graph has the element that lies here in `many`.
static int64_t place_alone(const proof *p, int64_t place, int64_t run) {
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

// The constant indices of a gather or a scatter, along an axis that has the items.
typedef struct index_table {
  tn_type types[2];
  const void *data[2];
  int64_t lengths[2], count;
} index_table;

static bool read_table(proof *p, claim c, int axis, index_table *table) {
  const ir_value *many = node_of_many(p, c)->operands, *one = node_of_one(p, c)->operands;
  *table = (index_table){{ir_type(p->many, many[1]), ir_type(p->one, one[1])},
                         .lengths = {ir_dim(p->many, many[0], axis), ir_dim(p->one, one[0], axis)},
                         .count = ir_elements(p->many, many[1])};
  return table->count == ir_elements(p->one, one[1]) * (is_fixed(p) ? 1 : p->count) &&
         fold_both(p, many[1], one[1], table->data);
}

// -1 if it is out of range.
static int64_t index_at(const index_table *table, int side, int64_t at) {
  int64_t index = type_read_int(table->types[side], table->data[side], (size_t)at),
          length = table->lengths[side];
  return index < -length || index >= length ? -1 : (index + length) % length;
}

// Each item's indices must point at its own places, and at those that it has alone.
static bool table_keeps_items(const proof *p, const index_table *table, int64_t index_run, int64_t data_run) {
  if (data_run <= 0 || table->lengths[0] % (data_run * p->count) || table->count % (index_run * p->count))
    return false;
  for (int64_t at = 0; at < table->count; at++) {
    int64_t index = index_at(table, 0, at);
    if (index < 0 || index / data_run % p->count != at / index_run % p->count ||
        place_alone(p, index, data_run) != index_at(table, 1, place_alone(p, at, index_run)))
      return false;
  }
  return true;
}

// Exporters flatten the batch into the axis that they index, and count each item's offset into the indices.
static const char *check_flat_gather(proof *p, claim c, item_axis items) {
  const ir_node *node = node_of_many(p, c);
  const tn_shape *indices = ir_shape(p->many, node->operands[1]);
  int64_t run = item_flat_run(indices, items);
  index_table table;
  if (indices->dims[items.axis] == 1 || !read_table(p, c, node->axis, &table)) return MIXES;
  item_axis data = {node->axis, index_at(&table, 0, run) - index_at(&table, 0, 0)};
  if (!table_keeps_items(p, &table, run, data.run) ||
      !has_item_shape(p, node->operands[1], node_of_one(p, c)->operands[1], items))
    return MIXES;
  return claim_operand(p, c, 0, data);
}

static const char *check_flat_scatter(proof *p, claim c, item_axis items) {
  const ir_node *node = node_of_many(p, c);
  index_table table;
  if (!read_table(p, c, items.axis, &table) || table.count != ir_dim(p->many, node->operands[1], items.axis))
    return MIXES;
  item_axis updates = {items.axis, 1};
  while (updates.run < table.count && index_at(&table, 0, updates.run) / items.run % p->count == 0)
    updates.run++;
  if (!table_keeps_items(p, &table, updates.run, items.run) ||
      !has_item_shape(p, node->operands[1], node_of_one(p, c)->operands[1], updates))
    return MIXES;
  const char *obstacle = claim_operand(p, c, 0, items);
  return obstacle ? obstacle : claim_operand(p, c, 2, updates);
}

static const char *check_operation(proof *p, claim c, item_axis items) {
  const ir_node *node = node_of_many(p, c);
  if (!same_operation(p, c, items)) return DIFFERS;
  bool has_table = items.run && node->operand_count > 1 && ir_at(p->many, node->operands[1])->is_constant;
  if (has_table && node->op == IR_GATHER && p->has_items[node->operands[0]] &&
      (items.axis == node->axis || ir_dim(p->many, node->operands[0], items.axis) == 1))
    return check_flat_gather(p, c, items);
  if (has_table && node->op == IR_SCATTER && items.axis == node->scatter.axis)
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

static void claim_part(proof *p, block_pair blocks, size_t index, int64_t run) {
  add_claim(p, block_operand(p->many, blocks.many, index), block_operand(p->one, blocks.one, index), run,
            blocks.many);
}

// `index` counts the carried values, then the rows, then what the loop says of its trips.
static const char *claim_loop_value(proof *p, block_pair loops, size_t index, int64_t run) {
  const ir_block *loop = ir_at(p->many, loops.many)->block;
  if (index >= loop->width + loop->row_count) return run ? MIXES : NULL;
  if (index < loop->width) claim_part(p, loops, block_first(index), run);
  claim_part(p, loops, loop_next(loop, index), run);
  return NULL;
}

static const char *check_parameter(proof *p, claim c) {
  const ir_node *node = node_of_many(p, c), *alone = node_of_one(p, c);
  block_pair loops = p->loops[node->scope];
  if (alone->op != IR_PARAMETER || alone->result != node->result || loops.one == IR_NONE ||
      alone->scope != ir_at(p->one, loops.one)->block->scopes[0])
    return DIFFERS;
  if (node->result == ir_at(p->many, loops.many)->block->width) return c.run ? MIXES : NULL;
  return claim_loop_value(p, loops, node->result, c.run);
}

// All items must make the same trips.
static const char *check_loop(proof *p, claim c, block_pair loops) {
  const ir_block *loop = ir_at(p->many, loops.many)->block, *alone = ir_at(p->one, loops.one)->block;
  block_pair *known = &p->loops[loop->scopes[0]];
  if (loop->width != alone->width || loop->row_count != alone->row_count || loop->bound != alone->bound ||
      loop->has_count != alone->has_count || loop->most_trips != alone->most_trips ||
      (known->one != IR_NONE && (known->one != loops.one || known->many != loops.many)))
    return DIFFERS;
  *known = loops;
  claim_part(p, loops, 0, 0);
  claim_part(p, loops, loop_again(loop), 0);
  if (loop->has_count) claim_part(p, loops, loop_count(loop), 0);
  return claim_loop_value(p, loops, node_of_many(p, c)->result, c.run);
}

static const char *check_branch(proof *p, claim c, block_pair branches) {
  const ir_block *branch = ir_at(p->many, branches.many)->block;
  if (branch->width != ir_at(p->one, branches.one)->block->width) return DIFFERS;
  size_t index = node_of_many(p, c)->result;
  claim_part(p, branches, 0, 0);
  claim_part(p, branches, block_first(index), c.run);
  claim_part(p, branches, branch_second(branch, index), c.run);
  return NULL;
}

// Nothing is known of a user's kernel, so it may see no item.
static const char *check_custom(proof *p, claim c, block_pair calls) {
  const ir_custom *custom = ir_at(p->many, calls.many)->custom, *alone = ir_at(p->one, calls.one)->custom;
  if (c.run || !hash_equal(custom->key, alone->key) || custom->operand_count != alone->operand_count)
    return MIXES;
  for (size_t i = 0; i < custom->operand_count; i++) {
    if (!has_item_shape(p, block_operand(p->many, calls.many, i), block_operand(p->one, calls.one, i),
                        (item_axis){0}))
      return MIXES;
    claim_part(p, calls, i, 0);
  }
  return NULL;
}

static const char *check_result(proof *p, claim c) {
  const ir_node *node = node_of_many(p, c), *alone = node_of_one(p, c);
  if (alone->op != IR_RESULT || alone->result != node->result) return DIFFERS;
  block_pair blocks = {node->operands[0], alone->operands[0]};
  ir_op op = ir_at(p->many, blocks.many)->op;
  if (op != ir_at(p->one, blocks.one)->op) return DIFFERS;
  return (op == IR_LOOP ? check_loop : op == IR_IF ? check_branch : check_custom)(p, c, blocks);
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
  p->loops = ARENA_NEW(p->many->memory, block_pair, p->many->scopes.count);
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
