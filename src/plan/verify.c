// Shaders reach memory by address, where no validation layer sees their hazards. This proof stands in for it.
#include <inttypes.h>
#include <stdlib.h>

#include "ir/shape.h"
#include "plan/lifetime.h"
#include "plan/traits.h"
#include "plan/verify.h"

static bool layouts_equal(plan_layout a, plan_layout b) {
  return a.inner_axis == b.inner_axis && a.inner_pitch == b.inner_pitch;
}

static bool is_stored_alike(const ir_graph *g, const plan_tensor *a, const plan_tensor *b) {
  if (!b) return true;
  const tn_shape *x = ir_shape(g, a->value), *y = ir_shape(g, b->value);
  bool lie_alike = shape_equal(x, y) ? layouts_equal(a->layout, b->layout)
                                     : layouts_equal(a->layout, plan_dense_layout(x)) &&
                                           layouts_equal(b->layout, plan_dense_layout(y));
  return lie_alike && a->type == b->type && a->bytes == b->bytes;
}

static tn_status verify_tensor(const plan *p, const plan_tensor *tensor) {
  const ir_graph *g = p->graph;
  const ir_node *node = ir_at(g, tensor->value);
  plan_layout layout = tensor->layout;
  if (p->tensor_of[tensor->value] != tensor) return fail(UNSOUND, "its value has another tensor");
  if (node->shape.rank > 0 && (layout.inner_axis < 0 || layout.inner_axis >= node->shape.rank ||
                               layout.inner_pitch < node->shape.dims[layout.inner_axis]))
    return fail(UNSOUND, "its layout does not fit its shape");
  int64_t strides[TN_MAX_RANK];
  if (tensor->bytes < (uint64_t)plan_strides(&node->shape, layout, strides) * tn_type_size(tensor->type))
    return fail(UNSOUND, "it has fewer bytes than its layout takes");
  if (tensor->space == PLAN_WEIGHT && !node->is_constant) return fail(UNSOUND, "a weight must be constant");
  if (!is_stored_alike(g, tensor, tensor->home) || !is_stored_alike(g, tensor, tensor->twin))
    return fail(UNSOUND, "it is not stored as its home or its twin is");
  uint64_t end = p->levels || p->watches.count ? p->control_offset : p->heap_bytes;
  if (tensor->space == PLAN_HEAP &&
      (tensor->offset % PLAN_ALIGNMENT || tensor->offset > end || tensor->bytes > end - tensor->offset))
    return fail(UNSOUND, "it is misaligned, or outside the heap");
  if (tensor->space == PLAN_HEAP &&
      plan_fit_in_piece(p->piece_bytes, tensor->offset, tensor->bytes) != tensor->offset)
    return fail(UNSOUND, "it lies across two pieces of the heap");
  return TN_OK;
}

static bool step_reads(const plan_step *step, ir_value v) {
  for (int i = 0; i < step->read_count; i++)
    if (step->reads[i] == v) return true;
  return false;
}

// True for an anchor that the step's product can compute as it reads it.
static bool is_loadable(const plan *p, const plan_step *step, const ir_node *node) {
  if (node->op == IR_CONV) return conv_is_depthwise(p->graph, node);
  bool is_on_halves = step->unit == TN_UNIT_MATRIX && step->factors == PLAN_WHOLE;
  return node->op == IR_NORMALIZE && (node->normalize.is_folded ? is_on_halves : step->has_few_rows);
}

// The step's list of reads must be complete, or the rest of the proof says nothing.
static tn_status verify_expression(const plan *p, const plan_step *step, arena *scratch) {
  plan_values values = plan_step_values(p, step, scratch);
  bool has_anchor = step->anchor == IR_NONE;
  for (size_t i = 0; i < values.count; i++) {
    ir_value v = values.items[i];
    const ir_node *node = ir_at(p->graph, v);
    if (plan_is_literal(p, v)) continue;
    has_anchor |= v == step->anchor;
    if (ir_needs_memory(node->op) ||
        (ir_is_anchor(node->op) && v != step->anchor && !is_loadable(p, step, node)))
      return fail(UNSOUND, "%s %%%" PRIu32 " needs a tensor", ir_node_name(node), v);
    for (int k = 0; k < node->operand_count; k++)
      if (p->tensor_of[node->operands[k]] && !step_reads(step, node->operands[k]))
        return fail(UNSOUND, "it uses %%%" PRIu32 ", but does not list it", node->operands[k]);
  }
  return has_anchor ? TN_OK : fail(UNSOUND, "its anchor does not lead to its root");
}

static tn_status verify_step(const plan *p, const plan_step *step, arena *scratch) {
  if (step->read_count < 0 || step->read_count > PLAN_MAX_READS)
    return fail(UNSOUND, "it has too many reads");
  return step->block ? TN_OK : verify_expression(p, step, scratch);
}

