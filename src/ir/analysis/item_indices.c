// Exporters flatten the batch into the axis that they index, and count each item's offset into the indices.
#include "ir/analysis/proof.h"

#include "base/type.h"
#include "ir/constant.h"

// From indices back to the operation that found them.
#define MOST_STEPS 16

// The constant indices of a gather or a scatter, along an axis that has the items.
typedef struct index_table {
  tn_type types[2];
  const void *data[2];
  int64_t lengths[2], count;
} index_table;

static bool read_table(proof *p, claim c, value_pair indices, int axis, index_table *table) {
  ir_value data = node_of_many(p, c)->operands[0], alone = node_of_one(p, c)->operands[0];
  *table = (index_table){{ir_type(p->many, indices.many), ir_type(p->one, indices.one)},
                         .lengths = {ir_dim(p->many, data, axis), ir_dim(p->one, alone, axis)},
                         .count = ir_elements(p->many, indices.many)};
  return ir_at(p->many, indices.many)->is_constant &&
         table->count == ir_elements(p->one, indices.one) * (is_fixed(p) ? 1 : p->count) &&
         fold_both(p, indices.many, indices.one, table->data);
}

static value_pair operand_of(const proof *p, claim c, int operand) {
  return (value_pair){node_of_many(p, c)->operands[operand], node_of_one(p, c)->operands[operand]};
}

// -1 if it is out of range.
static int64_t index_at(const index_table *table, int side, int64_t at) {
  int64_t index = type_read_int(table->types[side], table->data[side], (size_t)at),
          length = table->lengths[side];
  return index < -length || index >= length ? -1 : (index + length) % length;
}

// Each item's indices must point at its own places, and at those that it has alone. So must the `spread`
// indices from each.
static bool table_keeps_items(const proof *p, const index_table *table, int64_t index_run, int64_t data_run,
                              int64_t spread) {
  if (data_run <= 0 || table->lengths[0] % (data_run * p->count) || table->count % (index_run * p->count))
    return false;
  for (int64_t at = 0; at < table->count; at++) {
    int64_t index = index_at(table, 0, at);
    if (index < 0 || index % data_run + spread > data_run ||
        index / data_run % p->count != at / index_run % p->count ||
        place_alone(p, index, data_run) != index_at(table, 1, place_alone(p, at, index_run)))
      return false;
  }
  return true;
}

// The value lies from 0 to below this, since it is the place of an extreme or of a sorted element, or a
// quotient of one. 0 if that is not known.
static int64_t count_of_places(ir_graph *g, ir_value v) {
  for (int64_t divisor = 1, step = 0; step < MOST_STEPS; step++, v = ir_at(g, v)->operands[0]) {
    const ir_node *node = ir_at(g, v);
    bool is_place =
        node->op == IR_SORT || (node->op == IR_REDUCE && node->reduce.combine >= IR_COMBINE_ARG_MIN);
    if (is_place) {
      int axis = node->op == IR_SORT ? node->sort.axis : lowest_bit(node->reduce.axes);
      return (ir_dim(g, node->operands[0], axis) - 1) / divisor + 1;
    }
    double number = 0;
    if (node->op == IR_MAP && node->scalar == IR_DIV && divisor == 1 &&
        ir_uniform_number(g, node->operands[1], &number) && number >= 1 && number <= INT32_MAX)
      divisor = (int64_t)number;
    else if (node->op != IR_RESHAPE && !is_strided_view(node))
      break;
  }
  return 0;
}

// The indices are a sum of offsets and places. Returns the operand that has the offsets, or -1.
static int claim_places(proof *p, claim sum, int64_t *offset_run, int64_t *spread) {
  const ir_node *node = node_of_many(p, sum), *alone = node_of_one(p, sum);
  if (node->op != IR_MAP || node->scalar != IR_ADD || alone->op != IR_MAP || alone->scalar != IR_ADD)
    return -1;
  int constant = ir_at(p->many, node->operands[1])->is_constant;
  value_pair offsets = operand_of(p, sum, constant);
  item_axis items, of_offsets, of_places;
  *spread = count_of_places(p->many, node->operands[!constant]);
  if (!*spread || !item_axis_find(&node->shape, sum.run, p->count, &items) ||
      !item_axis_of_operand(p->many, node, constant, items, p->count, &of_offsets) ||
      !item_axis_of_operand(p->many, node, !constant, items, p->count, &of_places) ||
      !has_item_shape(p, offsets.many, offsets.one, of_offsets) ||
      claim_operand(p, sum, !constant, of_places))
    return -1;
  *offset_run = item_flat_run(ir_shape(p->many, offsets.many), of_offsets);
  return *offset_run ? constant : -1;
}

const char *check_flat_gather(proof *p, claim c, item_axis items) {
  int axis = node_of_many(p, c)->axis;
  value_pair indices = operand_of(p, c, 1);
  int64_t run = item_flat_run(ir_shape(p->many, indices.many), items), spread = 1;
  if (ir_dim(p->many, indices.many, items.axis) == 1 || !has_item_shape(p, indices.many, indices.one, items))
    return MIXES;
  if (!ir_at(p->many, indices.many)->is_constant) {
    claim sum = {ir_skip_reshape(p->many, indices.many), ir_skip_reshape(p->one, indices.one), run};
    int offsets = claim_places(p, sum, &run, &spread);
    if (offsets < 0) return MIXES;
    indices = operand_of(p, sum, offsets);
  }
  index_table table;
  if (!read_table(p, c, indices, axis, &table)) return MIXES;
  item_axis data = {axis, index_at(&table, 0, run) - index_at(&table, 0, 0)};
  return table_keeps_items(p, &table, run, data.run, spread) ? claim_operand(p, c, 0, data) : MIXES;
}

const char *check_flat_scatter(proof *p, claim c, item_axis items) {
  const ir_node *node = node_of_many(p, c);
  index_table table;
  if (!read_table(p, c, operand_of(p, c, 1), items.axis, &table) ||
      table.count != ir_dim(p->many, node->operands[1], items.axis))
    return MIXES;
  item_axis updates = {items.axis, 1};
  while (updates.run < table.count && index_at(&table, 0, updates.run) / items.run % p->count == 0)
    updates.run++;
  if (!table_keeps_items(p, &table, updates.run, items.run, 1) ||
      !has_item_shape(p, node->operands[1], node_of_one(p, c)->operands[1], updates))
    return MIXES;
  const char *obstacle = claim_operand(p, c, 0, items);
  return obstacle ? obstacle : claim_operand(p, c, 2, updates);
}
