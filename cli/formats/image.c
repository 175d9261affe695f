#include "formats/image.h"
#include "base/common/signature.h"
#include "formats/decoders/decoder.h"
#include "support/attempt.h"
#include "support/bounds.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static decoded_image (*const decoders[])(const file_bytes *file) = {
    [IMAGE_PNG] = decode_png, [IMAGE_JPEG] = decode_jpeg, [IMAGE_WEBP] = decode_webp,
    [IMAGE_GIF] = decode_gif, [IMAGE_BMP] = decode_bmp,   [IMAGE_TIFF] = decode_tiff,
    [IMAGE_EXR] = decode_exr};

void image_check_size(const char *path, int64_t width, int64_t height) {
  const char *subject = text_of("%s, at %" PRId64 "x%" PRId64, path, width, height);
  uint64_t pixels = 0;
  if (MULTIPLY_OVERFLOWS(width, height, &pixels)) pixels = UINT64_MAX;
  require_within("pixels", pixels, subject);
  if (width < 1 || height < 1 || width > IMAGE_MAX_SIDE || height > IMAGE_MAX_SIDE)
    quit(EXIT_BAD_INPUT, "%s: each side of an image must be from 1 to %d", subject, IMAGE_MAX_SIDE);
}

image image_create(int64_t width, int64_t height, int channels, tn_type type) {
  return (image){width, height, channels, type,
                 allocate((size_t)(width * height), channels * tn_type_size(type))};
}

static size_t pixel_bytes(const image *picture) {
  return (size_t)picture->channels * (picture->type == TN_TYPE_U8 ? 1 : tn_type_size(picture->type));
}

size_t image_bytes(const image *picture) {
  return (size_t)(picture->width * picture->height) * pixel_bytes(picture);
}

void *image_pixel(const image *picture, int64_t x, int64_t y) {
  return (char *)picture->pixels + (size_t)(y * picture->width + x) * pixel_bytes(picture);
}

double image_white(tn_type type) {
  return type == TN_TYPE_U8 ? UINT8_MAX : type == TN_TYPE_U16 ? UINT16_MAX : 1;
}

double level_get(tn_type type, const void *pixel, int channel) {
  if (type == TN_TYPE_F32) return ((const float *)pixel)[channel];
  return type == TN_TYPE_U8 ? ((const uint8_t *)pixel)[channel] : ((const uint16_t *)pixel)[channel];
}

void level_set(tn_type type, void *pixel, int channel, double level) {
  double white = image_white(type), rounded = level > white ? white : level > 0 ? level + 0.5 : 0;
  if (type == TN_TYPE_F32) ((float *)pixel)[channel] = (float)level;
  if (type == TN_TYPE_U16) ((uint16_t *)pixel)[channel] = (uint16_t)rounded;
  if (type == TN_TYPE_U8) ((uint8_t *)pixel)[channel] = (uint8_t)rounded;
}

bool is_image(const file_bytes *file) { return file_kind_of(file->data, file->size).image != IMAGE_NONE; }

static void convert_pixel(const decoded_image *decoded, const void *from, void *to, int channels,
                          bool on_white) {
  tn_type type = decoded->stored.type;
  double white = image_white(type), rgb[3];
  double cover = decoded->has_other_fourth || !on_white ? 1 : level_get(type, from, 3) / white;
  if (channels == RGBA || (channels == 3 && cover >= 1)) {
    memcpy(to, from, channels * pixel_bytes(&decoded->stored) / RGBA);
    return;
  }
  for (int i = 0; i < 3; i++) rgb[i] = level_get(type, from, i) * cover + white * (1 - cover);
  // ITU-R BT.601's weights, as Pillow rounds them.
  if (channels == 1) rgb[0] = (rgb[0] * 19595 + rgb[1] * 38470 + rgb[2] * 7471) / 65536;
  for (int i = 0; i < channels; i++) level_set(type, to, i, rgb[i]);
}

static bool has_alpha(const decoded_image *decoded) {
  const image *stored = &decoded->stored;
  for (int64_t i = 0; !decoded->has_other_fourth && i < stored->width * stored->height; i++)
    if (level_get(stored->type, image_pixel(stored, i, 0), 3) != image_white(stored->type)) return true;
  return false;
}

static void take_extras(const decoded_image *decoded, const image *upright, image_extras *extras) {
  colour_profile profile = decoded->profile;
  extras->type = upright->type;
  if (profile.size)
    extras->profile =
        (colour_profile){memcpy(allocate(profile.size, 1), profile.data, profile.size), profile.size};
  if (extras->wants_alpha && upright->channels != RGBA && has_alpha(decoded))
    extras->alpha = image_create(upright->width, upright->height, 1, upright->type);
}

void image_extras_free(image_extras *extras) {
  free(extras->alpha.pixels);
  free(extras->profile.data);
  *extras = (image_extras){0};
}

image image_read(const file_bytes *file, int channels) { return image_read_with(file, channels, NULL); }

image image_read_with(const file_bytes *file, int channels, image_extras *extras) {
  // For each EXIF orientation, how a place in the upright image maps to one in the stored image.
  static const struct {
    bool transpose, flip_x, flip_y;
  } turns[] = {[2] = {0, 1, 0}, {0, 1, 1}, {0, 0, 1}, {1, 0, 0}, {1, 0, 1}, {1, 1, 1}, {1, 1, 0}};
  decoded_image decoded = decoders[file_kind_of(file->data, file->size).image](file);
  const image *stored = &decoded.stored;
  guard(free, stored->pixels);
  if (decoded.has_more)
    note("%s has several frames or pages. Its first is the input.", printable(file->path));
  size_t orientation = (size_t)decoded.orientation < COUNT_OF(turns) ? (size_t)decoded.orientation : 0;
  bool transpose = turns[orientation].transpose;
  image upright = image_create(transpose ? stored->height : stored->width,
                               transpose ? stored->width : stored->height, channels, stored->type);
  if (extras) take_extras(&decoded, &upright, extras);
  const image *alpha = extras && extras->alpha.pixels ? &extras->alpha : NULL;
  for (int64_t row = 0; row < upright.height; row++) {
    for (int64_t column = 0; column < upright.width; column++) {
      int64_t x = transpose ? row : column, y = transpose ? column : row;
      if (turns[orientation].flip_x) x = stored->width - 1 - x;
      if (turns[orientation].flip_y) y = stored->height - 1 - y;
      const void *pixel = image_pixel(stored, x, y);
      convert_pixel(&decoded, pixel, image_pixel(&upright, column, row), channels, !alpha);
      if (alpha) level_set(alpha->type, image_pixel(alpha, column, row), 0, level_get(alpha->type, pixel, 3));
    }
  }
  unguard();
  free(stored->pixels);
  return upright;
}
