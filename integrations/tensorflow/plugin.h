// What libtenon_tensorflow.so offers to tenon.tensorflow, which chooses and compiles the parts of a graph.
#ifndef TENON_TENSORFLOW_PLUGIN_H
#define TENON_TENSORFLOW_PLUGIN_H

#include <tenon/run.h>
#include <tenon/tensor.h>
#include <tenon/watch.h>

// One execution of a part, by TensorFlow or by a replay.
typedef struct tenon_call {
  const tn_host_tensor *inputs; // only shapes and data; a rank that is too high has its first sizes
  size_t input_count;
  // Gives an output its memory, or the same again if it has some.
  bool (*allocate)(struct tenon_call *call, size_t output, const tn_shape *shape, size_t bytes, void **data);
  int error;          // TensorFlow's code, if the call fails
  char message[1024]; // and why
} tenon_call;

// An input of which the device keeps a copy.
typedef struct tenon_weight {
  size_t input;
  tn_tensor *copy;
  const void *source; // the memory that the copy was equal to when `watch` was made
  tn_watch *watch;    // NULL if there is none
} tenon_weight;

typedef struct tenon_output {
  tn_shape shape;
  size_t bytes;
  tenon_weight *assigned; // to which the pass also assigns it; may be NULL
} tenon_output;

// A part, compiled for one set of shapes.
typedef struct tenon_pass {
  tn_device *device;
  tn_pipeline *pipeline;
  const size_t *feeds; // the call's input for each of the pipeline's
  size_t feed_count;
  tenon_weight *const *weights;
  size_t weight_count;
  const tenon_output *outputs; // after which the pipeline may have a bool, for `is_mistaken`
  size_t output_count;
  bool checks_data;

  bool is_mistaken;           // the last run met data for which TensorFlow has an error
  uint64_t sent_weight_bytes; // by the last run
} tenon_pass;

// One thread at a time runs the passes that share weights.
TN_API tn_status tenon_pass_run(tenon_pass *pass, tenon_call *call);
TN_API void tenon_weight_forget(tenon_weight *weight);

// The attributes of a TenonPart.
typedef struct tenon_kernel {
  char *description, *original;
  size_t description_bytes, original_bytes;
} tenon_kernel;

typedef struct tenon_hooks {
  // Takes a GraphDef and a TF_GrapplerItem. Gives a new TF_Buffer, or NULL to leave the graph alone.
  void *(*optimize)(const void *graph, size_t bytes, const void *item);
  void (*compute)(const tenon_kernel *kernel, tenon_call *call);
  void (*destroy)(const tenon_kernel *kernel);
} tenon_hooks;

// Registers the operation TenonPart with TensorFlow's `library`, and fills in the optimiser's `params`.
// Gives NULL, or the name of the function that is missing or has failed.
TN_API const char *tenon_register(const char *library, void *params, const tenon_hooks *hooks);
// Waits for the hooks to return, and calls them no more. Python ends a thread that calls it while it exits.
TN_API void tenon_close(void);

#endif
