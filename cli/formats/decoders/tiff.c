// libtiff's own conversion to RGBA keeps 8 bits and multiplies by alpha, so it serves only where that loses
// nothing. Grey and RGB samples are read as they are.
#include "formats/decoders/decoder.h"
#include "support/array.h"
#include "support/attempt.h"
#include "support/bounds.h"

#include <stdlib.h>
#include <string.h>
#include <tiffio.h>

typedef struct tiff_source {
  const file_bytes *file;
  uint64_t at;
  TIFF *tiff;
  char failure[256]; // the first; empty if there was none
  uint32_t width, height;
  uint16_t bits, samples, sample_format, photometric, planar, compression, orientation;
  uint16_t extra; // what the first sample after the colours is
} tiff_source;

static tmsize_t tiff_supply(thandle_t handle, void *data, tmsize_t wanted) {
  tiff_source *source = handle;
  if (source->at >= source->file->size || wanted <= 0) return 0;
  size_t left = source->file->size - source->at, count = (size_t)wanted < left ? (size_t)wanted : left;
  memcpy(data, source->file->data + source->at, count);
  source->at += count;
  return (tmsize_t)count;
}

static toff_t tiff_size(thandle_t handle) { return ((tiff_source *)handle)->file->size; }

static toff_t tiff_seek(thandle_t handle, toff_t offset, int from) {
  tiff_source *source = handle;
  return source->at = offset + (from == SEEK_CUR ? source->at : from == SEEK_END ? source->file->size : 0);
}

static int tiff_leave_open(thandle_t handle) { return (void)handle, 0; }
static void tiff_close(void *tiff) { TIFFClose(tiff); }

static void tiff_failed(thandle_t handle, const char *module, const char *format, va_list arguments) {
  tiff_source *source = handle;
  (void)module;
  if (source && !source->failure[0]) vsnprintf(source->failure, sizeof source->failure, format, arguments);
}

// After a warning, these codecs would make up the pixels that they lack.
static void tiff_warned(thandle_t handle, const char *module, const char *format, va_list arguments) {
  if (module && (strcmp(module, "JPEGLib") == 0 || strncmp(module, "Fax", strlen("Fax")) == 0))
    tiff_failed(handle, module, format, arguments);
}

static _Noreturn void damaged(const tiff_source *source) {
  decoding_failed(source->file, "TIFF", source->failure[0] ? source->failure : "it is cut off");
}

static _Noreturn void refuse(const tiff_source *source, const char *trait) {
  quit(EXIT_BAD_INPUT,
       "%s is a TIFF file with %s, which Tenon does not read. Save it as PNG, or give a .npy file.",
       source->file->path, trait);
}

// A camera's raw file, and a pyramid, may start with a thumbnail. False if all from here on are such.
static bool find_page(const tiff_source *source) {
  for (uint32_t kind = 0;
       TIFFGetField(source->tiff, TIFFTAG_SUBFILETYPE, &kind) && kind & FILETYPE_REDUCEDIMAGE;)
    if (!TIFFReadDirectory(source->tiff)) return false;
  return true;
}

static void read_tags(tiff_source *source) {
  TIFF *tiff = source->tiff;
  TIFFGetField(tiff, TIFFTAG_IMAGEWIDTH, &source->width);
  TIFFGetField(tiff, TIFFTAG_IMAGELENGTH, &source->height);
  TIFFGetFieldDefaulted(tiff, TIFFTAG_BITSPERSAMPLE, &source->bits);
  TIFFGetFieldDefaulted(tiff, TIFFTAG_SAMPLESPERPIXEL, &source->samples);
  TIFFGetFieldDefaulted(tiff, TIFFTAG_SAMPLEFORMAT, &source->sample_format);
  TIFFGetFieldDefaulted(tiff, TIFFTAG_PLANARCONFIG, &source->planar);
  TIFFGetFieldDefaulted(tiff, TIFFTAG_COMPRESSION, &source->compression);
  TIFFGetFieldDefaulted(tiff, TIFFTAG_ORIENTATION, &source->orientation);
  if (!TIFFGetField(tiff, TIFFTAG_PHOTOMETRIC, &source->photometric))
    source->photometric = source->samples < 3 ? PHOTOMETRIC_MINISBLACK : PHOTOMETRIC_RGB;
  uint16_t count = 0, *extras = NULL;
  if (TIFFGetField(tiff, TIFFTAG_EXTRASAMPLES, &count, &extras) && count) source->extra = extras[0];
}

