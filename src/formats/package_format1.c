// The numbers here describe files that exist, so they never change, and none comes from a struct of today.
#include "formats/package_format1.h"

#include <math.h>
#include <string.h>

enum { WORD = 8, SHAPE_SIZES = 16, WINDOW_AXES = 4, KERNEL_NAME = 64 };

typedef enum old_type {
  OLD_INT64,
  OLD_INT32,
  OLD_FP64,
  OLD_WHOLE_FP64, // an integer
  OLD_SHAPE,      // an int32 rank in a word, and SHAPE_SIZES words
  OLD_NAME,       // `count` bytes, which end in a zero
} old_type;

typedef struct old_member {
  const char *name;
  old_type type;
  size_t offset;
  size_t count, step; // of a list, and the bytes from item to item
} old_member;

typedef struct migration {
  unpacker *in;
  arena *memory;
  ARRAY(tn_attribute) fields;
} migration;

static void add(migration *m, const char *name, tn_attribute_kind kind, const void *items, size_t count) {
  ARRAY_PUSH(m->memory, m->fields, (tn_attribute){name, kind, items, count});
}

static void add_text(migration *m, const char *name, const char *text) {
  add(m, name, TN_ATTRIBUTE_STRING, arena_copy(m->memory, (const void *)&text, sizeof text), 1);
}

static void add_tensor(migration *m, const char *name, tn_type type, tn_shape shape, size_t bytes) {
  tn_host_tensor tensor = {NULL, type, shape, unpack_raw(m->in, bytes)};
  unpack_check_tensor(m->in, &tensor, bytes);
  add(m, name, TN_ATTRIBUTE_TENSOR, arena_copy(m->memory, &tensor, sizeof tensor), 1);
}

static void seek(unpacker *in, size_t offset) {
  in->at = 0;
  unpack_raw(in, offset);
}

// An fp64 comes as its bits.
static int64_t read_number(unpacker *in, old_type type) {
  if (type == OLD_INT32) {
    const int32_t *number = unpack_raw(in, sizeof *number);
    return number ? *number : 0;
  }
  if (type != OLD_WHOLE_FP64) return unpack_int(in);
  double number = unpack_float(in);
  in->has_failed |= number != floor(number) || fabs(number) > 0x1p32;
  return in->has_failed ? 0 : (int64_t)number;
}

// Its rank may be any number.
static tn_shape read_shape(unpacker *in) {
  tn_shape shape = {(int32_t)unpack_int(in)};
  for (int axis = 0; axis < SHAPE_SIZES; axis++) shape.dims[axis] = unpack_int(in);
  return shape;
}

static void read_member(migration *m, const old_member *member) {
  seek(m->in, member->offset);
  if (member->type == OLD_NAME) {
    const char *name = unpack_raw(m->in, member->count);
    m->in->has_failed |= !name || !memchr(name, 0, member->count);
    add_text(m, member->name, name);
  } else if (member->type == OLD_SHAPE) {
    tn_shape shape = read_shape(m->in);
    m->in->has_failed |= shape.rank < 0 || shape.rank > SHAPE_SIZES;
    add(m, member->name, TN_ATTRIBUTE_INTS, arena_copy(m->memory, shape.dims, sizeof shape.dims),
        (size_t)shape.rank);
  } else {
    size_t count = member->count ? member->count : 1;
    int64_t *numbers = ARENA_NEW(m->memory, int64_t, count);
    for (size_t i = 0; i < count; i++) {
      seek(m->in, member->offset + i * member->step);
      numbers[i] = read_number(m->in, member->type);
    }
    tn_attribute_kind one = member->type == OLD_FP64 ? TN_ATTRIBUTE_FLOAT : TN_ATTRIBUTE_INT;
    tn_attribute_kind many = member->type == OLD_FP64 ? TN_ATTRIBUTE_FLOATS : TN_ATTRIBUTE_INTS;
    add(m, member->name, member->count ? many : one, numbers, count);
  }
}

// A shape, a type, and the elements.
static void read_constant(migration *m) {
  tn_shape shape = read_shape(m->in);
  tn_type type = (tn_type)unpack_between(m->in, 0, INT32_MAX);
  add_tensor(m, "value", type, shape, m->in->bytes - m->in->at);
}

// Names to the end, each with a zero after it.
static void read_gradient_names(migration *m) {
  ARRAY(const char *) names = {0};
  m->in->has_failed |= m->in->at < m->in->bytes && m->in->data[m->in->bytes - 1];
  while (!m->in->has_failed && m->in->at < m->in->bytes)
    ARRAY_PUSH(m->memory, names, unpack_raw(m->in, strlen((const char *)m->in->data + m->in->at) + 1));
  add(m, "names", TN_ATTRIBUTE_STRINGS, (const void *)names.items, names.count);
}

