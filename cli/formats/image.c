#include "formats/image.h"
#include "base/common/signature.h"
#include "support/attempt.h"
#include "support/bounds.h"

#include <jpeglib.h>

#include <inttypes.h>
#include <jerror.h>
#include <png.h>
#include <stdlib.h>
#include <string.h>

enum { RGBA = 4, UPRIGHT = 1 };
// Encoders write about ten. Each costs a pass over the image, and may take only a few bytes.
enum { MOST_SCANS = 500 };
// A pixel's RGBA, and beside it the upright copy or a progressive JPEG's coefficients.
enum { DECODING_BYTES = 12 };

void image_check_size(const char *path, int64_t width, int64_t height) {
  const char *subject = text_of("%s, at %" PRId64 "x%" PRId64, path, width, height);
  uint64_t pixels = 0;
  if (__builtin_mul_overflow(width, height, &pixels)) pixels = UINT64_MAX;
  require_within("pixels", pixels, subject);
  if (width < 1 || height < 1 || width > IMAGE_MAX_SIDE || height > IMAGE_MAX_SIDE)
    quit(EXIT_BAD_INPUT, "%s: each side of an image must be from 1 to %d", subject, IMAGE_MAX_SIDE);
}

static void check_decodable(const char *path, int64_t width, int64_t height) {
  image_check_size(path, width, height);
  require_within("host_bytes", (uint64_t)(width * height) * DECODING_BYTES,
                 text_of("%s, to be decoded", path));
}

static image image_create(int64_t width, int64_t height, int channels) {
  return (image){width, height, channels, allocate((size_t)(width * height), (size_t)channels)};
}

bool is_image(const file_bytes *file) {
  return starts_with(file, PNG_MAGIC) || starts_with(file, JPEG_MAGIC);
}

// A number in EXIF data, which is laid out as a TIFF file; 0 past the end.
static size_t exif_number(const uint8_t *exif, size_t size, size_t at, size_t bytes) {
  size_t number = 0;
  if (at > size || bytes > size - at) return 0;
  for (size_t i = 0; i < bytes; i++) number = number << 8 | exif[at + (exif[0] == 'M' ? i : bytes - 1 - i)];
  return number;
}

static int exif_orientation(const uint8_t *exif, size_t size) {
  enum { ORIENTATION_TAG = 0x112, ENTRY_BYTES = 12, VALUE_AT = 8 };
  size_t directory = exif_number(exif, size, 4, 4), entries = exif_number(exif, size, directory, 2);
  for (size_t i = 0; i < entries; i++) {
    size_t entry = directory + 2 + i * ENTRY_BYTES, value = exif_number(exif, size, entry + VALUE_AT, 2);
    if (exif_number(exif, size, entry, 2) == ORIENTATION_TAG && value >= 1 && value <= 8) return (int)value;
  }
  return UPRIGHT;
}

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
  quit(EXIT_BAD_INPUT, "%s: this PNG file is damaged: %s", source->file->path, message);
}

// libpng warns only of what it can do without, such as a colour profile.
static void png_warned(png_structp png, const char *message) { (void)png, (void)message; }

static void png_supply(png_structp png, png_bytep data, size_t size) {
  png_source *source = png_get_io_ptr(png);
  if (size > source->file->size - source->at) png_failed(png, "it is cut off");
  memcpy(data, source->file->data + source->at, size);
  source->at += size;
}

static image decode_png(const file_bytes *file, int *orientation) {
  png_source source = {.file = file};
  png_structp png = source.png =
      png_create_read_struct(PNG_LIBPNG_VER_STRING, &source, png_failed, png_warned);
  png_infop info = source.info = png_create_info_struct(png);
  if (!info) quit(EXIT_SYSTEM, "%s: can't start libpng", file->path);
  guard(png_close, &source);
  png_set_read_fn(png, &source, png_supply);
  png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
  // Chunks of text and colour profiles are not needed, and each may inflate to megabytes.
  png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
  png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT, (png_const_bytep) "eXIf", 1);
  png_read_info(png, info);
  check_decodable(file->path, png_get_image_width(png, info), png_get_image_height(png, info));
  png_set_expand(png);
  png_set_scale_16(png);
  png_set_gray_to_rgb(png);
  png_set_add_alpha(png, 0xFF, PNG_FILLER_AFTER);
  int passes = png_set_interlace_handling(png);
  png_read_update_info(png, info);
  image decoded = image_create(png_get_image_width(png, info), png_get_image_height(png, info), RGBA);
  guard(free, decoded.pixels);
  for (int pass = 0; pass < passes; pass++)
    for (int64_t y = 0; y < decoded.height; y++)
      png_read_row(png, decoded.pixels + y * decoded.width * RGBA, NULL);
  png_read_end(png, info);
  png_bytep exif = NULL;
  png_uint_32 exif_size = 0;
  if (png_get_eXIf_1(png, info, &exif_size, &exif)) *orientation = exif_orientation(exif, exif_size);
  unguard();
  unguard();
  png_close(&source);
  return decoded;
}

