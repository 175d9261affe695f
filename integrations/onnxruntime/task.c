#include "task.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct task_block {
  struct task_block *next;
  max_align_t data[];
} task_block;

static atomic_long runtime_version;

const OrtApi *task_find_api(const OrtApiBase *runtime) {
  char *rest;
  long major = strtol(runtime->GetVersionString(), &rest, 10);
  runtime_version = 1000 * (major - 1) + (*rest ? strtol(rest + 1, NULL, 10) : 0);
  return runtime->GetApi(runtime_is_at_least(24) ? 24 : API_VERSION);
}

bool runtime_is_at_least(int minor_version) { return runtime_version >= minor_version; }

// Version 1.23 can't tell a scalar from a tensor of unknown rank.
static bool is_known_scalar(const task *t, const OrtTensorTypeAndShapeInfo *info) {
#if ORT_API_VERSION >= 24
  return runtime_is_at_least(24) && info && t->api->TensorTypeAndShape_HasShape(info);
#else
  (void)t, (void)info;
  return false;
#endif
}

void task_fail(task *t, OrtErrorCode code, const char *message) {
  char whole[4096];
  snprintf(whole, sizeof whole, "Tenon: %s", message);
  if (!t->status) t->status = t->api->CreateStatus(code, whole);
}

// On ORT_EP_FAIL, Python would run the model again on the CPU.
bool task_check(task *t, tn_status status) {
  if (status != TN_OK)
    task_fail(t, status == TN_ERROR_ARGUMENT ? ORT_INVALID_ARGUMENT : ORT_FAIL, tn_last_error());
  return !t->status;
}

void *task_alloc(task *t, size_t count, size_t size) {
  if (t->status) return NULL;
  task_block *block = count < SIZE_MAX / 2 / size ? calloc(1, sizeof *block + count * size) : NULL;
  if (!block) {
    task_fail(t, ORT_FAIL, "the host has no memory left");
    return NULL;
  }
  block->next = t->blocks;
  t->blocks = block;
  return block->data;
}

OrtStatus *task_end(task *t) {
  while (t->blocks) {
    task_block *block = t->blocks;
    t->blocks = block->next;
    free(block);
  }
  return t->status;
}

value_list node_reads(task *t, const OrtNode *node) {
  value_list inputs, captured;
  ORT_LIST(t, inputs, node, Node, Inputs);
  ORT_LIST(t, captured, node, Node, ImplicitInputs);
  if (!captured.count) return inputs;
  value_list all = {task_alloc(t, inputs.count + captured.count, sizeof(void *))};
  for (size_t i = 0; all.items && i < inputs.count + captured.count; i++)
    all.items[all.count++] = i < inputs.count ? inputs.items[i] : captured.items[i - inputs.count];
  return all;
}

value_list node_outputs(task *t, const OrtNode *node) {
  value_list outputs;
  ORT_LIST(t, outputs, node, Node, Outputs);
  return outputs;
}

subgraph_list node_subgraphs(task *t, const OrtNode *node) {
  size_t count = 0;
  if (!ORT(t, Node_GetNumSubgraphs, node, &count) || !count) return (subgraph_list){0};
  subgraph_list list = {task_alloc(t, count, sizeof(void *)), task_alloc(t, count, sizeof(void *))};
  list.count = ORT(t, Node_GetSubgraphs, node, list.items, count, list.names) ? count : 0;
  return list;
}

const char *value_name(task *t, const OrtValueInfo *value) {
  const char *name = "";
  return value && ORT(t, GetValueInfoName, value, &name) ? name : "";
}

static int read_layout(task *t, const OrtTensorTypeAndShapeInfo *info, tn_type *type, tn_shape *shape) {
  // By ONNX's numbers.
  static const tn_type types[] = {TN_TYPE_NONE, TN_TYPE_F32, TN_TYPE_U8,  TN_TYPE_I8,   TN_TYPE_U16,
                                  TN_TYPE_I16,  TN_TYPE_I32, TN_TYPE_I64, TN_TYPE_NONE, TN_TYPE_BOOL,
                                  TN_TYPE_F16,  TN_TYPE_F64, TN_TYPE_U32, TN_TYPE_U64,  TN_TYPE_NONE,
                                  TN_TYPE_NONE, TN_TYPE_BF16};
  ONNXTensorElementDataType element = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  size_t rank = 0;
  if (!ORT(t, GetTensorElementType, info, &element) || !ORT(t, GetDimensionsCount, info, &rank) ||
      rank > TN_MAX_RANK || !ORT(t, GetDimensions, info, shape->dims, rank))
    return 0;
  shape->rank = (int32_t)rank;
  *type = (size_t)element < sizeof types / sizeof *types ? types[element] : TN_TYPE_NONE;
  return (int)element;
}

int value_describe(task *t, const OrtValueInfo *value, tn_port *port) {
  *port = (tn_port){value_name(t, value)};
  const OrtTypeInfo *type = NULL;
  const OrtTensorTypeAndShapeInfo *info = NULL;
  int element = 0;
  if (ORT(t, GetValueInfoTypeInfo, value, &type) && type && ORT(t, CastTypeInfoToTensorInfo, type, &info) &&
      info)
    element = read_layout(t, info, &port->type, &port->shape);
  if (port->shape.rank == 0 && !is_known_scalar(t, info)) port->shape.rank = -1;
  return element;
}

size_t tensor_bytes(const tn_host_tensor *tensor) {
  size_t bytes = tn_type_size(tensor->type);
  for (int axis = 0; axis < tensor->shape.rank; axis++) bytes *= (size_t)tensor->shape.dims[axis];
  return bytes;
}

int tensor_locate(task *t, const OrtValue *value, tn_host_tensor *tensor) {
  *tensor = (tn_host_tensor){0};
  OrtTensorTypeAndShapeInfo *info = NULL;
  if (!task_require(t, value != NULL, "a tensor is missing") || !ORT(t, GetTensorTypeAndShape, value, &info))
    return 0;
  int element = read_layout(t, info, &tensor->type, &tensor->shape);
  t->api->ReleaseTensorTypeAndShapeInfo(info);
  bool has_bytes = element && element != ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING;
  return task_require(t, has_bytes, "a tensor holds strings, or has too many axes") &&
                 ORT(t, GetTensorData, value, &tensor->data)
             ? element
             : 0;
}
