// NumPy's .npy files, versions 1 to 3.
#pragma once

#include "base/common/signature.h"
#include "support/array.h"
#include "support/files.h"

// Takes either byte order and either axis order.
array npy_read(const file_bytes *file);
// The type must not be bf16, which NumPy lacks.
void npy_write(FILE *stream, const array *values);