static bool is_bound(const plan *p, ir_value v, plan_space space, size_t binding) {
  const plan_tensor *tensor = p->tensor_of[v];
  return tensor && tensor->space == space && tensor->binding == binding &&
         tensor->type == ir_type(p->graph, v);
}

static tn_status verify_bindings(const plan *p) {
  const ir_graph *g = p->graph;
  for (size_t i = 0; i < g->inputs.count; i++)
    if (!is_bound(p, g->inputs.items[i].value, PLAN_INPUT, i))
      return fail(UNSOUND, "input %zu has no tensor of its type", i);
  for (size_t i = 0; i < g->outputs.count; i++) {
    ir_value v = g->outputs.items[i].value;
    if (!is_bound(p, v, PLAN_OUTPUT, i)) return fail(UNSOUND, "output %zu has no tensor of its type", i);
  }
  return TN_OK;
}

// A multiset of offsets, as a Fenwick tree over all that can be in it.
typedef struct offset_set {
  const uint64_t *sorted;
  size_t count;
  int32_t *tree;
} offset_set;

static size_t rank_of(const offset_set *set, uint64_t offset) {
  size_t low = 0, high = set->count;
  while (low < high) {
    size_t middle = low + (high - low) / 2;
    if (set->sorted[middle] < offset)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

static void change_count(offset_set *set, uint64_t offset, int32_t change) {
  for (size_t i = rank_of(set, offset) + 1; i <= set->count; i += i & (~i + 1)) set->tree[i] += change;
}

static int32_t count_below(const offset_set *set, uint64_t offset) {
  int32_t count = 0;
  for (size_t i = rank_of(set, offset); i > 0; i &= i - 1) count += set->tree[i];
  return count;
}

static int compare_offsets(const void *a, const void *b) {
  uint64_t x = *(const uint64_t *)a, y = *(const uint64_t *)b;
  return (x > y) - (x < y);
}

static uint64_t end_of(const plan_tensor *tensor) { return tensor->offset + tensor->bytes; }

static tn_status report_overlap(const plan_lifetimes *lives, const plan_lifetime *late) {
  const plan_lifetime *early = lives->items;
  while (early->last < late->first || early->tensor->offset >= end_of(late->tensor) ||
         late->tensor->offset >= end_of(early->tensor))
    early++;
  return fail(UNSOUND,
              "%%%" PRIu32 " overlaps %%%" PRIu32 " in the heap, with no barrier after that one's last use",
              late->tensor->value, early->tensor->value);
}

// Of the live tensors that start below a new one's end, each must also end by its start.
static tn_status verify_heap(const plan *p, arena *scratch) {
  plan_lifetimes lives = plan_find_lifetimes(p, scratch);
  size_t count = 2 * lives.count;
  uint64_t *sorted = ARENA_NEW(scratch, uint64_t, count);
  for (size_t i = 0; i < lives.count; i++) {
    sorted[2 * i] = lives.items[i].tensor->offset;
    sorted[2 * i + 1] = end_of(lives.items[i].tensor);
  }
  qsort(sorted, count, sizeof *sorted, compare_offsets);
  offset_set starts = {sorted, count, ARENA_NEW(scratch, int32_t, count + 1)};
  offset_set ends = {sorted, count, ARENA_NEW(scratch, int32_t, count + 1)};
  for (size_t born = 0, dead = 0; born < lives.count; born++) {
    for (; lives.by_last[dead]->last < lives.items[born].first; dead++) {
      change_count(&starts, lives.by_last[dead]->tensor->offset, -1);
      change_count(&ends, end_of(lives.by_last[dead]->tensor), -1);
    }
    const plan_tensor *tensor = lives.items[born].tensor;
    if (count_below(&starts, end_of(tensor)) > count_below(&ends, tensor->offset + 1))
      return report_overlap(&lives, &lives.items[born]);
    change_count(&starts, tensor->offset, 1);
    change_count(&ends, end_of(tensor), 1);
  }
  return TN_OK;
}

static tn_status verify(const plan *p, arena *scratch) {
  for (size_t i = 0; i < p->tensors.count; i++)
    TRY(fail_context(verify_tensor(p, p->tensors.items[i]), "tensor %%%" PRIu32, p->tensors.items[i]->value));
  for (size_t i = 0; i < p->steps.count; i++)
    TRY(fail_context(verify_step(p, &p->steps.items[i], scratch), "step %zu", i));
  TRY(verify_bindings(p));
  TRY(verify_order(p, scratch));
  return verify_heap(p, scratch);
}

tn_status plan_verify(const plan *p, arena *scratch) {
  return fail_context(verify(p, scratch), "the plan is unsound, which is a fault in Tenon");
}
