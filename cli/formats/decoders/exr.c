#include "formats/decoders/decoder.h"
#include "support/attempt.h"

#include <openexr.h>
#include <stdlib.h>
#include <string.h>

enum { ALPHA = 3 };

typedef struct exr_source {
  const file_bytes *file;
  exr_context_t context;
  exr_decode_pipeline_t decoder;
  bool is_decoding;
  const char *names[RGBA]; // of the channels that are read
} exr_source;

static int64_t exr_supply(exr_const_context_t context, void *user, void *to, uint64_t size, uint64_t at,
                          exr_stream_error_func_ptr_t on_error) {
  const file_bytes *file = ((exr_source *)user)->file;
  (void)context, (void)on_error;
  if (at >= file->size) return 0;
  if (size > file->size - at) size = file->size - at;
  memcpy(to, file->data + at, size);
  return (int64_t)size;
}

static int64_t exr_size(exr_const_context_t context, void *user) {
  (void)context;
  return (int64_t)((exr_source *)user)->file->size;
}

// The call's result says it too.
static void exr_complained(exr_const_context_t context, exr_result_t code, const char *message) {
  (void)context, (void)code, (void)message;
}

static void exr_close(void *subject) {
  exr_source *source = subject;
  if (source->is_decoding) exr_decoding_destroy(source->context, &source->decoder);
  exr_finish(&source->context);
}

static void exr_require(const exr_source *source, exr_result_t result) {
  if (result == EXR_ERR_FEATURE_NOT_IMPLEMENTED)
    quit(EXIT_BAD_INPUT, "%s has a compression that this OpenEXR lacks. Save it with ZIP or PIZ.",
         source->file->path);
  if (result != EXR_ERR_SUCCESS) decoding_failed(source->file, "EXR", exr_get_default_error_message(result));
}

// Takes R, G, B and A, or else Y and A, or else the only channel. Returns whether the image is grey.
static bool choose_channels(exr_source *source) {
  static const char *const wanted[] = {"R", "G", "B", "A", "Y"};
  const char *found[COUNT_OF(wanted)] = {0}, *names = "";
  const exr_attr_chlist_t *list = NULL;
  exr_require(source, exr_get_channels(source->context, 0, &list));
  for (const exr_attr_chlist_entry_t *each = list->entries; each < list->entries + list->num_channels;
       each++) {
    if (each->x_sampling != 1 || each->y_sampling != 1)
      quit(EXIT_BAD_INPUT, "%s has subsampled channels. Save it as RGB.", source->file->path);
    for (size_t i = 0; i < COUNT_OF(wanted); i++)
      if (strcasecmp(each->name.str, wanted[i]) == 0) found[i] = each->name.str;
    if (each - list->entries < 12) names = listed(names, each->name.str);
  }
  memcpy((void *)source->names, (const void *)found, sizeof source->names);
  if (found[0] && found[1] && found[2]) return false;
  if (list->num_channels != 1 && !(found[RGBA] && found[ALPHA] && list->num_channels == 2))
    quit(EXIT_BAD_INPUT, "%s has no channels R, G and B. It has %s. Save one layer by itself.",
         source->file->path, names);
  source->names[0] = list->num_channels == 1 ? list->entries[0].name.str : found[RGBA];
  source->names[1] = source->names[2] = NULL;
  if (list->num_channels == 1) source->names[ALPHA] = NULL;
  return true;
}

// OpenEXR 3.1's core gives wrong values for these, with no error.
static void refuse_misread(const exr_source *source) {
  int major = 0, minor = 0;
  exr_compression_t compression = EXR_COMPRESSION_NONE;
  const exr_attr_chlist_t *list = NULL;
  exr_get_library_version(&major, &minor, NULL, NULL);
  exr_require(source, exr_get_compression(source->context, 0, &compression));
  exr_require(source, exr_get_channels(source->context, 0, &list));
  if (major > 3 || minor >= 4 || (compression != EXR_COMPRESSION_B44 && compression != EXR_COMPRESSION_B44A))
    return;
  for (int i = 0; i < list->num_channels; i++)
    if (list->entries[i].pixel_type != EXR_PIXEL_HALF) exr_require(source, EXR_ERR_FEATURE_NOT_IMPLEMENTED);
}

