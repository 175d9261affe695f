// The files beside a model that hold its weights.
#pragma once

#include "base/file.h"
#include "base/hash.h"

typedef struct side_file {
  const char *location; // as the model first gives it
  const char *path;     // with every link followed
  file_version version;
} side_file;

typedef struct side_files {
  arena *memory;
  const char *model_path; // NULL for a model that came from memory
  byte_span image;        // stands for every side file of a model that came from an image
  ARRAY(side_file) found;
  hash_table by_location; // and by real path: a place in `found`, plus one
  hash_table parts;       // what has been read, by its file and range
  // A model may have a file for each tensor, so only one is open at a time.
  readable_file open;
  size_t open_place;
} side_files;

// Reads a range once, however many tensors name it. `location` is as the model gives it, and the message
// leaves it out. Needs an arena guard.
tn_status side_files_read(side_files *files, const char *location, uint64_t offset, uint64_t bytes,
                          const uint8_t **data);
// Fails if one has changed since it was first opened.
tn_status side_files_check_versions(const side_files *files);
// Ends the reading. What was read stays.
void side_files_close(side_files *files);
