// A plan as dispatches that are ready to record.
#pragma once

#include "units/unit.h"
#include "units/vulkan/custom.h"
#include "units/vulkan/queue.h"
#include "units/vulkan/shader.h"
#include "units/vulkan/size_history.h"
#include "units/vulkan/verdict.h"

#include <stdatomic.h>

// An address is bases[base] + offset, or that offset in the heap: see vulkan_pass.
typedef struct vulkan_operand {
  uint32_t base;
  uint32_t twin_depth; // of the loop body that swaps it with its twin; 0 if it has none
  uint64_t offset, twin_offset;
} vulkan_operand;

// The operands of a block's first marker.
enum { MARKER_ENTER, MARKER_GOING };

// Each marker of the plan has one too, whose `pipeline` is null unless it takes a gate.
typedef struct vulkan_dispatch {
  VkPipeline pipeline;
  uint32_t groups[3];
  bool barrier;
  uint32_t fault_code;
  bool is_verdict;      // it follows the last step, and counts as a part of it
  vulkan_operand marks; // where the step's watches have theirs; BASE_ABSOLUTE if it has none
  uint64_t sizes;       // an offset in the program's sizes
  int operand_count;
  vulkan_operand operands[PLAN_MAX_READS + 1];
  const kernel_sizing *sizing;
  uint32_t extents[MAX_PASSED_EXTENTS]; // those that `sizing` has passed

  size_t step;
  const char *name, *label; // the second is for a debugger, and may be NULL
  double seconds;           // estimated
  size_t shader;            // among the program's

  plan_step_kind kind;
  size_t middle, end; // of a block's first marker: as in its plan_block, but among the dispatches
  double unrolled;    // of a loop's first marker: the dispatches that all its trips take
  bool writes_again;
  int32_t trips;              // not 0 for a loop in one shader: the most that it makes at once
  const ir_value *loop_reads; // what such a one reads outside the heap
  vulkan_kernel *custom;
  vulkan_operand *bindings; // of a custom step: its operands, then its results
} vulkan_dispatch;

typedef struct program_shader {
  vulkan_shader *shader; // NULL until it is compiled
  shader_source source;
  size_t first_dispatch;
} program_shader;

// It is made in three moves, so that the caller can pack weights while the shaders compile: generate, compile
// each shader, link. After that it never changes. All zeros can be destroyed.
typedef struct vulkan_program {
  unit_program base; // only the runtime's have it filled in
  vulkan_device *device;
  const plan *plan;
  const vulkan_caps *caps; // what its kernels are written for: the device's, or less
  arena memory;
  arena drafts; // what linking no longer needs
  ARRAY(vulkan_dispatch) dispatches;
  ARRAY(program_shader) shaders;
  ARRAY(size_t) missing; // the shaders that the device does not have yet
  ARRAY(int32_t) size_values;
  vulkan_range sizes;
  ARRAY(size_t) customs; // among the dispatches
  size_t gate_shader;
  VkPipeline gate;
  uint64_t groups_offset; // in `sizes`: each dispatch's counts of workgroups, if the plan has predicates
  const plan_step *unrecordable; // a loop that one command buffer can't hold, or NULL
  bool can_fault;
  bool in_frame;    // for linking: as in vulkan_upload
  bool is_streamed; // on Tenon's own queue it is for vulkan_program_stream, as it has a long loop

  // For a range of sizes: see ranges/fit.h.
  bool is_fitted;             // it shares all but its dispatches and its sizes with another
  uint64_t table_offset;      // in `sizes`
  vulkan_range slots;         // for the sizes of programs that are fitted from it
  atomic_bool *is_slot_taken; // of a fitted one, its own
} vulkan_program;

// With a NULL `history` every size is a literal. `variants` has one for each step; NULL
// means zeros. Any but 0 for a loop keeps its steps as dispatches.
tn_status vulkan_program_generate(vulkan_program *program, vulkan_device *device, const vulkan_caps *caps,
                                  const plan *p, thread_pool *threads, size_history *history,
                                  const int *variants);
// Compiles one of the `missing` shaders. Threads may each take one.
tn_status vulkan_program_compile(vulkan_program *program, size_t index);
// Takes the address of each value that is a weight or a variable, and for each step what it writes to the
// fault flag, which is 0 for a step that can't; and the same for each watch.
tn_status vulkan_program_link(vulkan_program *program, const uint64_t *weights, const uint32_t *fault_codes,
                              const watch_codes *codes_of_watches);
void vulkan_program_destroy(vulkan_program *program);

// The entries of a pass's `bases`. The first is always 0, and the next two are not read. The inputs are
// followed by the outputs.
enum { BASE_ABSOLUTE, BASE_HEAP, BASE_TABLE, BASE_BINDINGS };

typedef struct vulkan_pass {
  const uint64_t *bases;
  uint64_t fault; // an address in host memory
  uint32_t seed;
  const vulkan_range *heap; // it may be spread; branches and loops keep their predicates in it
} vulkan_pass;

// Fails if the pass can't be recorded in one command buffer: a loop has no bound, or the heap's buffer can't
// hold predicates.
tn_status vulkan_program_check(const vulkan_program *program, const vulkan_pass *pass);
// Runs a pass after all that is on the queue, and returns when it has finished. It submits trips ahead of the
// device until a loop's flag says to stop. After a timeout nothing is left running.
tn_status vulkan_program_stream(const vulkan_program *program, const vulkan_pass *pass, uint64_t timeout_ns);

// The pass must have been checked. Tenon's own commands go on in further command buffers as the work grows
// long. In an application's, these allocate nothing.
void vulkan_program_encode(const vulkan_program *program, vulkan_commands *commands, const vulkan_pass *pass);
// False inside a block.
bool vulkan_program_can_split(const vulkan_program *program, size_t dispatch);
// For timing: each dispatch in [first, end) once, whatever its block would do.
void vulkan_program_encode_once(const vulkan_program *program, vulkan_commands *commands,
                                const vulkan_pass *pass, size_t first, size_t end);
// vulkan_program_encode for the dispatches in [first, end). The program must split at both.
void vulkan_program_encode_part(const vulkan_program *program, vulkan_commands *commands,
                                const vulkan_pass *pass, size_t first, size_t end);
