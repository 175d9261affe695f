// Turns an image file into a model's input, with the library's preprocessing: resized, cropped, normalised.
#pragma once

#include "formats/image.h"
#include "support/array.h"

#include <tenon/preprocess.h>

#define MAX_CHANNELS 4

typedef enum resize_filter { FILTER_BILINEAR, FILTER_BICUBIC } resize_filter;

typedef struct image_size {
  int64_t width, height;
} image_size;

// Where an image's axes lie in a tensor. Any axis before them is a batch of one.
typedef struct image_layout {
  int rank, channel_axis, row_axis; // columns follow rows; a channel axis of -1 is absent
  int channels;
  image_size size; // -1 where the model leaves it open
} image_layout;

// Has no channels if the shape is not an image's.
image_layout image_layout_of(const tn_shape *declared);
const char *size_text(image_size size);

// One number for each channel, or one for all.
typedef struct channel_numbers {
  int count;
  double values[MAX_CHANNELS];
} channel_numbers;

double number_for(const channel_numbers *numbers, int channel, int channels, double otherwise);

// All zeros leaves the image as it is, with pixels from 0 to 1.
typedef struct preprocess_options {
  bool imagenet;     // fills in what the fields below leave out
  image_size resize; // with no height, the width is the length of the shorter side
  image_size crop;
  resize_filter filter;
  channel_numbers mean, deviation;
  double white; // the value of the brightest pixel, before the mean is taken away
  bool bgr;
  bool letterbox;
} preprocess_options;

preprocess_options with_imagenet_defaults(preprocess_options options, image_size wanted);

// What one image leaves for the next. All zeros works on the host's cores.
typedef struct preprocessor {
  struct job *work; // if not NULL, its GPU is used where the flags allow that
  tn_device *host;
  tn_pipeline *pipeline; // a dynamic one on the GPU, for `compiled`
  tn_preprocess_desc compiled;
  tn_type source_type; // likewise
  size_t images;
  image_extras *extras; // if not NULL, takes those of the first image
} preprocessor;

// The input's declared shape, with -1 for an open dimension, gives the layout and the channels.
array preprocess(preprocessor *engine, const file_bytes *file, const preprocess_options *options,
                 const char *input, tn_type type, const tn_shape *declared);
// Quits if the options ask for something, and no image was read.
void preprocessor_check_used(const preprocessor *engine, const preprocess_options *options);
void preprocessor_free(preprocessor *engine);
