// Puts a block's steps in order, and finds which of them the outputs need.
#include "frontend/onnx/program.h"

typedef struct visit {
  program_step *step;
  size_t next_read;
} visit;

// Depth first, so steps that are already in order keep it.
static tn_status sort_steps(const program *p, program_block *block, arena *memory) {
  size_t count = block->steps.count, placed = 0;
  program_step **sorted = ARENA_NEW(memory, program_step *, count);
  visit *stack = ARENA_NEW(memory, visit, count);
  for (size_t i = 0; i < count; i++) {
    size_t depth = 0;
    if (block->steps.items[i]->mark == STEP_UNSEEN) stack[depth++] = (visit){block->steps.items[i]};
    while (depth) {
      visit *top = &stack[depth - 1];
      top->step->mark = STEP_WAITING;
      if (top->next_read == top->step->reads.count) {
        top->step->mark = STEP_PLACED;
        sorted[placed++] = top->step;
        depth--;
        continue;
      }
      const program_slot *read = &p->slots.items[top->step->reads.items[top->next_read++]];
      if (read->block != block || !read->producer || read->producer->mark == STEP_PLACED) continue;
      if (read->producer->mark == STEP_WAITING) {
        return fail(TN_ERROR_MODEL,
                    "node \"%s\" (%s) is in a cycle: its input \"%s\" depends on its own result",
                    top->step->name, top->step->kind, read->name);
      }
      stack[depth++] = (visit){read->producer};
    }
  }
  block->steps.items = sorted;
  block->steps.capacity = count;
  return TN_OK;
}

static void want(program *p, program_block *block, slot_id id, bool true_size, arena *memory) {
  program_slot *slot = &p->slots.items[id];
  if (slot->block == block) {
    slot->wanted = true;
    slot->needs_true_size |= true_size;
  } else if (id) {
    ARRAY_PUSH(memory, block->captures, id);
  }
}

static bool is_live(const program *p, const program_step *step) {
  for (size_t i = 0; i < step->outputs.count; i++) {
    if (p->slots.items[step->outputs.items[i]].wanted) return true;
  }
  return false;
}

static void drop_dead_steps(program *p, program_block *block, arena *memory) {
  for (size_t i = 0; i < block->outputs.count; i++)
    want(p, block, block->outputs.items[i], block != &p->main, memory);
  size_t first_live = block->steps.count;
  for (size_t i = block->steps.count; i-- > 0;) {
    program_step *step = block->steps.items[i];
    if (!is_live(p, step)) continue;
    block->steps.items[--first_live] = step;
    bool passes_padding = step->row && (step->row->traits & ONNX_KEEPS_PADDING) &&
                          !p->slots.items[step->outputs.items[0]].needs_true_size;
    for (size_t r = 0; r < step->reads.count; r++)
      want(p, block, step->reads.items[r], r > 0 || !passes_padding, memory);
  }
  block->steps.items += first_live;
  block->steps.count -= first_live;
  block->steps.capacity -= first_live;
}

tn_status program_order(program *p, program_block *block, arena *memory) {
  TRY(sort_steps(p, block, memory));
  drop_dead_steps(p, block, memory);
  return TN_OK;
}
