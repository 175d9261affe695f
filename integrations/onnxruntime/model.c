// Writes the ModelProto that Tenon reads.
#include "model.h"

#include "memory.h"

#include "base/common/onnx_fields.h"

#include <stdlib.h>
#include <string.h>

#define MOST_NESTING 32
#define TOO_LARGE "the model is too large for the host's memory"

// The fields of a TypeProto, and of what it holds.
enum { TYPE_TENSOR = 1, TYPE_ELEMENT = 1, TYPE_SHAPE = 2, SHAPE_DIM = 1, DIM_VALUE = 1 };

typedef struct writer {
  task *task;
  wire_writer out;
  int nesting;
} writer;

static uint8_t *grow(const wire_writer *out, size_t capacity) { return realloc(out->data, capacity); }

static void put_tensor(writer *w, int field, const char *name, const OrtValue *value) {
  tn_host_tensor tensor;
  size_t bytes = 0;
  int element = tensor_describe(w->task, value, &tensor);
  if (!ORT(w->task, GetTensorSizeInBytes, value, &bytes)) return;
  size_t start = wire_begin_message(&w->out, field);
  for (int axis = 0; axis < tensor.shape.rank; axis++)
    wire_put_integer(&w->out, TENSOR_DIMS, tensor.shape.dims[axis]);
  wire_put_integer(&w->out, TENSOR_TYPE, element);
  wire_put_string(&w->out, TENSOR_NAME, name);
  wire_put_bytes(&w->out, TENSOR_RAW_DATA, (wire_span){tensor.data, bytes});
  wire_end_message(&w->out, start);
}

operand operand_of(task *t, const OrtValueInfo *value, bool is_constant) {
  tn_port port;
  int element = value_describe(t, value, &port);
  operand made = {port.name, element, port.shape};
  if (is_constant && !ORT(t, ValueInfo_GetInitializerValue, value, &made.content)) made.content = NULL;
  return made;
}

// Open dimensions lose their names: a graph's inner values don't always keep to what those promise.
static void put_shape(writer *w, const tn_shape *shape) {
  size_t start = wire_begin_message(&w->out, TYPE_SHAPE);
  for (int axis = 0; axis < shape->rank; axis++) {
    size_t dim = wire_begin_message(&w->out, SHAPE_DIM);
    if (shape->dims[axis] >= 0) wire_put_integer(&w->out, DIM_VALUE, shape->dims[axis]);
    wire_end_message(&w->out, dim);
  }
  wire_end_message(&w->out, start);
}

static void put_port(writer *w, int field, const operand *port) {
  size_t start = wire_begin_message(&w->out, field);
  wire_put_string(&w->out, PORT_NAME, port->name);
  if (port->element) {
    size_t type = wire_begin_message(&w->out, PORT_TYPE), tensor = wire_begin_message(&w->out, TYPE_TENSOR);
    wire_put_integer(&w->out, TYPE_ELEMENT, port->element);
    if (port->shape.rank >= 0) put_shape(w, &port->shape);
    wire_end_message(&w->out, tensor);
    wire_end_message(&w->out, type);
  }
  wire_end_message(&w->out, start);
}

static void put_values(writer *w, int field, value_list values, bool with_shapes) {
  for (size_t i = 0; i < values.count; i++) {
    if (!values.items[i]) continue;
    operand port = operand_of(w->task, values.items[i], false);
    if (!with_shapes) port.shape.rank = -1;
    put_port(w, field, &port);
  }
}

