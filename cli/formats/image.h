// Decodes PNG, JPEG, WebP, GIF, BMP, TIFF and EXR files.
#pragma once

#include "support/files.h"

#define IMAGE_MAX_SIDE INT32_MAX

// Rows from the top, with the channels of a pixel together.
typedef struct image {
  int64_t width, height;
  int channels;
  tn_type type; // uint8, uint16 or fp32, as the file's depth needs
  void *pixels; // the caller frees them
} image;

// Quits, naming `path`, past the limit on pixels or IMAGE_MAX_SIDE.
void image_check_size(const char *path, int64_t width, int64_t height);
image image_create(int64_t width, int64_t height, int channels, tn_type type);
size_t image_bytes(const image *picture);
void *image_pixel(const image *picture, int64_t x, int64_t y);

// The level of white: 255, 65535 or 1.
double image_white(tn_type type);
double level_get(tn_type type, const void *pixel, int channel);
// In an integer type it is rounded, and no more than white.
void level_set(tn_type type, void *pixel, int channel, double level);

bool is_image(const file_bytes *file);
// Upright, by its EXIF orientation, in 1 (grey), 3 (RGB) or 4 (RGBA) channels. Without the fourth, what is
// transparent lies on white.
image image_read(const file_bytes *file, int channels);

typedef struct colour_profile {
  uint8_t *data; // as the ICC lays it out; NULL if there is none
  size_t size;
} colour_profile;

// What a picture has besides the channels that a model takes, for the picture that the model makes of it.
typedef struct image_extras {
  bool wants_alpha; // the caller sets this: what is transparent then keeps its own colour
  tn_type type;     // of the file's levels; TN_TYPE_NONE until one is read
  image alpha;      // has no pixels if all are opaque, or if the model takes it
  colour_profile profile;
} image_extras;

// As image_read. `extras` may be NULL.
image image_read_with(const file_bytes *file, int channels, image_extras *extras);
void image_extras_free(image_extras *extras);