static _Noreturn void jpeg_failed(j_common_ptr jpeg) {
  const struct jpeg_decompress_struct *header = (j_decompress_ptr)jpeg;
  if (jpeg->err->msg_code == JERR_IMAGE_TOO_BIG)
    image_check_size(jpeg->client_data, header->image_width, header->image_height);
  char message[JMSG_LENGTH_MAX];
  jpeg->err->format_message(jpeg, message);
  quit(EXIT_BAD_INPUT, "%s: can't decode this JPEG file: %s", (const char *)jpeg->client_data, message);
}

// After most warnings, libjpeg would make up the pixels that it lacks.
static void jpeg_warned(j_common_ptr jpeg, int level) {
  int code = jpeg->err->msg_code;
  bool harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR || code == JWRN_ADOBE_XFORM ||
                  code == JWRN_NOT_SEQUENTIAL;
  if (level < 0 && !harmless) jpeg_failed(jpeg);
}

static void jpeg_count_scans(j_common_ptr jpeg) {
  if (((j_decompress_ptr)jpeg)->input_scan_number > MOST_SCANS)
    quit(EXIT_BAD_INPUT, "%s: this JPEG file has more than %d scans. Save it again.",
         (const char *)jpeg->client_data, MOST_SCANS);
}

// Inks are stored inverted, as Adobe's programs began: 255 is no ink.
static void cmyk_to_rgba(image *inks) {
  for (int64_t i = 0; i < inks->width * inks->height; i++) {
    uint8_t *pixel = inks->pixels + i * RGBA;
    for (int channel = 0; channel < 3; channel++)
      pixel[channel] = (uint8_t)((pixel[channel] * pixel[3] + 127) / 255);
    pixel[3] = 0xFF;
  }
}

static void jpeg_close(void *jpeg) { jpeg_destroy_decompress(jpeg); }

static image decode_jpeg(const file_bytes *file, int *orientation) {
  static const char exif_magic[] = "Exif\0";
  struct jpeg_error_mgr errors;
  struct jpeg_decompress_struct jpeg = {.err = jpeg_std_error(&errors), .client_data = (void *)file->path};
  errors.error_exit = jpeg_failed;
  errors.emit_message = jpeg_warned;
  jpeg_create_decompress(&jpeg);
  guard(jpeg_close, &jpeg);
  struct jpeg_progress_mgr watcher = {jpeg_count_scans};
  jpeg.progress = &watcher;
  jpeg_mem_src(&jpeg, file->data, file->size);
  jpeg_save_markers(&jpeg, JPEG_APP0 + 1, 0xFFFF);
  jpeg_read_header(&jpeg, TRUE);
  check_decodable(file->path, jpeg.image_width, jpeg.image_height);
  for (jpeg_saved_marker_ptr marker = jpeg.marker_list; marker; marker = marker->next)
    if (marker->data_length >= sizeof exif_magic && memcmp(marker->data, exif_magic, sizeof exif_magic) == 0)
      *orientation =
          exif_orientation(marker->data + sizeof exif_magic, marker->data_length - sizeof exif_magic);
  bool cmyk = jpeg.out_color_space == JCS_CMYK;
  if (!cmyk) jpeg.out_color_space = JCS_EXT_RGBA;
  image decoded = image_create(jpeg.image_width, jpeg.image_height, RGBA);
  guard(free, decoded.pixels);
  jpeg_start_decompress(&jpeg);
  while (jpeg.output_scanline < jpeg.output_height) {
    JSAMPROW row = decoded.pixels + jpeg.output_scanline * decoded.width * RGBA;
    jpeg_read_scanlines(&jpeg, &row, 1);
  }
  unguard();
  unguard();
  jpeg_close(&jpeg);
  if (cmyk) cmyk_to_rgba(&decoded);
  return decoded;
}

// ITU-R BT.601's weights, in 16-bit fixed point.
static uint8_t luma(const uint8_t *rgb) {
  return (uint8_t)((rgb[0] * 19595 + rgb[1] * 38470 + rgb[2] * 7471 + 0x8000) >> 16);
}

image image_read(const file_bytes *file, int channels) {
  // For each EXIF orientation, how a place in the upright image maps to one in the stored image.
  static const struct {
    bool transpose, flip_x, flip_y;
  } turns[] = {[1] = {0, 0, 0}, {0, 1, 0}, {0, 1, 1}, {0, 0, 1}, {1, 0, 0}, {1, 0, 1}, {1, 1, 1}, {1, 1, 0}};
  int orientation = UPRIGHT;
  image stored =
      starts_with(file, PNG_MAGIC) ? decode_png(file, &orientation) : decode_jpeg(file, &orientation);
  bool transpose = turns[orientation].transpose;
  image upright = image_create(transpose ? stored.height : stored.width,
                               transpose ? stored.width : stored.height, channels);
  uint8_t *to = upright.pixels;
  for (int64_t row = 0; row < upright.height; row++) {
    for (int64_t column = 0; column < upright.width; column++, to += channels) {
      int64_t x = transpose ? row : column, y = transpose ? column : row;
      if (turns[orientation].flip_x) x = stored.width - 1 - x;
      if (turns[orientation].flip_y) y = stored.height - 1 - y;
      const uint8_t *from = stored.pixels + (y * stored.width + x) * RGBA;
      if (channels == 1)
        *to = luma(from);
      else
        memcpy(to, from, (size_t)channels);
    }
  }
  free(stored.pixels);
  return upright;
}
