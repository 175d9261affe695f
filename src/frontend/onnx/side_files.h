// The files beside a model that hold its weights.
#pragma once

#include "base/file.h"
#include "base/hash.h"

typedef struct side_files {
  arena *memory;
  const char *model_path; // NULL for a model that came from memory
  mapped_file image;      // stands for every side file of a model that came from an image
  ARRAY(mapped_file) mapped;
  hash_table by_location; // and by real path: a place in `mapped`, plus one
} side_files;

// Maps the file once, until side_files_close. `location` is as the model gives it, and the message leaves it
// out. Needs an arena guard.
tn_status side_files_open(side_files *files, const char *location, mapped_file *file);
void side_files_close(side_files *files);
