// Trains the upscaler with Tenon, on patches of scenes that are drawn small and large. It never sees scene 0,
// which is the one that the example shows.
//
//   build/examples/upscaler_train examples/upscaler/weights.bin [STEPS]
#include "network.h"
#include "passes.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <tenon/train.h>

enum { SCENES = 48, BATCH = 8, PATCH = 24, DEFAULT_STEPS = 8000, REPORTS = 10 };

typedef struct pair {
  uint8_t *small, *large;
} pair;

static uint32_t random_below(uint32_t count) {
  static uint64_t state = 1;
  state = state * 6364136223846793005U + 1442695040888963407U;
  return (uint32_t)(state >> 33) % count;
}

static void draw_scenes(pair *pairs) {
  gpu g = {0};
  gpu_create_instance(&g, NULL, 0);
  gpu_create_device(&g);
  pass scene = scene_create(&g);
  for (int i = 0; i < SCENES; i++)
    pairs[i] = (pair){scene_snapshot(&g, &scene, SMALL, (float)i, i + 1),
                      scene_snapshot(&g, &scene, LARGE, (float)i, i + 1)};
  pass_destroy(&g, &scene);
  gpu_destroy(&g);
}

static void cut_patch(const uint8_t *pixels, size_t pitch, size_t left, size_t top, size_t side,
                      float *planes) {
  for (size_t channel = 0; channel < 3; channel++)
    for (size_t y = top; y < top + side; y++)
      for (size_t x = left; x < left + side; x++)
        *planes++ = (float)pixels[(y * pitch + x) * 4 + channel] / 255;
}

// He's uniform start. The last layer starts small, so that training begins near the doubled picture.
static tn_value add_variable(tn_graph *g, int tensor) {
  static float start[WEIGHT_COUNT];
  tn_shape shape = network_shape(tensor);
  float bound =
      tensor % 2 ? 0 : sqrtf(6 / (float)(shape.dims[1] * 9)) * (tensor / 2 == LAYERS - 1 ? 0.05F : 1);
  for (size_t i = 0; i < network_count(tensor); i++)
    start[i] = bound * ((float)random_below(2001) / 1000 - 1);
  return tn_variable(g, (char[]){(char)('0' + tensor), 0}, TN_TYPE_F32, &shape, start);
}

static void build_step(tn_graph *g, tn_value *tensors) {
  tn_value small = tn_input(g, "small", TN_TYPE_F32, TN_SHAPE(BATCH, 3, PATCH, PATCH));
  tn_value large =
      tn_input(g, "large", TN_TYPE_F32, TN_SHAPE(BATCH, 3, 2 * (int64_t)PATCH, 2 * (int64_t)PATCH));
  tn_value schedule = tn_input(g, "schedule", TN_TYPE_F32, NULL);
  for (int i = 0; i < TENSORS; i++) tensors[i] = add_variable(g, i);
  tn_value loss = tn_squared_error(g, network_apply(g, small, tensors), large);
  tn_output(g, "loss", loss);
  tn_perform(g, tn_minimize(g, loss, TN_DESC(tn_minimize_desc, .learning_rate = 6e-3, .schedule = schedule)));
}

static float take_step(tn_pipeline *step, const pair *pairs, float schedule) {
  static float small[BATCH][3 * PATCH * PATCH], large[BATCH][12 * PATCH * PATCH];
  for (int i = 0; i < BATCH; i++) {
    const pair *scene = &pairs[random_below(SCENES)];
    size_t x = random_below(SMALL.width - PATCH + 1), y = random_below(SMALL.height - PATCH + 1);
    cut_patch(scene->small, SMALL.width, x, y, PATCH, small[i]);
    cut_patch(scene->large, LARGE.width, 2 * x, 2 * y, 2 * (size_t)PATCH, large[i]);
  }
  tn_host_tensor inputs[] = {{"small", TN_TYPE_F32, tn_pipeline_binding(step, 0)->shape, small},
                             {"large", TN_TYPE_F32, tn_pipeline_binding(step, 1)->shape, large},
                             {"schedule", TN_TYPE_F32, {0}, &schedule}};
  float loss;
  check(tn_run(step, &(tn_run_desc){sizeof(tn_run_desc), inputs, 3, &(tn_host_buffer){&loss, sizeof loss}, 1},
               NULL));
  return loss;
}

static void save(tn_device *device, tn_graph *g, const tn_value *tensors, const char *path) {
  static float weights[WEIGHT_COUNT];
  float *next = weights;
  for (int i = 0; i < TENSORS; next += network_count(i++)) {
    tn_tensor *tensor;
    check(tn_variable_tensor(device, g, tensors[i], &tensor));
    check(tn_tensor_read(tensor, NULL, next, network_count(i) * sizeof(float)));
    tn_tensor_release(tensor);
  }
  FILE *file = fopen(path, "wb");
  if (!file || fwrite(weights, sizeof weights, 1, file) != 1 || fclose(file) != 0) stop("can't write ", path);
}

int main(int argc, char **argv) {
  long steps = argc > 2 ? strtol(argv[2], NULL, 10) : DEFAULT_STEPS;
  if (argc < 2 || argc > 3 || steps < REPORTS || steps > INT32_MAX)
    stop("usage: upscaler_train WEIGHTS [STEPS, 10 or more]", "");
  pair pairs[SCENES];
  draw_scenes(pairs);

  tn_device *device;
  tn_graph *g;
  tn_pipeline *step;
  tn_value tensors[TENSORS];
  check(tn_device_create(NULL, &device));
  check(tn_graph_create(&g));
  build_step(g, tensors);
  check(tn_compile(device, g, NULL, &step));
  for (long report = 1, taken = 0; report <= REPORTS; report++) {
    double sum = 0, count = 0;
    for (; taken < steps * report / REPORTS; count++) {
      float done = (float)++taken / fmaxf((float)steps, 1);
      sum += take_step(step, pairs, fminf(done * 50, 1 - done)); // a short warm-up, then down to 0
    }
    printf("step %ld: %.2f dB\n", taken, -10 * log10(sum / count));
    fflush(stdout);
  }
  save(device, g, tensors, argv[1]);

  tn_pipeline_release(step);
  tn_graph_release(g);
  tn_device_release(device);
  for (int i = 0; i < SCENES; i++) {
    free(pairs[i].small);
    free(pairs[i].large);
  }
  return EXIT_SUCCESS;
}
