// Writes the statements that compute a value's elements.
#include "base/number.h"
#include "base/type.h"
#include "units/vulkan/inline/writer.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#define MOST_ELEMENTS (1 << 16)
#define TYPES (1U << TN_TYPE_F32 | 1U << TN_TYPE_F16 | 1U << TN_TYPE_BF16 | 1U << TN_TYPE_BOOL)

ir_value writer_refuse(writer *w, const char *why) {
  const ir_graph *g = w->g;
  ir_layer layer =
      g->current_layer < g->layers.count ? g->layers.items[g->current_layer] : (ir_layer){"", "input"};
  return ir_fail(w->g, TN_ERROR_UNSUPPORTED, "layer \"%s\" (%s) can't be part of a shader's function: %s",
                 layer.name, layer.kind, why);
}

const char *writer_variable(writer *w) { return arena_format(w->g->memory, "v%" PRId64, w->variables++); }

const char *writer_lane(writer *w, const char *vector, int64_t lane) {
  return arena_format(w->g->memory, "%s.%c", vector, "xyzw"[lane]);
}

ir_value writer_adopt(writer *w, const tn_shape *shape, const char *const *elements) {
  int64_t count = shape_elements(shape);
  int32_t *numbers = ARENA_NEW(w->g->memory, int32_t, count);
  for (int64_t i = 0; i < count; i++) {
    numbers[i] = (int32_t)w->elements.count;
    ARRAY_PUSH(w->g->memory, w->elements, elements[i]);
  }
  return ir_constant(w->g, TN_TYPE_I32, shape, numbers);
}

const char **writer_elements(writer *w, ir_value numbers) {
  const int32_t *data = ir_constant_data(w->g, numbers);
  if (!data) return NULL;
  const char **elements = ARENA_NEW(w->g->memory, const char *, ir_elements(w->g, numbers));
  for (int64_t i = 0; i < ir_elements(w->g, numbers); i++) elements[i] = w->elements.items[data[i]];
  return elements;
}

int64_t writer_store(writer *w, hash128 key, const void *data, size_t bytes) {
  int64_t known = (int64_t)hash_table_get(&w->weight_places, key);
  if (known) return known - 1;
  int64_t word = (int64_t)(w->weights.count * sizeof(uint32_t) / WORD_BYTES);
  hash_table_set(&w->weight_places, key, word + 1);
  for (size_t at = 0; at < bytes || at % WORD_BYTES; at += sizeof(uint32_t)) {
    uint32_t part = 0;
    if (at < bytes) memcpy(&part, (const char *)data + at, sizeof part);
    ARRAY_PUSH(w->g->memory, w->weights, part);
  }
  return word;
}

const float *writer_floats(writer *w, ir_value constant) {
  return ir_constant_data(w->g, ir_cast(w->g, constant, TN_TYPE_F32));
}

// Whatever the locale, and exactly.
static const char *literal(writer *w, float number) {
  if (number == truncf(number) && number >= 0 && number < 1e6F)
    return arena_format(w->g->memory, "%d.0", (int)number);
  uint32_t bits;
  memcpy(&bits, &number, sizeof bits);
  return arena_format(w->g->memory, "uintBitsToFloat(0x%08" PRIx32 "u)", bits);
}

static ir_value write_constant(writer *w, ir_value v) {
  ir_graph *g = w->g;
  const float *data = writer_floats(w, v);
  int64_t count = ir_elements(g, v);
  if (!data) return IR_NONE;
  const char **elements = ARENA_NEW(g->memory, const char *, count);
  if (count == 1) {
    elements[0] = literal(w, *data);
    return writer_adopt(w, ir_shape(g, v), elements);
  }
  int64_t word = writer_store(w, ir_at(g, v)->key, data, count * sizeof *data);
  for (int64_t i = 0; i < count; i++)
    elements[i] =
        writer_lane(w, arena_format(g->memory, "%s_weights[%" PRId64 "]", w->name, word + i / 4), i % 4);
  return writer_adopt(w, ir_shape(g, v), elements);
}

static const char *declare(writer *w, const char *expression, int64_t place, int64_t count) {
  const char *name = writer_variable(w);
  text_format(&w->body, "%s%s = %s%s", place % 2 ? " " : "  float ", name, expression,
              place % 2 || place + 1 == count ? ";\n" : ",");
  return name;
}

