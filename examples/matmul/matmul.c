// Multiplies two matrices on Tenon's own queue, one step of the API at a time, and checks the product.
//
//   build/examples/matmul examples/matmul/matmul.onnx
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <tenon/tenon.h>

enum { M = 48, K = 40, N = 24, PADDED_N = 32 };

// The rows of b are longer than the matrix, as an image's often are.
static float a[M][K], b[K][PADDED_N], c[M][N];

static void check(tn_status status) {
  if (status == TN_OK) return;
  fprintf(stderr, "matmul: %s\n", tn_last_error());
  exit(EXIT_FAILURE);
}

// The model is c[m, n] = a[m, k] b[k, n], with all three dimensions open.
static tn_pipeline *compile(tn_device *device, const char *path) {
  tn_graph *graph;
  check(tn_graph_load(path, &graph));
  tn_dim dims[] = {{"m", &(int64_t){M}, 1}, {"k", &(int64_t){K}, 1}, {"n", &(int64_t){N}, 1}};
  tn_units units =
      tn_device_get_info(device)->units & TN_UNIT_GPU ? TN_UNIT_GPU | TN_UNIT_MATRIX : TN_UNIT_CPU;
  tn_pipeline *pipeline;
  check(tn_compile(device, graph, TN_DESC(tn_compile_desc, .units = units, .dims = dims, .dim_count = 3),
                   &pipeline));
  tn_graph_release(graph);
  return pipeline;
}

// Reflection says what tensor each binding needs.
static tn_tensor *bind_new_tensor(tn_device *device, tn_pipeline *pipeline, tn_arguments *arguments,
                                  const char *name) {
  const tn_binding *binding = tn_pipeline_find_binding(pipeline, name);
  check(binding ? TN_OK : TN_ERROR_ARGUMENT);
  printf("binding %zu: %s, %s, %d x %d, %d bytes\n", binding->index, binding->name,
         tn_type_name(binding->type), (int)binding->shape.dims[0], (int)binding->shape.dims[1],
         (int)binding->bytes);
  tn_tensor *tensor;
  check(tn_tensor_create(device, TN_DESC(tn_tensor_desc, .type = binding->type, .shape = binding->shape),
                         &tensor));
  check(tn_arguments_set(arguments, name, tensor));
  return tensor;
}

static void write_inputs(tn_tensor *a_tensor, tn_tensor *b_tensor) {
  for (int k = 0; k < K; k++) {
    for (int m = 0; m < M; m++) a[m][k] = sinf((float)(m * K + k));
    for (int n = 0; n < N; n++) b[k][n] = cosf((float)(k * N + n));
  }
  // a goes in two slices, and b with its row pitch.
  int64_t half[] = {M / 2, K}, middle[] = {M / 2, 0}, strides[] = {sizeof b[0], sizeof b[0][0]};
  check(tn_tensor_write(a_tensor, TN_DESC(tn_slice_desc, .extent = half), a, sizeof a / 2));
  check(tn_tensor_write(a_tensor, TN_DESC(tn_slice_desc, .origin = middle), a[M / 2], sizeof a / 2));
  check(tn_tensor_write(b_tensor, TN_DESC(tn_slice_desc, .host_strides = strides), b, sizeof b));
}

static void submit_and_wait(tn_device *device, tn_pipeline *pipeline, tn_arguments *arguments) {
  tn_heap *heap;
  tn_event *done;
  check(tn_heap_create(device, tn_pipeline_heap_size(pipeline), &heap));
  check(tn_event_create(device, &done));
  check(tn_submit(device, TN_DESC(tn_submit_desc, .pipeline = pipeline, .arguments = arguments, .heap = heap,
                                  .signal = done, .signal_value = 1)));
  tn_heap_release(heap); // the pass keeps it until it has finished

  tn_status status;
  while ((status = tn_event_wait(done, 1, 1000000000)) == TN_ERROR_TIMEOUT) fputs("still running\n", stderr);
  check(status);
  check(tn_arguments_check_fault(arguments));
  tn_event_release(done);
}

static double largest_error(void) {
  double largest = 0;
  for (int m = 0; m < M; m++) {
    for (int n = 0; n < N; n++) {
      double sum = 0;
      for (int k = 0; k < K; k++) sum += (double)a[m][k] * b[k][n];
      largest = fmax(largest, isnan(c[m][n]) ? INFINITY : fabs(c[m][n] - sum));
    }
  }
  return largest;
}

int main(int argc, char **argv) {
  tn_device *device;
  check(tn_device_create(NULL, &device));
  printf("device: %s\n", tn_device_get_info(device)->name);
  tn_pipeline *pipeline = compile(device, argc > 1 ? argv[1] : "examples/matmul/matmul.onnx");

  tn_arguments *arguments;
  check(tn_arguments_create(pipeline, &arguments));
  tn_tensor *a_tensor = bind_new_tensor(device, pipeline, arguments, "a");
  tn_tensor *b_tensor = bind_new_tensor(device, pipeline, arguments, "b");
  tn_tensor *c_tensor = bind_new_tensor(device, pipeline, arguments, "c");

  write_inputs(a_tensor, b_tensor);
  submit_and_wait(device, pipeline, arguments);
  check(tn_tensor_read(c_tensor, NULL, c, sizeof c));
  double error = largest_error();
  printf("largest difference from the CPU: %g\n", error);

  tn_tensor_release(a_tensor);
  tn_tensor_release(b_tensor);
  tn_tensor_release(c_tensor);
  tn_arguments_release(arguments);
  tn_pipeline_release(pipeline);
  tn_device_release(device);
  return error < 1e-4 ? EXIT_SUCCESS : EXIT_FAILURE;
}
