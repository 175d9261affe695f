#include "base/common/paths.h"
#include "formats/encoders/encoder.h"

#include <errno.h>
#include <string.h>
#include <tiffio.h>

static void tiff_require(const image_target *target, bool succeeded) {
  if (!succeeded) encoding_failed(target->path, errno ? strerror(errno) : "libtiff failed");
}

static tmsize_t read_nothing(thandle_t stream, void *data, tmsize_t bytes) {
  (void)stream, (void)data, (void)bytes;
  return 0;
}

static tmsize_t write_stream(thandle_t stream, void *data, tmsize_t bytes) {
  return (tmsize_t)fwrite(data, 1, (size_t)bytes, stream);
}

static toff_t seek_stream(thandle_t stream, toff_t offset, int origin) {
  return (toff_t)(fseeko(stream, (off_t)offset, origin) == 0 ? ftello(stream) : -1);
}

static int keep_open(thandle_t stream) {
  (void)stream;
  return 0;
}

static toff_t measure_stream(thandle_t stream) {
  return fflush(stream) == 0 ? stream_examine(stream).bytes : 0;
}

void encode_tiff(const image_target *target) {
  const image *picture = target->picture;
  TIFFSetErrorHandler(NULL);
  TIFFSetErrorHandlerExt(NULL);
  TIFFSetWarningHandler(NULL);
  TIFFSetWarningHandlerExt(NULL);
  errno = 0;
  TIFF *tiff = TIFFClientOpen("TIFF", image_bytes(picture) > INT32_MAX ? "w8" : "w", target->stream,
                              read_nothing, write_stream, seek_stream, keep_open, measure_stream, NULL, NULL);
  tiff_require(target, tiff);
  bool is_real = picture->type == TN_TYPE_F32;
  TIFFSetField(tiff, TIFFTAG_IMAGEWIDTH, (uint32_t)picture->width);
  TIFFSetField(tiff, TIFFTAG_IMAGELENGTH, (uint32_t)picture->height);
  TIFFSetField(tiff, TIFFTAG_SAMPLESPERPIXEL, picture->channels);
  TIFFSetField(tiff, TIFFTAG_BITSPERSAMPLE, 8 * (int)tn_type_size(picture->type));
  TIFFSetField(tiff, TIFFTAG_SAMPLEFORMAT, is_real ? SAMPLEFORMAT_IEEEFP : SAMPLEFORMAT_UINT);
  TIFFSetField(tiff, TIFFTAG_PHOTOMETRIC, picture->channels < 3 ? PHOTOMETRIC_MINISBLACK : PHOTOMETRIC_RGB);
  TIFFSetField(tiff, TIFFTAG_PLANARCONFIG, PLANARCONFIG_CONTIG);
  TIFFSetField(tiff, TIFFTAG_COMPRESSION, COMPRESSION_ADOBE_DEFLATE);
  if (!is_real) TIFFSetField(tiff, TIFFTAG_PREDICTOR, PREDICTOR_HORIZONTAL);
  TIFFSetField(tiff, TIFFTAG_ROWSPERSTRIP, TIFFDefaultStripSize(tiff, 0));
  if (picture->channels % 2 == 0)
    TIFFSetField(tiff, TIFFTAG_EXTRASAMPLES, 1, (uint16_t[]){EXTRASAMPLE_UNASSALPHA});
  if (target->profile.size)
    TIFFSetField(tiff, TIFFTAG_ICCPROFILE, (uint32_t)target->profile.size, target->profile.data);
  for (int64_t y = 0; y < picture->height; y++)
    tiff_require(target, TIFFWriteScanline(tiff, image_pixel(picture, 0, y), (uint32_t)y, 0) == 1);
  tiff_require(target, TIFFFlush(tiff));
  TIFFClose(tiff);
}
