// A node's attributes.
#include "frontend/onnx/binding.h"

#include <string.h>

static const char *const type_names[] = {
    [ATTRIBUTE_FLOAT] = "a float",
    [ATTRIBUTE_INT] = "an integer",
    [ATTRIBUTE_STRING] = "a string",
    [ATTRIBUTE_TENSOR] = "a tensor",
    [ATTRIBUTE_FLOATS] = "a list of floats",
    [ATTRIBUTE_INTS] = "a list of integers",
    [ATTRIBUTE_STRINGS] = "a list of strings",
};

const program_attribute *onnx_find_attribute(const onnx_node *node, const char *name) {
  const program_step *step = node->binding->step;
  for (size_t i = 0; i < step->attribute_count; i++) {
    if (strcmp(step->attributes[i].name, name) == 0) return &step->attributes[i];
  }
  return NULL;
}

// NULL if it is absent, or the node has failed.
static const source_attribute *typed(onnx_node *node, const char *name, attribute_type type) {
  const program_attribute *found = onnx_find_attribute(node, name);
  if (!found) return NULL;
  bool fits = found->value->type == (int)type;
  return onnx_require(node, fits, "the attribute \"%s\" must be %s", name, type_names[type]) ? found->value
                                                                                             : NULL;
}

bool onnx_has(const onnx_node *node, const char *name) { return onnx_find_attribute(node, name) != NULL; }

bool onnx_require_attribute(onnx_node *node, const char *name) {
  return onnx_require(node, onnx_has(node, name), "the attribute \"%s\" is missing", name);
}

int64_t onnx_int(onnx_node *node, const char *name, int64_t fallback) {
  const source_attribute *found = typed(node, name, ATTRIBUTE_INT);
  return found ? found->ints[0] : fallback;
}

bool onnx_flag(onnx_node *node, const char *name, bool fallback) {
  return onnx_int(node, name, fallback) != 0;
}

double onnx_float(onnx_node *node, const char *name, double fallback) {
  const source_attribute *found = typed(node, name, ATTRIBUTE_FLOAT);
  return found ? found->floats[0] : fallback;
}

const char *onnx_string(onnx_node *node, const char *name, const char *fallback) {
  const source_attribute *found = typed(node, name, ATTRIBUTE_STRING);
  return found ? found->strings[0] : fallback;
}

onnx_int_list onnx_ints(onnx_node *node, const char *name) {
  const source_attribute *found = typed(node, name, ATTRIBUTE_INTS);
  return found ? (onnx_int_list){found->ints, found->count} : (onnx_int_list){0};
}

onnx_float_list onnx_floats(onnx_node *node, const char *name) {
  const source_attribute *found = typed(node, name, ATTRIBUTE_FLOATS);
  return found ? (onnx_float_list){found->floats, found->count} : (onnx_float_list){0};
}

onnx_string_list onnx_strings(onnx_node *node, const char *name) {
  const source_attribute *found = typed(node, name, ATTRIBUTE_STRINGS);
  return found ? (onnx_string_list){found->strings, found->count} : (onnx_string_list){0};
}

ir_value onnx_tensor_attribute(onnx_node *node, const char *name, onnx_element *element) {
  const source_attribute *found = typed(node, name, ATTRIBUTE_TENSOR);
  if (element) *element = found ? found->tensor->element : ONNX_UNDEFINED;
  return found ? onnx_lower_tensor(node->graph, found->tensor).value : IR_NONE;
}

int onnx_choice(onnx_node *node, const char *name, const char *choices) {
  const char *choice = onnx_string(node, name, NULL);
  int index = choice ? onnx_word_index(choices, choice) : 0;
  if (index >= 0) return index;
  onnx_unsupported(node, "%s=\"%s\" is not supported. It can be one of: %s", name, choice, choices);
  return 0;
}

tn_type onnx_type(onnx_node *node, const char *name, tn_type fallback) {
  const source_attribute *found = typed(node, name, ATTRIBUTE_INT);
  if (!found) return fallback;
  const onnx_element_info *element = onnx_element_describe(found->ints[0]);
  if (element->type && !element->widened) return element->type;
  onnx_unsupported(node, "\"%s\" asks for the type %s, which is not supported", name, element->name);
  return fallback;
}

int onnx_axis(onnx_node *node, const char *name, int64_t fallback, int rank) {
  return ir_resolve_axis(node->graph, onnx_int(node, name, fallback), rank);
}
