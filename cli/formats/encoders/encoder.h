// Writes PNG, JPEG, WebP, TIFF and EXR files.
#pragma once

#include "formats/image.h"

#define IMAGE_ENDINGS "png, jpg, webp, tiff or exr"

// A write that fails is left for the stream's closing to report.
typedef struct image_target {
  const char *path;
  FILE *stream;
  const image *picture; // grey or RGB, each with or without alpha, as its format allows
  colour_profile profile;
} image_target;

typedef struct image_encoder {
  const char *ending, *name;
  int fewest_bits, most_bits; // 8, 16, or 32 for floats
  bool has_alpha, has_grey;
  int64_t longest_side;
  void (*write)(const image_target *target);
} image_encoder;

// What follows the last dot of a file's name; empty if there is none.
const char *ending_of(const char *path);
// NULL if no format that is written has this ending, in any case.
const image_encoder *encoder_of(const char *ending);
// The file appears whole or not at all.
void image_write(const image_encoder *encoder, const char *path, const image *picture,
                 colour_profile profile);

_Noreturn void encoding_failed(const char *path, const char *cause);

void encode_exr(const image_target *target);
void encode_jpeg(const image_target *target);
void encode_png(const image_target *target);
void encode_tiff(const image_target *target);
void encode_webp(const image_target *target);
