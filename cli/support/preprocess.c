#include "support/preprocess.h"
#include "formats/resample.h"
#include "support/attempt.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

// The grey that detectors such as YOLO are trained with.
#define LETTERBOX_FILL 114

static bool is_channel_count(int64_t size) { return size == 1 || size == 3 || size == 4; }

image_layout image_layout_of(const tn_shape *declared) {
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
  if (rank < 2 || !layout.channels) return (image_layout){0};
  layout.size = (image_size){dims[layout.row_axis + 1], dims[layout.row_axis]};
  return layout;
}

preprocess_options with_imagenet_defaults(preprocess_options options, image_size wanted) {
  if (!options.crop.width)
    options.crop = wanted.width > 0 && wanted.height > 0 ? wanted : (image_size){224, 224};
  int64_t longer = options.crop.width > options.crop.height ? options.crop.width : options.crop.height;
  if (!options.resize.width) options.resize.width = longer > IMAGE_MAX_SIDE ? longer : longer * 256 / 224;
  if (!options.mean.count) options.mean = (channel_numbers){3, {0.485, 0.456, 0.406}};
  if (!options.deviation.count) options.deviation = (channel_numbers){3, {0.229, 0.224, 0.225}};
  return options;
}

const char *size_text(image_size size) { return text_of("%" PRId64 "x%" PRId64, size.width, size.height); }

static void check_size(const char *path, const char *input, image_size size, image_size wanted) {
  if (wanted.width < 0) wanted.width = size.width;
  if (wanted.height < 0) wanted.height = size.height;
  if (wanted.width != size.width || wanted.height != size.height)
    quit(EXIT_BAD_INPUT,
         "%s comes to %s pixels, and input \"%s\" takes %s. Give --resize %s, or --preset imagenet.", path,
         size_text(size), input, size_text(wanted), size_text(wanted));
}

double number_for(const channel_numbers *numbers, int channel, int channels, double otherwise) {
  if (numbers->count > 1 && numbers->count != channels)
    quit(EXIT_BAD_INPUT, "--mean and --std take one number, or one for each of the model's %d channels",
         channels);
  return numbers->count ? numbers->values[numbers->count == 1 ? 0 : channel] : otherwise;
}

static tn_shape shape_of(const image_layout *layout, tn_extent size) {
  tn_shape shape = {.rank = layout->rank};
  for (int axis = 0; axis < shape.rank; axis++)
    shape.dims[axis] = axis == layout->channel_axis ? layout->channels : 1;
  shape.dims[layout->row_axis] = size.height;
  shape.dims[layout->row_axis + 1] = size.width;
  return shape;
}

static image_size resized(const char *path, const image *from, const preprocess_options *steps,
                          image_size wanted) {
  image_size size = steps->resize;
  if (steps->letterbox && !size.width) size = wanted;
  if (steps->letterbox && !size.height) size.height = size.width;
  if (steps->letterbox && (size.width < 0 || size.height < 0))
    quit(EXIT_BAD_INPUT, "the model leaves the size open, so --letterbox needs --resize WxH");
  if (!size.width) return (image_size){from->width, from->height};
  if (!size.height) {
    int64_t shorter = from->width < from->height ? from->width : from->height;
    int64_t side = size.width < IMAGE_MAX_SIDE ? size.width : IMAGE_MAX_SIDE;
    size = (image_size){from->width * side / shorter, from->height * side / shorter};
  }
  image_check_size(path, size.width, size.height);
  return size;
}

// The result is the middle of the whole. An odd margin is split as torchvision splits it, to the nearest even
// offset.
static tn_frame_desc frame_of(const preprocess_options *steps, image_size whole, image_size size,
                              const image *picture, tn_type type) {
  int channels = picture->channels;
  tn_frame_desc frame = {sizeof frame, .fit = TN_FIT_LETTERBOX};
  if (!steps->letterbox)
    frame.place = (tn_rect){(int32_t)-llrint((double)(whole.width - size.width) / 2),
                            (int32_t)-llrint((double)(whole.height - size.height) / 2), (int32_t)whole.width,
                            (int32_t)whole.height};
  double level = (steps->white ? steps->white : image_white(type)) / image_white(picture->type);
  for (int i = 0; i < channels; i++) {
    frame.fill[i] = i < 3 ? LETTERBOX_FILL : UINT8_MAX;
    frame.mean[i] = (float)(number_for(&steps->mean, i, channels, 0) / level);
    frame.scale[i] = (float)(level / number_for(&steps->deviation, i, channels, 1));
  }
  return frame;
}

