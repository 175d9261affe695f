#include "shifter.h"

#include <stdlib.h>
#include <tenon/build.h>
#include <tenon/sequence.h>

#define WIDTH SHIFTER_WIDTH
#define TRIPS 3

static float input_at(int row, int column) { return (float)((row * 7 + column % WIDTH * 3) % 23); }
static float bias_at(int row, int column) { return (float)((row + column * 5) % 13); }

static size_t bytes_of(int rows) { return sizeof(float) * WIDTH * rows; }

static float *tabulate(int rows, float (*at)(int row, int column)) {
  float *values = malloc(bytes_of(rows));
  for (int i = 0; i < rows * WIDTH; i++) values[i] = at(i / WIDTH, i % WIDTH);
  return values;
}

static float shift_at(int row, int column) { return (float)(row == (column + 1) % WIDTH); }

static tn_value table(tn_graph *g, int rows, float (*at)(int row, int column)) {
  float *values = tabulate(rows, at);
  tn_value constant = tn_constant(g, TN_TYPE_F32, TN_SHAPE(rows, WIDTH), values);
  free(values);
  return constant;
}

tn_pipeline *compile_shifter(tn_device *device, int rows, tn_precision precision) {
  tn_graph *g;
  OK(tn_graph_create(&g));
  tn_value x = tn_input(g, "x", TN_TYPE_F32, TN_SHAPE(rows, WIDTH)), shift = table(g, WIDTH, shift_at);
  tn_value one = tn_name(g, tn_matmul(g, x, shift), "first"), two = tn_matmul(g, one, shift);
  tn_value three = tn_matmul(g, two, shift), state[] = {three, tn_scalar(g, TN_TYPE_I32, 0)};
  tn_do(g, 8, state, 2);
  state[0] = tn_add(g, tn_matmul(g, state[0], shift), one);
  state[1] = tn_add(g, state[1], tn_scalar(g, TN_TYPE_I32, 1));
  tn_end_loop(g, tn_less(g, state[1], tn_scalar(g, TN_TYPE_I32, TRIPS)), state, 2);
  tn_if(g, tn_less(g, tn_sum(g, x), tn_scalar_like(g, x, 0)));
  tn_value y = tn_sub(g, state[0], two);
  tn_else(g, &y, 1);
  y = tn_add(g, tn_matmul(g, state[0], shift), two);
  tn_end_if(g, &y, 1);
  tn_output(g, "y", tn_add(g, tn_add(g, y, three), table(g, rows, bias_at)));
  tn_pipeline *pipeline;
  OK(tn_compile(device, g, TN_DESC(tn_compile_desc, .units = DEVICE_UNITS, .precision = precision),
                &pipeline));
  tn_graph_release(g);
  return pipeline;
}

static float result_at(int row, int column) {
  float sum = input_at(row, column + 3 + TRIPS + 1);
  for (int trip = 0; trip < TRIPS; trip++) sum += input_at(row, column + 1 + trip + 1);
  return sum + input_at(row, column + 2) + input_at(row, column + 3) + bias_at(row, column);
}

typedef struct host_data {
  int rows;
  tn_host_tensor input;
  tn_host_buffer output;
} host_data;

static host_data create_data(int rows) {
  return (host_data){rows,
                     {NULL, TN_TYPE_F32, {2, {rows, WIDTH}}, tabulate(rows, input_at)},
                     {calloc(1, bytes_of(rows)), bytes_of(rows)}};
}

static void check_and_free(host_data *data) {
  float *expected = tabulate(data->rows, result_at);
  assert_memory_equal(data->output.data, expected, bytes_of(data->rows));
  free(expected);
  free((void *)data->input.data);
  free(data->output.data);
}

#define RUN_DESC(data) TN_DESC(tn_run_desc, &(data).input, 1, &(data).output, 1)

void run_shifter(tn_pipeline *pipeline, int rows) {
  host_data data = create_data(rows);
  OK(tn_run(pipeline, RUN_DESC(data), NULL));
  check_and_free(&data);
}

