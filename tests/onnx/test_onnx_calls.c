// Models and operators inside another graph, and models that are stored as images.
#include "graphs.h"

#include "frontend/onnx/call.h"
#include "frontend/onnx/image.h"
#include "frontend/onnx/wire.h"

#include <string.h>

#define WIDTH 300

static void put_port(wire_writer *graph, uint32_t number, const char *name) {
  wire_writer port = wire_writer_in(graph->memory);
  wire_put_string(&port, 1, name);
  wire_put_bytes(&port, 2, (wire_span){(const uint8_t *)"\x0a\x02\x08\x01", 4}); // fp32, of any shape
  wire_put_bytes(graph, number, wire_written(&port));
}

// y = kind(x, w), where w is 0, 1, 2, ...
static onnx_model *make_model(arena *memory, const char *kind) {
  float elements[WIDTH];
  for (int i = 0; i < WIDTH; i++) elements[i] = (float)i;
  wire_writer model = wire_writer_in(memory), graph = wire_writer_in(memory), node = wire_writer_in(memory),
              weight = wire_writer_in(memory), opset = wire_writer_in(memory);
  wire_put_string(&node, 1, "x");
  wire_put_string(&node, 1, "w");
  wire_put_string(&node, 2, "y");
  wire_put_string(&node, 4, kind);
  wire_put_integer(&weight, 1, WIDTH);
  wire_put_integer(&weight, 2, 1);
  wire_put_string(&weight, 8, "w");
  wire_put_bytes(&weight, 9, (wire_span){(const uint8_t *)elements, sizeof elements});
  wire_put_bytes(&graph, 1, wire_written(&node));
  wire_put_bytes(&graph, 5, wire_written(&weight));
  put_port(&graph, 11, "x");
  put_port(&graph, 12, "y");
  wire_put_integer(&opset, 2, 17);
  wire_put_integer(&model, 1, 8);
  wire_put_bytes(&model, 7, wire_written(&graph));
  wire_put_bytes(&model, 8, wire_written(&opset));
  onnx_model *loaded;
  assert_int_equal(onnx_load_memory(model.data, model.bytes, &loaded), TN_OK);
  memset(model.data, 0, model.bytes);
  return loaded;
}

static void a_model_is_called_with_its_own_weights_or_others(ir_graph *g) {
  onnx_model *model = make_model(g->memory, "Add");
  assert_int_equal(onnx_summarise(model)->weight_count, 1);
  assert_true(onnx_summarise(model)->weights[0].is_learned);
  ir_value x = fed_input(g, TN_TYPE_F32, SHAPE(1), (float[]){5}), y,
           w = ir_full(g, TN_TYPE_F32, SHAPE(WIDTH), 2);
  onnx_lower_call(g, model, &(onnx_call){&x, .prefix = "first"}, &y);
  assert_string_equal(g->layers.items[ir_at(g, y)->layer].name, "first/y");
  ASSERT_VALUE(g, ir_narrow(g, y, 0, 0, 3), 5, 6, 7);
  onnx_lower_call(g, model, &(onnx_call){&x, &w}, &y);
  ASSERT_VALUE(g, ir_narrow(g, y, 0, 0, 3), 7, 7, 7);
  onnx_lower_call(g, model, &(onnx_call){&x, &x}, &y);
  assert_refused(g, "weight \"w\" is fp32 [300], but was given fp32 [1]");
  assert_int_equal(y, IR_NONE);
  onnx_free(model);
}

static void one_operator_is_lowered_by_name(ir_graph *g) {
  ir_value x = fed_input(g, TN_TYPE_F32, SHAPE(2), (float[]){-4, 4}), y;
  onnx_attribute alpha = {"alpha", ATTRIBUTE_FLOAT, 1, .floats = &(double){0.25}};
  onnx_lower_operation(g, &(onnx_operation){"LeakyRelu", 0, &x, &alpha, 1, 1, 1}, &y);
  ASSERT_VALUE(g, y, -1, 4);
  onnx_lower_operation(g, &(onnx_operation){"Relu", 0, &x, &alpha, 1, 1, 1}, &y);
  assert_refused(g, "the attribute \"alpha\" is not supported");
}

static bool takes_minus(void *context, const char *kind) { return strcmp(kind, context) == 0; }

static void lower_minus(void *context, ir_graph *g, const onnx_operation *operation, ir_value *outputs) {
  assert_string_equal(operation->kind, context);
  outputs[0] = ir_sub(g, operation->inputs[0], operation->inputs[1]);
}

static void an_extension_lowers_an_unknown_operator(ir_graph *g) {
  onnx_model *model = make_model(g->memory, "Minus");
  onnx_extension extension = {takes_minus, lower_minus, "Minus"};
  assert_int_equal(onnx_check(model), TN_ERROR_UNSUPPORTED);
  ir_value x = fed_input(g, TN_TYPE_F32, SHAPE(1), (float[]){5}), y;
  onnx_lower_call(g, model, &(onnx_call){&x, .extension = &extension}, &y);
  ASSERT_VALUE(g, ir_narrow(g, y, 0, 0, 3), 5, 4, 3);
  onnx_free(model);
}

static void an_image_opens_with_its_weights_in_place(ir_graph *g) {
  onnx_model *model = make_model(g->memory, "Add");
  onnx_image image = onnx_make_image(model, g->memory);
  const uint8_t *data = onnx_join_image(image, g->memory);
  onnx_free(model);
  for (size_t bytes = 0; bytes < image.bytes; bytes += 7)
    assert_int_equal(onnx_load_image(data, bytes, &model), TN_ERROR_MODEL);
  assert_int_equal(onnx_load_image(data, image.bytes, &model), TN_OK);
  const float *weights = onnx_summarise(model)->weights[0].tensor.data;
  assert_ptr_equal(weights + WIDTH, data + image.bytes);
  assert_true(weights[WIDTH - 1] == WIDTH - 1);
  assert_memory_equal(onnx_join_image(onnx_make_image(model, g->memory), g->memory), data, image.bytes);
  onnx_free(model);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      GRAPH_TEST(a_model_is_called_with_its_own_weights_or_others),
      GRAPH_TEST(one_operator_is_lowered_by_name),
      GRAPH_TEST(an_extension_lowers_an_unknown_operator),
      GRAPH_TEST(an_image_opens_with_its_weights_in_place),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
