// Packs the heap in one sweep. The lowest gap that fits comes first, which keeps the work in few cache lines.
#include "units/cpu/fast/builder.h"

#include <string.h>

// With more alive than this, a tensor goes on top without a search, so the sweep stays near linear.
#define MOST_SEARCHED 512
// Then the dead are dropped this often, in as many steps as there are tensors alive.
#define SWEEPS_IN_A_TURNOVER 8

typedef struct packer {
  arena *memory;
  ARRAY(fast_buffer *) live; // by offset
  uint64_t top;
} packer;

static uint64_t end_of(const fast_buffer *buffer) {
  return buffer->offset + (uint64_t)round_up((int64_t)buffer->bytes, FAST_ALIGNMENT);
}

static void drop_dead(packer *p, size_t step) {
  size_t kept = 0;
  for (size_t i = 0; i < p->live.count; i++)
    if (p->live.items[i]->last_step >= step) p->live.items[kept++] = p->live.items[i];
  p->live.count = kept;
}

static void place(packer *p, fast_buffer *buffer) {
  size_t at = p->live.count > MOST_SEARCHED ? p->live.count : 0;
  buffer->offset = at ? end_of(p->live.items[at - 1]) : 0;
  while (at < p->live.count && p->live.items[at]->offset < end_of(buffer))
    buffer->offset = end_of(p->live.items[at++]);
  ARRAY_PUSH(p->memory, p->live, buffer);
  memmove((void *)&p->live.items[at + 1], (void *)&p->live.items[at],
          (p->live.count - 1 - at) * sizeof *p->live.items);
  p->live.items[at] = buffer;
  if (end_of(buffer) > p->top) p->top = end_of(buffer);
}

tn_status fast_pack_heap(fast_program *program, arena *scratch) {
  packer p = {scratch};
  for (size_t i = 0, next_sweep = 0; i < program->steps.count; i++) {
    const fast_step *step = &program->steps.items[i];
    if (p.live.count <= MOST_SEARCHED || i >= next_sweep) {
      drop_dead(&p, i);
      next_sweep = i + p.live.count / SWEEPS_IN_A_TURNOVER;
    }
    fast_buffer *out = step->out.buffer ? fast_home(step->out.buffer) : NULL;
    if (out && out->space == FAST_HEAP && out->first_step == i) place(&p, out);
    if (step->scratch) place(&p, step->scratch);
    if (p.top > INT64_MAX / 2) return fail(TN_ERROR_MEMORY, "the model's tensors are too large for the host");
  }
  // The caller's heap is aligned less strictly.
  program->heap_bytes = p.top ? p.top + FAST_ALIGNMENT : 0;
  return TN_OK;
}