// Numbers come as an array, one string as its bytes, and each of several with a 0 after it.
static void put_items(writer *w, int field, const OrtOpAttr *attribute, OrtOpAttrType type) {
  task *t = w->task;
  size_t bytes = 0;
  // Given no room, it fails and tells the size.
  OrtStatus *too_small = t->api->ReadOpAttr(attribute, type, NULL, 0, &bytes);
  if (too_small) t->api->ReleaseStatus(too_small);
  char *data = task_alloc(t, bytes + sizeof(int64_t), 1);
  if (!ORT(t, ReadOpAttr, attribute, type, data, bytes + sizeof(int64_t), &bytes)) return;
  if (type == ORT_OP_ATTR_STRING) wire_put_bytes(&w->out, field, (wire_span){(uint8_t *)data, bytes});
  for (size_t at = 0; type == ORT_OP_ATTR_STRINGS && at < bytes; at += strlen(data + at) + 1)
    wire_put_string(&w->out, field, data + at);
  for (size_t i = 0; (type == ORT_OP_ATTR_INT || type == ORT_OP_ATTR_INTS) && i < bytes / sizeof(int64_t);
       i++)
    wire_put_integer(&w->out, field, ((const int64_t *)data)[i]);
  for (size_t at = 0; (type == ORT_OP_ATTR_FLOAT || type == ORT_OP_ATTR_FLOATS) && at < bytes;
       at += sizeof(float)) {
    wire_put_tag(&w->out, field, WIRE_FIXED_32);
    wire_put_raw(&w->out, (wire_span){(uint8_t *)data + at, sizeof(float)});
  }
}

// The field of each kind of value is one above the number of its type.
static size_t begin_attribute(writer *w, const char *name, int field) {
  size_t start = wire_begin_message(&w->out, NODE_ATTRIBUTE);
  wire_put_string(&w->out, ATTRIBUTE_NAME, name);
  wire_put_integer(&w->out, ATTRIBUTE_TYPE_FIELD, field - 1);
  return start;
}

static void put_attribute(writer *w, const OrtOpAttr *attribute) {
  static const int fields[] = {
      [ORT_OP_ATTR_INT] = ATTRIBUTE_INT_FIELD,       [ORT_OP_ATTR_INTS] = ATTRIBUTE_INTS_FIELD,
      [ORT_OP_ATTR_FLOAT] = ATTRIBUTE_FLOAT_FIELD,   [ORT_OP_ATTR_FLOATS] = ATTRIBUTE_FLOATS_FIELD,
      [ORT_OP_ATTR_STRING] = ATTRIBUTE_STRING_FIELD, [ORT_OP_ATTR_STRINGS] = ATTRIBUTE_STRINGS_FIELD,
      [ORT_OP_ATTR_TENSOR] = ATTRIBUTE_TENSOR_FIELD};
  task *t = w->task;
  const char *name = "";
  OrtOpAttrType type = ORT_OP_ATTR_UNDEFINED;
  if (!ORT(t, OpAttr_GetName, attribute, &name) || !ORT(t, OpAttr_GetType, attribute, &type) ||
      type == ORT_OP_ATTR_GRAPH ||
      !task_require(t, (size_t)type < sizeof fields / sizeof *fields && fields[type],
                    "an attribute has an unknown type"))
    return;
  size_t start = begin_attribute(w, name, fields[type]);
  OrtValue *tensor = NULL;
  if (type != ORT_OP_ATTR_TENSOR)
    put_items(w, fields[type], attribute, type);
  else if (ORT(t, OpAttr_GetTensorAttributeAsOrtValue, attribute, &tensor))
    put_tensor(w, ATTRIBUTE_TENSOR_FIELD, "", tensor);
  if (tensor) t->api->ReleaseValue(tensor);
  wire_end_message(&w->out, start);
}

static void put_node(writer *w, const OrtNode *node);

static void put_subgraph(writer *w, const char *name, const OrtGraph *graph) {
  node_list nodes;
  value_list initializers, inputs, outputs;
  if (!task_require(w->task, ++w->nesting <= MOST_NESTING, "the subgraphs are nested too deeply")) return;
  ORT_LIST(w->task, nodes, graph, Graph, Nodes);
  ORT_LIST(w->task, initializers, graph, Graph, Initializers);
  ORT_LIST(w->task, inputs, graph, Graph, Inputs);
  ORT_LIST(w->task, outputs, graph, Graph, Outputs);
  size_t attribute = begin_attribute(w, name, ATTRIBUTE_GRAPH_FIELD),
         start = wire_begin_message(&w->out, ATTRIBUTE_GRAPH_FIELD);
  for (size_t i = 0; i < nodes.count; i++) put_node(w, nodes.items[i]);
  for (size_t i = 0; i < initializers.count; i++) {
    operand constant = operand_of(w->task, initializers.items[i], true);
    put_tensor(w, GRAPH_INITIALIZER, constant.name, constant.content);
  }
  put_values(w, GRAPH_INPUT, inputs, true);
  put_values(w, GRAPH_OUTPUT, outputs, true);
  wire_end_message(&w->out, start);
  wire_end_message(&w->out, attribute);
  w->nesting--;
}

