#include "frontend/onnx/source.h"

#include "base/common/onnx_fields.h"
#include "base/limit.h"

#include <schema.pb-c.h>
#include <string.h>

static tn_status parse_graph(tensor_reader *reader, wire_span message, int depth, source_graph *graph);

static const char *or_empty(const char *string) { return string ? string : ""; }

static const char *domain_of(const char *domain) {
  return domain && strcmp(domain, "ai.onnx") != 0 ? domain : "";
}

static const char *kind_of(arena *memory, const char *domain, const char *name) {
  return *domain ? arena_format(memory, "%s.%s", domain, or_empty(name)) : or_empty(name);
}

static source_names names_of(char **items, size_t count) {
  return (source_names){(const char *const *)items, count};
}

int64_t source_opset(const hash_table *opsets, const char *domain) {
  return (int64_t)hash_table_get(opsets, hash_name(domain));
}

const char *source_node_label(const source_node *node) {
  if (*node->name) return node->name;
  return node->outputs.count && *node->outputs.items[0] ? node->outputs.items[0] : node->kind;
}

static hash_table index_opsets(arena *memory, Tenon__Opset *const *imports, size_t count) {
  hash_table opsets = {.memory = memory};
  for (size_t i = 0; i < count; i++) {
    if (imports[i]->version <= 0) continue;
    hash128 key = hash_name(domain_of(imports[i]->domain));
    hash_table_set(&opsets, key, (uintptr_t)imports[i]->version);
  }
  return opsets;
}

static tn_status parse_tensor(tensor_reader *reader, wire_span message, bool sparse, onnx_tensor *tensor) {
  tn_status status = (sparse ? tensor_read_sparse : tensor_read)(reader, message, tensor);
  arena_free(reader->scratch);
  return status;
}

static void take_floats(arena *memory, const float *floats, size_t count, source_attribute *attribute) {
  double *wide = ARENA_NEW(memory, double, count);
  for (size_t i = 0; i < count; i++) wide[i] = floats[i];
  attribute->floats = wide;
  attribute->count = count;
}

static tn_status parse_attribute_value(tensor_reader *reader, wire_span message, Tenon__Attribute *proto,
                                       int depth, source_attribute *attribute) {
  switch (proto->type) {
  case ATTRIBUTE_FLOAT: take_floats(reader->memory, &proto->f, 1, attribute); break;
  case ATTRIBUTE_FLOATS: take_floats(reader->memory, proto->floats, proto->n_floats, attribute); break;
  case ATTRIBUTE_INT: attribute->ints = &proto->i; break;
  case ATTRIBUTE_INTS:
    attribute->ints = proto->ints;
    attribute->count = proto->n_ints;
    break;
  case ATTRIBUTE_STRING:
    if (!proto->s) proto->s = arena_string(reader->memory, "");
    attribute->strings = names_of(&proto->s, 1).items;
    break;
  case ATTRIBUTE_STRINGS:
    attribute->strings = names_of(proto->strings, proto->n_strings).items;
    attribute->count = proto->n_strings;
    break;
  case ATTRIBUTE_TENSOR:
  case ATTRIBUTE_SPARSE_TENSOR: {
    bool sparse = proto->type == ATTRIBUTE_SPARSE_TENSOR;
    onnx_tensor *tensor = ARENA_NEW(reader->memory, onnx_tensor, 1);
    attribute->type = ATTRIBUTE_TENSOR;
    attribute->tensor = tensor;
    wire_span field = wire_last(message, sparse ? ATTRIBUTE_SPARSE_FIELD : ATTRIBUTE_TENSOR_FIELD);
    return parse_tensor(reader, field, sparse, tensor);
  }
  case ATTRIBUTE_GRAPH: {
    source_graph *graph = ARENA_NEW(reader->memory, source_graph, 1);
    attribute->graph = graph;
    return parse_graph(reader, wire_last(message, ATTRIBUTE_GRAPH_FIELD), depth + 1, graph);
  }
  default: break;
  }
  return TN_OK;
}

static tn_status check_unrepeated(const source_attribute *attributes, size_t count, arena *scratch) {
  hash_table seen = {.memory = scratch};
  const char *repeated = NULL;
  for (size_t i = 0; count > 1 && i < count && !repeated; i++)
    if (!hash_table_add(&seen, hash_name(attributes[i].name), 1)) repeated = attributes[i].name;
  arena_free(scratch);
  return repeated ? fail(TN_ERROR_MODEL, "the attribute \"%s\" is given twice", repeated) : TN_OK;
}

