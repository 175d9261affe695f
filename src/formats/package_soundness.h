// What a draft makes sure of as it is recorded, and replaying takes on trust, checked for a graph from a
// file.
#pragma once

#include "frontend/builder/calls/excerpt.h"

// False if the calls could not have been recorded. What depends on shapes is left to the lowerings. Needs an
// arena guard.
bool excerpt_is_sound(const excerpt *e, arena *scratch);

// Refuses a field that this release does not know, by name.
tn_status call_check_field_names(const call *c);
