// Writes the ModelProto that Tenon reads. The numbers of fields are those of onnx.proto.
#include "model.h"

#include <stdlib.h>
#include <string.h>

// A message's length is filled in afterwards, in this many bytes.
#define LENGTH_BYTES 5
#define MOST_NESTING 32

enum { WIRE_VARINT = 0, WIRE_WITH_LENGTH = 2, WIRE_FIXED_32 = 5 };
enum { MODEL_IR_VERSION = 1, MODEL_GRAPH = 7, MODEL_OPSET = 8, OPSET_DOMAIN = 1, OPSET_VERSION = 2 };
enum { GRAPH_NODE = 1, GRAPH_INITIALIZER = 5, GRAPH_INPUT = 11, GRAPH_OUTPUT = 12 };
enum { NODE_INPUT = 1, NODE_OUTPUT, NODE_NAME, NODE_OPERATOR, NODE_ATTRIBUTE, NODE_DOMAIN = 7 };
enum { TENSOR_DIM = 1, TENSOR_TYPE, TENSOR_NAME = 8, TENSOR_RAW_DATA };
enum {
  VALUE_NAME = 1,
  VALUE_TYPE,
  TYPE_TENSOR = 1,
  TYPE_ELEMENT = 1,
  TYPE_SHAPE,
  SHAPE_DIM = 1,
  DIM_VALUE = 1
};
// The field of each kind of value is one above the number of its type.
enum {
  ATTRIBUTE_NAME = 1,
  ATTRIBUTE_FLOAT,
  ATTRIBUTE_INT,
  ATTRIBUTE_STRING,
  ATTRIBUTE_TENSOR,
  ATTRIBUTE_GRAPH,
  ATTRIBUTE_FLOATS,
  ATTRIBUTE_INTS,
  ATTRIBUTE_STRINGS,
  ATTRIBUTE_TYPE = 20
};

typedef struct writer {
  task *task;
  uint8_t *data;
  size_t bytes, capacity;
  int nesting;
} writer;

static void put_raw(writer *w, const void *data, size_t bytes) {
  if (w->task->status || !bytes) return;
  if (bytes > w->capacity - w->bytes) {
    size_t capacity = w->bytes + w->bytes / 2 + bytes + 4096;
    uint8_t *grown = realloc(w->data, capacity);
    task_require(w->task, grown != NULL, "the host has no memory left for the model");
    if (!grown) return;
    w->data = grown;
    w->capacity = capacity;
  }
  memcpy(w->data + w->bytes, data, bytes);
  w->bytes += bytes;
}

static void put_varint(writer *w, uint64_t number) {
  for (; number >= 0x80; number >>= 7) put_raw(w, &(uint8_t){number | 0x80}, 1);
  put_raw(w, &(uint8_t){number}, 1);
}

static void put_integer(writer *w, int field, int64_t number) {
  put_varint(w, field << 3 | WIRE_VARINT);
  put_varint(w, number);
}

static void put_bytes(writer *w, int field, const void *data, size_t bytes) {
  put_varint(w, field << 3 | WIRE_WITH_LENGTH);
  put_varint(w, bytes);
  put_raw(w, data, bytes);
}

static void put_string(writer *w, int field, const char *string) {
  put_bytes(w, field, string, strlen(string));
}

static size_t begin_message(writer *w, int field) {
  put_varint(w, field << 3 | WIRE_WITH_LENGTH);
  put_raw(w, (uint8_t[LENGTH_BYTES]){0}, LENGTH_BYTES);
  return w->bytes;
}

static void end_message(writer *w, size_t start) {
  uint64_t length = w->bytes - start;
  if (!task_require(w->task, length >> 7 * LENGTH_BYTES == 0, "the model is too large") || !w->data) return;
  for (size_t i = 0; i < LENGTH_BYTES; i++)
    w->data[start - LENGTH_BYTES + i] = (length >> 7 * i & 0x7F) | (i + 1 < LENGTH_BYTES ? 0x80 : 0);
}

