// A Vulkan program that owns its device, and runs a network between two passes of its own: one command
// buffer, one submit, no copy. It draws an ellipse, finds its edges, and prints them.
//
//   build/examples/in_frame examples/in_frame/edges.onnx
#include "app.h"

#include <stdio.h>
#include <stdlib.h>
#include <tenon/vulkan.h>

typedef struct network {
  tn_device *device;
  tn_pipeline *pipeline;
  tn_arguments *arguments;
  tn_heap *heap;
} network;

static void check(tn_status status) {
  if (status == TN_OK) return;
  fprintf(stderr, "in_frame: %s\n", tn_last_error());
  exit(EXIT_FAILURE);
}

// The application creates the device with the features that Tenon asks for, and lends it.
static tn_device *create_shared_device(application *app) {
  tn_vulkan_desc desc = {sizeof desc, .instance = app->instance, .physical_device = app->physical};
  tn_vulkan_features *wanted;
  check(tn_vulkan_features_create(&desc, &wanted));
  app_create_device(app, wanted->features, wanted->extensions, wanted->extension_count);

  desc.device = app->device;
  desc.queue_family = app->family;
  desc.queue = app->queue;
  desc.features = wanted->features;
  tn_device *device;
  check(tn_device_import_vulkan(&desc, &device));
  tn_vulkan_features_release(wanted);
  return device;
}

static void bind_buffer(const network *net, const char *name, VkBuffer buffer) {
  tn_tensor *tensor;
  check(tn_vulkan_wrap_tensor(
      net->device, TN_DESC(tn_tensor_desc, .type = TN_TYPE_F32, .shape = {4, {1, 1, HEIGHT, WIDTH}}),
      TN_DESC(tn_vulkan_buffer_desc, .buffer = buffer), &tensor));
  check(tn_arguments_set(net->arguments, name, tensor));
  tn_tensor_release(tensor); // the table keeps it
}

static void load_network(network *net, const application *app, const char *path) {
  tn_graph *graph;
  check(tn_graph_load(path, &graph));
  tn_input_shape shape = {"image", {4, {1, 1, HEIGHT, WIDTH}}};
  check(
      tn_compile(net->device, graph,
                 TN_DESC(tn_compile_desc, .precision = TN_PRECISION_FP16, .shapes = &shape, .shape_count = 1),
                 &net->pipeline));
  tn_graph_release(graph);
  check(tn_heap_create(net->device, tn_pipeline_heap_size(net->pipeline), &net->heap));
  check(tn_arguments_create(net->pipeline, &net->arguments));
  bind_buffer(net, "image", app->buffers[IMAGE]);
  bind_buffer(net, "edges", app->buffers[EDGES]);
}

// Tenon's pass is like any other compute pass: the barriers around it are the application's.
static void render_frame(const application *app, const network *net) {
  app_begin_frame(app);
  app_record_pass(app, DRAW);
  app_record_barrier(app, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_ACCESS_SHADER_READ_BIT);
  check(tn_vulkan_encode(app->commands, net->pipeline, net->arguments, net->heap));
  app_record_barrier(app, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_ACCESS_SHADER_READ_BIT);
  app_record_pass(app, SHADE);
  app_record_barrier(app, VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT);
  app_end_frame(app);
}

int main(int argc, char **argv) {
  application app = {0};
  app_create_instance(&app);
  network net = {.device = create_shared_device(&app)};
  load_network(&net, &app, argc > 1 ? argv[1] : "examples/in_frame/edges.onnx");

  render_frame(&app, &net);
  for (int y = 0; y < HEIGHT; y++) {
    for (int x = 0; x < WIDTH; x++) putchar(" .:-=+*#%@"[app.screen[y * WIDTH + x]]);
    putchar('\n');
  }

  tn_heap_release(net.heap);
  tn_arguments_release(net.arguments);
  tn_pipeline_release(net.pipeline);
  tn_device_release(net.device); // before the Vulkan device goes
  app_destroy(&app);
  return EXIT_SUCCESS;
}
