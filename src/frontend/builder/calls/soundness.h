// What a draft makes sure of as it is recorded, and replaying takes on trust, checked for a graph from a
// file.
#pragma once

#include "frontend/builder/calls/excerpt.h"

// False if the calls could not have been recorded. What depends on shapes is left to the lowerings. Needs an
// arena guard.
bool excerpt_is_sound(const excerpt *e, arena *scratch);

#define NOT_BOOLS "its data has a bool that is neither 0 nor 1"
// False if the type is bool and a byte is neither 0 nor 1.
bool elements_are_sound(int64_t type, const void *data, size_t bytes);