static void put_tensor(writer *w, int field, const char *name, const OrtValue *value) {
  tn_host_tensor tensor;
  size_t bytes = 0;
  int element = tensor_describe(w->task, value, &tensor);
  if (!ORT(w->task, GetTensorSizeInBytes, value, &bytes)) return;
  size_t start = begin_message(w, field);
  for (int axis = 0; axis < tensor.shape.rank; axis++) put_integer(w, TENSOR_DIM, tensor.shape.dims[axis]);
  put_integer(w, TENSOR_TYPE, element);
  put_string(w, TENSOR_NAME, name);
  put_bytes(w, TENSOR_RAW_DATA, tensor.data, bytes);
  end_message(w, start);
}

static void put_initializer(writer *w, const OrtValueInfo *value) {
  const OrtValue *content = NULL;
  if (ORT(w->task, ValueInfo_GetInitializerValue, value, &content))
    put_tensor(w, GRAPH_INITIALIZER, value_name(w->task, value), content);
}

// Open dimensions lose their names: a graph's inner values don't always keep to what those promise.
static void put_shape(writer *w, const tn_shape *shape) {
  size_t start = begin_message(w, TYPE_SHAPE);
  for (int axis = 0; axis < shape->rank; axis++) {
    size_t dim = begin_message(w, SHAPE_DIM);
    if (shape->dims[axis] >= 0) put_integer(w, DIM_VALUE, shape->dims[axis]);
    end_message(w, dim);
  }
  end_message(w, start);
}

