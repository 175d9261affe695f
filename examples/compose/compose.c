// Pastes part of one photograph into another without a seam: Pérez, Gangnet and Blake's Poisson image
// editing.
//
//   compose background.png source.png mask.png result.png
//
// Inside the mask the result has the source's Laplacian, and outside it is the background. Chebyshev's
// iteration solves for that, from the plain paste, in a loop that stops on the GPU. Unlike conjugate
// gradients, its step waits for no sum over the image.
#include <png.h>
#include <stdio.h>
#include <stdlib.h>
#include <tenon/build.h>
#include <tenon/explain.h>

#define CHANNELS 3
// Of the root mean square residual inside the mask, in grey levels.
#define TOLERANCE 0.005
#define MOST_ITERATIONS 20000

enum { BACKGROUND, SOURCE, MASK, IMAGE_COUNT };
static const char *const input_names[IMAGE_COUNT] = {"background", "source", "mask"};

static tn_value number(tn_graph *g, double value) { return tn_scalar(g, TN_TYPE_F32, value); }

// Minus the Laplacian, times scales that are zero outside the mask.
static tn_value curvature(tn_graph *g, tn_value image, tn_value scales) {
  static const float weights[] = {0, -1, 0, -1, 4, -1, 0, -1, 0};
  tn_value window = tn_constant(g, TN_TYPE_F32, TN_SHAPE(3, 3), weights);
  return tn_mul(g, scales, tn_stencil(g, image, window, TN_DESC(tn_stencil_desc, .window.same = true)));
}

// The eigenvalues of minus the Laplacian are below 8, and above the lowest of a disc with the mask's area and
// a margin.
static tn_value lowest_eigenvalue(tn_graph *g, tn_value area) {
  tn_value side = tn_add(g, tn_sqrt(g, area), number(g, 2));
  return tn_div(g, number(g, 18), tn_mul(g, side, side));
}

enum { IMAGE, RESIDUAL, CHANGE, WEIGHT, STATE_COUNT };

// Replaces the image by one that has the source's curvature. Returns the count of iterations.
static tn_value solve(tn_graph *g, tn_value *image, tn_value source, tn_value inside) {
  tn_value area = tn_sum(g, inside), lowest = lowest_eigenvalue(g, area), one = number(g, 1);
  // The system is scaled so that its eigenvalues lie around 1.
  tn_value scale = tn_div(g, number(g, 2), tn_add(g, number(g, 8), lowest)),
           scales = tn_mul(g, scale, inside);
  tn_value half_radius = tn_mul(g, number(g, 0.5), tn_sub(g, one, tn_mul(g, scale, lowest)));
  tn_value limit =
      tn_mul(g, tn_mul(g, area, tn_mul(g, scale, scale)), number(g, CHANNELS * TOLERANCE * TOLERANCE));
  tn_value residual = curvature(g, tn_sub(g, source, *image), scales);

  tn_value state[STATE_COUNT] = {*image, residual, tn_full_like(g, residual, 0), one};
  tn_do(g, MOST_ITERATIONS, state, STATE_COUNT);
  // It tests the residual that the trip starts with, so that the sum runs beside the update.
  residual = state[RESIDUAL];
  tn_value again = tn_greater(g, tn_sum(g, tn_mul(g, residual, residual)), limit);
  tn_value momentum = tn_mul(g, tn_sub(g, state[WEIGHT], one), state[CHANGE]);
  state[CHANGE] = tn_add(g, momentum, tn_mul(g, state[WEIGHT], residual));
  state[IMAGE] = tn_add(g, state[IMAGE], state[CHANGE]);
  state[RESIDUAL] = tn_sub(g, residual, curvature(g, state[CHANGE], scales));
  tn_value last =
      tn_select(g, tn_greater(g, state[WEIGHT], one), state[WEIGHT], number(g, 2)); // 2 after the first
  state[WEIGHT] = tn_div(g, one, tn_sub(g, one, tn_mul(g, tn_mul(g, half_radius, half_radius), last)));
  tn_value iterations = tn_end_loop(g, again, state, STATE_COUNT);
  *image = state[IMAGE];
  return iterations;
}

// Takes bytes, as [height, width, channel], and gives floats, as [channel, height, width].
static tn_value add_image(tn_graph *g, int index, const tn_shape *shape) {
  tn_value bytes = tn_input(g, input_names[index], TN_TYPE_U8, shape);
  return tn_transpose(g, tn_cast(g, bytes, TN_TYPE_F32), TN_INTS(2, 0, 1));
}

static tn_value to_bytes(tn_graph *g, tn_value image) {
  tn_value clipped = tn_minimum(g, tn_relu(g, image), tn_scalar_like(g, image, 255));
  return tn_transpose(g, tn_cast(g, tn_round(g, clipped), TN_TYPE_U8), TN_INTS(1, 2, 0));
}

// The image's outermost pixels stay as they are, so that the mask has a border all round.
static tn_value inside_of(tn_graph *g, tn_value mask) {
  tn_value inner = tn_stencil(g, tn_full_like(g, mask, 1), tn_full(g, TN_TYPE_F32, TN_SHAPE(3, 3), 1),
                              TN_DESC(tn_stencil_desc, .reduction = TN_REDUCE_MIN, .window.same = true));
  return tn_greater(g, tn_mul(g, mask, inner), number(g, 127));
}

static void build(tn_graph *g, const tn_shape *shape) {
  tn_value background = add_image(g, BACKGROUND, shape), source = add_image(g, SOURCE, shape);
  tn_value is_inside = inside_of(g, tn_slice(g, add_image(g, MASK, shape), 0, 0, 1, 1));
  tn_value inside = tn_cast(g, is_inside, TN_TYPE_F32);
  tn_value image = tn_select(g, is_inside, source, background);
  tn_value iterations = solve(g, &image, source, inside);
  tn_output(g, "result", to_bytes(g, image));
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
