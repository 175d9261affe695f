#include "formats/decoders/decoder.h"
#include "support/attempt.h"

#include <jpeglib.h>

#include <jerror.h>
#include <stdlib.h>
#include <string.h>

// Encoders write about ten. Each costs a pass over the image, and may take only a few bytes.
enum { MOST_SCANS = 500 };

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
                  code == JWRN_NOT_SEQUENTIAL || code == JWRN_BOGUS_ICC;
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
    uint8_t *pixel = image_pixel(inks, i, 0);
    for (int channel = 0; channel < 3; channel++)
      pixel[channel] = (uint8_t)((pixel[channel] * pixel[3] + 127) / 255);
    pixel[3] = 0xFF;
  }
}

static void jpeg_close(void *jpeg) { jpeg_destroy_decompress(jpeg); }

decoded_image decode_jpeg(const file_bytes *file) {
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
  jpeg_save_markers(&jpeg, JPEG_APP0 + 2, 0xFFFF);
  jpeg_read_header(&jpeg, TRUE);
  decoded_image decoded = {decoding_start(file, jpeg.image_width, jpeg.image_height, TN_TYPE_U8)};
  for (jpeg_saved_marker_ptr marker = jpeg.marker_list; marker; marker = marker->next)
    if (marker->data_length >= sizeof EXIF_MAGIC && memcmp(marker->data, EXIF_MAGIC, sizeof EXIF_MAGIC) == 0)
      decoded.orientation = exif_orientation(marker->data, marker->data_length);
  JOCTET *profile = NULL;
  unsigned profile_size = 0;
  if (jpeg_read_icc_profile(&jpeg, &profile, &profile_size))
    decoded.profile = decoding_profile(profile, profile_size);
  free(profile);
  bool cmyk = jpeg.out_color_space == JCS_CMYK;
  if (!cmyk) jpeg.out_color_space = JCS_EXT_RGBA;
  jpeg_start_decompress(&jpeg);
  while (jpeg.output_scanline < jpeg.output_height) {
    JSAMPROW row = image_pixel(&decoded.stored, 0, jpeg.output_scanline);
    jpeg_read_scanlines(&jpeg, &row, 1);
  }
  unguard();
  unguard();
  jpeg_close(&jpeg);
  if (cmyk) cmyk_to_rgba(&decoded.stored);
  return decoded;
}
