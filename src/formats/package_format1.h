// Format 1 held a call's data as the bytes of that release's C structs.
#pragma once

#include "formats/package_encoding.h"

// Reads all of a call's data, as today's fields, which point into it and into `memory`. Needs an arena guard.
call_fields format1_fields(const char *kind, unpacker *data, arena *memory);
