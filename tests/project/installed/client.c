// A program that knows only the installed headers, for trying a build on another system.
//
//   client cpu|gpu [FOLDER...]
//
// It builds a graph, takes it through a package file in the current folder, and runs it whole and in tiles.
// Each FOLDER, in the ONNX test-data layout, must then give its fp32 outputs to 1e-4 of the largest.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tenon/build.h>
#include <tenon/package.h>
#include <tenon/tenon.h>
#include <tenon/tiling.h>

#define PACKAGE "caf\xc3\xa9.tenon"
#define OK(call) check((call) == TN_OK, #call)
enum { ROWS = 300, MOST_TENSORS = 16 };

// The library has inner functions of these names.
int fail(void);
int arena_alloc(void);
int fail(void) { return EXIT_FAILURE; }
int arena_alloc(void) { return 0; }

static void check(bool holds, const char *what) {
  if (holds) return;
  fprintf(stderr, "client: %s failed. %s\n", what, tn_last_error());
  exit(fail());
}

static void write_package(tn_device *device) {
  tn_graph *g;
  tn_package *package;
  OK(tn_graph_create(&g));
  tn_value x = tn_input(g, "x", TN_TYPE_F32, TN_SHAPE(ROWS, 2));
  tn_value w = tn_constant(g, TN_TYPE_F32, TN_SHAPE(2, 2), (float[]){1, -3, 2, -4});
  tn_output(g, "y", tn_relu(g, tn_matmul(g, x, w)));
  OK(tn_package_create(device, g, NULL, &package));
  OK(tn_package_save(package, PACKAGE));
  OK(tn_package_save(package, PACKAGE)); // over the first
  check(tn_package_save(package, "missing/" PACKAGE) == TN_ERROR_FILE, "refusing a missing folder");
  tn_package_release(package);
  tn_graph_release(g);
}

static void check_rows(tn_result *result) {
  const float (*y)[2] = (const float (*)[2])tn_result_output(result, 0)->data;
  for (int i = 0; i < ROWS; i++) check(y[i][0] == (float)i + 2 && y[i][1] == 0, "the product");
  tn_result_release(result);
}

static tn_units run_package(tn_device *device) {
  float x[ROWS][2];
  for (int i = 0; i < ROWS; i++) x[i][0] = (float)i, x[i][1] = 1;
  tn_host_tensor input = {NULL, TN_TYPE_F32, {2, {ROWS, 2}}, x};
  const tn_run_desc *run = TN_DESC(tn_run_desc, .inputs = &input, .input_count = 1);
  tn_package *package;
  tn_pipeline *pipeline;
  tn_tiling *tiling;
  tn_result *result;
  OK(tn_package_load(PACKAGE, TN_PACKAGE_TRUSTED, &package));
  OK(tn_package_compile(device, package, NULL, &pipeline));
  OK(tn_run(pipeline, run, &result));
  tn_units units = tn_result_units(result);
  check_rows(result);
  OK(tn_tiling_create(device, tn_package_get_info(package)->graph,
                      TN_DESC(tn_tiling_desc, .memory_budget = 3000), &tiling));
  OK(tn_tiling_run(tiling, run, &result));
  check_rows(result);
  tn_tiling_release(tiling);
  tn_pipeline_release(pipeline);
  tn_package_release(package);
  return units;
}

static tn_result *read_tensor(const char *folder, const char *side, size_t index) {
  char path[4096];
  snprintf(path, sizeof path, "%s/test_data_set_0/%s_%d.pb", folder, side, (int)index);
  FILE *file = fopen(path, "rb");
  check(file && fseek(file, 0, SEEK_END) == 0, path);
  long end = ftell(file);
  size_t bytes = end > 0 ? (size_t)end : 0;
  void *data = malloc(bytes + 1);
  check(data && fseek(file, 0, SEEK_SET) == 0 && fread(data, 1, bytes, file) == bytes && fclose(file) == 0,
        path);
  tn_result *tensor;
  OK(tn_result_from_onnx_tensor(data, bytes, &tensor));
  free(data);
  return tensor;
}

static void compare(const tn_host_tensor *got, const tn_host_tensor *wanted, const char *folder) {
  check(got->type == TN_TYPE_F32 && wanted->type == TN_TYPE_F32 && got->shape.rank == wanted->shape.rank,
        folder);
  int64_t count = 1;
  for (int axis = 0; axis < got->shape.rank; count *= got->shape.dims[axis++])
    check(got->shape.dims[axis] == wanted->shape.dims[axis], folder);
  const float *a = got->data, *b = wanted->data;
  double largest_square = 0;
  for (int64_t i = 0; i < count; i++)
    largest_square = b[i] * b[i] > largest_square ? b[i] * b[i] : largest_square;
  for (int64_t i = 0; i < count; i++) check((a[i] - b[i]) * (a[i] - b[i]) <= 1e-8 * largest_square, folder);
}

static void run_folder(tn_device *device, const char *folder) {
  char path[4096];
  snprintf(path, sizeof path, "%s/model.onnx", folder);
  tn_graph *graph;
  tn_pipeline *pipeline;
  tn_result *files[MOST_TENSORS], *result;
  tn_host_tensor inputs[MOST_TENSORS];
  OK(tn_graph_load(path, &graph));
  size_t count = tn_graph_get_info(graph)->input_count;
  check(count <= MOST_TENSORS, "counting the inputs");
  for (size_t i = 0; i < count; i++) {
    files[i] = read_tensor(folder, "input", i);
    inputs[i] = *tn_result_output(files[i], 0);
    inputs[i].name = NULL;
  }
  OK(tn_compile(device, graph, TN_DESC(tn_compile_desc, .just_in_time = true), &pipeline));
  OK(tn_run(pipeline, TN_DESC(tn_run_desc, .inputs = inputs, .input_count = count), &result));
  for (size_t i = 0; i < tn_result_count(result); i++) {
    tn_result *wanted = read_tensor(folder, "output", i);
    compare(tn_result_output(result, i), tn_result_output(wanted, 0), folder);
    tn_result_release(wanted);
  }
  for (size_t i = 0; i < count; i++) tn_result_release(files[i]);
  tn_result_release(result);
  tn_pipeline_release(pipeline);
  tn_graph_release(graph);
}

int main(int argc, char **argv) {
  check(argc > 1, "reading the arguments");
  tn_device_list *list;
  OK(tn_device_list_create(&list));
  if (tn_device_list_note(list)) printf("%s\n", tn_device_list_note(list));
  tn_device_list_release(list);
  tn_device *device;
  OK(tn_device_create(
      TN_DESC(tn_device_desc, .units = strcmp(argv[1], "gpu") == 0 ? TN_UNIT_GPU : TN_UNIT_CPU), &device));
  write_package(device);
  tn_units units = run_package(device);
  for (int i = 2; i < argc; i++) run_folder(device, argv[i]);
  printf("Tenon %s ran on the %s unit, with %d folders\n", tn_version(), tn_unit_name((tn_unit)units),
         argc - 2);
  tn_device_release(device);
  return arena_alloc();
}
