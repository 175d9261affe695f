// Tells from its first bytes what a file is, for a message that says so.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define NPY_MAGIC "\x93NUMPY"
#define ZIP_MAGIC "PK\3\4"

// Those that the command reads.
typedef enum image_format {
  IMAGE_NONE,
  IMAGE_PNG,
  IMAGE_JPEG,
  IMAGE_WEBP,
  IMAGE_GIF,
  IMAGE_BMP,
  IMAGE_TIFF,
  IMAGE_EXR
} image_format;

typedef struct file_kind {
  const char *what; // as in "a GIF image"
  // What to do if it was given as a model, or as an input's data. NULL where it serves, or where such a file
  // could start so by chance.
  const char *as_model, *as_data;
  bool is_stand_in; // a failed download leaves it in place of any file, and `as_data` always holds
  image_format image;
} file_kind;

// All zeros if the kind is unknown.
file_kind file_kind_of(const uint8_t *data, size_t bytes);
