// Releases a device and its children in every order, under AddressSanitizer. There are too many kinds for one
// list, so each scene has those that refer to one another.
#include "api.h"

#include <tenon/build.h>
#include <tenon/explain.h>
#include <tenon/package.h>
#include <tenon/tiling.h>
#include <tenon/vulkan.h>

#define MOST_HANDLES 6

// NOLINTBEGIN(bugprone-reserved-identifier): the sanitizer chooses these names
int __asan_address_is_poisoned(const volatile void *address);
__attribute__((visibility("default"))) const char *__asan_default_options(void);
// Drivers leak. A child that leaks keeps its device's struct, which the test looks for itself.
const char *__asan_default_options(void) { return "detect_leaks=0"; }
// NOLINTEND(bugprone-reserved-identifier)

typedef struct handle {
  void *self;
  void (*release)(void *self);
  bool (*works)(void *self); // must be false once the device has gone; always so for what needs no device
} handle;

typedef struct scene {
  tn_device *device;
  handle handles[MOST_HANDLES];
  int count;
} scene;

#define KIND(kind, call)                                                \
  static void release_##kind(void *self) { tn_##kind##_release(self); } \
  static bool kind##_works(void *self) { return self && (call); }
#define HOLD(s, kind, self) ((s)->handles[(s)->count++] = (handle){(self), release_##kind, kind##_works})

KIND(arguments, tn_arguments_check_fault(self) == TN_OK)
KIND(device, true)
KIND(event, tn_event_wait(self, 0, 0) == TN_OK)
KIND(graph, false)
KIND(heap, tn_heap_size(self) > 0)
KIND(image, false)
KIND(kernel, tn_kernel_get_info(self))
KIND(package, false)
KIND(pipeline, tn_pipeline_get_info(self))
KIND(plan, false)
KIND(sequence, tn_sequence_evaluate(self) == TN_OK)
KIND(stream, tn_stream_wait(self, 0) == TN_OK)
KIND(tensor, tn_tensor_read(self, NULL, (float[4]){0}, 4 * sizeof(float)) == TN_OK)
KIND(tiling, tn_tiling_get_info(self))

static const float pixels[4] = {1, 2, 3, 4};

static tn_units units_of(const scene *s) { return s->device->vulkan ? TN_UNIT_GPU : TN_UNIT_CPU; }

// Small, since a Vulkan device compiles it anew for each order.
static tn_graph *create_square(void) {
  tn_graph *g;
  OK(tn_graph_create(&g));
  tn_value x = tn_input(g, "x", TN_TYPE_F32, TN_SHAPE(1, 1, 2, 2));
  tn_output(g, "y", tn_mul(g, x, x));
  return g;
}

static tn_pipeline *compile_square(const scene *s, size_t image_count) {
  tn_graph *g = create_square();
  tn_pipeline *pipeline;
  OK(tn_compile(s->device, g,
                TN_DESC(tn_compile_desc, .units = units_of(s), .images = &(tn_image_binding){"x"},
                        .image_count = image_count),
                &pipeline));
  tn_graph_release(g);
  return pipeline;
}

static tn_event *create_event(const scene *s) {
  tn_event *event;
  OK(tn_event_create(s->device, &event));
  return event;
}

// On a Vulkan device the pass is still in flight, behind an event that nothing signals.
static void stage_pass(scene *s) {
  tn_pipeline *pipeline = compile_square(s, 0);
  tn_tensor *x = create_image(s->device, 2, pixels), *y = create_image(s->device, 2, NULL);
  tn_event *gate = create_event(s);
  tn_arguments *arguments;
  OK(tn_arguments_create(pipeline, &arguments));
  OK(tn_arguments_set(arguments, "x", x));
  OK(tn_arguments_set(arguments, "y", y));
  OK(tn_submit(s->device, TN_DESC(tn_submit_desc, .pipeline = pipeline, .arguments = arguments, .wait = gate,
                                  .wait_value = s->device->vulkan != NULL)));
  tn_tensor_release(x);
  HOLD(s, pipeline, pipeline), HOLD(s, arguments, arguments), HOLD(s, tensor, y), HOLD(s, event, gate);
}

