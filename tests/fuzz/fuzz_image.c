// The command's readers of images: its own of BMP, and what it does around the other formats' libraries.
#include "command.h"
#include "formats/image.h"

#include <stdlib.h>
#include <string.h>

static void read_image(void *context) {
  const file_bytes *file = context;
  static const int channels[] = {1, 3, 4};
  if (!is_image(file)) return;
  image picture = image_read(file, channels[file->size % COUNT_OF(channels)]);
  HOLDS(picture.width > 0 && picture.height > 0);
  memset(picture.pixels, 0, image_bytes(&picture));
  free(picture.pixels);
}

void fuzz_one(const uint8_t *data, size_t size) {
  file_bytes file = {"input", memcpy(allocate(size + 1, 1), data, size), size};
  fuzz_attempt(read_image, &file);
  free(file.data);
}
