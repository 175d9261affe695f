// How long a program's dispatches take, roughly and from above.
#pragma once

#include "units/vulkan/program.h"

// Fills in each dispatch's `seconds`. Needs an arena guard.
void estimate_dispatches(vulkan_program *program, arena *scratch);