static tn_status parse_attributes(tensor_reader *reader, wire_span message, uint32_t number, int depth,
                                  const source_attribute **attributes, size_t *count) {
  *count = wire_count(message, number);
  TRY(wire_spend_fields(*count));
  source_attribute *attribute = ARENA_NEW(reader->memory, source_attribute, *count);
  *attributes = attribute;
  for (wire_span field; wire_next(&message, number, &field); attribute++) {
    void *decoded;
    TRY(wire_decode(field, &tenon__attribute__descriptor, reader->memory, &decoded));
    Tenon__Attribute *proto = decoded;
    *attribute = (source_attribute){.name = or_empty(proto->name), .type = proto->type, .count = 1};
    if (*or_empty(proto->ref_attr_name)) {
      attribute->reference = proto->ref_attr_name;
    } else {
      TRY(parse_attribute_value(reader, field, proto, depth, attribute));
    }
  }
  return check_unrepeated(*attributes, *count, reader->scratch);
}

static tn_status parse_node(tensor_reader *reader, wire_span message, int depth, source_node *node) {
  void *decoded;
  TRY(wire_decode(message, &tenon__node__descriptor, reader->memory, &decoded));
  const Tenon__Node *proto = decoded;
  *node = (source_node){.name = or_empty(proto->name),
                        .domain = domain_of(proto->domain),
                        .kind = kind_of(reader->memory, domain_of(proto->domain), proto->op_type),
                        .overload = or_empty(proto->overload),
                        .inputs = names_of(proto->input, proto->n_input),
                        .outputs = names_of(proto->output, proto->n_output)};
  if (!*or_empty(proto->op_type))
    return fail(TN_ERROR_MODEL, "node \"%s\" has no operator", source_node_label(node));
  tn_status status =
      parse_attributes(reader, message, NODE_ATTRIBUTE, depth, &node->attributes, &node->attribute_count);
  // Naming every enclosing node would crowd the cause out of the message.
  return depth > 1 ? status : fail_context(status, "node \"%s\" (%s)", source_node_label(node), node->kind);
}

static tn_status parse_nodes(tensor_reader *reader, wire_span message, uint32_t number, int depth,
                             const source_node **nodes, size_t *count) {
  *count = wire_count(message, number);
  TRY(limit_spend(LIMIT_NODES, *count, "the model has"));
  source_node *node = ARENA_NEW(reader->memory, source_node, *count);
  *nodes = node;
  for (wire_span field; wire_next(&message, number, &field); node++)
    TRY(parse_node(reader, field, depth, node));
  return TN_OK;
}

static const char *describe_non_tensor(const Tenon__Type *type) {
  if (type->has_sequence_type) return "a sequence of sequences";
  if (type->has_optional_type) return "an optional inside a sequence or an optional";
  if (type->has_map_type) return "a map";
  if (type->has_sparse_tensor_type) return "a sparse tensor";
  return type->has_opaque_type ? "an opaque value" : NULL;
}

static tn_status take_tensor_type(arena *memory, const Tenon__TensorType *type, onnx_port *port) {
  const onnx_element_info *element = onnx_element_describe(type->elem_type);
  if (element->type && !element->widened) {
    port->type = element->type;
  } else if (type->elem_type != ONNX_UNDEFINED) {
    port->unsupported = arena_format(memory, "a tensor of the type %s", element->name);
  }
  if (!type->shape) return TN_OK;
  TRY(limit_check(LIMIT_RANK, type->shape->n_dim, "it has"));
  port->shape.rank = (int32_t)type->shape->n_dim;
  for (size_t i = 0; i < type->shape->n_dim; i++) {
    const Tenon__Dimension *dim = type->shape->dim[i];
    bool fixed = dim->has_dim_value && dim->dim_value >= 0;
    port->shape.dims[i] = fixed ? dim->dim_value : -1;
    if (!fixed && *or_empty(dim->dim_param)) port->dim_names[i] = dim->dim_param;
  }
  return TN_OK;
}

// Moves `type` to what a list or an optional holds.
static tn_status unwrap_type(arena *memory, ProtobufCBinaryData wrapper, const Tenon__Type **type) {
  wire_span message = {wrapper.data, wrapper.len};
  TRY(wire_check(message));
  void *decoded;
  TRY(wire_decode(wire_last(message, WRAPPED_TYPE), &tenon__type__descriptor, memory, &decoded));
  *type = decoded;
  return TN_OK;
}

static tn_status take_type(arena *memory, const Tenon__Type *type, onnx_port *port) {
  if (type->has_optional_type) {
    port->kind = TN_PORT_OPTIONAL;
    TRY(unwrap_type(memory, type->optional_type, &type));
  }
  if (type->has_sequence_type) {
    port->kind = port->kind ? TN_PORT_OPTIONAL_SEQUENCE : TN_PORT_SEQUENCE;
    TRY(unwrap_type(memory, type->sequence_type, &type));
  }
  port->unsupported = describe_non_tensor(type);
  return type->tensor_type ? take_tensor_type(memory, type->tensor_type, port) : TN_OK;
}

