// Counts the library's allocations. tests/robustness/failures makes them fail.
#include "api.h"

static atomic_long allocations;

// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses): the linker chooses these names
#define WRAP(name, parameters, arguments) \
  void *__real_##name parameters;         \
  void *__wrap_##name parameters;         \
  void *__wrap_##name parameters {        \
    allocations++;                        \
    return __real_##name arguments;       \
  }
WRAP(malloc, (size_t bytes), (bytes))
WRAP(calloc, (size_t count, size_t size), (count, size))
WRAP(realloc, (void *old, size_t bytes), (old, bytes))
WRAP(aligned_alloc, (size_t alignment, size_t bytes), (alignment, bytes))
// NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses)

static void encoding_allocates_nothing(void **state) {
  (void)state;
  vulkan_device *vulkan = gpu_device->vulkan;
  edge_pass first = create_edge_pass(gpu_device, compile_edges(gpu_device), 1);
  tn_pipeline_retain(first.pipeline);
  edge_pass second = create_edge_pass(gpu_device, first.pipeline, 7);
  vulkan_commands *commands;
  OK(vulkan_commands_take(vulkan, &commands));
  OK(vulkan_commands_begin(vulkan, commands));
  long before = allocations;
  uint64_t submits = vulkan->submits, bytes = vulkan->used_bytes;
  assert_true(before > 0);

  // One table serves both passes, as it would two frames.
  OK(tn_vulkan_encode(commands->buffer, first.pipeline, first.arguments, first.heap));
  vulkan_full_barrier(vulkan, commands->buffer);
  OK(tn_arguments_set(first.arguments, "image", second.image));
  OK(tn_arguments_set(first.arguments, "edges", second.edges));
  OK(tn_vulkan_encode(commands->buffer, first.pipeline, first.arguments, first.heap));

  assert_true(allocations == before && vulkan->submits == submits && vulkan->used_bytes == bytes);
  OK(vulkan_commands_finish(vulkan, commands));
  vulkan_commands_return(vulkan, commands);
  OK(tn_arguments_check_fault(first.arguments));
  expect_pass_output(&first, 1);
  expect_pass_output(&second, 7);
  release_edge_pass(&first);
  release_edge_pass(&second);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(encoding_allocates_nothing)};
  return cmocka_run_group_tests(tests, create_devices, release_devices);
}
