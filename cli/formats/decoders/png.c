#include "formats/decoders/decoder.h"
#include "support/attempt.h"

#include <png.h>
#include <string.h>

enum { FIRST_CHUNK_AT = 12 };

typedef struct png_source {
  const file_bytes *file;
  size_t at;
  png_structp png;
  png_infop info;
} png_source;

static void png_close(void *subject) {
  png_source *source = subject;
  png_destroy_read_struct(&source->png, &source->info, NULL);
}

static _Noreturn void png_failed(png_structp png, const char *message) {
  const png_source *source = png_get_error_ptr(png);
  decoding_failed(source->file, "PNG", message);
}

// libpng warns only of what it can do without, such as a colour profile.
static void png_warned(png_structp png, const char *message) { (void)png, (void)message; }

static void png_supply(png_structp png, png_bytep data, size_t size) {
  png_source *source = png_get_io_ptr(png);
  if (size > source->file->size - source->at) png_failed(png, "it is cut off");
  memcpy(data, source->file->data + source->at, size);
  source->at += size;
}

decoded_image decode_png(const file_bytes *file) {
  if (file->size > FIRST_CHUNK_AT + 4 && memcmp(file->data + FIRST_CHUNK_AT, "CgBI", 4) == 0)
    quit(EXIT_BAD_INPUT, "%s is in Apple's variant of PNG, for iOS apps. Save it as a plain PNG.",
         file->path);
  png_source source = {.file = file};
  png_structp png = source.png =
      png_create_read_struct(PNG_LIBPNG_VER_STRING, &source, png_failed, png_warned);
  png_infop info = source.info = png_create_info_struct(png);
  if (!info) quit(EXIT_SYSTEM, "%s: can't start libpng", file->path);
  guard(png_close, &source);
  png_set_read_fn(png, &source, png_supply);
  png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
  // Chunks of text are not needed, and each may inflate to megabytes.
  png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
  png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT, (png_const_bytep) "eXIf\0iCCP", 2);
  png_read_info(png, info);
  tn_type type = png_get_bit_depth(png, info) == 16 ? TN_TYPE_U16 : TN_TYPE_U8;
  decoded_image decoded = {
      decoding_start(file, png_get_image_width(png, info), png_get_image_height(png, info), type)};
  png_charp profile_name = NULL;
  png_bytep profile = NULL;
  png_uint_32 profile_size = 0;
  if (png_get_iCCP(png, info, &profile_name, &(int){0}, &profile, &profile_size))
    decoded.profile = decoding_profile(profile, profile_size);
  png_set_expand(png);
  png_set_swap(png);
  png_set_gray_to_rgb(png);
  png_set_add_alpha(png, 0xFFFF, PNG_FILLER_AFTER);
  int passes = png_set_interlace_handling(png);
  png_read_update_info(png, info);
  for (int pass = 0; pass < passes; pass++)
    for (int64_t y = 0; y < decoded.stored.height; y++)
      png_read_row(png, image_pixel(&decoded.stored, 0, y), NULL);
  png_read_end(png, info);
  png_bytep exif = NULL;
  png_uint_32 exif_size = 0;
  if (png_get_eXIf_1(png, info, &exif_size, &exif)) decoded.orientation = exif_orientation(exif, exif_size);
  unguard();
  unguard();
  png_close(&source);
  return decoded;
}