static tn_status parse_ports(arena *memory, wire_span message, uint32_t number, const onnx_port **ports,
                             size_t *count) {
  *count = wire_count(message, number);
  TRY(wire_spend_fields(*count));
  onnx_port *port = ARENA_NEW(memory, onnx_port, *count);
  *ports = port;
  for (wire_span field; wire_next(&message, number, &field); port++) {
    void *decoded;
    TRY(wire_decode(field, &tenon__value_info__descriptor, memory, &decoded));
    const Tenon__ValueInfo *proto = decoded;
    *port = (onnx_port){.name = or_empty(proto->name), .shape.rank = -1};
    if (!*port->name) return fail(TN_ERROR_MODEL, "an input or an output of the graph has no name");
    if (proto->type)
      TRY(fail_context(take_type(memory, proto->type, port), "%s \"%s\"",
                       number == GRAPH_INPUT ? "input" : "output", port->name));
  }
  return TN_OK;
}

static tn_status parse_initializers(tensor_reader *reader, wire_span message, source_graph *graph) {
  graph->initializer_count =
      wire_count(message, GRAPH_INITIALIZER) + wire_count(message, GRAPH_SPARSE_INITIALIZER);
  TRY(wire_spend_fields(graph->initializer_count));
  onnx_tensor *tensor = ARENA_NEW(reader->memory, onnx_tensor, graph->initializer_count);
  graph->initializers = tensor;
  wire_span field, dense = message, sparse = message;
  while (wire_next(&dense, GRAPH_INITIALIZER, &field)) TRY(parse_tensor(reader, field, false, tensor++));
  while (wire_next(&sparse, GRAPH_SPARSE_INITIALIZER, &field))
    TRY(parse_tensor(reader, field, true, tensor++));
  return TN_OK;
}

static tn_status parse_graph(tensor_reader *reader, wire_span message, int depth, source_graph *graph) {
  TRY(limit_check(LIMIT_SUBGRAPH_DEPTH, (uint64_t)depth, "the model's graphs nest at least"));
  TRY(wire_check(message));
  TRY(parse_ports(reader->memory, message, GRAPH_INPUT, &graph->inputs, &graph->input_count));
  TRY(parse_ports(reader->memory, message, GRAPH_OUTPUT, &graph->outputs, &graph->output_count));
  TRY(parse_initializers(reader, message, graph));
  return parse_nodes(reader, message, GRAPH_NODE, depth, &graph->nodes, &graph->node_count);
}

static tn_status parse_function(tensor_reader *reader, wire_span message, source_function *function) {
  void *decoded;
  TRY(wire_decode(message, &tenon__function__descriptor, reader->memory, &decoded));
  const Tenon__Function *proto = decoded;
  *function =
      (source_function){.kind = kind_of(reader->memory, domain_of(proto->domain), proto->name),
                        .overload = or_empty(proto->overload),
                        .inputs = names_of(proto->input, proto->n_input),
                        .outputs = names_of(proto->output, proto->n_output),
                        .opsets = index_opsets(reader->memory, proto->opset_import, proto->n_opset_import)};
  TRY(parse_attributes(reader, message, FUNCTION_DEFAULT, 0, &function->defaults, &function->default_count));
  return parse_nodes(reader, message, FUNCTION_NODE, 0, &function->nodes, &function->node_count);
}

tn_status source_parse(tensor_reader *reader, wire_span file, source_model *model) {
  TRY(wire_check(file));
  wire_span graph = wire_last(file, MODEL_GRAPH);
  if (!graph.data) return fail(TN_ERROR_MODEL, "the file has no graph: it is cut off, or not an ONNX model");
  void *decoded;
  TRY(wire_decode(file, &tenon__model__descriptor, reader->memory, &decoded));
  const Tenon__Model *proto = decoded;
  if (!proto->n_opset_import)
    return fail(TN_ERROR_MODEL, "the file names no opset: it is cut off, or too old");
  const char *version = or_empty(proto->producer_version);
  model->producer =
      arena_format(reader->memory, "%s%s%s", or_empty(proto->producer_name), *version ? " " : "", version);
  model->ir_version = proto->ir_version;
  model->opsets = index_opsets(reader->memory, proto->opset_import, proto->n_opset_import);
  TRY(parse_graph(reader, graph, 0, &model->graph));
  // Other declared shapes bind nothing, and exporters leave any number in them.
  for (const onnx_port *port = model->graph.inputs; port < model->graph.inputs + model->graph.input_count;
       port++)
    TRY(fail_context(tensor_check_elements(&port->shape), "input \"%s\"", port->name));

  model->function_count = wire_count(file, MODEL_FUNCTION);
  TRY(wire_spend_fields(model->function_count));
  source_function *function = ARENA_NEW(reader->memory, source_function, model->function_count);
  model->functions = function;
  for (wire_span field; wire_next(&file, MODEL_FUNCTION, &field);)
    TRY(parse_function(reader, field, function++));
  return TN_OK;
}
