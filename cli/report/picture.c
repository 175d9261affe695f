#include "report/picture.h"
#include "formats/resample.h"
#include "support/attempt.h"

#include <math.h>
#include <stdlib.h>

// Gives each of the picture's channels, from 0 to 1, as an output's level * gain + offset.
typedef struct level_map {
  int source[MAX_CHANNELS];
  double gain[MAX_CHANNELS], offset[MAX_CHANNELS];
} level_map;

typedef struct level_census {
  size_t all, far_out, not_numbers;
  double lowest, highest;
} level_census;

bool is_picture_shape(const tn_shape *shape) {
  image_layout layout = image_layout_of(shape);
  if (shape->rank < 0 || !layout.channels || layout.size.width == 1 || layout.size.height == 1) return false;
  for (int axis = 0; axis < layout.row_axis; axis++)
    if (axis != layout.channel_axis && shape->dims[axis] > 1) return false;
  return true;
}

// A model that gives the channels which it takes is taken to give them as it takes them.
static level_map map_levels(const picture_origin *origin, tn_type type, int channels) {
  const options *given = origin->given;
  preprocess_options steps =
      given->image.imagenet ? with_imagenet_defaults(given->image, origin->size) : given->image;
  bool undoes = channels == origin->channels && is_float(type) && is_float(origin->type);
  double white = undoes && steps.white ? steps.white : image_white(type);
  level_map map;
  for (int i = 0; i < channels; i++) {
    int source = map.source[i] = steps.bgr && channels >= 3 && i < 3 ? 2 - i : i;
    map.gain[i] = (undoes ? number_for(&steps.deviation, source, channels, 1) : 1) / white;
    map.offset[i] = (undoes ? number_for(&steps.mean, source, channels, 0) : 0) / white;
    if (!given->levels.count) continue;
    map.gain[i] = 1 / (given->levels.values[1] - given->levels.values[0]);
    map.offset[i] = -given->levels.values[0] * map.gain[i];
  }
  return map;
}

static tn_type choose_type(const picture_origin *origin, const image_encoder *encoder, tn_type output) {
  int own = 8 * (int)tn_type_size(origin->extras->type), bits = (int)origin->given->depth;
  if (bits && (bits < encoder->fewest_bits || bits > encoder->most_bits))
    quit(EXIT_BAD_INPUT, "%s is not written with %d bits. Leave out --depth.", encoder->name, bits);
  if (output == TN_TYPE_U16 && own < 16) own = 16;
  if (!bits)
    bits = own < encoder->fewest_bits ? encoder->fewest_bits
           : own > encoder->most_bits ? encoder->most_bits
                                      : own;
  return bits == 8 ? TN_TYPE_U8 : bits == 16 ? TN_TYPE_U16 : TN_TYPE_F32;
}

static double within_unit(double level) { return level > 1 ? 1 : level > 0 ? level : 0; }

// Has no data if the input had no alpha.
static array resized_alpha(preprocessor *engine, const picture_origin *origin, image_size size) {
  const image *alpha = &origin->extras->alpha;
  if (!alpha->pixels) return (array){0};
  if (size.width == alpha->width && size.height == alpha->height)
    return array_copy(&(tn_host_tensor){NULL, TN_TYPE_F32, {2, {size.height, size.width}}, alpha->pixels});
  tn_preprocess_desc desc = {
      sizeof desc,      TN_PIXELS_GRAY,      .result = {(int32_t)size.width, (int32_t)size.height},
      .channels = 1,    .type = TN_TYPE_F32, .filter = TN_FILTER_BICUBIC,
      .antialias = true};
  array resized = resample(engine, origin->path, alpha, desc, (tn_frame_desc){sizeof(tn_frame_desc)});
  float *levels = resized.data;
  for (int64_t i = 0; i < size.width * size.height; i++) levels[i] = (float)within_unit(levels[i]);
  return resized;
}

// Fills `line` with a row's levels, with the channels of a pixel together. `scratch` is as long.
static void read_row(const tn_host_tensor *output, image_layout layout, int64_t y, float *line,
                     float *scratch) {
  size_t width = (size_t)layout.size.width, row_bytes = width * tn_type_size(output->type);
  if (layout.channel_axis > layout.row_axis) {
    tn_convert(TN_TYPE_F32, line, output->type, (const char *)output->data + y * layout.channels * row_bytes,
               width * layout.channels);
    return;
  }
  for (int channel = 0; channel < layout.channels; channel++) {
    tn_convert(TN_TYPE_F32, scratch, output->type,
               (const char *)output->data + (channel * layout.size.height + y) * row_bytes, width);
    for (size_t x = 0; x < width; x++) line[x * layout.channels + channel] = scratch[x];
  }
}

