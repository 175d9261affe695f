// The graph optimiser and the kernel that TensorFlow calls. Both hand their work to the hooks.
#define _GNU_SOURCE

#include "plugin.h"

#include "abi.h"

#include <pthread.h>
#include <stdlib.h>

#define DECLARE(result, name, parameters) result(*name) parameters; // NOLINT(bugprone-macro-parentheses)
static struct {
  TF_FUNCTIONS(DECLARE)
} tf;

static struct {
  int (*holds_lock)(void);
  void *(*this_thread)(void);
  int (*call_later)(int (*function)(void *), void *argument);
} python;

static tenon_hooks hooks;
static pthread_rwlock_t hooks_lock = PTHREAD_RWLOCK_INITIALIZER;
static bool is_closed;

static bool enter_hooks(void) {
  pthread_rwlock_rdlock(&hooks_lock);
  if (!is_closed) return true;
  pthread_rwlock_unlock(&hooks_lock);
  return false;
}

static void leave_hooks(void) { pthread_rwlock_unlock(&hooks_lock); }

void tenon_close(void) {
  pthread_rwlock_wrlock(&hooks_lock);
  is_closed = true;
  pthread_rwlock_unlock(&hooks_lock);
}

typedef struct optimization {
  const TF_Buffer *graph;
  const void *item;
  TF_Buffer *result;
} optimization;

static void *run_optimization(void *context) {
  optimization *job = context;
  if (!enter_hooks()) return NULL;
  job->result = hooks.optimize(job->graph->data, job->graph->length, job->item);
  leave_hooks();
  return NULL;
}

// On the main thread, Python would run signal handlers inside the hook, and what they raise would be lost.
static void optimize(void *self, const TF_Buffer *graph, const void *item, TF_Buffer *optimized,
                     void *status) {
  (void)self;
  optimization job = {graph, item, NULL};
  pthread_t thread;
  // Python's lock may never come free for another thread: TensorFlow Lite's converter holds it and waits for
  // those.
  if (python.this_thread() && !python.holds_lock() && !pthread_create(&thread, NULL, run_optimization, &job))
    pthread_join(thread, NULL);
  if (!job.result) {
    tf.SetStatus(status, TF_ABORTED, "Tenon leaves the graph alone");
    return;
  }
  *optimized = *job.result;
  *job.result = (TF_Buffer){0};
  tf.DeleteBuffer(job.result);
}

static char *text_attribute(void *construction, const char *name, size_t *bytes, void *status) {
  int32_t count, size;
  tf.OpKernelConstruction_GetAttrSize(construction, name, &count, &size, status);
  if (tf.GetCode(status)) return NULL;
  *bytes = (size_t)size;
  char *text = malloc(*bytes + 1);
  if (text) tf.OpKernelConstruction_GetAttrString(construction, name, text, *bytes, status);
  return text;
}

static void *create_kernel(void *construction) {
  void *status = tf.NewStatus();
  tenon_kernel *kernel = calloc(1, sizeof *kernel);
  if (kernel) {
    kernel->description = text_attribute(construction, "description", &kernel->description_bytes, status);
    kernel->original = text_attribute(construction, "original", &kernel->original_bytes, status);
  }
  if (!kernel || !kernel->description || !kernel->original) {
    tf.SetStatus(status, TF_RESOURCE_EXHAUSTED, "Tenon could not read its part of the graph");
    tf.OpKernelConstruction_Failure(construction, status);
  }
  tf.DeleteStatus(status);
  return kernel;
}

static int free_kernel(void *self) {
  tenon_kernel *kernel = self;
  if (enter_hooks()) {
    hooks.destroy(kernel);
    leave_hooks();
  }
  free(kernel->description);
  free(kernel->original);
  free(kernel);
  return 0;
}

// TensorFlow may hold a lock for which the holder of Python's is waiting, so Python does this later.
static void destroy_kernel(void *kernel) {
  if (!kernel || !enter_hooks()) return;
  bool is_left = !python.call_later(free_kernel, kernel);
  leave_hooks();
  if (!is_left) free_kernel(kernel);
}

typedef struct kernel_call {
  tenon_call base;
  void *context, *status;
  void **tensors; // the inputs, and then the outputs
} kernel_call;

