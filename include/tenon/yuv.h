// Between the planes of a video surface and RGB, in a built graph: see <tenon/build.h>.
//
//   tn_yuv_desc p010 = {sizeof p010, .has_high_bits = true, .colours = TN_COLOURS_BT2020, .bits = 10};
//   tn_value picture = tn_from_yuv(g, luma, chroma, &p010);
//   ... a model makes `result` of it ...
//   tn_output(g, "new luma", tn_to_luma(g, result, &p010));
//   tn_output(g, "new chroma", tn_to_chroma(g, result, &p010));
//
// Luma is [N, 1, H, W], and chroma [N, 2, ..] with U first. A plane is uint8 or uint16, or fp32 from 0 to 1
// as a shader sees those in an image. A picture is fp32 [N, 3, H, W] with white at 1, or [N, 1, H, W] for
// luma alone. Nothing is clipped before the last rounding, so a colour outside RGB survives a round trip.
#ifndef TENON_YUV_H
#define TENON_YUV_H

#include <tenon/value.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum tn_colours {
  TN_COLOURS_BT709 = 0,
  TN_COLOURS_BT601,
  TN_COLOURS_BT2020, // with luminance that is not constant
  TN_COLOURS_FCC,
  TN_COLOURS_SMPTE240,
  TN_COLOURS_GBR, // luma is green, and chroma blue and red
} tn_colours;

// Where a sample of chroma lies among the pixels that share it, along one side.
typedef enum tn_site {
  TN_SITE_USUAL = 0, // on the first column, and in the middle of the rows
  TN_SITE_FIRST,
  TN_SITE_MIDDLE,
  TN_SITE_LAST,
} tn_site;

typedef struct tn_yuv_desc {
  size_t struct_size;
  bool is_full_range;
  bool has_high_bits; // a sample lies at the top of its 16 bits, as in P010 and in Vulkan's formats
  tn_colours colours;
  int32_t bits;             // 8 to 16; 0 means 8
  int32_t share_x, share_y; // 1, 2 or 4 pixels share their chroma; 0 means 2
  tn_site site_x, site_y;
  tn_type type; // of the planes that are made: 0 for integers, or fp32 for images
} tn_yuv_desc;

// These resize chroma with a Catmull-Rom filter, from where it is sited. A NULL `desc` is that of NV12 in HD.

// `chroma` may be TN_NO_VALUE.
TN_API tn_value tn_from_yuv(tn_graph *g, tn_value luma, tn_value chroma, const tn_yuv_desc *desc);
TN_API tn_value tn_to_luma(tn_graph *g, tn_value picture, const tn_yuv_desc *desc);
TN_API tn_value tn_to_chroma(tn_graph *g, tn_value picture, const tn_yuv_desc *desc);
// The chroma that goes with `picture`, which a model has made of `luma` alone, in any size.
TN_API tn_value tn_resize_chroma(tn_graph *g, tn_value luma, tn_value chroma, tn_value picture,
                                 const tn_yuv_desc *desc);

#ifdef __cplusplus
}
#endif

#endif
