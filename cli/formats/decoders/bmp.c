// Windows bitmaps: with a palette, packed in runs or not, or with colours in fields of bits.
#include "formats/decoders/decoder.h"
#include "support/attempt.h"

#include <stdlib.h>
#include <string.h>

// Places in the file.
enum { PIXELS_AT = 10, INFO_AT = 14, COMPRESSION_AT = 30, COLOUR_COUNT_AT = 46, MASKS_AT = 54 };
// Sizes of the header that starts at INFO_AT.
enum { CORE_INFO = 12, WITH_ALPHA_MASK = 56, OS2_INFO = 64 };
enum { PLAIN, RUNS_OF_BYTES, RUNS_OF_NIBBLES, FIELDS, FIELDS_WITH_ALPHA = 6 };
// In packed rows, these follow a zero. Any higher number is a count of pixels that are spelled out.
enum { END_OF_ROW, END_OF_PICTURE, SKIP };

typedef struct bitmap {
  const file_bytes *file;
  int64_t width, height;
  bool is_top_down;
  uint32_t depth, compression, masks[RGBA];
  size_t pixels_at, palette_at, colour_bytes, colour_count;
  image stored;
} bitmap;

static const uint8_t *bytes_at(const file_bytes *file, size_t at, size_t count) {
  if (at > file->size || count > file->size - at) decoding_failed(file, "BMP", "it is cut off");
  return file->data + at;
}

static uint32_t number_at(const file_bytes *file, size_t at, size_t bytes) {
  uint32_t number = 0;
  memcpy(&number, bytes_at(file, at, bytes), bytes);
  return number;
}

static bool is_packed(const bitmap *b) {
  return b->compression == RUNS_OF_BYTES || b->compression == RUNS_OF_NIBBLES;
}

static void check_kind(const bitmap *b, uint32_t info_bytes) {
  static const uint64_t depths[] = {[PLAIN] =
                                        1 << 1 | 1 << 2 | 1 << 4 | 1 << 8 | 1 << 16 | 1 << 24 | 1ull << 32,
                                    [RUNS_OF_BYTES] = 1 << 8,
                                    [RUNS_OF_NIBBLES] = 1 << 4,
                                    [FIELDS] = 1 << 16 | 1ull << 32,
                                    [FIELDS_WITH_ALPHA] = 1 << 16 | 1ull << 32};
  bool is_known =
      b->compression < COUNT_OF(depths) && b->depth <= 32 && depths[b->compression] >> b->depth & 1;
  if (!is_known || (info_bytes == OS2_INFO && b->compression >= FIELDS))
    quit(EXIT_BAD_INPUT,
         "%s is a BMP file of %u bits with compression %u, which Tenon does not read. Save it as PNG.",
         b->file->path, b->depth, b->compression);
}

static void read_masks(bitmap *b, uint32_t info_bytes) {
  static const uint32_t of_16[RGBA] = {0x7C00, 0x3E0, 0x1F},
                        of_more[RGBA] = {0xFF0000, 0xFF00, 0xFF, 0xFF000000};
  if (b->compression < FIELDS) {
    memcpy(b->masks, b->depth == 16 ? of_16 : of_more, sizeof b->masks);
    return;
  }
  bool has_alpha = b->compression == FIELDS_WITH_ALPHA || info_bytes >= WITH_ALPHA_MASK;
  for (size_t i = 0; i < 3u + has_alpha; i++) b->masks[i] = number_at(b->file, MASKS_AT + 4 * i, 4);
}

static bitmap read_header(const file_bytes *file) {
  uint32_t info_bytes = number_at(file, INFO_AT, 4);
  bool is_core = info_bytes == CORE_INFO;
  size_t side_bytes = is_core ? 2 : 4, sides_at = INFO_AT + 4;
  int64_t height = (int32_t)number_at(file, sides_at + side_bytes, side_bytes);
  bitmap b = {file,
              (int32_t)number_at(file, sides_at, side_bytes),
              llabs(height),
              height < 0,
              number_at(file, sides_at + 2 * side_bytes + 2, 2),
              is_core ? PLAIN : number_at(file, COMPRESSION_AT, 4),
              .pixels_at = number_at(file, PIXELS_AT, 4),
              .palette_at = (size_t)INFO_AT + info_bytes,
              .colour_bytes = is_core ? 3 : 4,
              .colour_count = is_core ? 0 : number_at(file, COLOUR_COUNT_AT, 4)};
  check_kind(&b, info_bytes);
  read_masks(&b, info_bytes);
  if (b.depth <= 8 && !b.colour_count) b.colour_count = (size_t)1 << b.depth;
  if (b.width < 1 || b.height < 1 || b.pixels_at < b.palette_at)
    decoding_failed(file, "BMP", "its header is wrong");
  return b;
}

