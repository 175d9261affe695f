// Makes a picture of a model's output.
#pragma once

#include "formats/encoders/encoder.h"
#include "support/options.h"

// Whether an output of this shape is one picture. Its sizes may be open.
bool is_picture_shape(const tn_shape *shape);

typedef struct picture_origin {
  const options *given;
  const char *path;        // of the input
  image_size size, padded; // of the model's input, without and with its padding
  int channels;            // that the model takes
  tn_type type;            // likewise
  const image_extras *extras;
} picture_origin;

// With the channels and the depth that the encoder is to write. The caller frees its pixels.
image picture_of(preprocessor *engine, const tn_host_tensor *output, const picture_origin *origin,
                 const image_encoder *encoder);
