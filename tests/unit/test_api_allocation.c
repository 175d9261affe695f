// Counts the library's allocations, and makes each of them fail in turn.
#include "api.h"

static atomic_long allocations, failing = -1;

// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses): the linker chooses these names
#define WRAP(name, parameters, arguments) \
  void *__real_##name parameters;         \
  void *__wrap_##name parameters;         \
  void *__wrap_##name parameters { return allocations++ == failing ? NULL : __real_##name arguments; }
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
  uint64_t submits = vulkan->submits, bytes = vulkan->memory_bytes;
  assert_true(before > 0);

  // One table serves both passes, as it would two frames.
  OK(tn_vulkan_encode(commands->buffer, first.pipeline, first.arguments, first.heap));
  vulkan_full_barrier(vulkan, commands->buffer);
  OK(tn_arguments_set(first.arguments, "image", second.image));
  OK(tn_arguments_set(first.arguments, "edges", second.edges));
  OK(tn_vulkan_encode(commands->buffer, first.pipeline, first.arguments, first.heap));

  assert_true(allocations == before && vulkan->submits == submits && vulkan->memory_bytes == bytes);
  OK(vulkan_commands_finish(vulkan, commands));
  vulkan_commands_return(vulkan, commands);
  OK(tn_arguments_check_fault(first.arguments));
  expect_pass_output(&first, 1);
  expect_pass_output(&second, 7);
  release_edge_pass(&first);
  release_edge_pass(&second);
}

static tn_status use_everything(tn_device *device, tn_graph *graph, edge_pass *pass) {
  float ramp[PIXELS], edges[PIXELS];
  fill_ramp(ramp, 3);
  tn_host_tensor input = {"image", TN_TYPE_F32, {4, {1, 1, SIDE, SIDE}}, ramp};
  tn_units units = device == gpu_device ? TN_UNIT_GPU : TN_UNIT_CPU;
  TRY(tn_compile(device, graph, TN_DESC(tn_compile_desc, .units = units, .just_in_time = true),
                 &pass->pipeline));
  tn_run_desc run = {sizeof run, &input, 1, &(tn_host_buffer){edges, sizeof edges}, 1};
  tn_plan *report;
  TRY(tn_explain(pass->pipeline, TN_DESC(tn_explain_desc, .run = &run, .time_steps = true), &report));
  tn_plan_release(report);
  expect_edges(edges, 3);
  tn_tensor_desc image = {sizeof image, input.type, input.shape, ramp};
  TRY(tn_tensor_create(device, &image, &pass->image));
  TRY(tn_tensor_create(device, &image, &pass->edges));
  TRY(tn_arguments_create(pass->pipeline, &pass->arguments));
  TRY(tn_arguments_set(pass->arguments, "image", pass->image));
  TRY(tn_arguments_set(pass->arguments, "edges", pass->edges));
  TRY(tn_arguments_prepare(pass->arguments));
  TRY(tn_heap_create(device, tn_arguments_heap_size(pass->arguments), &pass->heap));
  TRY(tn_submit(device, SUBMIT_DESC(*pass, .heap = pass->heap)));
  TRY(tn_tensor_read(pass->edges, NULL, edges, sizeof edges));
  expect_edges(edges, 3);
  return TN_OK;
}

static void any_allocation_may_fail(void **state) {
  tn_device *device = device_of(state);
  tn_graph *graph = load_edges();
  // Under AddressSanitizer each small arena object is an allocation, so later ones are sampled.
  bool was_reached = true;
  for (long n = 0; was_reached; n += 1 + n / 200) {
    edge_pass pass = {0};
    failing = allocations + n;
    tn_status status = use_everything(device, graph, &pass);
    was_reached = allocations > failing;
    failing = -1;
    if (status != TN_OK || !was_reached) FAILS(status, was_reached ? TN_ERROR_MEMORY : TN_OK, "no memory");
    release_edge_pass(&pass);
    OK(tn_device_wait(device, TN_FOREVER));
    assert_int_equal(tn_device_counter(device, TN_COUNTER_MEMORY_BYTES), 0);
  }
  tn_graph_release(graph);
}

typedef struct own_work {
  tn_kernel *kernel;
  tn_sequence *sequence;
  tn_stream *stream;
} own_work;

static tn_status use_kernels_and_streams(const edge_pass *pass, own_work *own) {
  static const char source[] =
      "#version 450\nlayout(binding = 0) buffer X { float x; }; void main() { x *= x; }";
  static float ramp[PIXELS], edges[PIXELS];
  fill_ramp(ramp, 3);
  TRY(tn_kernel_create(gpu_device, TN_DESC(tn_kernel_desc, .glsl = source), &own->kernel));
  TRY(tn_sequence_create(gpu_device, &own->sequence));
  TRY(tn_stream_create(gpu_device, &own->stream));
  tn_sequence_upload(own->sequence, pass->image, ramp, sizeof ramp);
  tn_sequence_dispatch(own->sequence,
                       TN_DESC(tn_dispatch_desc, .kernel = own->kernel, TN_TENSORS(pass->image)));
  tn_sequence_pass(own->sequence, pass->pipeline, pass->arguments, pass->heap);
  TRY(tn_stream_evaluate(own->stream, tn_sequence_download(own->sequence, pass->edges, edges, sizeof edges),
                         NULL));
  TRY(tn_stream_run(own->stream, pass->pipeline, EDGES_RUN(ramp, SIDE), NULL));
  TRY(tn_stream_wait(own->stream, TN_FOREVER));
  expect_edges(edges, 3);
  return TN_OK;
}

static void any_allocation_of_a_kernel_or_a_stream_may_fail(void **state) {
  (void)state;
  edge_pass pass = create_edge_pass(gpu_device, compile_edges(gpu_device), 1);
  uint64_t bytes = tn_device_counter(gpu_device, TN_COUNTER_MEMORY_BYTES);
  bool was_reached = true;
  for (long n = 0; was_reached; n++) {
    own_work own = {0};
    failing = allocations + n;
    tn_status status = use_kernels_and_streams(&pass, &own);
    assert_true(status == TN_OK || status == TN_ERROR_MEMORY);
    (void)tn_stream_wait(own.stream, TN_FOREVER);
    was_reached = allocations > failing;
    failing = -1;
    if (!was_reached) OK(status);
    tn_stream_release(own.stream);
    tn_sequence_release(own.sequence);
    tn_kernel_release(own.kernel);
    assert_int_equal(tn_device_counter(gpu_device, TN_COUNTER_MEMORY_BYTES), bytes);
  }
  release_edge_pass(&pass);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(encoding_allocates_nothing),
      ON_BOTH_DEVICES(any_allocation_may_fail),
      cmocka_unit_test(any_allocation_of_a_kernel_or_a_stream_may_fail),
  };
  return cmocka_run_group_tests(tests, create_devices, release_devices);
}