static int colour_count(const tiff_source *source) { return source->photometric == PHOTOMETRIC_RGB ? 3 : 1; }

// Of the samples in the file. TN_TYPE_NONE if they are left to libtiff.
static tn_type plain_type(const tiff_source *source) {
  bool is_plain = source->photometric <= PHOTOMETRIC_RGB;
  int bits = source->bits, extras = source->samples - colour_count(source);
  if (is_plain && (extras < 0 || extras > 1 || (extras && colour_count(source) == 1 && !source->extra)))
    refuse(source, text_of("%d bands", source->samples));
  if (is_plain && source->sample_format == SAMPLEFORMAT_IEEEFP && (bits == 16 || bits == 32 || bits == 64))
    return bits == 16 ? TN_TYPE_F16 : bits == 32 ? TN_TYPE_F32 : TN_TYPE_F64;
  if (source->sample_format != SAMPLEFORMAT_UINT && source->sample_format != SAMPLEFORMAT_VOID)
    refuse(source, text_of("signed or complex samples of %d bits", bits));
  if (is_plain && (bits == 8 || bits == 16)) return bits == 8 ? TN_TYPE_U8 : TN_TYPE_U16;
  if (bits > 8) refuse(source, text_of("samples of %d bits in colour model %d", bits, source->photometric));
  return TN_TYPE_NONE;
}

// A strip or a tile, of one plane or of all.
typedef struct piece {
  uint32_t x, y, width, height;
  uint16_t plane, samples;
  size_t bytes;
} piece;

static piece first_piece(const tiff_source *source) {
  piece first = {.width = source->width,
                 .samples = source->planar == PLANARCONFIG_SEPARATE ? 1 : source->samples};
  bool is_tiled = TIFFIsTiled(source->tiff);
  if (is_tiled) TIFFGetField(source->tiff, TIFFTAG_TILEWIDTH, &first.width);
  TIFFGetFieldDefaulted(source->tiff, is_tiled ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP, &first.height);
  first.bytes = (size_t)(is_tiled ? TIFFTileSize : TIFFStripSize)(source->tiff);
  if (!first.width || !first.height || !first.bytes) damaged(source);
  if (is_tiled) image_check_size(source->file->path, first.width, first.height);
  require_within("host_bytes", first.bytes, source->file->path);
  return first;
}

static void read_piece(const tiff_source *source, piece p, tn_type type, uint8_t *room, const image *stored) {
  TIFF *tiff = source->tiff;
  tmsize_t got = TIFFIsTiled(tiff)
                     ? TIFFReadTile(tiff, room, p.x, p.y, 0, p.plane)
                     : TIFFReadEncodedStrip(tiff, TIFFComputeStrip(tiff, p.y, p.plane), room, -1);
  size_t rows = p.height < source->height - p.y ? p.height : source->height - p.y;
  size_t columns = p.width < source->width - p.x ? p.width : source->width - p.x;
  size_t pitch = (size_t)p.width * p.samples * tn_type_size(type), size = tn_type_size(stored->type);
  if (got < 0 || (size_t)got < rows * pitch || source->failure[0]) damaged(source);
  for (size_t row = 0; row < rows; row++) {
    uint8_t *to = image_pixel(stored, p.x, p.y + (int64_t)row), *from = room + row * pitch;
    for (size_t x = 0; x < columns; x++, from += p.samples * tn_type_size(type)) {
      void *first = to + (x * RGBA + p.plane) * size;
      if (type == stored->type)
        memcpy(first, from, p.samples * size);
      else
        require(tn_convert(stored->type, first, type, from, p.samples));
    }
  }
}

