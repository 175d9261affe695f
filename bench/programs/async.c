// Runs a model from host memory on a stream, and compares its throughput with that of each stage alone.
//
//   async MODEL.onnx [BATCH] [RUNS]
//
// The model has one fp32 input and one output. BATCH is for an open first dimension.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tenon/stream.h>
#include <time.h>

// The inputs together are larger than the host's caches, as a real feed is.
#define BUFFERS 8
#define ROUNDS 3

typedef struct bench {
  tn_device *device;
  tn_pipeline *pipeline;
  tn_stream *stream;
  const tn_binding *input, *output;
  void *inputs[BUFFERS], *outputs[BUFFERS];
  tn_sequence *uploads[BUFFERS], *downloads[BUFFERS], *pass;
} bench;

static void check(tn_status status) {
  if (status == TN_OK) return;
  fprintf(stderr, "async: %s\n", tn_last_error());
  exit(EXIT_FAILURE);
}

static void require(bool holds, const char *message) {
  if (holds) return;
  fprintf(stderr, "async: %s\n", message);
  exit(EXIT_FAILURE);
}

static double milliseconds(void) {
  struct timespec now;
  timespec_get(&now, TIME_UTC);
  return (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
}

static void compile(bench *b, const char *path, int64_t batch) {
  tn_graph *graph;
  check(tn_device_create(TN_DESC(tn_device_desc, .units = TN_UNIT_GPU | TN_UNIT_MATRIX), &b->device));
  check(tn_graph_load(path, &graph));
  const tn_graph_info *info = tn_graph_get_info(graph);
  require(info->input_count == 1 && info->output_count == 1 && tn_graph_input(graph, 0)->type == TN_TYPE_F32,
          "the model must have one fp32 input and one output");
  tn_input_shape shape = {tn_graph_input(graph, 0)->name, tn_graph_input(graph, 0)->shape};
  if (shape.shape.dims[0] < 0) shape.shape.dims[0] = batch;
  check(
      tn_compile(b->device, graph,
                 TN_DESC(tn_compile_desc, .precision = TN_PRECISION_FP16, .shapes = &shape, .shape_count = 1),
                 &b->pipeline));
  tn_graph_release(graph);
  b->input = tn_pipeline_binding(b->pipeline, 0);
  b->output = tn_pipeline_binding(b->pipeline, 1);
}

static void fill_buffers(bench *b) {
  uint32_t state = 1;
  for (int i = 0; i < BUFFERS; i++) {
    float *pixels = b->inputs[i] = malloc(b->input->bytes);
    b->outputs[i] = malloc(b->output->bytes);
    require(pixels && b->outputs[i], "no memory is left");
    for (size_t at = 0; at < b->input->bytes / sizeof *pixels; at++) {
      state = state * 1664525 + 1013904223;
      pixels[at] = (float)(state >> 8) * 0x1p-23F - 1;
    }
  }
}

static void record_stages(bench *b) {
  tn_tensor *input, *output;
  tn_arguments *arguments;
  tn_heap *heap;
  check(tn_tensor_create(b->device, TN_DESC(tn_tensor_desc, .type = b->input->type, .shape = b->input->shape),
                         &input));
  check(tn_tensor_create(
      b->device, TN_DESC(tn_tensor_desc, .type = b->output->type, .shape = b->output->shape), &output));
  check(tn_heap_create(b->device, tn_pipeline_heap_size(b->pipeline), &heap));
  check(tn_arguments_create(b->pipeline, &arguments));
  check(tn_arguments_set_at(arguments, 0, input));
  check(tn_arguments_set_at(arguments, 1, output));
  check(tn_sequence_create(b->device, &b->pass));
  tn_sequence_pass(b->pass, b->pipeline, arguments, heap);
  for (int i = 0; i < BUFFERS; i++) {
    check(tn_sequence_create(b->device, &b->uploads[i]));
    check(tn_sequence_create(b->device, &b->downloads[i]));
    tn_sequence_upload(b->uploads[i], input, b->inputs[i], b->input->bytes);
    tn_sequence_download(b->downloads[i], b->outputs[i], output, b->output->bytes);
  }
  tn_arguments_release(arguments);
  tn_heap_release(heap);
  tn_tensor_release(output);
  tn_tensor_release(input);
}

// Into `room`, on the stream or at once.
static tn_status run_model(bench *b, int buffer, void *room, bool on_stream) {
  tn_host_tensor input = {.type = b->input->type, .shape = b->input->shape, .data = b->inputs[buffer]};
  tn_host_buffer output = {room, b->output->bytes};
  const tn_run_desc *run =
      TN_DESC(tn_run_desc, .inputs = &input, .input_count = 1, .outputs = &output, .output_count = 1);
  return on_stream ? tn_stream_run(b->stream, b->pipeline, run, NULL) : tn_run(b->pipeline, run, NULL);
}

static tn_status upload(bench *b, int i) { return tn_stream_evaluate(b->stream, b->uploads[i], NULL); }
static tn_status download(bench *b, int i) { return tn_stream_evaluate(b->stream, b->downloads[i], NULL); }
static tn_status run_waiting(bench *b, int i) { return run_model(b, i, b->outputs[i], false); }
static tn_status run_on_stream(bench *b, int i) { return run_model(b, i, b->outputs[i], true); }
static tn_status compute(bench *b, int i) {
  (void)i;
  return tn_stream_evaluate(b->stream, b->pass, NULL);
}

// The best of some rounds, of which the first also warms up.
static double time_each(bench *b, tn_status (*step)(bench *b, int buffer), int runs) {
  double best = INFINITY;
  for (int round = 0; round < ROUNDS; round++) {
    for (int i = 0; i < BUFFERS; i++) memset(b->outputs[i], 0xFF, b->output->bytes);
    double start = milliseconds();
    for (int i = 0; i < runs; i++) check(step(b, i % BUFFERS));
    check(tn_stream_wait(b->stream, TN_FOREVER));
    best = fmin(best, (milliseconds() - start) / runs);
  }
  return best;
}

static void compare_with_waiting_runs(bench *b) {
  void *expected = malloc(b->output->bytes);
  require(expected != NULL, "no memory is left");
  for (int i = 0; i < BUFFERS; i++) {
    check(run_model(b, i, expected, false));
    require(memcmp(expected, b->outputs[i], b->output->bytes) == 0,
            "the stream's result differs from tn_run's");
  }
  free(expected);
}

static void release(bench *b) {
  for (int i = 0; i < BUFFERS; i++) {
    tn_sequence_release(b->uploads[i]);
    tn_sequence_release(b->downloads[i]);
    free(b->inputs[i]);
    free(b->outputs[i]);
  }
  tn_sequence_release(b->pass);
  tn_stream_release(b->stream);
  tn_pipeline_release(b->pipeline);
  tn_device_release(b->device);
}

int main(int argc, char **argv) {
  require(argc >= 2, "usage: async MODEL.onnx [BATCH] [RUNS]");
  int runs = argc > 3 ? (int)strtol(argv[3], NULL, 10) : 96;
  require(runs >= BUFFERS, "RUNS must be 8 or more");
  bench b = {0};
  compile(&b, argv[1], argc > 2 ? strtol(argv[2], NULL, 10) : 32);
  fill_buffers(&b);
  record_stages(&b);
  check(tn_stream_create(b.device, &b.stream));
  double up = time_each(&b, upload, runs), pass = time_each(&b, compute, runs),
         down = time_each(&b, download, runs);
  double waiting = time_each(&b, run_waiting, runs), streamed = time_each(&b, run_on_stream, runs);
  compare_with_waiting_runs(&b);
  const tn_device_info *info = tn_device_get_info(b.device);
  printf("%s, %u transfer queues; milliseconds a run\n", info->name, info->transfer_queues);
  printf("alone: upload %.3f, pass %.3f, download %.3f\n", up, pass, down);
  printf("tn_run %.3f, stream %.3f: %.0f%% of the slowest stage's throughput (the aim is 85%%)\n", waiting,
         streamed, 100 * fmax(pass, fmax(up, down)) / streamed);
  release(&b);
  return 0;
}
