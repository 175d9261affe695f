// Preprocessing as part of a pass: from a camera's or a decoder's bytes to a model's input.
//
//   tn_preprocess_desc desc = {sizeof desc, TN_PIXELS_NV12, .source = {1920, 1080}, .result = {224, 224},
//                              .dynamic = true};
//   tn_graph_preprocess(model, NULL, &desc, &graph);
//   ... compile; then, for each item of each run ...
//   tn_preprocess_resolve(&desc, TN_DESC(tn_frame_desc, .crop = face), &params[item]);
//
// The steps are: crop, resize to a place in the result, conversion to RGB, fill around it, mean and scale.
#ifndef TENON_PREPROCESS_H
#define TENON_PREPROCESS_H

#include <tenon/value.h>

#ifdef __cplusplus
extern "C" {
#endif

// A source is uint8: [frames, height, width, bytes of a pixel], or [frames, height * 3 / 2, width] for YUV.
// In tn_preprocess, other pixels may be uint16, or fp32 with white at 1. A pitch then counts such elements.
typedef enum tn_pixel_format {
  TN_PIXELS_RGB = 0,
  TN_PIXELS_BGR,
  TN_PIXELS_RGBA,
  TN_PIXELS_BGRA,
  TN_PIXELS_GRAY,
  TN_PIXELS_NV12, // a plane of Y, then one of U and V in turn, at half the width and height
  TN_PIXELS_I420, // a plane of Y, then one of U and one of V, each with half the pitch
} tn_pixel_format;

// Chroma is filtered as luma is, from where video sites it: on its first column, between its two rows. With
// TN_YUV_BT601_FULL it lies between its two columns too.
typedef enum tn_yuv {
  TN_YUV_BT601 = 0,  // Y from 16 to 235
  TN_YUV_BT601_FULL, // Y from 0 to 255, as in JPEG
  TN_YUV_BT709,
  TN_YUV_BT709_FULL,
} tn_yuv;

typedef enum tn_filter { TN_FILTER_BILINEAR = 0, TN_FILTER_BICUBIC, TN_FILTER_NEAREST } tn_filter;

typedef enum tn_fit {
  TN_FIT_STRETCH = 0,
  TN_FIT_LETTERBOX, // keeps the proportions, centred, with `fill` on two sides
  TN_FIT_COVER,     // keeps the proportions, centred, with two sides cut off
} tn_fit;

typedef struct tn_extent {
  int32_t width, height;
} tn_extent;

typedef struct tn_rect {
  int32_t x, y, width, height;
} tn_rect;

// What may differ from run to run, and from item to item.
typedef struct tn_frame_desc {
  size_t struct_size;
  int32_t index;      // among the source's frames; items may share one
  tn_extent size;     // at most the source's, which is the default
  int32_t pitch;      // bytes from row to row; 0 means no gap
  int32_t chroma_row; // the row of Y at which U starts; 0 means the height
  tn_yuv yuv;
  tn_rect crop; // a width or height of 0 means up to the edge
  tn_fit fit;
  tn_rect place; // if it has a width, the crop goes here in the result, whatever `fit`; it may stick out
  // For each of the result's channels: (pixel - mean) * scale, with pixels as in the source. A scale of 0
  // is 1.
  float mean[4], scale[4];
  uint8_t fill[4]; // the pixel outside the place, with white at 255
} tn_frame_desc;

// What is fixed when it is compiled.
typedef struct tn_preprocess_desc {
  size_t struct_size;
  tn_pixel_format format;
  tn_extent source; // the room for one frame
  tn_extent result;
  int32_t channels; // of the result: 1 (grey), 3, or 4 from a source with alpha; 0 means 3
  tn_type type;     // a float type, or uint8; 0 means fp32
  tn_filter filter;
  // Resizes as Pillow does, with a filter that widens as the picture shrinks. Otherwise it is as in OpenCV.
  // If `dynamic`, it widens by no more than the source is larger than the result.
  bool antialias;
  bool bgr;                   // the result has blue first
  bool channels_last;         // the result is [N, H, W, C], not [N, C, H, W]
  bool dynamic;               // each item has its own tn_preprocess_params, which are an input
  uint32_t frames;            // for tn_graph_preprocess: in the source; 0 means one for each item
  const tn_frame_desc *frame; // for all items, unless `dynamic`; NULL means the defaults
} tn_preprocess_desc;

#define TN_PREPROCESS_PARAMS 36

// A tn_frame_desc as the device reads it: one row of an fp32 tensor [N, TN_PREPROCESS_PARAMS]. A shader may
// write it too. One that points outside the source is a fault, as any bad index is.
typedef struct tn_preprocess_params {
  float index, pitch, chroma_row;
  float chroma_x; // how far right of its first pixel a sample of chroma lies: 0, or 0.5 for JPEG's
  // x, y, width, height. A point of the result is at crop + (point - place) * crop size / place size.
  float crop[4], place[4];
  float mean[4], scale[4], fill[4];
  float yuv[3][4]; // red, green and blue, as multiples of Y, U, V and 1
} tn_preprocess_params;

// Checks a frame against the description, which must have its `source` and `result`. Allocates nothing.
TN_API tn_status tn_preprocess_resolve(const tn_preprocess_desc *desc, const tn_frame_desc *frame,
                                       tn_preprocess_params *params);

// Adds preprocessing to a built graph: see <tenon/build.h>. The source's shape takes the place of the
// description's `source` and `frames`. `params` is TN_NO_VALUE unless it is `dynamic`.
TN_API tn_value tn_preprocess(tn_graph *g, tn_value source, tn_value params, const tn_preprocess_desc *desc);

// A loaded model with preprocessing ahead of one input, or of its first if `input` is NULL. That input
// becomes the source; a size of 0 there stays open. If `dynamic`, the input "<input>.params" follows the
// others. The model's input gives the result's type and layout, and its size and channels where these are 0.
TN_API tn_status tn_graph_preprocess(tn_graph *model, const char *input, const tn_preprocess_desc *desc,
                                     tn_graph **graph);

#ifdef __cplusplus
}
#endif

#endif
