#include "report/roofline.h"
#include "commands/timing.h"

#include <math.h>
#include <string.h>

// Just enough of protobuf to spell an ONNX model of one node: no number or length here reaches 128.
typedef struct message {
  uint8_t bytes[127];
  size_t size;
} message;

static void add_number(message *to, int field, int value) {
  to->bytes[to->size++] = (uint8_t)(field << 3);
  to->bytes[to->size++] = (uint8_t)value;
}

static void add_bytes(message *to, int field, const void *bytes, size_t size) {
  to->bytes[to->size++] = (uint8_t)(field << 3 | 2);
  to->bytes[to->size++] = (uint8_t)size;
  memcpy(to->bytes + to->size, bytes, size);
  to->size += size;
}

static void add_text(message *to, int field, const char *text) { add_bytes(to, field, text, strlen(text)); }
static void add_message(message *to, int field, const message *inner) {
  add_bytes(to, field, inner->bytes, inner->size);
}

// The numbers of ONNX's fields and element types.
enum {
  MODEL_IR_VERSION = 1,
  MODEL_GRAPH = 7,
  MODEL_OPSET = 8,
  OPSET_VERSION = 2,
  GRAPH_NODE = 1,
  GRAPH_INPUT = 11,
  GRAPH_OUTPUT = 12,
  NODE_INPUT = 1,
  NODE_OUTPUT = 2,
  NODE_OPERATOR = 4,
  VALUE_NAME = 1,
  VALUE_TYPE = 2,
  TYPE_TENSOR = 1,
  TENSOR_ELEMENT = 1,
  ONNX_FLOAT = 1,
  ONNX_FLOAT16 = 10,
};

static const char *const input_names[] = {"a", "b"};

static void add_port(message *graph, int field, const char *name, tn_type element) {
  message tensor = {0}, type = {0}, value = {0};
  add_number(&tensor, TENSOR_ELEMENT, element == TN_TYPE_F16 ? ONNX_FLOAT16 : ONNX_FLOAT);
  add_message(&type, TYPE_TENSOR, &tensor);
  add_text(&value, VALUE_NAME, name);
  add_message(&value, VALUE_TYPE, &type);
  add_message(graph, field, &value);
}

static tn_graph *binary_graph(const char *operator_name, tn_type type) {
  message node = {0}, graph = {0}, opset = {0}, model = {0};
  for (size_t i = 0; i < COUNT_OF(input_names); i++) {
    add_text(&node, NODE_INPUT, input_names[i]);
    add_port(&graph, GRAPH_INPUT, input_names[i], type);
  }
  add_text(&node, NODE_OUTPUT, "c");
  add_text(&node, NODE_OPERATOR, operator_name);
  add_message(&graph, GRAPH_NODE, &node);
  add_port(&graph, GRAPH_OUTPUT, "c", type);
  add_number(&opset, OPSET_VERSION, 17);
  add_number(&model, MODEL_IR_VERSION, 8);
  add_message(&model, MODEL_GRAPH, &graph);
  add_message(&model, MODEL_OPSET, &opset);
  tn_graph *loaded = NULL;
  require(tn_graph_load_memory(model.bytes, model.size, &loaded));
  return loaded;
}

// Of one operator on two square matrices.
static double time_ms(tn_device *device, const char *operator_name, tn_type type, int64_t side,
                      tn_units units) {
  tn_shape shape = {2, {side, side}};
  tn_input_shape shapes[] = {{input_names[0], shape}, {input_names[1], shape}};
  tn_graph *graph = binary_graph(operator_name, type);
  tn_pipeline *pipeline = NULL;
  require(tn_compile(device, graph,
                     TN_DESC(tn_compile_desc, .units = units, .shapes = shapes, .shape_count = 2),
                     &pipeline));
  array values = array_random(type, &shape, 1);
  tn_host_tensor operand = {.type = type, .shape = shape, .data = values.data},
                 operands[] = {operand, operand};
  tn_plan *plan =
      time_on_device(pipeline, TN_DESC(tn_run_desc, .inputs = operands, .input_count = 2), 10, false);
  double ms = tn_plan_get_info(plan)->gpu_ms;
  tn_plan_release(plan);
  array_free(&values);
  tn_pipeline_release(pipeline);
  tn_graph_release(graph);
  return ms;
}

peaks measure_peaks(tn_device *device, tn_units units) {
  tn_device_kind kind = tn_device_get_info(device)->kind;
  // The map must be several times the size of the device's cache.
  int64_t product_side = kind == TN_DEVICE_SOFTWARE ? 256 : kind == TN_DEVICE_DISCRETE ? 4096 : 2048;
  int64_t map_side = product_side * 3 / 2;
  double map_bytes = 3.0 * sizeof(float) * (double)(map_side * map_side),
         product_flops = 2 * pow((double)product_side, 3);
  peaks best = {
      .gbytes_per_s = map_bytes / 1e6 / time_ms(device, "Add", TN_TYPE_F32, map_side, TN_UNIT_GPU),
      .gpu_tflops = product_flops / 1e9 / time_ms(device, "MatMul", TN_TYPE_F32, product_side, TN_UNIT_GPU),
  };
  if (units & TN_UNIT_MATRIX)
    best.matrix_tflops = product_flops / 1e9 /
                         time_ms(device, "MatMul", TN_TYPE_F16, product_side, TN_UNIT_GPU | TN_UNIT_MATRIX);
  return best;
}

double roofline_share(const peaks *best, const tn_step *step) {
  double tflops =
      step->unit == TN_UNIT_MATRIX && best->matrix_tflops ? best->matrix_tflops : best->gpu_tflops;
  return fmax((double)step->flops / 1e9 / tflops, (double)step->bytes / 1e6 / best->gbytes_per_s) / step->ms;
}
