// Records dispatches under predicates, and the barriers between them.
#pragma once

#include "ir/block.h"
#include "units/vulkan/gate.h"
#include "units/vulkan/program.h"

// A uint32 in the heap. All zeros always holds.
typedef struct predicate {
  uint64_t address;
  bool is_inverted;
} predicate;

typedef enum barrier_kind {
  BARRIER_NONE,
  BARRIER_SHADERS,
  BARRIER_PREDICATES, // and between the shaders that write predicates and the commands that read them
} barrier_kind;

typedef struct encoder {
  const vulkan_program *program;
  const vulkan_pass *pass;
  vulkan_commands *commands;
  VkPipeline bound;
  barrier_kind barrier; // what must come before the next dispatch
  predicate in_force;   // under conditional rendering
  size_t recorded;      // dispatches since the last submit

  // For a stream: submits the command buffer, and puts another in its place. False ends the recording.
  bool (*submit)(struct encoder *e);
  const vulkan_range *watch; // a uint32 for each level, in host memory
  uint32_t serial;           // of the last loop that was watched
  bool has_ended;            // there is no command buffer left to record in
} encoder;

// What the blocks around a dispatch mean for it.
typedef struct trip_context {
  predicate guard;
  uint64_t swaps;     // bit d: the twins of the loop whose body has depth d are swapped
  uint64_t again;     // where the innermost loop's condition goes; 0 leaves it in its tensor
  int64_t trips_left; // of that loop
} trip_context;

uint64_t encoder_address(const encoder *e, const vulkan_operand *operand, uint64_t swaps);
uint64_t encoder_ring(const encoder *e, int level);

// Call before the dispatches in [first, end) are recorded under a new guard.
void encoder_enter(encoder *e, predicate guard, size_t first, size_t end);
void encoder_dispatch(encoder *e, size_t index, const trip_context *context);
// It always runs, with a barrier on each side.
void encoder_gate(encoder *e, predicate parent, gate_arguments arguments);
// Leaves no predicate in force, and none that a later shader could overwrite too soon.
void encoder_finish(encoder *e);
// What any way of running the pass needs of its heap and bindings.
tn_status encoder_check(const vulkan_program *program, const vulkan_pass *pass);

// Records the dispatches in [first, end), which hold whole blocks.
void control_record(encoder *e, size_t first, size_t end);
// Fills in the loops' `unrolled`, and what the program says of them.
void control_measure(vulkan_program *program);
