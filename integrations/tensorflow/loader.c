// The library that `import tensorflow` loads from tensorflow-plugins/. A failure there would fail the import,
// so it needs only the C library, and leaves every decision to tenon.tensorflow.
#define _GNU_SOURCE

#include "abi.h"

#include <stdio.h>

__attribute__((visibility("default"))) void TF_InitGraph(TP_OptimizerRegistrationParams *params,
                                                         void *status);

static void never_called(void *self, const TF_Buffer *graph, const void *item, TF_Buffer *optimized,
                         void *status) {
  (void)self, (void)graph, (void)item, (void)optimized, (void)status;
}

static void connect_python(TP_OptimizerRegistrationParams *params) {
  int (*lock)(void);
  void (*unlock)(int), (*release)(void *), (*clear_error)(void);
  void *(*import)(const char *), *(*call)(void *, const char *, const char *, ...);
  if (!look_up(RTLD_DEFAULT, "PyGILState_Ensure", (void *)&lock) ||
      !look_up(RTLD_DEFAULT, "PyGILState_Release", (void *)&unlock) ||
      !look_up(RTLD_DEFAULT, "Py_DecRef", (void *)&release) ||
      !look_up(RTLD_DEFAULT, "PyErr_Clear", (void *)&clear_error) ||
      !look_up(RTLD_DEFAULT, "PyImport_ImportModule", (void *)&import) ||
      !look_up(RTLD_DEFAULT, "PyObject_CallMethod", (void *)&call))
    return;
  int state = lock();
  void *module = import("tenon.tensorflow.connection");
  if (module) release(call(module, "connect", "K", (unsigned long long)(uintptr_t)params));
  release(module);
  clear_error();
  unlock(state);
}

// A plug-in must register an optimiser, and TensorFlow ends the process if two name one type of device. So
// this one starts with a type that nothing has, whichever copy of the library is called, and however often.
void TF_InitGraph(TP_OptimizerRegistrationParams *params, void *status) {
  (void)status;
  static char unused_type[64];
  static unsigned calls;
  snprintf(unused_type, sizeof unused_type, "TENON_%p_%u", (void *)unused_type, calls++);
  params->device_type = unused_type;
  params->optimizer->optimize_func = never_called;
  connect_python(params);
}
