// Claims on the results of loops, branches and custom nodes.
#include "ir/analysis/proof.h"

#include "ir/block_node.h"

static void claim_part(proof *p, value_pair blocks, size_t index, int64_t run) {
  add_claim(p, block_operand(p->many, blocks.many, index), block_operand(p->one, blocks.one, index), run,
            blocks.many);
}

// `index` counts the carried values, then the rows, then what the loop says of its trips.
static const char *claim_loop_value(proof *p, value_pair loops, size_t index, int64_t run) {
  const ir_block *loop = ir_at(p->many, loops.many)->block;
  if (index >= loop->width + loop->row_count) return run ? MIXES : NULL;
  if (index < loop->width) claim_part(p, loops, block_first(index), run);
  claim_part(p, loops, loop_next(loop, index), run);
  return NULL;
}

const char *check_parameter(proof *p, claim c) {
  const ir_node *node = node_of_many(p, c), *alone = node_of_one(p, c);
  value_pair loops = p->loops[node->scope];
  if (alone->op != IR_PARAMETER || alone->result != node->result || loops.one == IR_NONE ||
      alone->scope != ir_at(p->one, loops.one)->block->scopes[0])
    return DIFFERS;
  if (node->result == ir_at(p->many, loops.many)->block->width) return c.run ? MIXES : NULL;
  return claim_loop_value(p, loops, node->result, c.run);
}

// All items must make the same trips.
static const char *check_loop(proof *p, claim c, value_pair loops) {
  const ir_block *loop = ir_at(p->many, loops.many)->block, *alone = ir_at(p->one, loops.one)->block;
  value_pair *known = &p->loops[loop->scopes[0]];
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

static const char *check_branch(proof *p, claim c, value_pair branches) {
  const ir_block *branch = ir_at(p->many, branches.many)->block;
  if (branch->width != ir_at(p->one, branches.one)->block->width) return DIFFERS;
  size_t index = node_of_many(p, c)->result;
  claim_part(p, branches, 0, 0);
  claim_part(p, branches, block_first(index), c.run);
  claim_part(p, branches, branch_second(branch, index), c.run);
  return NULL;
}

// Nothing is known of a user's kernel, so it may see no item.
static const char *check_custom(proof *p, claim c, value_pair calls) {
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

const char *check_result(proof *p, claim c) {
  const ir_node *node = node_of_many(p, c), *alone = node_of_one(p, c);
  if (alone->op != IR_RESULT || alone->result != node->result) return DIFFERS;
  value_pair blocks = {node->operands[0], alone->operands[0]};
  ir_op op = ir_at(p->many, blocks.many)->op;
  if (op != ir_at(p->one, blocks.one)->op) return DIFFERS;
  return (op == IR_LOOP ? check_loop : op == IR_IF ? check_branch : check_custom)(p, c, blocks);
}
