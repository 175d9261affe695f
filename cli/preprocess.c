#include "preprocess.h"
#include "image.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

// Where an image's axes lie in a tensor. Any axis before them is a batch of one.
typedef struct image_layout {
  int rank, channel_axis, row_axis; // columns follow rows; a channel axis of -1 is absent
  int channels;
  image_size size; // -1 where the model leaves it open
} image_layout;

static bool is_channel_count(int64_t size) { return size == 1 || size == 3 || size == 4; }

static image_layout layout_of(const char *path, const char *input, const tn_shape *declared) {
  int rank = declared->rank;
  if (rank < 0) return (image_layout){4, 1, 2, 3, {-1, -1}};
  const int64_t *dims = declared->dims;
  image_layout layout = {.rank = rank, .channel_axis = -1, .row_axis = rank - 2, .channels = 1};
  if (rank >= 3) {
    bool last = !is_channel_count(dims[rank - 3]) && is_channel_count(dims[rank - 1]);
    layout.channel_axis = last ? rank - 1 : rank - 3;
    layout.row_axis = last ? rank - 3 : rank - 2;
    int64_t channels = dims[layout.channel_axis] < 0 ? 3 : dims[layout.channel_axis];
    layout.channels = is_channel_count(channels) ? (int)channels : 0;
  }
  if (rank < 2 || !layout.channels)
    quit(EXIT_BAD_INPUT,
         "%s is an image, and input \"%s\" has no rows, columns and 1, 3 or 4 channels. Give a .npy file.",
         path, input);
  layout.size = (image_size){dims[layout.row_axis + 1], dims[layout.row_axis]};
  return layout;
}

static preprocess_options with_imagenet_defaults(preprocess_options options, image_size wanted) {
  if (!options.crop.width)
    options.crop = wanted.width > 0 && wanted.height > 0 ? wanted : (image_size){224, 224};
  int64_t longer = options.crop.width > options.crop.height ? options.crop.width : options.crop.height;
  if (!options.resize.width) options.resize.width = longer > IMAGE_MAX_PIXELS ? longer : longer * 256 / 224;
  if (!options.mean.count) options.mean = (channel_numbers){3, {0.485, 0.456, 0.406}};
  if (!options.deviation.count) options.deviation = (channel_numbers){3, {0.229, 0.224, 0.225}};
  return options;
}

