// A graph as text, for people.
#include <inttypes.h>

#include "base/type.h"
#include "ir/node.h"

static void print_attributes(const ir_node *node, text *out) {
  if (node->op == IR_CONSTANT && shape_elements(&node->shape) == 1) {
    text_format(out, " %.9g", type_read_double(node->type, node->data, 0));
  } else if (node->op == IR_NORMALIZE) {
    text_format(out, " {%" PRIu32 " %d %g}", node->normalize.axes, node->normalize.centre,
                node->normalize.epsilon);
  } else if (node->op == IR_ATTENTION) {
    text_format(out, " {%g %u}", node->attention.scale, node->attention.rules);
  } else if (node->op != IR_MAP) {
    int64_t numbers[NODE_MAX_ATTRIBUTES];
    int count = node_attributes(node, numbers);
    for (int i = 0; i < count; i++) text_format(out, "%s%" PRId64, i ? " " : " {", numbers[i]);
    if (count) text_add(out, "}");
  }
}

// A name from a model must not break the line.
static void print_name(const char *name, text *out) {
  for (; *name; name++) text_add(out, (char[]){(unsigned char)*name < ' ' ? '?' : *name, 0});
}

static void print_node(const ir_graph *g, ir_value v, text *out) {
  const ir_node *node = ir_at(g, v);
  text_format(out, "%*s%%%" PRIu32 " = %s", 2 * g->scopes.items[node->scope].depth, "", v,
              ir_node_name(node));
  for (int i = 0; i < node->operand_count; i++) text_format(out, " %%%" PRIu32, node->operands[i]);
  print_attributes(node, out);
  text_format(out, " : %s%s%s  # ", node->is_constant ? "const " : "", tn_type_name(node->type),
              shape_describe(&node->shape).chars);
  print_name(node->op == IR_INPUT ? g->inputs.items[node->input].name : g->layers.items[node->layer].name,
             out);
  text_add(out, "\n");
}

void ir_print(const ir_graph *g, text *out) {
  const uint32_t *uses = ir_count_uses(g, out->memory);
  for (ir_value v = 1; v < g->nodes.count; v++)
    if (uses[v]) print_node(g, v, out);
  for (size_t i = 0; i < g->outputs.count; i++) {
    text_format(out, "output %%%" PRIu32 "  # ", g->outputs.items[i].value);
    print_name(g->outputs.items[i].name, out);
    text_add(out, "\n");
  }
  for (size_t i = 0; i < g->variables.count; i++)
    if (ir_is_assigned(g->variables.items[i]))
      text_format(out, "assign %%%" PRIu32 " to %%%" PRIu32 "\n", g->variables.items[i].value,
                  g->variables.items[i].source);
}
