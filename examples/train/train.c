// A small convolutional network learns handwritten digits. One pipeline both trains and infers: an `if` on an
// input chooses which. Every fifth digit is held out, and the picture shows what it makes of those.
//
//   build/examples/train digits.csv.gz [guesses.png]
#include "digits.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tenon/tenon.h>
#include <tenon/train.h>

enum { BATCH = 60, EPOCHS = 6, NARROW = 16, WIDE = 32, FEATURES = WIDE * PIXELS / 4 };

static void check(tn_status status) {
  if (status == TN_OK) return;
  fprintf(stderr, "train: %s\n", tn_last_error());
  exit(EXIT_FAILURE);
}

// From 0 up to 1, and the same in every run.
static float draw(void) {
  static uint32_t state = 1;
  state = state * 1664525 + 1013904223;
  return (float)(state >> 8) * 0x1p-24F;
}

// Its elements start within `spread` of `centre`.
static tn_value variable(tn_graph *g, const char *layer, const char *part, const tn_shape *shape,
                         float centre, float spread) {
  static float elements[FEATURES * CLASSES];
  for (size_t i = 0; i < sizeof elements / sizeof *elements; i++)
    elements[i] = centre + spread * (2 * draw() - 1);
  char name[64];
  snprintf(name, sizeof name, "%s.%s", layer, part);
  return tn_variable(g, name, TN_TYPE_F32, shape, elements);
}

typedef struct block {
  tn_value weights;
  tn_batch_norm_desc norm;
} block;

typedef struct network {
  block blocks[2];
  tn_value weights, bias;
} network;

static block make_block(tn_graph *g, const char *name, int inputs, int outputs) {
  block b = {variable(g, name, "weight", TN_SHAPE(outputs, inputs, 3, 3), 0, 1 / sqrtf(9 * (float)inputs))};
  b.norm.struct_size = sizeof b.norm;
  b.norm.scale = variable(g, name, "scale", TN_SHAPE(outputs), 1, 0);
  b.norm.bias = variable(g, name, "bias", TN_SHAPE(outputs), 0, 0);
  b.norm.mean = variable(g, name, "running_mean", TN_SHAPE(outputs), 0, 0);
  b.norm.variance = variable(g, name, "running_var", TN_SHAPE(outputs), 1, 0);
  return b;
}

static tn_value logits_of(tn_graph *g, const network *net, tn_value x, bool training) {
  for (int i = 0; i < 2; i++) {
    block b = net->blocks[i];
    b.norm.training = training;
    x = tn_conv(g, x, b.weights, TN_DESC(tn_conv_desc, .window.same = true));
    x = tn_relu(g, tn_batch_norm(g, x, &b.norm));
  }
  x = tn_flatten(g, tn_max_pool(g, x, TN_SHAPE(2, 2), NULL), 1, 3);
  if (training) x = tn_dropout(g, x, 0.2);
  return tn_add(g, tn_matmul(g, x, net->weights), net->bias);
}

static tn_pipeline *compile_network(tn_device *device) {
  tn_graph *g;
  check(tn_graph_create(&g));
  tn_value images = tn_input(g, "images", TN_TYPE_F32, TN_SHAPE(BATCH, 1, SIDE, SIDE));
  tn_value labels = tn_input(g, "labels", TN_TYPE_I32, TN_SHAPE(BATCH));
  network net;
  net.blocks[0] = make_block(g, "first", 1, NARROW);
  net.blocks[1] = make_block(g, "second", NARROW, WIDE);
  net.weights = variable(g, "classes", "weight", TN_SHAPE(FEATURES, CLASSES), 0, 1 / sqrtf(FEATURES));
  net.bias = variable(g, "classes", "bias", TN_SHAPE(CLASSES), 0, 0);

  tn_if(g, tn_input(g, "training", TN_TYPE_BOOL, NULL));
  tn_value logits = logits_of(g, &net, images, true);
  tn_minimize(g, tn_cross_entropy(g, logits, labels, -1),
              TN_DESC(tn_minimize_desc, .learning_rate = 3e-3, .weight_decay = 0.01));
  tn_else(g, &logits, 1);
  logits = logits_of(g, &net, images, false);
  tn_end_if(g, &logits, 1);
  tn_output(g, "guesses", tn_arg_max(g, logits, -1));

  tn_pipeline *pipeline;
  check(tn_compile(device, g, NULL, &pipeline));
  tn_graph_release(g);
  return pipeline;
}

// Sets each digit's guess, and returns the percentage that are right. The last batch wraps around.
static double run_epoch(tn_pipeline *pipeline, digit *digits, int count, bool training) {
  static uint32_t seed = 0; // for dropout
  static float images[BATCH][PIXELS];
  int32_t labels[BATCH];
  int64_t guesses[BATCH];
  tn_host_tensor inputs[] = {{"images", TN_TYPE_F32, {4, {BATCH, 1, SIDE, SIDE}}, images},
                             {"labels", TN_TYPE_I32, {1, {BATCH}}, labels},
                             {"training", TN_TYPE_BOOL, {0}, &training}};
  int right = 0;
  for (int first = 0; first < count; first += BATCH) {
    for (int i = 0; i < BATCH; i++) {
      memcpy(images[i], digits[(first + i) % count].pixels, sizeof images[i]);
      labels[i] = digits[(first + i) % count].label;
    }
    check(tn_run(pipeline,
                 TN_DESC(tn_run_desc, .inputs = inputs, .input_count = 3,
                         .outputs = &(tn_host_buffer){guesses, sizeof guesses}, .output_count = 1,
                         .seed = ++seed),
                 NULL));
    for (int i = 0; i < BATCH && first + i < count; i++) {
      digits[first + i].guess = (int32_t)guesses[i];
      right += guesses[i] == labels[i];
    }
  }
  return 100.0 * right / count;
}

static void shuffle(digit *digits, int count) {
  for (int i = count - 1; i > 0; i--) {
    digit *other = &digits[(int)(draw() * (float)(i + 1))], own = digits[i];
    digits[i] = *other;
    *other = own;
  }
}

int main(int argc, char **argv) {
  static digit learned[MOST_DIGITS], held_out[MOST_DIGITS / 5 + 1];
  int count = argc == 2 || argc == 3 ? read_digits(argv[1], learned) : 0, learned_count = 0, held_count = 0;
  if (count < 2) {
    fprintf(stderr, "usage: train DIGITS [PICTURE.png], where DIGITS is scikit-learn's digits.csv.gz\n");
    return EXIT_FAILURE;
  }
  for (int i = 0; i < count; i++) *(i % 5 ? &learned[learned_count++] : &held_out[held_count++]) = learned[i];

  tn_device *device;
  check(tn_device_create(NULL, &device));
  tn_pipeline *pipeline = compile_network(device);
  for (int epoch = 1; epoch <= EPOCHS; epoch++) {
    shuffle(learned, learned_count);
    printf("epoch %2d: %5.1f%% of %d right\n", epoch, run_epoch(pipeline, learned, learned_count, true),
           learned_count);
  }
  printf("held out: %5.1f%% of %d right\n", run_epoch(pipeline, held_out, held_count, false), held_count);
  if (argc == 3) draw_guesses(argv[2], held_out, held_count);
  tn_pipeline_release(pipeline);
  tn_device_release(device);
  return EXIT_SUCCESS;
}
