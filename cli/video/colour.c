#include "video/colour.h"

#include <tenon/yuv.h>

// -1 for one that is not known.
static int colours_of(clip_matrix matrix) {
  switch (matrix) {
  case MATRIX_GBR: return TN_COLOURS_GBR;
  case MATRIX_BT709: return TN_COLOURS_BT709;
  case MATRIX_FCC: return TN_COLOURS_FCC;
  case MATRIX_BT470:
  case MATRIX_BT601: return TN_COLOURS_BT601;
  case MATRIX_SMPTE240: return TN_COLOURS_SMPTE240;
  case MATRIX_BT2020: return TN_COLOURS_BT2020;
  default: return -1;
  }
}

bool matrix_is_known(clip_matrix matrix) { return colours_of(matrix) >= 0; }

tn_type sample_type(const clip_format *format) { return format->bits > 8 ? TN_TYPE_U16 : TN_TYPE_U8; }

tn_shape plane_shape(const clip_format *format, int plane) {
  return *TN_SHAPE(1, plane ? 2 : 1, plane_height(format, plane), plane_width(format, plane));
}

static tn_yuv_desc describe(const clip_format *format) {
  static const tn_site sites[] = {TN_SITE_FIRST, TN_SITE_MIDDLE, TN_SITE_LAST};
  return (tn_yuv_desc){sizeof(tn_yuv_desc),
                       format->is_full_range,
                       false,
                       (tn_colours)colours_of(format->matrix),
                       format->bits,
                       1 << format->shift_x,
                       1 << format->shift_y,
                       sites[format->site_x],
                       sites[format->site_y]};
}

tn_value picture_from_planes(tn_graph *g, const clip_format *format, planes levels, int channels) {
  tn_yuv_desc desc = describe(format);
  tn_value picture = tn_from_yuv(g, levels.luma, channels == 1 ? TN_NO_VALUE : levels.chroma, &desc);
  return tn_broadcast(g, picture, TN_SHAPE(1, channels, format->height, format->width));
}

planes planes_from_picture(tn_graph *g, const clip_format *format, tn_value picture, int channels,
                           planes source) {
  tn_yuv_desc desc = describe(format);
  planes levels = {tn_to_luma(g, picture, &desc)};
  if (format->has_chroma)
    levels.chroma = channels == 3 ? tn_to_chroma(g, picture, &desc)
                                  : tn_resize_chroma(g, source.luma, source.chroma, picture, &desc);
  return levels;
}
