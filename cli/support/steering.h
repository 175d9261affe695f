// The flags that steer placement.
#pragma once

#include "support/options.h"

// NULL without --plugin. The caller releases it.
tn_plugin *steering_load_plugin(const options *given);
// Sets the fields of placement that the flags give.
void steering_complete(const options *given, tn_plugin *plugin, tn_compile_desc *desc);
// What to create the device with: the npu unit is not a device's.
tn_units steering_device_units(const options *given);
