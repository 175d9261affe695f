// Attention of few queries has too few heads to fill a GPU, so its keys are cut into parts.
#include "base/number.h"
#include "compiler/passes.h"
#include "ir/shape.h"
#include "plan/traits.h"

#define GROUPS_WANTED 128
#define MOST_PARTS 32
// One workgroup takes this many keys sooner than a second kernel starts.
#define FEW_KEYS 256
#define SHORTEST_PART 32

static int count_parts(const ir_graph *g, const ir_node *node) {
  ir_axes row_axes = attention_row_axes(g, node);
  int64_t heads = 1, rows = 1, keys = ir_dim(g, node->operands[1], -2);
  for (int axis = 0; axis < node->shape.rank - 1; axis++)
    *(row_axes >> axis & 1 ? &rows : &heads) *= node->shape.dims[axis];
  int64_t parts = min_i64(GROUPS_WANTED / (heads * divide_up(rows, FEW_ROWS_AT_ONCE)), keys / SHORTEST_PART);
  return keys <= FEW_KEYS || parts < 2 ? 1 : (int)min_i64(parts, MOST_PARTS);
}

// Steps with a barrier between them share their room.
tn_status pass_split_keys(compilation *c) {
  plan *p = c->plan;
  p->has_finite_keys = c->options->is_decoder;
  uint64_t taken = 0, most = 0;
  for (size_t i = 0; i < p->steps.count; i++) {
    plan_step *step = &p->steps.items[i];
    const ir_node *node = ir_at(c->graph, step->anchor);
    if (step->barrier) taken = 0;
    // The parts' address takes the place of a read's.
    if (!step->has_few_rows || node->op != IR_ATTENTION || step->read_count == PLAN_MAX_READS) continue;
    step->key_parts = count_parts(c->graph, node);
    if (step->key_parts == 1) continue;
    int64_t floats =
        shape_span(&node->shape, 0, node->shape.rank - 1) * step->key_parts * attention_part_floats(node);
    step->parts_offset = taken;
    taken += (uint64_t)round_up(floats * (int64_t)sizeof(float), PLAN_ALIGNMENT);
    if (taken > most) most = taken;
  }
  uint64_t start = most ? plan_extend_heap(p, most) : 0;
  for (size_t i = 0; i < p->steps.count; i++) p->steps.items[i].parts_offset += start;
  return TN_OK;
}
