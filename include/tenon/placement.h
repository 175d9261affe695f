// Which unit computes each layer. These are the types of tn_compile_desc's fields for it.
#ifndef TENON_PLACEMENT_H
#define TENON_PLACEMENT_H

#include <tenon/types.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum tn_placement {
  // Times the plans that the cost model can't tell apart. Shapes that are compiled just in time are
  // estimated.
  TN_PLACEMENT_AUTO = 0,
  TN_PLACEMENT_MEASURE,  // times every allowed unit, for every shape
  TN_PLACEMENT_ESTIMATE, // times nothing: the cost model decides
} tn_placement;

// Where the inputs and outputs will live. Placement counts the copies that follow from it.
typedef enum tn_data_home {
  // tn_run takes the plan that is fastest from host memory. Where a GPU can run every layer, the pipeline
  // also holds that plan, for tensors and command buffers.
  TN_DATA_ANYWHERE = 0,
  TN_DATA_HOST,   // only the plan that is fastest from host memory is made
  TN_DATA_DEVICE, // the plan stays on the Vulkan device if that can run every layer, even a software one
} tn_data_home;

typedef struct tn_pin {
  // A layer's name; else a pattern of names, in which * is any text and ? is one character. After "op:" it is
  // matched with the layers' operators.
  const char *layers;
  tn_unit unit;
} tn_pin;

// What keeps a layer off a unit.
typedef struct tn_obstacle {
  const char *layer, *layer_kind;
  tn_unit unit;
  const char *cause; // "fp32: this unit takes fp16 and int8"
  const char *fix;   // the change that would let it run there
} tn_obstacle;

// The obstacle lives only during the call. It must not call Tenon.
typedef void (*tn_obstacle_fn)(void *user, const tn_obstacle *obstacle);

// What the cpu unit runs its products on, such as "oneDNN 3.13.4". NULL if it has only its portable kernels.
TN_API const char *tn_cpu_library(void);

// A shared library that provides the npu unit. <tenon/unit.h> says how to write one.
typedef struct tn_plugin tn_plugin;

typedef struct tn_plugin_desc {
  size_t struct_size;
  const char *path;    // as the system's loader takes it. The library stays loaded until the process ends.
  const char *options; // in the plug-in's own form; NULL means none
} tn_plugin_desc;

typedef struct tn_plugin_info {
  const char *name;
  const char *device; // what it drives
  uint32_t types;     // bit `1 << type` for each type that it takes
} tn_plugin_info;

TN_API tn_status tn_plugin_load(const tn_plugin_desc *desc, tn_plugin **plugin);
TN_API void tn_plugin_retain(tn_plugin *plugin);
TN_API void tn_plugin_release(tn_plugin *plugin);
TN_API const tn_plugin_info *tn_plugin_get_info(const tn_plugin *plugin);

#ifdef __cplusplus
}
#endif

#endif