void stream_shifter(tn_device *device, tn_pipeline *pipeline, int rows) {
  host_data data = create_data(rows);
  tn_stream *stream;
  OK(tn_stream_create(device, &stream));
  OK(tn_stream_run(stream, pipeline, RUN_DESC(data), NULL));
  OK(tn_stream_wait(stream, TN_FOREVER));
  tn_stream_release(stream);
  check_and_free(&data);
}

static edge_pass create_pass(tn_device *device, tn_pipeline *pipeline, const tn_host_tensor *input) {
  edge_pass pass = {pipeline};
  tn_pipeline_retain(pipeline);
  const tn_tensor_desc *desc = TN_DESC(tn_tensor_desc, .type = TN_TYPE_F32, .shape = input->shape);
  OK(tn_tensor_create(device, desc, &pass.image));
  OK(tn_tensor_create(device, desc, &pass.edges));
  OK(tn_heap_create(device, tn_pipeline_heap_size(pipeline), &pass.heap));
  OK(tn_arguments_create(pipeline, &pass.arguments));
  OK(tn_arguments_set(pass.arguments, "x", pass.image));
  OK(tn_arguments_set(pass.arguments, "y", pass.edges));
  return pass;
}

// The pass is queued before its event is signalled.
void submit_shifter(tn_device *device, tn_pipeline *pipeline, int rows) {
  host_data data = create_data(rows);
  edge_pass pass = create_pass(device, pipeline, &data.input);
  tn_event *event;
  OK(tn_event_create(device, &event));
  OK(tn_tensor_write(pass.image, NULL, data.input.data, bytes_of(rows)));
  uint64_t earlier = tn_device_counter(device, TN_COUNTER_SUBMITS);
  OK(tn_submit(device, SUBMIT_DESC(pass, .heap = pass.heap, .wait = event, .wait_value = 1, .signal = event,
                                   .signal_value = 2)));
  FAILS(tn_event_wait(event, 2, 20000000), TN_ERROR_TIMEOUT, "");
  assert_true(tn_device_counter(device, TN_COUNTER_SUBMITS_DONE) <= earlier);
  OK(tn_event_signal(event, 1));
  OK(tn_event_wait(event, 2, TN_FOREVER));
  assert_true(tn_device_counter(device, TN_COUNTER_SUBMITS_DONE) + 1 >=
              tn_device_counter(device, TN_COUNTER_SUBMITS));
  OK(tn_tensor_read(pass.edges, NULL, data.output.data, bytes_of(rows)));
  OK(tn_arguments_check_fault(pass.arguments));
  OK(tn_device_wait(device, TN_FOREVER));
  tn_event_release(event);
  release_edge_pass(&pass);
  check_and_free(&data);
}

void play_shifter(tn_device *device, tn_pipeline *pipeline, int rows) {
  host_data data = create_data(rows);
  edge_pass pass = create_pass(device, pipeline, &data.input);
  tn_sequence *sequence;
  OK(tn_sequence_create(device, &sequence));
  tn_sequence_upload(sequence, pass.image, data.input.data, bytes_of(rows));
  tn_sequence_pass(sequence, pipeline, pass.arguments, pass.heap);
  OK(tn_sequence_evaluate(tn_sequence_download(sequence, data.output.data, pass.edges, bytes_of(rows))));
  tn_sequence_release(sequence);
  release_edge_pass(&pass);
  check_and_free(&data);
}

// The second run has the commands of the first.
void try_shifter_every_way(tn_device *device, int rows, tn_precision precision) {
  tn_pipeline *pipeline = compile_shifter(device, rows, precision);
  run_shifter(pipeline, rows);
  run_shifter(pipeline, rows);
  stream_shifter(device, pipeline, rows);
  submit_shifter(device, pipeline, rows);
  play_shifter(device, pipeline, rows);
  tn_pipeline_release(pipeline);
}
