#include "writer.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WEIGHT_ALIGNMENT 64

// Those that a model can have.
static const struct type_row {
  const char *word, *precision;
  size_t bytes;
} types[] = {[TN_TYPE_F32] = {"f32", "FP32", 4},
             [TN_TYPE_F16] = {"f16", "FP16", 2},
             [TN_TYPE_BOOL] = {"boolean", "BOOL", 1},
             [TN_TYPE_I64] = {"i64", "I64", 8}};

const char *type_word(tn_type type) { return types[type].word; }

words words_of(const char *format, ...) {
  words made;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(made.chars, sizeof made.chars, format, arguments);
  va_end(arguments);
  return made;
}

words list_of(const int64_t *numbers, int count) {
  words list = {""};
  for (int i = 0, at = 0; i < count; i++)
    at += snprintf(list.chars + at, sizeof list.chars - (size_t)at, "%s%" PRId64, i ? "," : "", numbers[i]);
  return list;
}

static void append(writer *w, buffer *to, const void *bytes, size_t count) {
  if (w->has_failed || !count) return;
  if (count > to->capacity - to->count) {
    size_t capacity = 2 * (to->count + count);
    char *grown = realloc(to->bytes, capacity);
    w->has_failed = !grown;
    if (!grown) return;
    *to = (buffer){grown, to->count, capacity};
  }
  memcpy(to->bytes + to->count, bytes, count);
  to->count += count;
}

static void append_text(writer *w, buffer *to, const char *text) { append(w, to, text, strlen(text)); }

// The result is port 0, and the inputs follow it. Ports have no shapes, since OpenVINO infers them.
layer_id write_layer(writer *w, layer added) {
  buffer *xml = &w->layers;
  layer_id id = w->layer_count++;
  if (id == 0) append_text(w, xml, "<?xml version=\"1.0\"?>\n<net name=\"tenon\" version=\"11\"><layers>\n");
  append_text(w, xml,
              words_of("<layer id=\"%d\" name=\"layer_%d\" type=\"%s\" version=\"opset%d\"><data %s/><input>",
                       id, id, added.type, added.opset, added.data ? added.data : "")
                  .chars);
  for (int i = 0; i < added.input_count; i++) {
    append_text(w, xml, words_of("<port id=\"%d\"/>", i + 1).chars);
    append_text(w, &w->edges,
                words_of("<edge from-layer=\"%d\" from-port=\"0\" to-layer=\"%d\" to-port=\"%d\"/>\n",
                         added.inputs[i], id, i + 1)
                    .chars);
  }
  append_text(w, xml, "</input>");
  if (added.result)
    append_text(w, xml,
                words_of("<output><port id=\"0\" precision=\"%s\" %s/></output>",
                         types[added.result].precision,
                         added.name ? words_of("names=\"%s\"", added.name).chars : "")
                    .chars);
  append_text(w, xml, "</layer>\n");
  return id;
}

layer_id write_constant(writer *w, tn_type type, const tn_shape *shape, const void *data) {
  static const char padding[WEIGHT_ALIGNMENT];
  size_t bytes = types[type].bytes, offset = w->weights.count;
  for (int axis = 0; axis < shape->rank; axis++) bytes *= (size_t)shape->dims[axis];
  append(w, &w->weights, data, bytes);
  append(w, &w->weights, padding, WEIGHT_ALIGNMENT - bytes % WEIGHT_ALIGNMENT);
  words attributes = words_of("element_type=\"%s\" shape=\"%s\" offset=\"%zu\" size=\"%zu\"", type_word(type),
                              list_of(shape->dims, shape->rank).chars, offset, bytes);
  return write_layer(w, (layer){"Const", 1, type, attributes.chars});
}

layer_id write_integers(writer *w, const int64_t *numbers, int count) {
  return write_constant(w, TN_TYPE_I64, &(tn_shape){1, {count}}, numbers);
}

layer_id write_input(writer *w, tn_type type, const tn_shape *shape, const char *name) {
  words data =
      words_of("shape=\"%s\" element_type=\"%s\"", list_of(shape->dims, shape->rank).chars, type_word(type));
  return write_layer(w, (layer){"Parameter", 1, type, data.chars, name});
}

layer_id write_unknown_truth(writer *w) {
  if (!w->has_truth) w->truth = write_input(w, TN_TYPE_BOOL, &(tn_shape){0}, UNKNOWN_TRUTH);
  w->has_truth = true;
  return w->truth;
}

bool writer_finish(writer *w) {
  append_text(w, &w->layers, "</layers><edges>\n");
  append(w, &w->layers, w->edges.bytes, w->edges.count);
  append_text(w, &w->layers, "</edges></net>\n");
  append(w, &w->weights, "", 1); // OpenVINO takes no empty tensor of weights
  return !w->has_failed;
}

void writer_free(writer *w) {
  free(w->layers.bytes);
  free(w->edges.bytes);
  free(w->weights.bytes);
}
