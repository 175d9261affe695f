// Turns an image file into a model's input, with the library's preprocessing: resized, cropped, normalised.
#pragma once

#include "support/array.h"
#include "support/files.h"

#include <tenon/preprocess.h>

#define MAX_CHANNELS 4

typedef enum resize_filter { FILTER_BILINEAR, FILTER_BICUBIC } resize_filter;

typedef struct image_size {
  int64_t width, height;
} image_size;

// One number for each channel, or one for all.
typedef struct channel_numbers {
  int count;
  double values[MAX_CHANNELS];
} channel_numbers;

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

// What one image leaves for the next. All zeros works on the host's cores.
typedef struct preprocessor {
  struct job *work; // if not NULL, its GPU is used where the flags allow that
  tn_device *host;
  tn_pipeline *pipeline; // a dynamic one on the GPU, for `compiled`
  tn_preprocess_desc compiled;
  tn_type source_type; // likewise
  size_t images;
} preprocessor;

// The input's declared shape, with -1 for an open dimension, gives the layout and the channels.
array preprocess(preprocessor *engine, const file_bytes *file, const preprocess_options *options,
                 const char *input, tn_type type, const tn_shape *declared);
// Quits if the options ask for something, and no image was read.
void preprocessor_check_used(const preprocessor *engine, const preprocess_options *options);
void preprocessor_free(preprocessor *engine);
