// A model that takes and gives planes, each as a tensor of its own, so that no frame need be copied.
#pragma once

#include <tenon/tenon.h>

enum { MESSAGE_BYTES = 1024, MOST_PLANES = 64 };

typedef struct extent {
  int width, height;
} extent;

typedef struct model_desc {
  const char *path;
  const void *data; // in place of a path
  size_t bytes;
  extent size, tile; // a tile of 0 is the frame, or the model's own
  int overlap;       // in all, between two tiles; -1 if none is given
  int plane_count;
  tn_type planes[MOST_PLANES], result_type;
  uint32_t device;
  tn_units units;
  tn_precision precision;
} model_desc;

typedef struct model {
  tn_device *device;
  tn_pipeline *pipeline;
  extent size; // of the results
  int result_count, overlap;
} model;

// Both return false with a message. The caller releases the handles, even then.
bool model_create(const model_desc *desc, model *made, char message[static MESSAGE_BYTES]);
__attribute__((format(printf, 2, 3))) bool refuse(char message[static MESSAGE_BYTES], const char *format,
                                                  ...);
