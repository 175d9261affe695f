// Writes a model in OpenVINO's IR format: XML, and the constants beside it. Its C API has no other way to
// make one.
#pragma once

#include <string.h>
#include <tenon/unit.h>

// An input that each run binds to true.
#define UNKNOWN_TRUTH "truth"

static inline bool does(const tn_unit_node *node, const char *name) {
  return strcmp(node->operation, name) == 0;
}

// A layer, which has one result.
typedef int layer_id;

typedef struct buffer {
  char *bytes;
  size_t count, capacity;
} buffer;

// All zeros is an empty model. After memory has run out, calls do nothing.
typedef struct writer {
  buffer layers, edges, weights;
  int layer_count;
  layer_id truth; // if it `has_truth`
  bool has_truth, has_failed;
  bool computes_fp32; // also for layers of fp16
} writer;

typedef struct layer {
  const char *type;
  int opset;
  tn_type result;   // TN_TYPE_NONE for a layer that has none
  const char *data; // its attributes, as XML; may be NULL
  const char *name; // of its result; may be NULL
  const layer_id *inputs;
  int input_count;
} layer;

#define INPUTS(...)                    \
  .inputs = (layer_id[]){__VA_ARGS__}, \
  .input_count = (int)(sizeof((layer_id[]){__VA_ARGS__}) / sizeof(layer_id))

typedef struct words {
  char chars[2048];
} words;

words words_of(const char *format, ...) __attribute__((format(printf, 1, 2)));
// "1,3,224,224".
words list_of(const int64_t *numbers, int count);
// "f32", as attributes spell it.
const char *type_word(tn_type type);

layer_id write_layer(writer *w, layer added);
layer_id write_constant(writer *w, tn_type type, const tn_shape *shape, const void *data);
layer_id write_integers(writer *w, const int64_t *numbers, int count);
layer_id write_input(writer *w, tn_type type, const tn_shape *shape, const char *name);
layer_id write_unknown_truth(writer *w);
// Leaves the whole XML in `layers`. False if memory ran out.
bool writer_finish(writer *w);
void writer_free(writer *w);
