// A small network learns an image, one step a frame. A step draws its own texels and takes nothing from the
// host, so a frame is one tn_submit; in a renderer, it is one tn_vulkan_encode with the same arguments. The
// picture has the network's image after 1%, 10% and all of the frames, and then the original.
//
//   build/examples/neural_texture demo/cat.png learned.png [FRAMES]
#include <math.h>
#include <png.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tenon/tenon.h>
#include <tenon/train.h>

enum { SAMPLES = 4096, WIDTH = 64, LAYERS = 4, PANELS = 4, MOST_PIXELS = 1 << 22 };

typedef struct texture {
  int64_t width, height;
  uint8_t *pixels; // RGB
} texture;

typedef struct network {
  tn_value frequencies, weights[LAYERS], biases[LAYERS];
} network;

static _Noreturn void quit(const char *subject, const char *problem) {
  fprintf(stderr, "neural_texture: %s: %s\n", subject, problem);
  exit(EXIT_FAILURE);
}

static void check(tn_status status) {
  if (status != TN_OK) quit("Tenon", tn_last_error());
}

static texture make_texture(int64_t width, int64_t height) {
  texture t = {width, height, calloc((size_t)(width * height), 3)};
  if (!t.pixels) quit("an image", "no memory is left");
  return t;
}

static texture read_texture(const char *path) {
  png_image image = {.version = PNG_IMAGE_VERSION};
  if (!png_image_begin_read_from_file(&image, path)) quit(path, image.message);
  if ((int64_t)image.width * image.height > MOST_PIXELS) quit(path, "it has over 4 million pixels");
  image.format = PNG_FORMAT_RGB;
  texture t = make_texture(image.width, image.height);
  if (!png_image_finish_read(&image, NULL, t.pixels, 0, NULL)) quit(path, image.message);
  return t;
}

static void write_texture(const char *path, const texture *t) {
  png_image image = {NULL, PNG_IMAGE_VERSION, (png_uint_32)t->width, (png_uint_32)t->height, PNG_FORMAT_RGB};
  if (!png_image_write_to_file(&image, path, 0, t->pixels, 0, NULL)) quit(path, image.message);
}

// From -1 to 1, and the same in every run.
static float draw(void) {
  static uint32_t state = 1;
  state = state * 1664525 + 1013904223;
  return (float)(state >> 8) * 0x1p-23F - 1;
}

// Its input is waves in all directions, whose lengths run from the whole image down to a few texels.
static network make_network(tn_graph *g, const texture *t) {
  static float elements[WIDTH * WIDTH];
  float lowest = 3 / fmaxf((float)t->width, (float)t->height), highest = 0.7F;
  for (int i = 0; i < WIDTH / 2; i++) {
    float frequency = lowest * powf(highest / lowest, 2 * (float)i / WIDTH), angle = 2.4F * (float)i;
    elements[i] = frequency * cosf(angle);
    elements[WIDTH / 2 + i] = frequency * sinf(angle);
  }
  network net = {tn_constant(g, TN_TYPE_F32, TN_SHAPE(2, WIDTH / 2), elements)};
  for (int layer = 0; layer < LAYERS; layer++) {
    int64_t outputs = layer < LAYERS - 1 ? WIDTH : 3;
    for (int i = 0; i < WIDTH * WIDTH; i++) elements[i] = draw() * sqrtf(3.0F / WIDTH);
    char name[32];
    snprintf(name, sizeof name, "%d.weight", layer);
    net.weights[layer] = tn_variable(g, name, TN_TYPE_F32, TN_SHAPE(WIDTH, outputs), elements);
    snprintf(name, sizeof name, "%d.bias", layer);
    net.biases[layer] = tn_variable(g, name, TN_TYPE_F32, TN_SHAPE(outputs), NULL);
  }
  return net;
}

// `texels` is int32 [N, 1], counted along the rows. The result is [N, 3], from 0 to 1.
static tn_value colours_at(tn_graph *g, const network *net, tn_value texels, int64_t width) {
  tn_value row_length = tn_scalar_like(g, texels, (double)width);
  tn_value u = tn_cast(g, tn_rem(g, texels, row_length), TN_TYPE_F32);
  tn_value v = tn_cast(g, tn_div(g, texels, row_length), TN_TYPE_F32);
  tn_value phases = tn_add(g, tn_mul(g, u, tn_slice(g, net->frequencies, 0, 0, 1, 1)),
                           tn_mul(g, v, tn_slice(g, net->frequencies, 0, 1, 2, 1)));
  tn_value x = tn_concat(g, TN_VALUES(tn_sin(g, phases), tn_cos(g, phases)), 1);
  for (int layer = 0; layer < LAYERS; layer++) {
    x = tn_add(g, tn_matmul(g, x, net->weights[layer]), net->biases[layer]);
    x = layer < LAYERS - 1 ? tn_relu(g, x) : tn_sigmoid(g, x);
  }
  return x;
}

