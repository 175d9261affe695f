// Apart from the harness of the flags, since the command and the library's insides have names in common.
#pragma once

#include <tenon/pipeline.h>

// Expands the shapes and dimensions for a model of x [n, 3, h, w], ids [n, seq] and any [?].
void check_profiles(const tn_compile_desc *desc);
