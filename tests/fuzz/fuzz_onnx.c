// An ONNX file, from its bytes to verified plans and their GLSL.
#include "harness.h"
#include "onnx_mutator.h"
#include "onnx_tree.h"
#include "plan.h"

static uint64_t choices_in(wire_span rest) {
  for (wire_field read; wire_take_field(&rest, &read);)
    if (read.number == MODEL_CHOICES && read.encoding == WIRE_VARINT) return (uint64_t)tree_integer_of(read);
  return 0;
}

void fuzz_one(const uint8_t *data, size_t size) {
  tn_graph *graph = NULL;
  if (!SUCCEEDS(tn_graph_load_memory_with_limits(data, size, &fuzz_limits, &graph))) return;
  check_chosen_plans(graph, choices_in((wire_span){data, size}));
  tn_graph_release(graph);
}

// The program that replays the corpus has no libFuzzer, and calls none of these.
__attribute__((weak)) size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);
size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *other, size_t other_size,
                                 uint8_t *result, size_t room, unsigned seed);

// One change in eight is to the bytes, for the reader's sake.
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
  size_t written = seed / 256 % 8 ? mutate_model((wire_span){data, size}, seed, data, room) : 0;
  return written ? written : LLVMFuzzerMutate(data, size, room);
}

// libFuzzer would cross as often as it mutates, and most crosses have shapes that disagree.
size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *other, size_t other_size,
                                 uint8_t *result, size_t room, unsigned seed) {
  if (seed / 256 % 3) return 0;
  return cross_models((wire_span){data, size}, (wire_span){other, other_size}, seed, result, room);
}
