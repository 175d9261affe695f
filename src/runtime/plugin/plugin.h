// Plug-ins: loading one, asking what it takes, and the programs that it compiles.
#pragma once

#include "base/thread.h"
#include "compiler/compile.h"
#include "compiler/planning/obstacle.h"
#include "runtime/objects/object.h"

#include <tenon/placement.h>
#include <tenon/unit.h>

struct tn_plugin {
  object base;
  const tn_unit_interface *calls;
  void *unit;
  bool is_open;
  mutex *lock; // held during each call
  tn_unit_info abilities;
  tn_plugin_info info;
  hash128 key; // of what its speed depends on
};

// Fails with TN_ERROR_DEVICE: "plug-in "name" could not <action>: <error>".
tn_status plugin_fail(const tn_plugin *plugin, const char *action, tn_unit_text *error);

// What follows needs an arena guard, but for running and destroying.

typedef struct plugin_view {
  tn_plugin *plugin;
  const ir_graph *graph;
  const compile_options *options;
} plugin_view;

// The type in which the plug-in would see a value of this layer.
tn_type plugin_type(const plugin_view *view, tn_type type, uint32_t layer);
// All but the operands, the index and the data. False if no primitive stands for the node.
bool plugin_describe_node(const plugin_view *view, ir_value v, tn_unit_node *node);
obstacle plugin_tensor_obstacle(const plugin_view *view, ir_value v, uint32_t layer, arena *memory);
obstacle plugin_obstacle(const plugin_view *view, ir_value v, arena *memory);

typedef struct plugin_binding {
  tn_type type, given_as;
  size_t elements;
  uint64_t offset; // in the heap, of its converted elements
} plugin_binding;

typedef struct plugin_program {
  tn_plugin *plugin;
  void *handle;
  bool is_compiled;
  plugin_binding *bindings;
  size_t input_count, output_count;
  uint64_t heap_bytes, weight_bytes;
} plugin_program;

// Sets `*program`, which is in the graph's arena, even if it then fails.
tn_status plugin_program_create(const plugin_view *view, plugin_program **program);
tn_status plugin_program_run(const plugin_program *program, const void *const *inputs, void *const *outputs,
                             void *heap);
void plugin_program_destroy(plugin_program *program); // takes NULL