static double counted(level_census *census, double level, double gain, double offset) {
  double scaled = level * gain + offset;
  census->all++;
  census->not_numbers += isnan(level) != 0;
  census->far_out += scaled < -0.5 || scaled > 2;
  if (level < census->lowest) census->lowest = level;
  if (level > census->highest) census->highest = level;
  return scaled;
}

// Levels a little past black and white are usual, and are clipped. So are an HDR input's, on request.
static void check_levels(const level_census *census, const picture_origin *origin, const char *output) {
  if (census->not_numbers)
    quit(EXIT_BAD_INPUT, "%s: output \"%s\" has NaNs, which only an EXR file or an array can hold",
         origin->path, output);
  if (census->far_out > census->all / 8 && !origin->given->levels.count &&
      origin->extras->type != TN_TYPE_F32)
    quit(EXIT_BAD_INPUT,
         "%s: output \"%s\" goes from %g to %g, far past black and white. Give its --levels BLACK,WHITE, or "
         "write EXR, or "
         "arrays with --format npy.",
         origin->path, output, census->lowest, census->highest);
}

static void put_pixel(const image *picture, void *pixel, const double *colours, int count, double alpha) {
  double white = image_white(picture->type);
  bool has_alpha = picture->channels % 2 == 0;
  if (!has_alpha) alpha = within_unit(alpha);
  for (int i = 0; i < picture->channels - has_alpha; i++) {
    double level = colours[i < count ? i : 0];
    level_set(picture->type, pixel, i, white * (has_alpha || alpha >= 1 ? level : level * alpha + 1 - alpha));
  }
  if (has_alpha) level_set(picture->type, pixel, picture->channels - 1, white * alpha);
}

image picture_of(preprocessor *engine, const tn_host_tensor *output, const picture_origin *origin,
                 const image_encoder *encoder) {
  tn_type type = output->type;
  if (!is_picture_shape(&output->shape) || !(is_float(type) || type == TN_TYPE_U8 || type == TN_TYPE_U16 ||
                                             type == TN_TYPE_BOOL || origin->given->levels.count))
    quit(EXIT_BAD_INPUT,
         "%s: output \"%s\" (%s, %s) is not a picture of 1, 3 or 4 channels. Give -o DIR --format npy.",
         origin->given->model, output->name, tn_type_name(type), shape_text(&output->shape));
  image_layout layout = image_layout_of(&output->shape);
  image_size size = {
      (layout.size.width * origin->size.width + origin->padded.width - 1) / origin->padded.width,
      (layout.size.height * origin->size.height + origin->padded.height - 1) / origin->padded.height};
  image_check_size(origin->path, size.width, size.height);
  if (size.width > encoder->longest_side || size.height > encoder->longest_side)
    quit(EXIT_BAD_INPUT, "%s comes to %s pixels, too many for %s. Write PNG.", origin->path, size_text(size),
         encoder->name);
  level_map map = map_levels(origin, type, layout.channels);
  tn_type stored = choose_type(origin, encoder, type);
  array alpha = layout.channels == 4 ? (array){0} : resized_alpha(engine, origin, size);
  guard(free, alpha.data);
  int colours = layout.channels == 1 ? 1 : 3;
  bool has_alpha = encoder->has_alpha && (alpha.data || layout.channels == 4);
  image picture =
      image_create(size.width, size.height, (encoder->has_grey ? colours : 3) + has_alpha, stored);
  guard(free, picture.pixels);
  float *line = allocate((size_t)layout.size.width, (layout.channels + 1) * sizeof *line);
  level_census census = {.lowest = INFINITY, .highest = -INFINITY};
  for (int64_t y = 0; y < size.height; y++) {
    read_row(output, layout, y, line, line + layout.size.width * layout.channels);
    for (int64_t x = 0; x < size.width; x++) {
      double levels[MAX_CHANNELS] = {[3] = alpha.data ? ((float *)alpha.data)[y * size.width + x] : 1};
      for (int i = 0; i < layout.channels; i++)
        levels[i] = counted(&census, line[x * layout.channels + map.source[i]], map.gain[i], map.offset[i]);
      put_pixel(&picture, image_pixel(&picture, x, y), levels, colours, levels[3]);
    }
  }
  free(line);
  if (stored != TN_TYPE_F32) check_levels(&census, origin, output->name);
  unguard();
  unguard();
  array_free(&alpha);
  return picture;
}