// Each pixel starts with the file's samples.
static void spread_to_rgba(const tiff_source *source, const image *stored) {
  int colours = colour_count(source);
  double white = image_white(stored->type);
  for (int64_t i = 0; i < stored->width * stored->height; i++) {
    void *pixel = image_pixel(stored, i, 0);
    double alpha = source->samples > colours ? level_get(stored->type, pixel, colours) : white;
    for (int channel = 2; channel >= 0; channel--) {
      double level = level_get(stored->type, pixel, channel % colours);
      if (source->extra == EXTRASAMPLE_ASSOCALPHA && alpha > 0) level *= white / alpha;
      level_set(stored->type, pixel, channel,
                source->photometric == PHOTOMETRIC_MINISWHITE ? white - level : level);
    }
    level_set(stored->type, pixel, 3, alpha);
  }
}

static void read_plain(const tiff_source *source, piece p, tn_type type, const image *stored) {
  uint8_t *room = allocate(p.bytes, 1);
  guard(free, room);
  for (; p.plane < source->samples; p.plane += p.samples) {
    for (uint64_t y = 0; y < source->height; y += p.height) {
      for (uint64_t x = 0; x < source->width; x += p.width) {
        p.x = (uint32_t)x;
        p.y = (uint32_t)y;
        read_piece(source, p, type, room, stored);
      }
    }
  }
  unguard();
  free(room);
  spread_to_rgba(source, stored);
}

// In the file's own orientation, since libtiff flips but does not turn.
static void read_converted(const tiff_source *source, const image *stored) {
  char why[1024];
  if (source->extra)
    refuse(source, text_of("alpha in colour model %d of %d bits", source->photometric, source->bits));
  if (!TIFFRGBAImageOK(source->tiff, why)) refuse(source, text_of("a rare layout (%s)", why));
  if (!TIFFReadRGBAImageOriented(source->tiff, source->width, source->height, stored->pixels,
                                 source->orientation, 1) ||
      source->failure[0])
    damaged(source);
}

decoded_image decode_tiff(const file_bytes *file) {
  TIFFSetErrorHandler(NULL);
  TIFFSetWarningHandler(NULL);
  TIFFSetErrorHandlerExt(tiff_failed);
  TIFFSetWarningHandlerExt(tiff_warned);
  tiff_source source = {file};
  source.tiff = TIFFClientOpen("TIFF", "rm", &source, tiff_supply, tiff_supply, tiff_seek, tiff_leave_open,
                               tiff_size, NULL, NULL);
  if (!source.tiff) damaged(&source);
  guard(tiff_close, source.tiff);
  if (!find_page(&source)) refuse(&source, "a thumbnail ahead of a camera's raw data");
  read_tags(&source);
  if (!TIFFIsCODECConfigured(source.compression))
    refuse(&source, text_of("compression %d", source.compression));
  tn_type type = plain_type(&source), held = is_float(type) ? TN_TYPE_F32 : type ? type : TN_TYPE_U8;
  decoded_image decoded = {decoding_start(file, source.width, source.height, held), source.orientation,
                           .has_other_fourth = type && source.samples == RGBA && !source.extra};
  uint32_t profile_size = 0;
  void *profile = NULL;
  if (TIFFGetField(source.tiff, TIFFTAG_ICCPROFILE, &profile_size, &profile) && profile_size)
    decoded.profile = decoding_profile(profile, profile_size);
  piece first = first_piece(&source);
  source.failure[0] = 0; // tags that are not needed may be wrong
  if (type)
    read_plain(&source, first, type, &decoded.stored);
  else
    read_converted(&source, &decoded.stored);
  decoded.has_more = TIFFReadDirectory(source.tiff) && find_page(&source);
  unguard();
  unguard();
  tiff_close(source.tiff);
  return decoded;
}