// The learning rate falls to nothing at the last frame, by a count that the device keeps.
static tn_value add_step(tn_graph *g, const network *net, const texture *t, int frames) {
  int64_t count = t->width * t->height;
  tn_value draws = tn_random_uniform(g, tn_full(g, TN_TYPE_F32, TN_SHAPE(SAMPLES, 1), 0), 0, (double)count);
  tn_value texels =
      tn_minimum(g, tn_cast(g, draws, TN_TYPE_I32), tn_scalar(g, TN_TYPE_I32, (double)count - 1));
  tn_value bytes =
      tn_take(g, tn_constant(g, TN_TYPE_U8, TN_SHAPE(count, 3), t->pixels), tn_squeeze(g, texels, 1), 0);
  tn_value wanted = tn_div(g, tn_cast(g, bytes, TN_TYPE_F32), tn_scalar(g, TN_TYPE_F32, 255));
  tn_value loss = tn_squared_error(g, colours_at(g, net, texels, t->width), wanted);

  tn_value frame = tn_variable(g, "frame", TN_TYPE_I32, NULL, NULL);
  tn_value begun =
      tn_cast(g, tn_assign(g, frame, tn_add(g, frame, tn_scalar_like(g, frame, 1))), TN_TYPE_F32);
  tn_value left =
      tn_sub(g, tn_scalar_like(g, begun, 1), tn_div(g, begun, tn_scalar_like(g, begun, frames + 1)));
  return tn_minimize(g, loss,
                     TN_DESC(tn_minimize_desc, .learning_rate = 0.02, .schedule = left, .beta2 = 0.99,
                             .mixed_precision = true));
}

static tn_value add_picture(tn_graph *g, const network *net, const texture *t) {
  tn_value texels = tn_positions(g, tn_full(g, TN_TYPE_F32, TN_SHAPE(t->width * t->height, 1), 0), 0);
  tn_value colours = colours_at(g, net, tn_cast(g, texels, TN_TYPE_I32), t->width);
  return tn_cast(g, tn_round(g, tn_mul(g, colours, tn_scalar_like(g, colours, 255))), TN_TYPE_U8);
}

// Puts `pixels` in a panel of the picture, and returns their peak signal-to-noise ratio in decibels.
static double show(texture *picture, int panel, const uint8_t *pixels, const texture *original) {
  size_t row = 3 * (size_t)original->width, bytes = row * (size_t)original->height;
  for (size_t y = 0; y < (size_t)original->height; y++)
    memcpy(picture->pixels + (y * PANELS + (size_t)panel) * row, pixels + y * row, row);
  double squares = 0;
  for (size_t i = 0; i < bytes; i++) squares += pow((pixels[i] - original->pixels[i]) / 255.0, 2);
  return -10 * log10(squares / (double)bytes);
}

static void learn(tn_device *device, const texture *original, int frames, texture *picture) {
  tn_graph *g;
  check(tn_graph_create(&g));
  network net = make_network(g, original);
  tn_value whole = add_picture(g, &net, original);
  tn_perform(g, add_step(g, &net, original, frames));
  tn_submit_desc step = {sizeof step};
  check(tn_compile(device, g, TN_DESC(tn_compile_desc, .precision = TN_PRECISION_FP16), &step.pipeline));
  check(tn_arguments_create(step.pipeline, &step.arguments));
  check(tn_heap_create(device, tn_pipeline_heap_size(step.pipeline), &step.heap));

  int frame = 0;
  for (int panel = 0, share = 100; share > 0; panel++, share /= 10) {
    for (; frame < frames / share; frame++) {
      check(tn_arguments_set_seed(step.arguments, (uint32_t)frame + 1)); // so that every run is the same
      check(tn_submit(device, &step));
    }
    tn_result *result;
    check(tn_evaluate(device, g, TN_DESC(tn_evaluate_desc, .targets = &whole, .target_count = 1), &result));
    printf("frame %5d: %4.1f dB\n", frame, show(picture, panel, tn_result_output(result, 0)->data, original));
    tn_result_release(result);
  }
  tn_heap_release(step.heap);
  tn_arguments_release(step.arguments);
  tn_pipeline_release(step.pipeline);
  tn_graph_release(g);
}

int main(int argc, char **argv) {
  long frames = argc == 4 ? strtol(argv[3], NULL, 10) : 1000;
  if (argc < 3 || argc > 4 || frames < 1 || frames > 100000000)
    quit("usage", "neural_texture IMAGE.png PICTURE.png [FRAMES]");
  texture original = read_texture(argv[1]), picture = make_texture(PANELS * original.width, original.height);
  tn_device *device;
  check(tn_device_create(NULL, &device));
  learn(device, &original, (int)frames, &picture);
  tn_device_release(device);
  show(&picture, PANELS - 1, original.pixels, &original);
  write_texture(argv[2], &picture);
  free(picture.pixels);
  free(original.pixels);
  return EXIT_SUCCESS;
}