static void put_attributes(writer *w, const OrtNode *node) {
  task *t = w->task;
  struct {
    const OrtOpAttr **items;
    size_t count;
  } attributes;
  ORT_LIST(t, attributes, node, Node, Attributes);
  for (size_t i = 0; i < attributes.count; i++) put_attribute(w, attributes.items[i]);
  subgraph_list subgraphs = node_subgraphs(t, node);
  for (size_t i = 0; i < subgraphs.count; i++) put_subgraph(w, subgraphs.names[i], subgraphs.items[i]);
}

static void put_node(writer *w, const OrtNode *node) {
  task *t = w->task;
  const char *name = "", *kind = "", *domain = "";
  value_list inputs, outputs = node_outputs(t, node);
  ORT_LIST(t, inputs, node, Node, Inputs);
  if (!ORT(t, Node_GetName, node, &name) || !ORT(t, Node_GetOperatorType, node, &kind) ||
      !ORT(t, Node_GetDomain, node, &domain))
    return;
  size_t start = wire_begin_message(&w->out, GRAPH_NODE);
  for (size_t i = 0; i < inputs.count; i++)
    wire_put_string(&w->out, NODE_INPUT, value_name(t, inputs.items[i]));
  for (size_t i = 0; i < outputs.count; i++)
    wire_put_string(&w->out, NODE_OUTPUT, value_name(t, outputs.items[i]));
  wire_put_string(&w->out, NODE_NAME, name);
  wire_put_string(&w->out, NODE_KIND, kind);
  wire_put_string(&w->out, NODE_DOMAIN, domain);
  put_attributes(w, node);
  wire_end_message(&w->out, start);
}

static void put_versions(writer *w, const OrtGraph *graph) {
  task *t = w->task;
  int64_t ir_version = 0;
  size_t count = 0;
  if (!ORT(t, Graph_GetOnnxIRVersion, graph, &ir_version) || !ORT(t, Graph_GetNumOperatorSets, graph, &count))
    return;
  const char **domains = task_alloc(t, count, sizeof(void *));
  int64_t *versions = task_alloc(t, count, sizeof *versions);
  if (!ORT(t, Graph_GetOperatorSets, graph, domains, versions, count)) return;
  wire_put_integer(&w->out, MODEL_IR_VERSION, ir_version);
  for (size_t i = 0; i < count; i++) {
    size_t start = wire_begin_message(&w->out, MODEL_OPSET);
    wire_put_string(&w->out, OPSET_DOMAIN, domains[i]);
    wire_put_integer(&w->out, OPSET_VERSION, versions[i]);
    wire_end_message(&w->out, start);
  }
}

outline outline_write(task *t, const OrtGraph *graph, node_list nodes, value_list outputs) {
  writer versions = {t, {grow}}, body = {t, {grow}};
  put_versions(&versions, graph);
  for (size_t i = 0; i < nodes.count; i++) put_node(&body, nodes.items[i]);
  put_values(&body, GRAPH_OUTPUT, outputs, false);
  task_require(t, !versions.out.is_full && !body.out.is_full, TOO_LARGE);
  return (outline){versions.out, body.out};
}

void outline_free(outline *gone) {
  free(gone->versions.data);
  free(gone->nodes.data);
}

tn_graph *outline_load(task *t, const outline *model, const operand *operands, size_t count) {
  if (t->status) return NULL;
  writer w = {t, {grow}};
  wire_put_raw(&w.out, wire_written(&model->versions));
  size_t start = wire_begin_message(&w.out, MODEL_GRAPH);
  wire_put_raw(&w.out, wire_written(&model->nodes));
  for (const operand *each = operands; each < operands + count; each++) {
    if (each->content)
      put_tensor(&w, GRAPH_INITIALIZER, each->name, each->content);
    else
      put_port(&w, GRAPH_INPUT, each);
  }
  wire_end_message(&w.out, start);
  tn_graph *graph = NULL;
  if (task_require(t, !w.out.is_full, TOO_LARGE))
    task_check(t, tn_graph_load_memory(w.out.data, w.out.bytes, &graph));
  free(w.out.data);
  return graph;
}
