// Decodes PNG and JPEG files.
#pragma once

#include "support/files.h"

#define IMAGE_MAX_SIDE INT32_MAX

// Rows from the top, a byte a channel, the channels of a pixel together.
typedef struct image {
  int64_t width, height;
  int channels;
  uint8_t *pixels; // the caller frees them
} image;

// Quits, naming `path`, past the limit on pixels or IMAGE_MAX_SIDE.
void image_check_size(const char *path, int64_t width, int64_t height);

bool is_image(const file_bytes *file);
// Upright, by its EXIF orientation, in 1 (grey), 3 (RGB) or 4 (RGBA) channels.
image image_read(const file_bytes *file, int channels);