static bool allocate_output(tenon_call *base, size_t index, const tn_shape *shape, size_t bytes,
                            void **data) {
  kernel_call *call = (kernel_call *)base;
  void **tensor = &call->tensors[base->input_count + index];
  if (!*tensor)
    *tensor =
        tf.AllocateOutput(call->context, (int)index, tf.ExpectedOutputDataType(call->context, (int)index),
                          shape->dims, shape->rank, bytes, call->status);
  if (!*tensor || tf.TensorByteSize(*tensor) != bytes) return false;
  *data = tf.TensorData(*tensor);
  return true;
}

static void compute_with(tenon_kernel *kernel, kernel_call *call, tn_host_tensor *inputs) {
  for (size_t i = 0; i < call->base.input_count; i++) {
    tf.GetInput(call->context, (int)i, &call->tensors[i], call->status);
    if (tf.GetCode(call->status)) return;
    inputs[i].data = tf.TensorData(call->tensors[i]);
    inputs[i].shape.rank = tf.NumDims(call->tensors[i]);
    for (int axis = 0; axis < inputs[i].shape.rank && axis < TN_MAX_RANK; axis++)
      inputs[i].shape.dims[axis] = tf.Dim(call->tensors[i], axis);
  }
  if (!enter_hooks()) {
    tf.SetStatus(call->status, TF_CANCELLED, "Python is exiting");
    return;
  }
  hooks.compute(kernel, &call->base);
  leave_hooks();
  tf.SetStatus(call->status, call->base.error, call->base.message);
}

static void compute(void *kernel, void *context) {
  size_t input_count = (size_t)tf.NumInputs(context), count = input_count + (size_t)tf.NumOutputs(context);
  tn_host_tensor *inputs = calloc(input_count + 1, sizeof *inputs);
  kernel_call call = {
      {inputs, input_count, allocate_output}, context, tf.NewStatus(), calloc(count + 1, sizeof(void *))};
  if (inputs && call.tensors)
    compute_with(kernel, &call, inputs);
  else
    tf.SetStatus(call.status, TF_RESOURCE_EXHAUSTED, "the host has no memory left");
  if (tf.GetCode(call.status)) tf.OpKernelContext_Failure(context, call.status);
  for (size_t i = 0; call.tensors && i < count; i++) tf.DeleteTensor(call.tensors[i]);
  tf.DeleteStatus(call.status);
  free(call.tensors);
  free(inputs);
}

// The operation is stateful so that TensorFlow neither folds it nor merges two.
static const char *register_operation(void *status) {
  void *op = tf.NewOpDefinitionBuilder("TenonPart");
  tf.OpDefinitionBuilderAddInput(op, "inputs: input_types");
  tf.OpDefinitionBuilderAddOutput(op, "outputs: output_types");
  tf.OpDefinitionBuilderAddAttr(op, "input_types: list(type) >= 0");
  tf.OpDefinitionBuilderAddAttr(op, "output_types: list(type)");
  tf.OpDefinitionBuilderAddAttr(op, "description: string");
  tf.OpDefinitionBuilderAddAttr(op, "original: string");
  tf.OpDefinitionBuilderSetIsStateful(op, true);
  tf.RegisterOpDefinition(op, status);
  if (tf.GetCode(status)) return "TF_RegisterOpDefinition";
  void *kernel = tf.NewKernelBuilder("TenonPart", "CPU", create_kernel, compute, destroy_kernel);
  tf.RegisterKernelBuilder("TenonPart", kernel, status);
  return tf.GetCode(status) ? "TF_RegisterKernelBuilder" : NULL;
}

const char *tenon_register(const char *library, void *params, const tenon_hooks *given) {
  void *tensorflow = dlopen(library, RTLD_NOW | RTLD_NOLOAD);
  if (!tensorflow) return "dlopen";
#define LOOK_UP(result, name, parameters) \
  if (!look_up(tensorflow, "TF_" #name, (void *)&tf.name)) return "TF_" #name;
  TF_FUNCTIONS(LOOK_UP)
  if (!look_up(RTLD_DEFAULT, "PyGILState_Check", (void *)&python.holds_lock) ||
      !look_up(RTLD_DEFAULT, "PyGILState_GetThisThreadState", (void *)&python.this_thread) ||
      !look_up(RTLD_DEFAULT, "Py_AddPendingCall", (void *)&python.call_later))
    return "a function of Python's";

  hooks = *given;
  void *status = tf.NewStatus();
  const char *failure = register_operation(status);
  tf.DeleteStatus(status);
  if (failure) return failure;
  TP_OptimizerRegistrationParams *registration = params;
  registration->device_type = "CPU";
  registration->optimizer->optimize_func = optimize;
  return NULL;
}