static ir_value write_map(writer *w, const ir_node *node) {
  const char **operands[IR_MAX_OPERANDS] = {0};
  for (int i = 0; i < node->operand_count; i++)
    operands[i] = writer_elements(w, ir_broadcast(w->g, writer_numbers(w, node->operands[i]), &node->shape));
  if (w->g->status != TN_OK) return IR_NONE;
  int64_t count = shape_elements(&node->shape);
  const char **results = ARENA_NEW(w->g->memory, const char *, count);
  for (int64_t at = 0; at < count; at++) {
    const char *own[IR_MAX_OPERANDS] = {0};
    for (int i = 0; i < node->operand_count; i++) own[i] = operands[i][at];
    const char *expression = scalar_form(w, node, own);
    if (!expression)
      return writer_refuse(w, arena_format(w->g->memory, "there is no form for %s", ir_node_name(node)));
    results[at] = declare(w, expression, at, count);
  }
  return writer_adopt(w, &node->shape, results);
}

static ir_value write_reduce(writer *w, const ir_node *node) {
  static const ir_scalar scalars[] = {[IR_COMBINE_SUM] = IR_ADD,
                                      [IR_COMBINE_PRODUCT] = IR_MUL,
                                      [IR_COMBINE_MIN] = IR_MIN,
                                      [IR_COMBINE_MAX] = IR_MAX};
  int order[TN_MAX_RANK], placed = 0;
  for (ir_axes reduced = 0; reduced < 2; reduced++)
    for (int axis = 0; axis < node->shape.rank; axis++)
      if ((node->reduce.axes >> axis & 1) == reduced) order[placed++] = axis;
  const char **terms = writer_elements(w, ir_transpose(w->g, writer_numbers(w, node->operands[0]), order));
  if (!terms) return IR_NONE;
  int64_t count = shape_elements(&node->shape), length = ir_elements(w->g, node->operands[0]) / count;
  const char **results = ARENA_NEW(w->g->memory, const char *, count);
  ir_node step = {.op = IR_MAP, .type = node->type, .scalar = scalars[node->reduce.combine]};
  for (int64_t at = 0; at < count; at++, terms += length) {
    results[at] = terms[0];
    for (int64_t i = 1; i < length; i++)
      results[at] =
          declare(w, scalar_form(w, &step, (const char *[]){results[at], terms[i]}), i - 1, length - 1);
  }
  return writer_adopt(w, &node->shape, results);
}

static ir_value write_view(writer *w, ir_value v) {
  const ir_node *node = ir_at(w->g, v);
  ir_value operands[IR_MAX_OPERANDS] = {0};
  for (int i = 0; i < node->operand_count; i++)
    operands[i] = node->op == IR_GATHER && i == 1 ? node->operands[i] : writer_numbers(w, node->operands[i]);
  return ir_rebuild(w->g, v, operands);
}

static ir_value write_value(writer *w, ir_value v) {
  ir_graph *g = w->g;
  const ir_node *node = ir_at(g, v);
  if (!(TYPES >> node->type & 1))
    return writer_refuse(w, arena_format(g->memory,
                                         "it computes with %s, and only fp32, 16-bit floats and bools can be",
                                         tn_type_name(node->type)));
  if (ir_elements(g, v) > MOST_ELEMENTS - (int64_t)w->elements.count)
    return writer_refuse(w, arena_format(g->memory,
                                         "with its shape %s, the network has too many values for one "
                                         "invocation. Give the shapes of one pixel",
                                         shape_describe(&node->shape).chars));
  if (node->is_constant && node->op != IR_BROADCAST) return write_constant(w, v);
  ir_value expanded = expand_node(w, v);
  if (expanded != v) return writer_numbers(w, expanded);
  if (node->op == IR_MAP) return write_map(w, node);
  if (node->op == IR_MATMUL) return dense_write(w, v);
  if (node->op == IR_REDUCE) return write_reduce(w, node);
  if (node->op == IR_GATHER && !ir_at(g, node->operands[1])->is_constant)
    return writer_refuse(
        w, "its indices depend on an input. Read the table in your own shader, and pass the values");
  if (node->op >= IR_RESHAPE && node->op <= IR_GATHER) return write_view(w, v);
  return writer_refuse(w, arena_format(g->memory, "there is no form for %s", ir_node_name(node)));
}

// The caller goes through the graph in order, so this recurses only within one expanded node.
ir_value writer_numbers(writer *w, ir_value v) {
  if (w->g->status != TN_OK) return IR_NONE;
  hash128 key = ir_at(w->g, v)->key;
  ir_value numbers = (ir_value)hash_table_get(&w->numbers, key);
  if (!numbers) numbers = write_value(w, v);
  if (numbers) hash_table_set(&w->numbers, key, numbers);
  return numbers;
}
