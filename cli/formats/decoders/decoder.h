// What the readers of the image formats share. Each quits, naming the file, if it can't give every pixel.
#pragma once

#include "formats/image.h"

#define EXIF_MAGIC "Exif\0"

enum { RGBA = 4 };

typedef struct decoded_image {
  image stored;           // in RGBA, with colours that are not multiplied by alpha
  int orientation;        // as in EXIF; 0 if the file gives none
  bool has_more;          // frames or pages
  bool has_other_fourth;  // a channel that is not alpha
  colour_profile profile; // from decoding_profile
} decoded_image;

// Transparent black, if the limits allow it. The pixels are guarded, until the decoder's `unguard`.
image decoding_start(const file_bytes *file, int64_t width, int64_t height, tn_type type);
_Noreturn void decoding_failed(const file_bytes *file, const char *format, const char *cause);
// A copy that lasts until the next.
colour_profile decoding_profile(const void *data, size_t size);
// The data may start with EXIF_MAGIC.
int exif_orientation(const uint8_t *exif, size_t size);

decoded_image decode_bmp(const file_bytes *file);
decoded_image decode_exr(const file_bytes *file);
decoded_image decode_gif(const file_bytes *file);
decoded_image decode_jpeg(const file_bytes *file);
decoded_image decode_png(const file_bytes *file);
decoded_image decode_tiff(const file_bytes *file);
decoded_image decode_webp(const file_bytes *file);
