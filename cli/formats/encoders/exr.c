#include "formats/encoders/encoder.h"

#include <errno.h>
#include <openexr.h>
#include <stdlib.h>
#include <string.h>

static int64_t exr_put(exr_const_context_t context, void *user, const void *data, uint64_t size, uint64_t at,
                       exr_stream_error_func_ptr_t on_error) {
  const image_target *target = user;
  (void)context, (void)on_error;
  if (fseeko(target->stream, (off_t)at, SEEK_SET) != 0 || fwrite(data, 1, size, target->stream) != size)
    encoding_failed(target->path, strerror(errno));
  return (int64_t)size;
}

static void exr_require(const image_target *target, exr_result_t result) {
  if (result != EXR_ERR_SUCCESS) encoding_failed(target->path, exr_get_default_error_message(result));
}

// EXR's colours are multiplied by alpha. Where that is 0 they stay, as the reader leaves them.
static void fill_plane(const image *picture, int64_t top, size_t count, int channel, float *plane) {
  const float *pixel = image_pixel(picture, 0, top);
  int alpha = picture->channels - 1;
  bool is_covered = picture->channels % 2 == 0 && channel != alpha;
  for (size_t i = 0; i < count; i++, pixel += picture->channels)
    plane[i] = is_covered && pixel[alpha] > 0 ? pixel[channel] * pixel[alpha] : pixel[channel];
}

// Returns its count of rows.
static int write_chunk(const image_target *target, exr_context_t context, const char *letters, int top) {
  const image *picture = target->picture;
  exr_chunk_info_t chunk;
  exr_encode_pipeline_t encoder = {0};
  exr_require(target, exr_write_scanline_chunk_info(context, 0, top, &chunk));
  exr_require(target, exr_encoding_initialize(context, 0, &chunk, &encoder));
  size_t count = (size_t)chunk.width * (size_t)chunk.height;
  float *planes = allocate(count, (size_t)picture->channels * sizeof *planes);
  for (int i = 0; i < encoder.channel_count; i++) {
    exr_coding_channel_info_t *channel = &encoder.channels[i];
    fill_plane(picture, top, count, (int)strcspn(letters, channel->channel_name), planes + i * count);
    channel->encode_from_ptr = (const uint8_t *)(planes + i * count);
    channel->user_data_type = EXR_PIXEL_FLOAT;
    channel->user_pixel_stride = channel->user_bytes_per_element = sizeof *planes;
    channel->user_line_stride = chunk.width * (int32_t)sizeof *planes;
  }
  exr_require(target, exr_encoding_choose_default_routines(context, 0, &encoder));
  exr_require(target, exr_encoding_run(context, 0, &encoder));
  exr_encoding_destroy(context, &encoder);
  free(planes);
  return chunk.height;
}

void encode_exr(const image_target *target) {
  const image *picture = target->picture;
  const char *letters = picture->channels < 3 ? "YA" : "RGBA";
  exr_context_initializer_t start = EXR_DEFAULT_CONTEXT_INITIALIZER;
  start.user_data = (void *)target;
  start.write_fn = exr_put;
  exr_context_t context = NULL;
  exr_require(target, exr_start_write(&context, "EXR", EXR_WRITE_FILE_DIRECTLY, &start));
  exr_require(target, exr_add_part(context, NULL, EXR_STORAGE_SCANLINE, &(int){0}));
  exr_require(target, exr_initialize_required_attr_simple(context, 0, (int32_t)picture->width,
                                                          (int32_t)picture->height, EXR_COMPRESSION_ZIP));
  for (int i = 0; i < picture->channels; i++)
    exr_require(target, exr_add_channel(context, 0, (char[]){letters[i], 0}, EXR_PIXEL_FLOAT,
                                        EXR_PERCEPTUALLY_LOGARITHMIC, 1, 1));
  exr_require(target, exr_write_header(context));
  for (int top = 0; top < picture->height;) top += write_chunk(target, context, letters, top);
  exr_require(target, exr_finish(&context));
}
