#include "units/vulkan/inline/network.h"

#include "base/number.h"
#include "units/vulkan/inline/writer.h"

#include <inttypes.h>

extern const char glsl_network_head[], glsl_network_cooperative[];

#define MOST_ARGUMENT_ELEMENTS 4096

static const ir_port *port_at(const ir_graph *g, size_t index) {
  return index < g->inputs.count ? &g->inputs.items[index] : &g->outputs.items[index - g->inputs.count];
}

static const char *argument_name(const ir_graph *g, size_t index) {
  return index < g->inputs.count ? arena_format(g->memory, "x%zu", index)
                                 : arena_format(g->memory, "y%zu", index - g->inputs.count);
}

// A name from a model must not end its comment, or carry it on to the next line.
static const char *tame(arena *memory, const char *name) {
  char *copy = arena_format(memory, "%.100s", name);
  for (char *at = copy; *at; at++)
    if (*at < ' ' || *at > '~' || *at == '\\') *at = '?';
  return copy;
}

static tn_status describe_arguments(const ir_graph *g, text *comment, text *list) {
  for (size_t i = 0; i < g->inputs.count + g->outputs.count; i++) {
    const ir_port *port = port_at(g, i);
    bool is_input = i < g->inputs.count;
    int64_t count = ir_elements(g, port->value);
    tn_type type = ir_type(g, port->value);
    if (count < 1 || count > MOST_ARGUMENT_ELEMENTS)
      return fail(TN_ERROR_UNSUPPORTED,
                  "%s \"%s\" has the shape %s, but a shader's function takes from 1 to %d elements. Give the "
                  "shapes of "
                  "one pixel.",
                  is_input ? "input" : "output", port->name, shape_describe(ir_shape(g, port->value)).chars,
                  MOST_ARGUMENT_ELEMENTS);
    if (!((IR_FLOATS | 1U << TN_TYPE_BOOL) >> type & 1) || type == TN_TYPE_F64)
      return fail(TN_ERROR_UNSUPPORTED,
                  "%s \"%s\" is %s, but a shader's function takes only fp32, 16-bit floats and bools",
                  is_input ? "input" : "output", port->name, tn_type_name(type));
    text_format(comment, "//   %-4s \"%s\" %s\n", argument_name(g, i), tame(g->memory, port->name),
                shape_describe(ir_shape(g, port->value)).chars);
    text_format(list, "%s%s float %s[%" PRId64 "]", i ? ", " : "", is_input ? "in" : "out",
                argument_name(g, i), count);
  }
  return TN_OK;
}

static void take_inputs(writer *w) {
  ir_graph *g = w->g;
  for (size_t i = 0; i < g->inputs.count; i++) {
    const ir_node *node = ir_at(g, g->inputs.items[i].value);
    const char **elements = ARENA_NEW(g->memory, const char *, shape_elements(&node->shape));
    for (int64_t at = 0; at < shape_elements(&node->shape); at++)
      elements[at] = arena_format(g->memory, "x%zu[%" PRId64 "]", i, at);
    hash_table_set(&w->numbers, node->key, writer_adopt(w, &node->shape, elements));
  }
}

static const char *write_body(writer *w, const uint32_t *uses, size_t node_count, bool is_cooperative) {
  ir_graph *g = w->g;
  w->is_cooperative = is_cooperative;
  w->body = (text){.memory = g->memory};
  w->numbers = (hash_table){.memory = g->memory};
  w->elements.count = 0;
  w->multiply_adds = w->variables = 0;
  take_inputs(w);
  for (ir_value v = 1; v < node_count; v++) {
    const ir_node *node = ir_at(g, v);
    g->current_layer = node->layer;
    if (node->op >= IR_VARIABLE && node->op <= IR_RESULT)
      writer_refuse(w, "it has state, control flow or a kernel of its own");
    if (uses[v] && !node->is_constant) writer_numbers(w, v);
  }
  for (size_t i = 0; i < g->outputs.count; i++) {
    ir_value v = g->outputs.items[i].value;
    const char **elements = writer_elements(w, writer_numbers(w, v));
    for (int64_t at = 0; elements && at < ir_elements(g, v); at++)
      text_format(&w->body, "  y%zu[%" PRId64 "] = %s;\n", i, at, elements[at]);
  }
  return text_string(&w->body);
}

static const char *capitals(arena *memory, const char *name) {
  char *copy = arena_string(memory, name);
  for (char *at = copy; *at; at++)
    if (*at >= 'a' && *at <= 'z') *at += 'A' - 'a';
  return copy;
}

static const char *digits(arena *memory, uint64_t number) { return arena_format(memory, "%" PRIu64, number); }

tn_status network_write(ir_graph *g, const tn_glsl_desc *desc, tn_glsl_info *result) {
  arena *memory = g->memory;
  text comment = {.memory = memory}, list = {.memory = memory}, source = {.memory = memory};
  TRY(describe_arguments(g, &comment, &list));
  writer w = {g, desc, desc->name, capitals(memory, desc->name), .weight_places = {.memory = memory}};
  size_t node_count = g->nodes.count;
  const uint32_t *uses = ir_count_uses(g, memory);
  const char *plain = write_body(&w, uses, node_count, false);
  if (!w.weights.count) writer_store(&w, (hash128){0}, &(float){0}, sizeof(float)); // no buffer is empty
  const char *cooperative = write_body(&w, uses, node_count, true);
  TRY(g->status);
  result->weights = w.weights.items;
  result->weight_bytes = w.weights.count * sizeof(uint32_t);
  result->multiply_adds = w.multiply_adds;

  writer_fill(&w, &source, glsl_network_head,
              (const char *[]){digits(memory, result->weight_bytes), text_string(&comment)});
  scalar_write_helpers(&w, &source);
  writer_fill(&w, &source, "void $(@0) {\n@1}\n", (const char *[]){text_string(&list), plain});
  const uint32_t *shape = desc->matrix_shape;
  writer_fill(&w, &source, glsl_network_cooperative,
              (const char *[]){digits(memory, desc->subgroup_size), digits(memory, shape[0]),
                               digits(memory, shape[1]), digits(memory, shape[2]),
                               digits(memory, w.row_words | 1), text_string(&list), cooperative});
  result->source = text_string(&source);
  return TN_OK;
}
