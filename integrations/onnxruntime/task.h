// One call from ONNX Runtime. It keeps its first failure and its temporary memory, so that the code between
// needs few checks: after a failure, ORT does nothing and the lists below are empty.
#pragma once

#include <onnxruntime_c_api.h>
#include <tenon/run.h>

// The oldest that has all that the plug-in uses: 1.23.
#define API_VERSION 23

// NULL if the runtime is too old. It comes before every task.
const OrtApi *task_find_api(const OrtApiBase *runtime);
bool runtime_is_at_least(int minor_version);

typedef struct task {
  const OrtApi *api;
  OrtStatus *status;
  struct task_block *blocks;
} task;

static inline bool task_take(task *t, OrtStatus *status) {
  t->status = status;
  return !status;
}

// Calls a function of OrtApi. True if nothing has failed.
#define ORT(t, function, ...) (!(t)->status && task_take((t), (t)->api->function(__VA_ARGS__)))

// Does nothing after a failure.
void task_fail(task *t, OrtErrorCode code, const char *message);
// These two return true if nothing has failed.
static inline bool task_require(task *t, bool holds, const char *message) {
  if (!holds) task_fail(t, ORT_FAIL, message);
  return holds && !t->status;
}
bool task_check(task *t, tn_status status);
// Zeroed. NULL after a failure.
void *task_alloc(task *t, size_t count, size_t size);
// Frees the memory, and gives the failure to the caller.
OrtStatus *task_end(task *t);

typedef struct value_list {
  const OrtValueInfo **items; // NULL for one that is left out
  size_t count;
} value_list;

typedef struct node_list {
  const OrtNode **items;
  size_t count;
} node_list;

// Fills in a list through a pair of functions, such as Node_GetNumInputs and Node_GetInputs.
#define ORT_LIST(t, list, owner, kind, noun)                                                        \
  do {                                                                                              \
    size_t listed = 0;                                                                              \
    (list).items =                                                                                  \
        ORT(t, kind##_GetNum##noun, owner, &listed) ? task_alloc(t, listed, sizeof(void *)) : NULL; \
    (list).count = listed && ORT(t, kind##_Get##noun, owner, (list).items, listed) ? listed : 0;    \
  } while (0)

// What a node reads, with what its subgraphs take from outside.
value_list node_reads(task *t, const OrtNode *node);
value_list node_outputs(task *t, const OrtNode *node);

typedef struct subgraph_list {
  const OrtGraph **items;
  const char **names; // of their attributes
  size_t count;
} subgraph_list;

subgraph_list node_subgraphs(task *t, const OrtNode *node);

// "" for one that is left out.
const char *value_name(task *t, const OrtValueInfo *value);
// Its type is TN_TYPE_NONE unless it is a tensor that a binding can hold, and its rank is -1 if that is
// unknown. Returns ONNX's number for the element type, or 0 if it is no tensor.
int value_describe(task *t, const OrtValueInfo *value, tn_port *port);
// The same for a tensor's elements, which stay ONNX Runtime's. They may be on a device: see memory.h.
int tensor_locate(task *t, const OrtValue *value, tn_host_tensor *tensor);
size_t tensor_bytes(const tn_host_tensor *tensor);