static void stage_memory(scene *s) {
  tn_tensor *whole = create_image(s->device, 2, pixels), *view;
  tn_heap *over, *own;
  OK(tn_tensor_view(whole, 0, TN_SHAPE(2), &view));
  OK(tn_heap_from_tensor(view, &over));
  OK(tn_heap_create(s->device, 64, &own));
  HOLD(s, tensor, whole), HOLD(s, tensor, view), HOLD(s, heap, over), HOLD(s, heap, own);
}

// The evaluations race with the releases.
static void stage_sequence(scene *s) {
  tn_tensor *x = create_image(s->device, 2, pixels), *y = create_image(s->device, 2, pixels);
  tn_kernel *kernel = s->device->vulkan ? create_adder(s->device) : NULL;
  tn_sequence *sequence;
  tn_stream *stream;
  OK(tn_sequence_create(s->device, &sequence));
  OK(tn_stream_create(s->device, &stream));
  tn_sequence_copy(tn_sequence_upload(sequence, x, pixels, sizeof pixels), y, x);
  if (kernel) tn_sequence_dispatch(sequence, ADD_DESC(kernel, x, y));
  for (int i = 0; i < 3; i++) OK(tn_stream_evaluate(stream, sequence, NULL));
  tn_tensor_release(x);
  HOLD(s, kernel, kernel), HOLD(s, tensor, y), HOLD(s, sequence, sequence), HOLD(s, stream, stream);
}

// One run goes, and the next waits for an event that nothing signals.
static void stage_stream(scene *s) {
  tn_pipeline *pipeline = compile_square(s, 0);
  tn_event *event = create_event(s);
  tn_stream *stream;
  OK(tn_stream_create(s->device, &stream));
  OK(tn_stream_run(stream, pipeline, EDGES_RUN(pixels, 2),
                   TN_DESC(tn_async_desc, .signal = event, .signal_value = 1)));
  OK(tn_stream_run(stream, pipeline, EDGES_RUN(pixels, 2),
                   TN_DESC(tn_async_desc, .wait = event, .wait_value = 2)));
  HOLD(s, pipeline, pipeline), HOLD(s, stream, stream), HOLD(s, event, event);
}

// The graph and the device both keep pipelines of their own.
static void stage_variables(scene *s) {
  tn_graph *g;
  tn_tensor *storage;
  tn_pipeline *pipeline;
  tn_result *result;
  OK(tn_graph_create(&g));
  tn_value v = tn_variable(g, "v", TN_TYPE_F32, TN_SHAPE(4), pixels), square = tn_mul(g, v, v);
  tn_output(g, "y", square);
  OK(tn_evaluate(s->device, g,
                 TN_DESC(tn_evaluate_desc, .targets = &square, .target_count = 1, .units = units_of(s)),
                 NULL));
  OK(tn_compile(s->device, g, TN_DESC(tn_compile_desc, .units = units_of(s)), &pipeline));
  OK(tn_variable_tensor(s->device, g, v, &storage));
  OK(tn_operator_run(s->device,
                     TN_DESC(tn_operator_run_desc, .op = TN_DESC(tn_operator_desc, .name = "Neg"),
                             .inputs = &(tn_host_tensor){NULL, TN_TYPE_F32, {1, {4}}, pixels},
                             .input_count = 1, .units = TN_UNIT_CPU),
                     &result));
  tn_result_release(result);
  HOLD(s, graph, g), HOLD(s, pipeline, pipeline), HOLD(s, tensor, storage);
}

static void stage_package(scene *s) {
  tn_graph *g = create_square();
  tn_package *package;
  tn_pipeline *pipeline;
  tn_plan *report;
  OK(tn_package_create(s->device, g, TN_DESC(tn_compile_desc, .units = units_of(s)), &package));
  OK(tn_package_compile(s->device, package, NULL, &pipeline));
  OK(tn_explain(pipeline, NULL, &report));
  tn_graph_release(g);
  HOLD(s, package, package), HOLD(s, pipeline, pipeline), HOLD(s, plan, report);
}

