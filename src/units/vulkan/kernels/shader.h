// One shader in the making: its settings, its generated functions, and the templates that call them.
#pragma once

#include "units/vulkan/kernels/index.h"
#include "units/vulkan/kernels/kernel.h"

#define MAX_LANES 8
// Only the factors of an int8 product come in wider vectors.
#define MAX_FACTOR_LANES 16
// A template's ints run a tile or a workgroup past their sizes.
#define SHADER_LARGEST_SIZE (INT32_MAX - (1 << 24))

// Where a tensor lies for a step that is part of a loop's shader.
typedef struct loop_home {
  const char *address; // NULL if it is in shared memory,
  int64_t place;       // from this byte on
} loop_home;

typedef struct shader {
  arena *memory;
  const vulkan_caps *caps;
  int registers; // what an invocation may plan on
  const plan *plan;
  const plan_step *step;
  const ir_graph *graph;
  const ir_node *anchor; // NULL if the step has none
  plan_values values;    // those that the step computes
  expr_pool pool;
  hash_table elements; // what element_at has worked out
  text settings, functions;
  ARRAY(int32_t) sizes;
  uint32_t types; // bit `1 << type` for each type that the source names
  bool full_subgroups;
  bool has_watches;
  bool splits_texels;     // a store to an image lacked some of a texel's channels
  bool splits_gates;      // the lanes of a store expression lacked some of a channel's gates
  const loop_home *homes; // for each tensor; NULL unless the step is part of a loop's shader
  int64_t team_bytes;     // the most shared memory that its teams take
  int64_t serial_loads;   // those that a thread makes one after the other
  int64_t largest_int;    // an index past it is an int64; 0 unless the step is wide: see wide.h
  const char *counter;    // the one variable that may be an int64
  bool overflows;         // a number does not fit its type, so the source is of no use
  kernel_sizing *sizing;  // NULL unless the plan is for a range of sizes: see extent.h
  int64_t most_tiles;     // the product of its axes at their largest
  text tiles;             // and as it is in a run
} shader;

shader *shader_create(const vulkan_caps *caps, const plan *p, const plan_step *step, arena *memory);

static inline const tn_shape *operand_shape(const shader *s, int i) {
  return ir_shape(s->graph, s->anchor->operands[i]);
}

// Tensor 0 is the step's root, and the others are its reads.
const plan_tensor *shader_tensor(const shader *s, int tensor);

// A macro for the template. Unrolled loops and arrays need a setting; a size may differ between the steps
// that share a shader.
void shader_setting(shader *s, const char *name, int64_t value);
void shader_setting_text(shader *s, const char *name, const char *value);
void shader_size(shader *s, const char *name, int64_t value);
// `name(f)` expands to `f(0); f(1); ..`. Drivers ignore [[unroll]] on a large body, and then put the arrays
// that it indexes in memory.
void shader_repeat(shader *s, const char *name, int64_t count);
// The marks that stand for a number in an outline.
const char *shader_int(shader *s, int64_t value);
const char *shader_float(shader *s, float value);

// `templates` ends with NULL. They see THREADS, `thread` and `group`.
kernel shader_finish(shader *s, const char *name, int64_t threads, int64_t groups,
                     const char *const *templates);
