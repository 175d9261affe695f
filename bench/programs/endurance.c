// Runs a model, and compiles and releases it, many times, and checks that memory stays flat.
//
//   endurance [RUNS] [CYCLES]
//
// Each phase is measured from the end of its first tenth, by when pools and caches have filled.
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tenon/build.h>
#include <tenon/stream.h>
#include <tenon/vulkan.h>
#include <time.h>

#define WIDTH 64
#define SHAPES 5
#define RUNS_IN_A_ROUND 4
// One block of 32 bytes that each run left would be 3 MB.
#define HOST_SLACK (256 << 10)
// A driver's own mappings count here too.
#define RESIDENT_SLACK (4 << 20)

typedef struct bench {
  tn_device *device;
  tn_pipeline *pipeline;
  tn_stream *stream;
  tn_arguments *arguments;
  tn_tensor *input, *output;
  tn_heap *heap;
  tn_sequence *sequence;
  float x[SHAPES * WIDTH], y[SHAPES * WIDTH];
} bench;

enum { ALLOCATED, RESIDENT, TENONS, DRIVERS, GAUGES };

static void require(bool holds, const char *message) {
  if (holds) return;
  fprintf(stderr, "endurance: %s\n", message);
  exit(EXIT_FAILURE);
}

static void check(tn_status status) {
  if (status != TN_OK) require(false, tn_last_error());
}

static double seconds(void) {
  struct timespec now;
  timespec_get(&now, TIME_UTC);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

// These three give 0 where the system doesn't tell.
static int64_t allocated_bytes(void) {
#if defined(__GLIBC__) && __GLIBC_MINOR__ >= 33
  struct mallinfo2 info = mallinfo2();
  return (int64_t)(info.uordblks + info.hblkhd);
#else
  return 0;
#endif
}

static int64_t resident_bytes(void) {
  FILE *status = fopen("/proc/self/status", "r");
  int64_t kibibytes = 0;
  for (char line[256]; status && fgets(line, sizeof line, status);)
    if (strncmp(line, "VmRSS:", 6) == 0) kibibytes = strtoll(line + 6, NULL, 10);
  if (status) fclose(status);
  return kibibytes << 10;
}

static int64_t drivers_bytes(tn_device *device) {
  // A software driver reports the whole machine's.
  if (tn_device_get_info(device)->kind == TN_DEVICE_SOFTWARE) return 0;
  tn_vulkan_desc vulkan = {sizeof vulkan};
  check(tn_vulkan_device_objects(device, &vulkan));
  VkPhysicalDeviceMemoryBudgetPropertiesEXT budget = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
  VkPhysicalDeviceMemoryProperties2 properties = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2,
                                                  &budget};
  ((PFN_vkGetPhysicalDeviceMemoryProperties2)vulkan.get_instance_proc_addr(
      vulkan.instance, "vkGetPhysicalDeviceMemoryProperties2"))(vulkan.physical_device, &properties);
  int64_t bytes = 0;
  for (uint32_t i = 0; i < VK_MAX_MEMORY_HEAPS; i++) bytes += (int64_t)budget.heapUsage[i];
  return bytes;
}

static void measure(tn_device *device, int64_t bytes[GAUGES]) {
  check(tn_device_wait(device, TN_FOREVER));
  bytes[DRIVERS] = drivers_bytes(device);
  bytes[TENONS] = (int64_t)tn_device_counter(device, TN_COUNTER_MEMORY_BYTES);
  bytes[RESIDENT] = resident_bytes();
  bytes[ALLOCATED] = allocated_bytes();
}

// Two dense layers, each of which doubles its input.
static tn_pipeline *compile(tn_device *device, int64_t rows) {
  static float weights[WIDTH][WIDTH];
  for (int i = 0; i < WIDTH; i++) weights[i][i] = 2;
  tn_graph *g;
  tn_pipeline *pipeline;
  check(tn_graph_create(&g));
  tn_value x = tn_input(g, "x", TN_TYPE_F32, TN_SHAPE(rows, WIDTH));
  x = tn_relu(g, tn_matmul(g, x, tn_constant(g, TN_TYPE_F32, TN_SHAPE(WIDTH, WIDTH), weights)));
  tn_output(g, "y", tn_matmul(g, x, tn_variable(g, "w", TN_TYPE_F32, TN_SHAPE(WIDTH, WIDTH), weights)));
  check(tn_compile(device, g, NULL, &pipeline));
  tn_graph_release(g);
  return pipeline;
}

static void feed(bench *b, int64_t turn) {
  for (int i = 0; i < SHAPES * WIDTH; i++) b->x[i] = (float)((turn + i) % 1000);
}

static void expect_answer(bench *b, int64_t rows) {
  for (int i = 0; i < rows * WIDTH; i++) require(b->y[i] == 4 * b->x[i], "an answer is wrong");
  memset(b->y, 0, sizeof b->y);
}