// Three counts; a type in a word, and a shape, for each output; the push constants; the module.
static void read_kernel(migration *m) {
  uint32_t output_count = (uint32_t)read_number(m->in, OLD_INT32);
  uint32_t push_bytes = (uint32_t)read_number(m->in, OLD_INT32);
  uint32_t word_count = (uint32_t)read_number(m->in, OLD_INT32);
  ARRAY(int64_t) outputs = {0};
  for (uint32_t i = 0; i < output_count && !m->in->has_failed; i++) {
    ARRAY_PUSH(m->memory, outputs, (int32_t)unpack_int(m->in));
    tn_shape shape = read_shape(m->in);
    ARRAY_PUSH(m->memory, outputs, shape.rank);
    for (int axis = 0; axis < shape.rank && axis < SHAPE_SIZES; axis++)
      ARRAY_PUSH(m->memory, outputs, shape.dims[axis]);
  }
  m->in->has_failed |= push_bytes % sizeof(uint32_t) != 0;
  add(m, "outputs", TN_ATTRIBUTE_INTS, outputs.items, outputs.count);
  add_tensor(m, "push", TN_TYPE_U8, (tn_shape){1, {push_bytes}}, push_bytes);
  add_tensor(m, "spirv", TN_TYPE_U32, (tn_shape){1, {word_count}}, word_count * sizeof(uint32_t));
}

// The prefix, and a list of weights: each is a name, and the count of its earlier namesakes.
static void read_model(migration *m) {
  ARRAY(const char *) names = {0};
  ARRAY(int64_t) namesakes = {0};
  add_text(m, "prefix", unpack_string(m->in));
  for (size_t left = unpack_count(m->in); left && !m->in->has_failed; left--) {
    ARRAY_PUSH(m->memory, names, unpack_string(m->in));
    ARRAY_PUSH(m->memory, namesakes, unpack_int(m->in));
  }
  add(m, "weights", TN_ATTRIBUTE_STRINGS, (const void *)names.items, names.count);
  add(m, "namesakes", TN_ATTRIBUTE_INTS, namesakes.items, namesakes.count);
}

// The name, the opset, and a list of attributes, which are packed as fields are.
static void read_operator(migration *m) {
  add_text(m, "name", unpack_string(m->in));
  add(m, "opset", TN_ATTRIBUTE_INT, arena_copy(m->memory, &(int64_t){unpack_int(m->in)}, WORD), 1);
  call_fields attributes = unpack_fields(m->in, m->memory);
  for (size_t i = 0; i < attributes.count; i++) {
    const tn_attribute *each = &attributes.items[i];
    add(m, arena_format(m->memory, "%c%s", ATTRIBUTE_MARK, each->name), each->kind, each->items, each->count);
  }
}

// Most kinds had four integers, a number and a list, which windows followed with five words an axis.
#define WORDS(count) ((size_t)(count) * WORD)
#define INT(name, word) {name, OLD_INT64, WORDS(word)}
#define FLOAT(name, word) {name, OLD_FP64, WORDS(word)}
#define NUMBER(name) FLOAT(name, 4)
#define LIST(name) {name, OLD_SHAPE, WORDS(5)}
#define PER_AXIS(name, word) {name, OLD_INT64, WORDS(22 + (word)), WINDOW_AXES, WORDS(5)}
#define WINDOW \
  PER_AXIS("stride", 0), PER_AXIS("dilation", 1), PER_AXIS("before", 2), PER_AXIS("after", 3), INT("same", 42)
#define WHOLE(name, word, count) {name, OLD_WHOLE_FP64, WORDS(word), count, WORD}
#define MEMBERS(...) \
  (const old_member[]) { __VA_ARGS__, {0} }

