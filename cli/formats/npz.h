// Reads NumPy's .npz files: zip archives of .npy files, stored or deflated.
#pragma once

#include "base/common/signature.h"
#include "support/array.h"
#include "support/files.h"

typedef struct npz_member {
  const char *name; // without ".npy"
  uint64_t place;   // among all of the archive's files
} npz_member;

// Its memory is kept.
typedef struct npz_index {
  npz_member *members;
  size_t count;
} npz_index;

// Quits if the archive is damaged, or holds no arrays.
npz_index npz_list(const file_bytes *file);
// NULL if there is none.
const npz_member *npz_find(npz_index index, const char *name);
array npz_read(const file_bytes *file, const npz_member *member);
