// Checks the descriptions of <tenon/preprocess.h>, and works out where a frame's pixels go.
#pragma once

#include "runtime/objects/object.h"

#include <tenon/preprocess.h>

typedef struct pixel_layout {
  const char *name;
  int bytes; // of a pixel in the first plane
  bool is_yuv, is_bgr;
} pixel_layout;

// The format has been checked.
const pixel_layout *pixel_layout_of(tn_pixel_format format);

// Checks all but the sizes and the frame, and fills in the defaults.
tn_status preprocess_settle(tn_preprocess_desc *desc);
tn_status preprocess_check_size(tn_extent size, const char *noun);
// The rows of a source tensor that hold a frame of this height.
int64_t preprocess_source_rows(const tn_preprocess_desc *desc);
// Takes a settled description with both its sizes.
tn_status frame_resolve(const tn_preprocess_desc *desc, tn_frame_desc frame, tn_preprocess_params *params);