// A block has all the channels, each in a plane of its own.
static void read_chunk(exr_source *source, const exr_chunk_info_t *chunk, const image *to, int64_t x,
                       int64_t y) {
  exr_decode_pipeline_t *decoder = &source->decoder;
  if (chunk->width < 1 || chunk->height < 1 || chunk->width > to->width - x || chunk->height > to->height - y)
    decoding_failed(source->file, "EXR", "a block lies outside the image");
  exr_require(source, (source->is_decoding ? exr_decoding_update
                                           : exr_decoding_initialize)(source->context, 0, chunk, decoder));
  source->is_decoding = true;
  size_t count = (size_t)chunk->width * (size_t)chunk->height;
  float *planes = allocate(count, (size_t)decoder->channel_count * sizeof *planes);
  guard(free, planes);
  for (int i = 0; i < decoder->channel_count; i++) {
    exr_coding_channel_info_t *channel = &decoder->channels[i];
    channel->decode_to_ptr = (uint8_t *)(planes + i * count);
    channel->user_data_type = EXR_PIXEL_FLOAT;
    channel->user_pixel_stride = channel->user_bytes_per_element = sizeof *planes;
    channel->user_line_stride = chunk->width * (int32_t)sizeof *planes;
  }
  exr_require(source, exr_decoding_choose_default_routines(source->context, 0, decoder));
  exr_require(source, exr_decoding_run(source->context, 0, decoder));
  for (int i = 0; i < decoder->channel_count; i++) {
    for (int place = 0; place < RGBA; place++) {
      if (!source->names[place] || strcmp(source->names[place], decoder->channels[i].channel_name) != 0)
        continue;
      const float *level = planes + i * count;
      for (int64_t row = y; row < y + chunk->height; row++) {
        float *pixels = image_pixel(to, x, row);
        for (int64_t column = 0; column < chunk->width; column++) pixels[column * RGBA + place] = *level++;
      }
    }
  }
  unguard();
  free(planes);
}

static void read_lines(exr_source *source, const image *to, int top) {
  exr_chunk_info_t chunk;
  for (int64_t y = 0; y < to->height; y += chunk.height) {
    exr_require(source, exr_read_scanline_chunk_info(source->context, 0, (int)(top + y), &chunk));
    read_chunk(source, &chunk, to, 0, y);
  }
}

static void read_tiles(exr_source *source, const image *to) {
  int32_t width = 0, height = 0;
  exr_require(source, exr_get_tile_sizes(source->context, 0, 0, 0, &width, &height));
  if (width < 1 || height < 1) decoding_failed(source->file, "EXR", "its tiles have no size");
  for (int64_t y = 0; y < to->height; y += height) {
    for (int64_t x = 0; x < to->width; x += width) {
      exr_chunk_info_t chunk;
      exr_require(source, exr_read_tile_chunk_info(source->context, 0, (int)(x / width), (int)(y / height), 0,
                                                   0, &chunk));
      read_chunk(source, &chunk, to, x, y);
    }
  }
}

// EXR's colours are multiplied by alpha. Where that is 0 they are light that covers nothing, and stay.
static void complete_pixel(float *pixel, bool is_grey, bool has_alpha) {
  if (is_grey) pixel[1] = pixel[2] = pixel[0];
  if (!has_alpha) pixel[ALPHA] = 1;
  for (int i = 0; i < ALPHA && pixel[ALPHA] > 0; i++) pixel[i] /= pixel[ALPHA];
}

decoded_image decode_exr(const file_bytes *file) {
  exr_source source = {file};
  exr_context_initializer_t start = EXR_DEFAULT_CONTEXT_INITIALIZER;
  start.error_handler_fn = exr_complained;
  start.user_data = &source;
  start.read_fn = exr_supply;
  start.size_fn = exr_size;
  exr_require(&source, exr_start_read(&source.context, "EXR", &start));
  guard(exr_close, &source);
  exr_storage_t storage = EXR_STORAGE_SCANLINE;
  exr_attr_box2i_t window;
  int parts = 0;
  exr_require(&source, exr_get_count(source.context, &parts));
  exr_require(&source, exr_get_storage(source.context, 0, &storage));
  exr_require(&source, exr_get_data_window(source.context, 0, &window));
  if (storage != EXR_STORAGE_SCANLINE && storage != EXR_STORAGE_TILED)
    quit(EXIT_BAD_INPUT, "%s is a deep EXR image. Flatten it.", file->path);
  refuse_misread(&source);
  bool is_grey = choose_channels(&source);
  int64_t width = (int64_t)window.max.x - window.min.x + 1, height = (int64_t)window.max.y - window.min.y + 1;
  if (width > INT32_MAX / (int64_t)sizeof(float)) decoding_failed(file, "EXR", "its rows are too long");
  decoded_image decoded = {decoding_start(file, width, height, TN_TYPE_F32), .has_more = parts > 1};
  if (storage == EXR_STORAGE_TILED)
    read_tiles(&source, &decoded.stored);
  else
    read_lines(&source, &decoded.stored, window.min.y);
  for (int64_t i = 0; i < width * height; i++)
    complete_pixel(image_pixel(&decoded.stored, i, 0), is_grey, source.names[ALPHA]);
  unguard();
  unguard();
  exr_close(&source);
  return decoded;
}
