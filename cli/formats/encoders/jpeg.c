#include "formats/encoders/encoder.h"

#include <jpeglib.h>

#include <stdlib.h>

enum { QUALITY = 95 };

static _Noreturn void jpeg_failed(j_common_ptr jpeg) {
  char message[JMSG_LENGTH_MAX];
  jpeg->err->format_message(jpeg, message);
  encoding_failed(jpeg->client_data, message);
}

void encode_jpeg(const image_target *target) {
  const image *picture = target->picture;
  struct jpeg_error_mgr errors;
  struct jpeg_compress_struct jpeg = {.err = jpeg_std_error(&errors), .client_data = (void *)target->path};
  errors.error_exit = jpeg_failed;
  jpeg_create_compress(&jpeg);
  unsigned char *data = NULL;
  unsigned long size = 0;
  jpeg_mem_dest(&jpeg, &data, &size);
  jpeg.image_width = (JDIMENSION)picture->width;
  jpeg.image_height = (JDIMENSION)picture->height;
  jpeg.input_components = picture->channels;
  jpeg.in_color_space = picture->channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
  jpeg_set_defaults(&jpeg);
  jpeg_set_quality(&jpeg, QUALITY, TRUE);
  jpeg.comp_info[0].h_samp_factor = jpeg.comp_info[0].v_samp_factor = 1; // chroma keeps every pixel
  jpeg_start_compress(&jpeg, TRUE);
  if (target->profile.size)
    jpeg_write_icc_profile(&jpeg, target->profile.data, (unsigned)target->profile.size);
  for (int64_t y = 0; y < picture->height; y++)
    jpeg_write_scanlines(&jpeg, &(JSAMPROW){image_pixel(picture, 0, y)}, 1);
  jpeg_finish_compress(&jpeg);
  jpeg_destroy_compress(&jpeg);
  fwrite(data, 1, size, target->stream);
  free(data);
}
