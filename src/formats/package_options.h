// Compile options as a package holds them: by name, so that no release depends on another's structs.
#pragma once

#include "base/text.h"

#include <tenon/pipeline.h>

// Adds it with its zero byte.
void options_add_string(text *out, const char *string);

// Both need an arena guard. The text has zero bytes in it. Callbacks, handles and `tune` are left out.
tn_status options_write(const tn_compile_desc *desc, text *out);
// The result points into `data` and `memory`.
tn_status options_read(const char *data, size_t bytes, arena *memory, tn_compile_desc *desc);
