#include "formats/encoders/encoder.h"

#include <png.h>

// zlib's default takes several times as long, for a few per cent.
enum { EFFORT = 3 };

static _Noreturn void png_failed(png_structp png, const char *message) {
  encoding_failed(png_get_error_ptr(png), message);
}
static void png_warned(png_structp png, const char *message) { (void)png, (void)message; }
static void png_put(png_structp png, png_bytep data, size_t size) {
  fwrite(data, 1, size, png_get_io_ptr(png));
}

void encode_png(const image_target *target) {
  static const int kinds[] = {PNG_COLOR_TYPE_GRAY, PNG_COLOR_TYPE_GRAY_ALPHA, PNG_COLOR_TYPE_RGB,
                              PNG_COLOR_TYPE_RGBA};
  const image *picture = target->picture;
  png_structp png =
      png_create_write_struct(PNG_LIBPNG_VER_STRING, (void *)target->path, png_failed, png_warned);
  png_infop info = png_create_info_struct(png);
  if (!info) out_of_memory();
  png_set_write_fn(png, target->stream, png_put, NULL);
  png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
  png_set_benign_errors(png, 1); // so that a profile which it dislikes is only left out
  png_set_compression_level(png, EFFORT);
  png_set_IHDR(png, info, (png_uint_32)picture->width, (png_uint_32)picture->height,
               8 * (int)tn_type_size(picture->type), kinds[picture->channels - 1], PNG_INTERLACE_NONE,
               PNG_COMPRESSION_TYPE_BASE, PNG_FILTER_TYPE_BASE);
  colour_profile profile = target->profile;
  // Its writer, unlike its setter, stops at a length that is wrong.
  if (profile.size && profile.size % 4 == 0 && png_get_uint_32(profile.data) == profile.size)
    png_set_iCCP(png, info, "ICC profile", PNG_COMPRESSION_TYPE_BASE, profile.data,
                 (png_uint_32)profile.size);
  png_write_info(png, info);
  png_set_swap(png);
  for (int64_t y = 0; y < picture->height; y++) png_write_row(png, image_pixel(picture, 0, y));
  png_write_end(png, NULL);
  png_destroy_write_struct(&png, &info);
}
