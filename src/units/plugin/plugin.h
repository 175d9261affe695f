// Plug-ins: loading one, and how it sees a graph's nodes.
#pragma once

#include "units/unit.h"

#include <tenon/placement.h>
#include <tenon/unit.h>

typedef struct loaded_plugin {
  const tn_unit_interface *calls;
  void *unit;
  bool is_open;
  mutex *lock; // held during each call
  tn_unit_info abilities;
  tn_plugin_info info;
  hash128 key; // of what its speed depends on
} loaded_plugin;

// Takes all zeros. Close it even after a failure.
tn_status plugin_open(loaded_plugin *plugin, const char *path, const char *options);
void plugin_close(loaded_plugin *plugin);
// Fails with TN_ERROR_DEVICE: "plug-in "name" could not <action>: <error>".
tn_status plugin_fail(const loaded_plugin *plugin, const char *action, tn_unit_text *error);

// These need an arena guard.

// All but the operands, the index and the data. False if no primitive stands for the node.
bool plugin_describe_node(const unit_view *view, ir_value v, tn_unit_node *node);
obstacle plugin_obstacle(const unit_view *view, ir_value v, bool is_computed, arena *memory);
