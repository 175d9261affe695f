// Moves elements without looking at them. `size` is an element's bytes: 1, 2, 4 or 8.
#pragma once

#include "units/cpu/portable/task.h"
#include "units/cpu/portable/walk.h"

// A `from_step` of 0 fills.
void cpu_copy_run(size_t size, int64_t count, void *to, int64_t to_step, const void *from, int64_t from_step);

// Makes positions [begin, end) of the walk's first track dense.
void cpu_copy_range(size_t size, const cpu_walk *walk, int64_t begin, int64_t end, void *to,
                    const void *from);

// On threads, and in tiles where the two sides run along different axes.
void cpu_copy(const cpu_task *task, size_t size, const tn_shape *shape, void *to, cpu_strides to_strides,
              const void *from, cpu_strides from_strides);

// Of a transpose, a slice, a broadcast, an unfolding or a copy. Adds its first element's place to `offset`.
cpu_strides cpu_view_strides(const ir_node *view, const cpu_strides *source, int64_t *offset);

typedef struct cpu_padding {
  ir_edge edge;
  const int64_t *before; // for each axis; negative crops
  const void *fill;
} cpu_padding;

// Lays `x` in a dense tensor of `shape`.
void cpu_copy_padded(const cpu_task *task, const tn_shape *shape, void *to, cpu_operand x,
                     cpu_padding padding);
