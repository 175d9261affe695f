// Pastes part of one photograph into another without a seam: Pérez, Gangnet and Blake's Poisson image
// editing.
//
//   compose background.png source.png mask.png result.png
//
// Inside the mask the result has the source's Laplacian, and outside it is the background. Conjugate
// gradients solve for that, from the plain paste, in a loop that stops on the GPU.
#include <png.h>
#include <stdio.h>
#include <stdlib.h>
#include <tenon/build.h>
#include <tenon/explain.h>

#define CHANNELS 3
// Of the root mean square residual inside the mask, in grey levels.
#define TOLERANCE 1e-4
#define MOST_ITERATIONS 10000

enum { BACKGROUND, SOURCE, MASK, IMAGE_COUNT };
static const char *const input_names[IMAGE_COUNT] = {"background", "source", "mask"};

// Minus the Laplacian inside the mask, and zero outside.
static tn_value curvature(tn_graph *g, tn_value image, tn_value inside) {
  static const float weights[] = {0, -1, 0, -1, 4, -1, 0, -1, 0};
  tn_value window = tn_constant(g, TN_TYPE_F32, TN_SHAPE(3, 3), weights);
  return tn_mul(
      g, inside,
      tn_stencil(g, image, window, TN_DESC(tn_stencil_desc, .edge = TN_EDGE_CLAMP, .window.same = true)));
}

static tn_value dot(tn_graph *g, tn_value x, tn_value y) { return tn_sum(g, tn_mul(g, x, y)); }

enum { IMAGE, RESIDUAL, DIRECTION, SQUARED_RESIDUAL, STATE_COUNT };

static void iterate(tn_graph *g, tn_value state[STATE_COUNT], tn_value inside) {
  tn_value direction = state[DIRECTION], before = state[SQUARED_RESIDUAL];
  tn_value change = curvature(g, direction, inside);
  tn_value step = tn_div(g, before, dot(g, direction, change));
  state[IMAGE] = tn_add(g, state[IMAGE], tn_mul(g, step, direction));
  state[RESIDUAL] = tn_sub(g, state[RESIDUAL], tn_mul(g, step, change));
  state[SQUARED_RESIDUAL] = dot(g, state[RESIDUAL], state[RESIDUAL]);
  state[DIRECTION] =
      tn_add(g, state[RESIDUAL], tn_mul(g, tn_div(g, state[SQUARED_RESIDUAL], before), direction));
}

// Takes bytes, as [height, width, channel], and gives floats, as [channel, height, width].
static tn_value add_image(tn_graph *g, int index, const tn_shape *shape) {
  tn_value bytes = tn_input(g, input_names[index], TN_TYPE_U8, shape);
  return tn_transpose(g, tn_cast(g, bytes, TN_TYPE_F32), TN_INTS(2, 0, 1));
}

static tn_value to_bytes(tn_graph *g, tn_value image) {
  tn_value clipped = tn_min(g, tn_relu(g, image), tn_scalar_like(g, image, 255));
  return tn_transpose(g, tn_cast(g, tn_round(g, clipped), TN_TYPE_U8), TN_INTS(1, 2, 0));
}

static void build(tn_graph *g, const tn_shape *shape) {
  tn_value background = add_image(g, BACKGROUND, shape), source = add_image(g, SOURCE, shape);
  tn_value mask = tn_slice(g, add_image(g, MASK, shape), 0, 0, 1, 1);
  tn_value is_inside = tn_greater(g, mask, tn_scalar_like(g, mask, 127));
  tn_value inside = tn_cast(g, is_inside, TN_TYPE_F32);
  tn_value limit = tn_mul(g, tn_sum(g, inside), tn_scalar_like(g, inside, CHANNELS * TOLERANCE * TOLERANCE));

  tn_value paste = tn_select(g, is_inside, source, background);
  tn_value residual = curvature(g, tn_sub(g, source, paste), inside);
  tn_value state[STATE_COUNT] = {paste, residual, residual, dot(g, residual, residual)};
  tn_while(g, tn_greater(g, state[SQUARED_RESIDUAL], limit), MOST_ITERATIONS, state, STATE_COUNT);
  iterate(g, state, inside);
  tn_value iterations = tn_end_loop(g, tn_greater(g, state[SQUARED_RESIDUAL], limit), state, STATE_COUNT);

  tn_output(g, "result", to_bytes(g, state[IMAGE]));
  tn_output(g, "iterations", iterations);
}

static void stop(const char *subject, const char *message) {
  fprintf(stderr, "compose: %s: %s\n", subject, message);
  exit(2);
}

static void check(tn_status status) {
  if (status != TN_OK) stop("Tenon", tn_last_error());
}

static tn_host_tensor read_png(const char *path) {
  png_image png = {.version = PNG_IMAGE_VERSION};
  if (!png_image_begin_read_from_file(&png, path)) stop(path, png.message);
  png.format = PNG_FORMAT_RGB;
  void *pixels = calloc((size_t)png.height * png.width, CHANNELS);
  if (!pixels) stop(path, "it is too large");
  if (!png_image_finish_read(&png, NULL, pixels, 0, NULL)) stop(path, png.message);
  return (tn_host_tensor){
      .type = TN_TYPE_U8, .shape = *TN_SHAPE(png.height, png.width, CHANNELS), .data = pixels};
}

static void write_png(const char *path, const tn_host_tensor *image) {
  png_image png = {.version = PNG_IMAGE_VERSION,
                   .height = (png_uint_32)image->shape.dims[0],
                   .width = (png_uint_32)image->shape.dims[1],
                   .format = PNG_FORMAT_RGB};
  if (!png_image_write_to_file(&png, path, 0, image->data, 0, NULL)) stop(path, png.message);
}

int main(int argc, char **argv) {
  if (argc != IMAGE_COUNT + 2) stop("usage", "compose BACKGROUND.png SOURCE.png MASK.png RESULT.png");
  tn_host_tensor images[IMAGE_COUNT];
  for (int i = 0; i < IMAGE_COUNT; i++) images[i] = read_png(argv[i + 1]);

  tn_graph *graph;
  tn_device *device;
  tn_pipeline *pipeline;
  tn_result *result;
  tn_plan *plan;
  check(tn_graph_create(&graph));
  build(graph, &images[BACKGROUND].shape);
  check(tn_device_create(NULL, &device));
  tn_units units = tn_device_get_info(device)->units & TN_UNIT_GPU; // or else the host's cores
  check(tn_compile(device, graph, TN_DESC(tn_compile_desc, .units = units), &pipeline));
  check(tn_run(pipeline, TN_DESC(tn_run_desc, .inputs = images, .input_count = IMAGE_COUNT), &result));
  write_png(argv[IMAGE_COUNT + 1], tn_result_find(result, "result"));

  check(tn_explain(pipeline, NULL, &plan));
  printf("%lld iterations on %s, with %zu waits for the host\n",
         (long long)*(const int64_t *)tn_result_find(result, "iterations")->data,
         tn_device_get_info(device)->name, tn_plan_get_info(plan)->host_waits);

  tn_plan_release(plan);
  tn_result_release(result);
  tn_pipeline_release(pipeline);
  tn_device_release(device);
  tn_graph_release(graph);
  for (int i = 0; i < IMAGE_COUNT; i++) free((void *)images[i].data);
  return 0;
}