static void put_values(writer *w, int field, value_list values, bool with_shapes) {
  for (size_t i = 0; i < values.count; i++) {
    if (!values.items[i]) continue;
    tn_port port;
    int element = value_describe(w->task, values.items[i], &port);
    size_t start = begin_message(w, field);
    put_string(w, VALUE_NAME, port.name);
    if (element) {
      size_t type = begin_message(w, VALUE_TYPE), tensor = begin_message(w, TYPE_TENSOR);
      put_integer(w, TYPE_ELEMENT, element);
      if (with_shapes && port.shape.rank >= 0) put_shape(w, &port.shape);
      end_message(w, tensor);
      end_message(w, type);
    }
    end_message(w, start);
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
  if (type == ORT_OP_ATTR_STRING) put_bytes(w, field, data, bytes);
  for (size_t at = 0; type == ORT_OP_ATTR_STRINGS && at < bytes; at += strlen(data + at) + 1)
    put_string(w, field, data + at);
  for (size_t i = 0; (type == ORT_OP_ATTR_INT || type == ORT_OP_ATTR_INTS) && i < bytes / sizeof(int64_t);
       i++)
    put_integer(w, field, ((const int64_t *)data)[i]);
  for (size_t at = 0; (type == ORT_OP_ATTR_FLOAT || type == ORT_OP_ATTR_FLOATS) && at < bytes;
       at += sizeof(float)) {
    put_varint(w, field << 3 | WIRE_FIXED_32);
    put_raw(w, data + at, sizeof(float));
  }
}

static size_t begin_attribute(writer *w, const char *name, int field) {
  size_t start = begin_message(w, NODE_ATTRIBUTE);
  put_string(w, ATTRIBUTE_NAME, name);
  put_integer(w, ATTRIBUTE_TYPE, field - 1);
  return start;
}

static void put_attribute(writer *w, const OrtOpAttr *attribute) {
  static const int fields[] = {
      [ORT_OP_ATTR_INT] = ATTRIBUTE_INT,       [ORT_OP_ATTR_INTS] = ATTRIBUTE_INTS,
      [ORT_OP_ATTR_FLOAT] = ATTRIBUTE_FLOAT,   [ORT_OP_ATTR_FLOATS] = ATTRIBUTE_FLOATS,
      [ORT_OP_ATTR_STRING] = ATTRIBUTE_STRING, [ORT_OP_ATTR_STRINGS] = ATTRIBUTE_STRINGS,
      [ORT_OP_ATTR_TENSOR] = ATTRIBUTE_TENSOR};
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
    put_tensor(w, ATTRIBUTE_TENSOR, "", tensor);
  if (tensor) t->api->ReleaseValue(tensor);
  end_message(w, start);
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
  size_t attribute = begin_attribute(w, name, ATTRIBUTE_GRAPH), start = begin_message(w, ATTRIBUTE_GRAPH);
  for (size_t i = 0; i < nodes.count; i++) put_node(w, nodes.items[i]);
  for (size_t i = 0; i < initializers.count; i++) put_initializer(w, initializers.items[i]);
  put_values(w, GRAPH_INPUT, inputs, true);
  put_values(w, GRAPH_OUTPUT, outputs, true);
  end_message(w, start);
  end_message(w, attribute);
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
  size_t count = 0;
  if (!ORT(t, Node_GetNumSubgraphs, node, &count) || !count) return;
  const OrtGraph **graphs = task_alloc(t, count, sizeof(void *));
  const char **names = task_alloc(t, count, sizeof(void *));
  if (!ORT(t, Node_GetSubgraphs, node, graphs, count, names)) return;
  for (size_t i = 0; i < count; i++) put_subgraph(w, names[i], graphs[i]);
}

static void put_node(writer *w, const OrtNode *node) {
  task *t = w->task;
  const char *name = "", *kind = "", *domain = "";
  value_list inputs, outputs = node_outputs(t, node);
  ORT_LIST(t, inputs, node, Node, Inputs);
  if (!ORT(t, Node_GetName, node, &name) || !ORT(t, Node_GetOperatorType, node, &kind) ||
      !ORT(t, Node_GetDomain, node, &domain))
    return;
  size_t start = begin_message(w, GRAPH_NODE);
  for (size_t i = 0; i < inputs.count; i++) put_string(w, NODE_INPUT, value_name(t, inputs.items[i]));
  for (size_t i = 0; i < outputs.count; i++) put_string(w, NODE_OUTPUT, value_name(t, outputs.items[i]));
  put_string(w, NODE_NAME, name);
  put_string(w, NODE_OPERATOR, kind);
  put_string(w, NODE_DOMAIN, domain);
  put_attributes(w, node);
  end_message(w, start);
}

typedef struct named_value {
  const char *name;
  const OrtValueInfo *constant; // NULL for an input
} named_value;

// An input comes before a constant of its name.
static int compare_values(const void *first, const void *second) {
  const named_value *a = first, *b = second;
  int order = strcmp(a->name, b->name);
  return order ? order : (a->constant != NULL) - (b->constant != NULL);
}

static void put_constants(writer *w, const excerpt *part) {
  task *t = w->task;
  size_t room = part->inputs.count, count = 0;
  value_list *reads = task_alloc(t, part->nodes.count, sizeof *reads);
  for (size_t i = 0; reads && i < part->nodes.count; i++)
    room += (reads[i] = node_reads(t, part->nodes.items[i])).count;
  named_value *values = task_alloc(t, room, sizeof *values);
  if (!reads || !values) return;
  for (size_t i = 0; i < part->inputs.count; i++)
    values[count++] = (named_value){value_name(t, part->inputs.items[i])};
  for (size_t i = 0; i < part->nodes.count; i++) {
    for (const OrtValueInfo **value = reads[i].items; value < reads[i].items + reads[i].count; value++) {
      bool is_constant = false;
      if (*value && ORT(t, ValueInfo_IsConstantInitializer, *value, &is_constant) && is_constant)
        values[count++] = (named_value){value_name(t, *value), *value};
    }
  }
  qsort(values, count, sizeof *values, compare_values);
  for (size_t i = 0; i < count; i++)
    if (values[i].constant && (i == 0 || strcmp(values[i - 1].name, values[i].name) != 0))
      put_initializer(w, values[i].constant);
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
  put_integer(w, MODEL_IR_VERSION, ir_version);
  for (size_t i = 0; i < count; i++) {
    size_t start = begin_message(w, MODEL_OPSET);
    put_string(w, OPSET_DOMAIN, domains[i]);
    put_integer(w, OPSET_VERSION, versions[i]);
    end_message(w, start);
  }
}

tn_graph *excerpt_load(task *t, const excerpt *part) {
  writer w = {t};
  put_versions(&w, part->graph);
  size_t start = begin_message(&w, MODEL_GRAPH);
  for (size_t i = 0; i < part->nodes.count; i++) put_node(&w, part->nodes.items[i]);
  put_constants(&w, part);
  put_values(&w, GRAPH_INPUT, part->inputs, true);
  put_values(&w, GRAPH_OUTPUT, part->outputs, false);
  end_message(&w, start);
  tn_graph *graph = NULL;
  if (!t->status) task_check(t, tn_graph_load_memory(w.data, w.bytes, &graph));
  free(w.data);
  return graph;
}