// The kinds that are not here had no data.
// clang-format off
static const struct old_layout {
  const char *kind;
  const old_member *members;
  void (*read_rest)(migration *m); // from the end of the last member
} layouts[] = {
    {"constant", NULL, read_constant},
    {"full", MEMBERS(INT("type", 0), NUMBER("number"), LIST("shape"))},
    {"full_like", MEMBERS(NUMBER("number"))},
    {"positions", MEMBERS(INT("axis", 0))},
    {"size", MEMBERS(INT("axis", 0))},
    {"variable", MEMBERS(INT("index", 18), INT("type", 17), {"shape", OLD_SHAPE, 0})},
    {"unary", MEMBERS({"operation", OLD_NAME, 0, 16})},
    {"binary", MEMBERS({"operation", OLD_NAME, 0, 16})},
    {"cast", MEMBERS(INT("type", 0))},
    {"reduce", MEMBERS(INT("reduction", 0), INT("keep_axes", 1), LIST("axes"))},
    {"arg_extreme", MEMBERS(INT("axis", 0), INT("reduction", 1))},
    {"reshape", MEMBERS(LIST("shape"))},
    {"flatten", MEMBERS(INT("first", 0), INT("last", 1))},
    {"squeeze", MEMBERS(INT("axis", 0))},
    {"unsqueeze", MEMBERS(INT("axis", 0))},
    {"transpose", MEMBERS(LIST("order"))},
    {"slice", MEMBERS(INT("axis", 0), INT("start", 1), INT("end", 2), INT("step", 3))},
    {"broadcast", MEMBERS(LIST("shape"))},
    {"concat", MEMBERS(INT("axis", 0))},
    {"pad", MEMBERS(INT("axis", 0), INT("before", 1), INT("after", 2), INT("edge", 3), NUMBER("constant"))},
    {"take", MEMBERS(INT("axis", 0))},
    {"gather", MEMBERS(INT("batch_rank", 0))},
    {"scatter", MEMBERS(INT("batch_rank", 0), INT("reduction", 1))},
    {"conv", MEMBERS(WINDOW, INT("groups", 0), INT("transposed", 1))},
    {"pool", MEMBERS(WINDOW, INT("reduction", 0), LIST("size"))},
    {"stencil", MEMBERS(WINDOW, PER_AXIS("offset", 4), INT("reduction", 0), INT("edge", 1),
                        NUMBER("constant"))},
    {"softmax", MEMBERS(INT("axis", 0), INT("log", 1))},
    {"normalize", MEMBERS(INT("center", 0), NUMBER("epsilon"), LIST("axes"))},
    {"batch_norm", MEMBERS(INT("training", 0), FLOAT("momentum", 1), FLOAT("epsilon", 2))},
    {"attention", MEMBERS(INT("causal", 0), NUMBER("scale"))},
    {"loop", MEMBERS(INT("bound", 0))},
    {"operator", NULL, read_operator},
    {"model", NULL, read_model},
    {"gradient", MEMBERS({"use", OLD_INT32, 0}), read_gradient_names},
    {"cross_entropy", MEMBERS(INT("axis", 0))},
    {"gradient_check", MEMBERS(FLOAT("max_gradient_norm", 6))},
    {"loss_scale", MEMBERS({"growth_interval", OLD_INT32, 56})},
    {"sgd", MEMBERS(FLOAT("learning_rate", 0), FLOAT("weight_decay", 1), FLOAT("momentum", 2),
                    {"nesterov", OLD_INT32, 60})},
    {"adamw", MEMBERS(FLOAT("learning_rate", 0), FLOAT("weight_decay", 1), FLOAT("beta1", 3),
                      FLOAT("beta2", 4), FLOAT("epsilon", 5))},
    {"kernel", MEMBERS({"name", OLD_NAME, 0, KERNEL_NAME}, {"groups", OLD_INT32, KERNEL_NAME, 3, 4}),
     read_kernel},
    {"preprocess", MEMBERS(WHOLE("format", 0, 0), WHOLE("result", 1, 2), WHOLE("channels", 3, 0),
                           WHOLE("type", 4, 0), WHOLE("filter", 5, 0), WHOLE("antialias", 6, 0),
                           WHOLE("bgr", 7, 0), WHOLE("channels_last", 8, 0), WHOLE("dynamic", 9, 0),
                           WHOLE("size", 10, 2), WHOLE("pitch", 12, 0), WHOLE("chroma_row", 13, 0),
                           WHOLE("yuv", 14, 0), WHOLE("crop", 15, 4), WHOLE("fit", 19, 0),
                           WHOLE("place", 20, 4), {"mean", OLD_FP64, WORDS(24), 4, WORD},
                           {"scale", OLD_FP64, WORDS(28), 4, WORD}, WHOLE("fill", 32, 4))},
};
// clang-format on

call_fields format1_fields(const char *kind, unpacker *data, arena *memory) {
  migration m = {data, memory};
  for (const struct old_layout *layout = layouts; layout < layouts + COUNT_OF(layouts); layout++) {
    if (strcmp(layout->kind, kind) != 0) continue;
    for (const old_member *each = layout->members; each && each->name; each++) read_member(&m, each);
    if (layout->read_rest) layout->read_rest(&m);
  }
  return (call_fields){m.fields.items, m.fields.count};
}