static size_t row_bytes(const bitmap *b) { return ((size_t)b->width * b->depth + 31) / 32 * 4; }

static void *pixel_of(const bitmap *b, int64_t x, int64_t row) {
  return image_pixel(&b->stored, x, b->is_top_down ? row : b->height - 1 - row);
}

// A run may go on into the padding of its row.
static void put_colour(const bitmap *b, int64_t x, int64_t row, size_t index) {
  if (x >= b->width || row >= b->height) return;
  if (index >= b->colour_count) decoding_failed(b->file, "BMP", "a pixel's colour is not in its palette");
  const uint8_t *bgr = bytes_at(b->file, b->palette_at + index * b->colour_bytes, 3);
  memcpy(pixel_of(b, x, row), (uint8_t[]){bgr[2], bgr[1], bgr[0], UINT8_MAX}, RGBA);
}

// The first pixel has a byte's highest bits.
static size_t index_at(const bitmap *b, const uint8_t *indices, int64_t x) {
  int64_t bit = x * b->depth;
  return indices[bit / 8] >> (8 - b->depth - bit % 8) & ((1u << b->depth) - 1);
}

static void read_runs(const bitmap *b) {
  for (int64_t i = 0; i < b->width * b->height; i++) put_colour(b, i % b->width, i / b->width, 0);
  int64_t x = 0, row = 0;
  for (size_t at = b->pixels_at; row < b->height && (row < b->height - 1 || x < b->width);) {
    const uint8_t *pair = bytes_at(b->file, at, 2);
    at += 2;
    if (pair[0]) {
      for (int i = 0; i < pair[0]; i++) put_colour(b, x++, row, index_at(b, pair + 1, i % (8 / b->depth)));
    } else if (pair[1] == END_OF_PICTURE) {
      return;
    } else if (pair[1] == END_OF_ROW) {
      x = 0;
      row++;
    } else if (pair[1] == SKIP) {
      x += number_at(b->file, at++, 1);
      row += number_at(b->file, at++, 1);
    } else {
      size_t bytes = ((size_t)pair[1] * b->depth + 15) / 16 * 2;
      const uint8_t *indices = bytes_at(b->file, at, bytes);
      for (int i = 0; i < pair[1]; i++) put_colour(b, x++, row, index_at(b, indices, i));
      at += bytes;
    }
  }
}

static void read_indices(const bitmap *b) {
  for (int64_t row = 0; row < b->height; row++)
    for (int64_t x = 0; x < b->width; x++)
      put_colour(b, x, row, index_at(b, b->file->data + b->pixels_at + row * row_bytes(b), x));
}

static bool has_deep_fields(const bitmap *b) {
  for (int i = 0; i < RGBA; i++)
    if (b->depth > 8 && count_bits(b->masks[i]) > 8) return true;
  return false;
}

// Many writers leave the fourth byte 0, and mean no alpha by that.
static void read_fields(const bitmap *b) {
  size_t bytes = b->depth / 8;
  double white = image_white(b->stored.type);
  uint32_t alphas = 0;
  for (int64_t row = 0; row < b->height && !alphas; row++)
    for (int64_t x = 0; x < b->width; x++)
      alphas |= number_at(b->file, b->pixels_at + row * row_bytes(b) + x * bytes, bytes) & b->masks[3];
  for (int64_t row = 0; row < b->height; row++) {
    for (int64_t x = 0; x < b->width; x++) {
      uint32_t fields = number_at(b->file, b->pixels_at + row * row_bytes(b) + x * bytes, bytes);
      for (int i = 0; i < RGBA; i++) {
        double level = b->masks[i] ? white * (fields & b->masks[i]) / b->masks[i] : 0;
        level_set(b->stored.type, pixel_of(b, x, row), i, i == 3 && !alphas ? white : level);
      }
    }
  }
}

decoded_image decode_bmp(const file_bytes *file) {
  bitmap b = read_header(file);
  image_check_size(file->path, b.width, b.height);
  if (!is_packed(&b)) // the last row may lack its padding
    bytes_at(file, b.pixels_at, (b.height - 1) * row_bytes(&b) + ((size_t)b.width * b.depth + 7) / 8);
  b.stored = decoding_start(file, b.width, b.height, has_deep_fields(&b) ? TN_TYPE_U16 : TN_TYPE_U8);
  (is_packed(&b) ? read_runs : b.depth <= 8 ? read_indices : read_fields)(&b);
  unguard();
  return (decoded_image){b.stored};
}