#define RUN_DESC(b, rows)                                                                   \
  TN_DESC(tn_run_desc, &(tn_host_tensor){NULL, TN_TYPE_F32, {2, {rows, WIDTH}}, (b)->x}, 1, \
          &(tn_host_buffer){(b)->y, sizeof(b)->y}, 1)

static void prepare(bench *b) {
  b->pipeline = compile(b->device, SHAPES);
  tn_tensor_desc tensor = {sizeof tensor, TN_TYPE_F32, {2, {SHAPES, WIDTH}}};
  check(tn_tensor_create(b->device, &tensor, &b->input));
  check(tn_tensor_create(b->device, &tensor, &b->output));
  check(tn_heap_create(b->device, tn_pipeline_heap_size(b->pipeline), &b->heap));
  check(tn_arguments_create(b->pipeline, &b->arguments));
  check(tn_arguments_set(b->arguments, "x", b->input));
  check(tn_arguments_set(b->arguments, "y", b->output));
  check(tn_stream_create(b->device, &b->stream));
  check(tn_sequence_create(b->device, &b->sequence));
  tn_sequence_upload(b->sequence, b->input, b->x, sizeof b->x);
  tn_sequence_pass(b->sequence, b->pipeline, b->arguments, b->heap);
  tn_sequence_download(b->sequence, b->y, b->output, sizeof b->y);
}

// In each of the ways in turn.
static void run_once(bench *b, int64_t turn) {
  feed(b, turn);
  switch (turn % RUNS_IN_A_ROUND) {
  case 0: check(tn_run(b->pipeline, RUN_DESC(b, SHAPES), NULL)); break;
  case 1: check(tn_sequence_evaluate(b->sequence)); break;
  case 2:
    check(tn_stream_run(b->stream, b->pipeline, RUN_DESC(b, SHAPES), NULL));
    check(tn_stream_wait(b->stream, TN_FOREVER));
    break;
  default:
    check(tn_tensor_write(b->input, NULL, b->x, sizeof b->x));
    check(tn_submit(b->device, TN_DESC(tn_submit_desc, b->pipeline, b->arguments, b->heap)));
    check(tn_tensor_read(b->output, NULL, b->y, sizeof b->y));
  }
  expect_answer(b, SHAPES);
}

static void cycle_once(bench *b, int64_t turn) {
  int64_t rows = 1 + turn % SHAPES;
  tn_pipeline *pipeline = compile(b->device, rows);
  feed(b, turn);
  check(tn_run(pipeline, RUN_DESC(b, rows), NULL));
  tn_pipeline_release(pipeline);
  expect_answer(b, rows);
}

static bool stays_flat(bench *b, const char *phase, int64_t count, void (*step)(bench *b, int64_t turn)) {
  static const struct {
    const char *name;
    int64_t slack;
  } gauges[GAUGES] = {{"host, allocated", HOST_SLACK},
                      {"host, resident", RESIDENT_SLACK},
                      {"device, by Tenon's count"},
                      {"device, by the driver's"}};
  int64_t before[GAUGES] = {0}, after[GAUGES];
  double start = seconds();
  for (int64_t turn = 0; turn < count; turn++) {
    if (turn == count / 10) measure(b->device, before);
    step(b, turn);
  }
  measure(b->device, after);
  printf("%lld %s in %.1f s\n", (long long)count, phase, seconds() - start);
  bool is_flat = true;
  for (int i = 0; i < GAUGES; i++) {
    if (!after[i]) continue;
    bool grew = after[i] - before[i] > gauges[i].slack;
    printf("  %-26s %10lld bytes, then %+lld%s\n", gauges[i].name, (long long)before[i],
           (long long)(after[i] - before[i]), grew ? "  GREW" : "");
    is_flat &= !grew;
  }
  return is_flat;
}

int main(int argc, char **argv) {
  int64_t runs = argc > 1 ? strtoll(argv[1], NULL, 10) : 100000;
  int64_t cycles = argc > 2 ? strtoll(argv[2], NULL, 10) : 500;
  require(runs >= 100 && cycles >= 100, "give at least 100 runs and 100 cycles");
  static bench b;
  check(tn_device_create(TN_DESC(tn_device_desc, .units = TN_UNIT_GPU), &b.device));
  printf("%s\n", tn_device_get_info(b.device)->name);
  prepare(&b);
  bool is_flat = stays_flat(&b, "runs", runs, run_once);
  is_flat &= stays_flat(&b, "cycles of compile, run and release", cycles, cycle_once);
  tn_sequence_release(b.sequence);
  tn_stream_release(b.stream);
  tn_arguments_release(b.arguments);
  tn_heap_release(b.heap);
  tn_tensor_release(b.output);
  tn_tensor_release(b.input);
  tn_pipeline_release(b.pipeline);
  tn_device_release(b.device);
  require(is_flat, "memory grew");
  return EXIT_SUCCESS;
}
