// Loads or builds a graph, compiles it, explains it and runs it, and prints what that cost as JSON.
//
//   growth SMALL GRAPH RESULTS UNITS [fp16] [PIN_TO_CPU]
//
// A graph is an ONNX file, "scales:N" or "layers:N". SMALL goes first and is not counted, so that the cost of
// starting a driver and compiling shaders hides nothing. bench/growth.py drives this, and checks RESULTS.
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tenon/explain.h>
#include <tenon/train.h>
#include <time.h>

#define ROWS 12
#define COLUMNS 16

enum { LOAD, COMPILE, RUN, RELEASE, PHASES };

typedef struct subject {
  tn_graph *graph;
  tn_pipeline *pipeline;
  tn_result *result;
  size_t steps;
  double seconds[PHASES];
} subject;

static void require(bool holds, const char *message) {
  if (holds) return;
  fprintf(stderr, "growth: %s\n", message);
  exit(EXIT_FAILURE);
}

static void check(tn_status status) {
  if (status != TN_OK) require(false, tn_last_error());
}

static void *allocate(size_t count, size_t size) {
  void *memory = calloc(count, size);
  require(memory, "no memory");
  return memory;
}

// Processor time since the last call, which a busy machine hardly changes.
static double lap(void) {
  static clock_t last;
  clock_t before = last;
  last = clock();
  return (double)(last - before) / CLOCKS_PER_SEC;
}

// 0 where the system doesn't tell.
static double peak_resident_bytes(void) {
  FILE *status = fopen("/proc/self/status", "r");
  double kibibytes = 0;
  for (char line[256]; status && fgets(line, sizeof line, status);)
    if (strncmp(line, "VmHWM:", 6) == 0) kibibytes = strtod(line + 6, NULL);
  if (status) fclose(status);
  return kibibytes * 1024;
}

// Memory that was freed goes back first, or it would be used again unseen.
static void forget_peak(void) {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
  FILE *control = fopen("/proc/self/clear_refs", "w");
  if (!control) return;
  fputs("5", control);
  fclose(control);
}

// A chain of x = -(x * w), or of -(x @ w), where each w is a variable that changes nothing. The outputs are
// its end, and the gradients of that by the input and by each variable.
static tn_graph *build_chain(bool has_products, size_t nodes) {
  float weights[COLUMNS][COLUMNS];
  for (int row = 0; row < COLUMNS; row++)
    for (int column = 0; column < COLUMNS; column++) weights[row][column] = !has_products || row == column;
  size_t count = 1 + nodes / 2;
  tn_value *sources = allocate(2 * count, sizeof *sources), *gradients = sources + count;
  tn_graph *g;
  check(tn_graph_create(&g));
  tn_value x = sources[0] = tn_input(g, "x", TN_TYPE_F32, TN_SHAPE(ROWS, COLUMNS));
  char name[32];
  for (size_t i = 1; i < count; i++) {
    snprintf(name, sizeof name, "w%zu", i);
    sources[i] = tn_variable(g, name, TN_TYPE_F32, TN_SHAPE(has_products ? COLUMNS : ROWS, COLUMNS), weights);
    x = tn_neg(g, (has_products ? tn_matmul : tn_mul)(g, x, sources[i]));
  }
  tn_output(g, "y", x);
  tn_gradients(g, x, TN_NO_VALUE, sources, count, gradients);
  for (size_t i = 0; i < count; i++) {
    snprintf(name, sizeof name, "gradient%zu", i);
    tn_output(g, name, gradients[i]);
  }
  free(sources);
  check(tn_graph_check(g));
  return g;
}

static tn_graph *make_graph(const char *name) {
  bool has_products = strncmp(name, "layers:", 7) == 0;
  if (has_products || strncmp(name, "scales:", 7) == 0)
    return build_chain(has_products, strtoul(name + 7, NULL, 10));
  tn_graph *g;
  check(tn_graph_load(name, &g));
  return g;
}