static double filter_weight(resize_filter filter, double distance) {
  double x = fabs(distance);
  if (filter == FILTER_BILINEAR) return fmax(0, 1 - x);
  // Keys' cubic, with a = -0.5.
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

// Resizes the rows and returns them as columns, so that a second call finishes the job. When the image
// shrinks, the filter widens by the same factor, which keeps fine detail from aliasing.
static image resize_rows(const char *path, image from, int64_t length, resize_filter filter) {
  image to = image_create(path, from.height, length, from.channels);
  double scale = (double)from.width / (double)length, widening = fmax(scale, 1);
  double reach = (filter == FILTER_BICUBIC ? 2 : 1) * widening;
  double *weights = allocate((size_t)from.width, sizeof *weights);
  uint8_t *out = to.pixels;
  for (int64_t x = 0; x < length; x++) {
    double centre = ((double)x + 0.5) * scale, total = 0;
    int64_t first = llround(fmax(centre - reach, 0)), end = llround(fmin(centre + reach, (double)from.width));
    for (int64_t i = first; i < end; i++) {
      weights[i] = filter_weight(filter, ((double)i + 0.5 - centre) / widening);
      total += weights[i];
    }
    for (int64_t y = 0; y < from.height; y++) {
      const uint8_t *row = from.pixels + y * from.width * from.channels;
      for (int channel = 0; channel < from.channels; channel++) {
        double sum = 0;
        for (int64_t i = first; i < end; i++) sum += weights[i] * row[i * from.channels + channel];
        *out++ = (uint8_t)lround(fmin(fmax(sum / total, 0), 255));
      }
    }
  }
  free(weights);
  free(from.pixels);
  return to;
}

static image resize(const char *path, image from, image_size size, resize_filter filter) {
  if (!size.height) {
    int64_t shorter = from.width < from.height ? from.width : from.height;
    int64_t side = size.width < IMAGE_MAX_PIXELS ? size.width : IMAGE_MAX_PIXELS;
    size = (image_size){from.width * side / shorter, from.height * side / shorter};
  }
  return resize_rows(path, resize_rows(path, from, size.width, filter), size.height, filter);
}

static const char *size_text(image_size size) {
  return text_of("%" PRId64 "x%" PRId64, size.width, size.height);
}

static void check_size(const char *path, const char *input, image_size size, image_size wanted) {
  if (wanted.width < 0) wanted.width = size.width;
  if (wanted.height < 0) wanted.height = size.height;
  if (wanted.width != size.width || wanted.height != size.height)
    quit(EXIT_BAD_INPUT,
         "%s comes to %s pixels, and input \"%s\" takes %s. Give --resize %s, or --preset imagenet.", path,
         size_text(size), input, size_text(wanted), size_text(wanted));
}

static double number_for(const channel_numbers *numbers, int channel, int channels, double otherwise) {
  if (numbers->count > 1 && numbers->count != channels)
    quit(EXIT_BAD_INPUT, "--mean and --std take one number, or one for each of the model's %d channels",
         channels);
  return numbers->count ? numbers->values[numbers->count == 1 ? 0 : channel] : otherwise;
}

static array create_tensor(const image_layout *layout, tn_type type, image_size size) {
  tn_shape shape = {.rank = layout->rank};
  for (int axis = 0; axis < shape.rank; axis++)
    shape.dims[axis] = axis == layout->channel_axis ? layout->channels : 1;
  shape.dims[layout->row_axis] = size.height;
  shape.dims[layout->row_axis + 1] = size.width;
  return array_create(type, &shape);
}

// The middle of the image. An odd margin is split as torchvision splits it, to the nearest even offset.
static array crop_to_tensor(const image *from, image_size size, const preprocess_options *options,
                            const image_layout *layout, tn_type type) {
  array tensor = create_tensor(layout, type, size);
  int64_t left = llrint((double)(from->width - size.width) / 2),
          top = llrint((double)(from->height - size.height) / 2);
  int channels = from->channels;
  bool channels_last = layout->channel_axis > layout->row_axis;
  for (int channel = 0; channel < channels; channel++) {
    double mean = number_for(&options->mean, channel, channels, 0);
    double deviation = number_for(&options->deviation, channel, channels, 1);
    double white = options->white ? options->white : 1;
    int source = options->bgr && channels >= 3 && channel < 3 ? 2 - channel : channel;
    for (int64_t at = 0; at < size.width * size.height; at++) {
      int64_t y = top + at / size.width, x = left + at % size.width;
      double pixel = from->pixels[(y * from->width + x) * channels + source];
      int64_t index = channels_last ? at * channels + channel : channel * size.width * size.height + at;
      array_set(&tensor, (size_t)index, is_float(type) ? (pixel / 255 * white - mean) / deviation : pixel);
    }
  }
  return tensor;
}

array preprocess(const file_bytes *file, const preprocess_options *options, const char *input, tn_type type,
                 const tn_shape *declared) {
  const char *path = file->path;
  if (!is_float(type) && type != TN_TYPE_U8)
    quit(EXIT_BAD_INPUT, "%s is an image, and input \"%s\" is %s. Give a .npy file.", path, input,
         tn_type_name(type));
  if (!is_float(type) && (options->mean.count || options->deviation.count || options->white))
    quit(EXIT_BAD_INPUT, "input \"%s\" takes uint8 pixels as they are. Leave out --mean, --std and --white.",
         input);
  image_layout layout = layout_of(path, input, declared);
  preprocess_options steps = options->imagenet ? with_imagenet_defaults(*options, layout.size) : *options;
  image picture = image_read(file, layout.channels);
  if (steps.resize.width) picture = resize(path, picture, steps.resize, steps.filter);
  image_size whole = {picture.width, picture.height}, size = steps.crop.width ? steps.crop : whole;
  if (size.width > whole.width || size.height > whole.height)
    quit(EXIT_BAD_INPUT, "%s comes to %s pixels, too few to crop %s. Give a larger --resize.", path,
         size_text(whole), size_text(size));
  check_size(path, input, size, layout.size);
  array tensor = crop_to_tensor(&picture, size, &steps, &layout, type);
  free(picture.pixels);
  return tensor;
}

bool preprocess_is_asked(const preprocess_options *options) {
  return options->imagenet || options->resize.width || options->crop.width || options->mean.count ||
         options->deviation.count || options->white || options->bgr;
}
