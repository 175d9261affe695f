// The handle behind tn_plugin.
#pragma once

#include "runtime/objects/object.h"
#include "units/plugin/plugin.h"

struct tn_plugin {
  object base;
  loaded_plugin loaded;
};