// Inputs go by name, last first, and each output has room of its own: both take checks that could be slow.
// Element i of input k is (i + k) % 7.
static void run(subject *s) {
  const tn_pipeline_info *info = tn_pipeline_get_info(s->pipeline);
  float pattern[ROWS * COLUMNS + 7];
  for (size_t i = 0; i < sizeof pattern / sizeof *pattern; i++) pattern[i] = (float)(i % 7);
  tn_host_tensor *inputs = allocate(info->input_count, sizeof *inputs);
  for (size_t i = 0; i < info->input_count; i++) {
    const tn_binding *input = tn_pipeline_binding(s->pipeline, i);
    inputs[info->input_count - 1 - i] =
        (tn_host_tensor){input->name, input->type, input->shape, pattern + i % 7};
  }
  tn_host_buffer *outputs = allocate(info->output_count, sizeof *outputs);
  for (size_t i = 0; i < info->output_count; i++) {
    size_t bytes = tn_pipeline_binding(s->pipeline, info->input_count + i)->bytes;
    outputs[i] = (tn_host_buffer){allocate(bytes, 1), bytes};
  }
  check(tn_run(s->pipeline, TN_DESC(tn_run_desc, inputs, info->input_count, outputs, info->output_count),
               &s->result));
  free(inputs);
  free(outputs);
}

static subject measure(tn_device *device, const char *name, const tn_compile_desc *options) {
  lap();
  subject s = {make_graph(name)};
  s.seconds[LOAD] = lap();
  check(tn_compile(device, s.graph, options, &s.pipeline));
  tn_plan *plan;
  check(tn_explain(s.pipeline, NULL, &plan));
  s.steps = tn_plan_get_info(plan)->step_count;
  tn_plan_release(plan);
  s.seconds[COMPILE] = lap();
  run(&s);
  s.seconds[RUN] = lap();
  return s;
}

static void write_results(const tn_result *result, const char *path) {
  FILE *file = fopen(path, "wb");
  require(file, "can't write the results");
  for (size_t i = 0; i < tn_result_count(result); i++) {
    const tn_host_tensor *output = tn_result_output(result, i);
    size_t count = 1;
    for (int axis = 0; axis < output->shape.rank; axis++) count *= (size_t)output->shape.dims[axis];
    require(fwrite(output->data, sizeof(float), count, file) == count, "can't write the results");
  }
  require(fclose(file) == 0, "can't write the results");
}

static void release(subject *s) {
  lap();
  for (size_t i = 0; i < tn_result_count(s->result); i++) free((void *)tn_result_output(s->result, i)->data);
  tn_result_release(s->result);
  tn_pipeline_release(s->pipeline);
  tn_graph_release(s->graph);
  s->seconds[RELEASE] = lap();
}

int main(int count, char **words) {
  require(count >= 5, "usage: growth SMALL GRAPH RESULTS cpu|gpu|all [fp16] [PIN_TO_CPU]");
  tn_units units = strcmp(words[4], "cpu") == 0   ? TN_UNIT_CPU
                   : strcmp(words[4], "gpu") == 0 ? TN_UNIT_GPU
                                                  : 0;
  tn_pin pins[] = {{"*", TN_UNIT_GPU}, {NULL, TN_UNIT_CPU}};
  tn_compile_desc options = {sizeof options, .pins = pins};
  for (int i = 5; i < count; i++)
    if (strcmp(words[i], "fp16") == 0)
      options.precision = TN_PRECISION_FP16;
    else
      pins[1].layers = words[i];
  options.pin_count = pins[1].layers ? 2 : 0;
  tn_device *device;
  // With one thread, all the work is on the caller's stack.
  check(tn_device_create(TN_DESC(tn_device_desc, .units = units, .threads = 1), &device));
  subject small = measure(device, words[1], &options);
  forget_peak();
  double before = peak_resident_bytes();
  subject s = measure(device, words[2], &options);
  double bytes = peak_resident_bytes() - before;
  write_results(s.result, words[3]);
  release(&s);
  printf("{\"load\": %g, \"compile\": %g, \"run\": %g, \"release\": %g, \"bytes\": %.0f, \"steps\": %zu}\n",
         s.seconds[LOAD], s.seconds[COMPILE], s.seconds[RUN], s.seconds[RELEASE], bytes, s.steps);
  release(&small);
  tn_device_release(device);
  return 0;
}