static void check_options(const preprocess_options *options, const char *path, const char *input,
                          tn_type type) {
  if (!is_float(type) && type != TN_TYPE_U8 && type != TN_TYPE_U16)
    quit(EXIT_BAD_INPUT, "%s is an image, and input \"%s\" is %s. Give a .npy file.", path, input,
         tn_type_name(type));
  if (!is_float(type) && (options->mean.count || options->deviation.count || options->white))
    quit(EXIT_BAD_INPUT, "input \"%s\" takes %s pixels as they are. Leave out --mean, --std and --white.",
         input, tn_type_name(type));
  if (options->letterbox && (options->crop.width || options->imagenet))
    quit(EXIT_BAD_INPUT, "--letterbox keeps the whole image. Leave out --crop and --preset.");
}

// It is resized and cropped as the colours are, and becomes floats from 0 to 1.
static void move_alpha(preprocessor *engine, const char *path, image *alpha, tn_preprocess_desc desc,
                       const tn_frame_desc *colours) {
  desc.format = TN_PIXELS_GRAY;
  desc.channels = 1;
  desc.type = TN_TYPE_F32;
  tn_frame_desc frame = {sizeof frame, .fit = colours->fit, .place = colours->place,
                         .scale = {(float)(1 / image_white(alpha->type))}, .fill = {UINT8_MAX}};
  array moved = resample(engine, path, alpha, desc, frame);
  free(alpha->pixels);
  *alpha = (image){desc.result.width, desc.result.height, 1, TN_TYPE_F32, moved.data};
}

array preprocess(preprocessor *engine, const file_bytes *file, const preprocess_options *options,
                 const char *input, tn_type type, const tn_shape *declared) {
  const char *path = file->path;
  engine->images++;
  check_options(options, path, input, type);
  image_layout layout = image_layout_of(declared);
  if (!layout.channels)
    quit(EXIT_BAD_INPUT,
         "%s is an image, and input \"%s\" has no rows, columns and 1, 3 or 4 channels. Give a .npy file.",
         path, input);
  preprocess_options steps = options->imagenet ? with_imagenet_defaults(*options, layout.size) : *options;
  if (!is_float(type)) steps.mean.count = steps.deviation.count = 0;
  image_extras *extras = engine->extras && !engine->extras->type ? engine->extras : NULL;
  image picture = image_read_with(file, layout.channels, extras);
  guard(free, picture.pixels);
  if (type == TN_TYPE_U16 && picture.type != type)
    quit(EXIT_BAD_INPUT, "input \"%s\" takes uint16 pixels, and %s is not an image of 16 bits", input, path);
  image_size whole = resized(path, &picture, &steps, layout.size),
             size = steps.crop.width ? steps.crop : whole;
  if (size.width > whole.width || size.height > whole.height)
    quit(EXIT_BAD_INPUT, "%s comes to %s pixels, too few to crop %s. Give a larger --resize.", path,
         size_text(whole), size_text(size));
  check_size(path, input, size, layout.size);

  tn_preprocess_desc desc = {sizeof desc,
                             .format = layout.channels == 1   ? TN_PIXELS_GRAY
                                       : layout.channels == 3 ? TN_PIXELS_RGB
                                                              : TN_PIXELS_RGBA,
                             .result = {(int32_t)size.width, (int32_t)size.height},
                             .channels = layout.channels,
                             .type = type == TN_TYPE_U8 ? type : TN_TYPE_F32,
                             .filter =
                                 steps.filter == FILTER_BICUBIC ? TN_FILTER_BICUBIC : TN_FILTER_BILINEAR,
                             .antialias = steps.resize.width || steps.letterbox,
                             .bgr = steps.bgr,
                             .channels_last = layout.channel_axis > layout.row_axis};
  // Weights of 0 would spread the NaNs that mark holes in a map of depths.
  if (picture.type == TN_TYPE_F32 && !desc.antialias) desc.filter = TN_FILTER_NEAREST;
  tn_frame_desc frame = frame_of(&steps, whole, size, &picture, type);
  if (extras && extras->alpha.pixels) move_alpha(engine, path, &extras->alpha, desc, &frame);
  array tensor = resample(engine, path, &picture, desc, frame);
  unguard();
  free(picture.pixels);
  tensor.shape = shape_of(&layout, desc.result);
  for (size_t i = 0, count = array_count(&tensor); type == TN_TYPE_U16 && i < count; i++)
    array_set(&tensor, i, rint(array_get(&tensor, i)));
  guard(free, tensor.data);
  array_convert(&tensor, type, path);
  unguard();
  return tensor;
}

void preprocessor_check_used(const preprocessor *engine, const preprocess_options *options) {
  bool is_asked = options->imagenet || options->resize.width || options->crop.width || options->mean.count ||
                  options->deviation.count || options->white || options->bgr || options->letterbox;
  if (is_asked && !engine->images)
    quit(EXIT_BAD_INPUT,
         "flags such as --preset, --resize and --mean apply to images, and no input is one. Leave them out.");
}
