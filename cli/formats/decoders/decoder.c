#include "formats/decoders/decoder.h"
#include "support/attempt.h"
#include "support/bounds.h"

#include <stdlib.h>
#include <string.h>

// A pixel's RGBA, and beside it the upright copy or a progressive JPEG's coefficients.
enum { DECODING_SAMPLES = 12 };

image decoding_start(const file_bytes *file, int64_t width, int64_t height, tn_type type) {
  image_check_size(file->path, width, height);
  require_within("host_bytes", (uint64_t)(width * height) * DECODING_SAMPLES * tn_type_size(type),
                 text_of("%s, to be decoded", file->path));
  image blank = image_create(width, height, RGBA, type);
  guard(free, blank.pixels);
  return blank;
}

void decoding_failed(const file_bytes *file, const char *format, const char *cause) {
  quit(EXIT_BAD_INPUT, "%s: this %s file is damaged: %s", file->path, format, cause);
}

colour_profile decoding_profile(const void *data, size_t size) {
  static uint8_t *latest;
  uint8_t *copy = memcpy(allocate(size, 1), data, size);
  free(latest);
  latest = copy;
  return (colour_profile){copy, size};
}

// A number in EXIF data, which is laid out as a TIFF file; 0 past the end.
static size_t exif_number(const uint8_t *exif, size_t size, size_t at, size_t bytes) {
  size_t number = 0;
  if (at > size || bytes > size - at) return 0;
  for (size_t i = 0; i < bytes; i++) number = number << 8 | exif[at + (exif[0] == 'M' ? i : bytes - 1 - i)];
  return number;
}

int exif_orientation(const uint8_t *exif, size_t size) {
  enum { ORIENTATION_TAG = 0x112, ENTRY_BYTES = 12, VALUE_AT = 8 };
  if (size >= sizeof EXIF_MAGIC && memcmp(exif, EXIF_MAGIC, sizeof EXIF_MAGIC) == 0) {
    exif += sizeof EXIF_MAGIC;
    size -= sizeof EXIF_MAGIC;
  }
  size_t directory = exif_number(exif, size, 4, 4), entries = exif_number(exif, size, directory, 2);
  for (size_t i = 0; i < entries; i++) {
    size_t entry = directory + 2 + i * ENTRY_BYTES, value = exif_number(exif, size, entry + VALUE_AT, 2);
    if (exif_number(exif, size, entry, 2) == ORIENTATION_TAG && value >= 1 && value <= 8) return (int)value;
  }
  return 0;
}