static void stage_tiling(scene *s) {
  tn_graph *g = create_square();
  tn_tiling *tiling;
  OK(tn_tiling_create(s->device, g,
                      TN_DESC(tn_tiling_desc, .compile = TN_DESC(tn_compile_desc, .units = units_of(s)),
                              .memory_budget = 1 << 20),
                      &tiling));
  tn_pipeline *pipeline = tn_tiling_get_info(tiling)->pipeline;
  tn_pipeline_retain(pipeline);
  HOLD(s, graph, g), HOLD(s, tiling, tiling), HOLD(s, pipeline, pipeline);
}

static tn_vulkan_image_desc picture = {sizeof picture, .format = VK_FORMAT_R32_SFLOAT, .extent = {2, 2},
                                       .usage = VK_IMAGE_USAGE_SAMPLED_BIT};

static void stage_image(scene *s) {
  tn_pipeline *pipeline = compile_square(s, 1);
  tn_image *image;
  tn_arguments *arguments;
  OK(tn_vulkan_wrap_image(s->device, &picture, &image));
  OK(tn_arguments_create(pipeline, &arguments));
  OK(tn_arguments_set_image(arguments, "x", image));
  HOLD(s, pipeline, pipeline), HOLD(s, image, image), HOLD(s, arguments, arguments);
}

// Returns how many orders there are. Every other one does without push descriptors and mapped memory.
static int release_in_order(void (*stage)(scene *s), bool on_gpu, int number) {
  scene s = {0};
  tn_vulkan_desc lent = lend_gpu_device();
  lent.options =
      TN_DESC(tn_device_desc, .units = on_gpu ? TN_UNIT_GPU : TN_UNIT_CPU, .threads = 1, .cache_dir = "cache",
              .hide = number % 2 ? TN_HIDE_PUSH_DESCRIPTORS | TN_HIDE_MAPPING : 0);
  OK(on_gpu ? tn_device_import_vulkan(&lent, &s.device) : tn_device_create(lent.options, &s.device));
  HOLD(&s, device, s.device);
  stage(&s);
  int orders = 1;
  for (bool has_device = true; s.count; s.count--) {
    handle *place = &s.handles[number / orders % s.count], next = *place;
    *place = s.handles[s.count - 1];
    orders *= s.count;
    if (!has_device) assert_false(next.works(next.self));
    has_device &= next.self != s.device;
    next.release(next.self);
  }
  assert_true(__asan_address_is_poisoned(s.device));
  return orders;
}

static void release_in_every_order(void (*stage)(scene *s), bool on_gpu) {
  for (int number = 0, orders = 1; number < orders; number++)
    orders = release_in_order(stage, on_gpu, number);
}

#define SCENE_TEST(name) \
  static void name(void **state) { release_in_every_order(stage_##name, device_of(state) == gpu_device); }
SCENE_TEST(pass)
SCENE_TEST(memory)
SCENE_TEST(sequence)
SCENE_TEST(stream)
SCENE_TEST(variables)
SCENE_TEST(package)
SCENE_TEST(tiling)

static void image(void **state) {
  (void)state;
  VkDeviceMemory backing = create_vulkan_image(&picture);
  release_in_every_order(stage_image, true);
  destroy_vulkan_image(&picture, backing);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      ON_BOTH_DEVICES(pass),   ON_BOTH_DEVICES(memory),    ON_BOTH_DEVICES(sequence),
      ON_BOTH_DEVICES(stream), ON_BOTH_DEVICES(variables), ON_BOTH_DEVICES(package),
      ON_BOTH_DEVICES(tiling), cmocka_unit_test(image),
  };
  return cmocka_run_group_tests(tests, create_devices, release_devices);
}
