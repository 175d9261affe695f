#include "formats/encoders/encoder.h"

#include <string.h>

static const image_encoder encoders[] = {
    {"png", "PNG", 8, 16, true, true, IMAGE_MAX_SIDE, encode_png},
    {"jpg", "JPEG", 8, 8, false, true, 65500, encode_jpeg},
    {"jpeg", "JPEG", 8, 8, false, true, 65500, encode_jpeg},
    {"webp", "WebP", 8, 8, true, false, 16383, encode_webp},
    {"tif", "TIFF", 8, 32, true, true, IMAGE_MAX_SIDE, encode_tiff},
    {"tiff", "TIFF", 8, 32, true, true, IMAGE_MAX_SIDE, encode_tiff},
    {"exr", "EXR", 32, 32, true, true, IMAGE_MAX_SIDE / 16, encode_exr},
};

const char *ending_of(const char *path) {
  const char *dot = strrchr(path_name(path), '.');
  return dot ? dot + 1 : "";
}

const image_encoder *encoder_of(const char *ending) {
  for (size_t i = 0; i < COUNT_OF(encoders); i++)
    if (strcasecmp(ending, encoders[i].ending) == 0) return &encoders[i];
  return NULL;
}

void encoding_failed(const char *path, const char *cause) {
  quit(EXIT_SYSTEM, "%s: can't write it: %s", path, cause);
}

static bool describes(colour_profile profile, const image *picture) {
  enum { SPACE_AT = 16, HEADER_BYTES = 132 };
  return profile.size >= HEADER_BYTES &&
         memcmp(profile.data + SPACE_AT, picture->channels < 3 ? "GRAY" : "RGB ", 4) == 0;
}

void image_write(const image_encoder *encoder, const char *path, const image *picture,
                 colour_profile profile) {
  encoder->write(&(image_target){path, draft_open(path), picture,
                                 describes(profile, picture) ? profile : (colour_profile){0}});
  draft_close();
  drafts_publish_quickly();
}
