#include "frontend/builder/preprocess/frame.h"

#include "base/number.h"
#include "base/type.h"

#include <inttypes.h>
#include <math.h>

_Static_assert(sizeof(tn_preprocess_params) == TN_PREPROCESS_PARAMS * sizeof(float), "it is a tensor's row");
_Static_assert(sizeof(tn_frame_desc) == END_OF(tn_frame_desc, fill), "it ends in padding");

// Parameters are floats, which hold every integer up to here.
#define MOST_EXACT (1 << 24)
// The nearest pixel is found exactly, from the product of two sizes in 32 bits.
#define MOST_NEAREST 32767

const pixel_layout *pixel_layout_of(tn_pixel_format format) {
  static const pixel_layout layouts[] = {[TN_PIXELS_RGB] = {"RGB", 3},
                                         [TN_PIXELS_BGR] = {"BGR", 3, .is_bgr = true},
                                         [TN_PIXELS_RGBA] = {"RGBA", 4},
                                         [TN_PIXELS_BGRA] = {"BGRA", 4, .is_bgr = true},
                                         [TN_PIXELS_GRAY] = {"grey", 1},
                                         [TN_PIXELS_NV12] = {"NV12", 1, .is_yuv = true},
                                         [TN_PIXELS_I420] = {"I420", 1, .is_yuv = true}};
  return &layouts[format];
}

tn_status preprocess_settle(tn_preprocess_desc *desc) {
  if ((unsigned)desc->format > TN_PIXELS_I420)
    return fail(TN_ERROR_ARGUMENT, "%d is not a tn_pixel_format", (int)desc->format);
  if ((unsigned)desc->filter > TN_FILTER_NEAREST)
    return fail(TN_ERROR_ARGUMENT, "%d is not a tn_filter", (int)desc->filter);
  if (desc->type == TN_TYPE_NONE) desc->type = TN_TYPE_F32;
  if (!tn_type_size(desc->type) || (!type_is_float(desc->type) && desc->type != TN_TYPE_U8))
    return fail(TN_ERROR_ARGUMENT, "preprocessing gives floats or uint8, not %s", tn_type_name(desc->type));
  if (desc->channels == 0) desc->channels = 3;
  const pixel_layout *layout = pixel_layout_of(desc->format);
  if (desc->channels != 1 && desc->channels != 3 && (desc->channels != 4 || layout->bytes != 4))
    return fail(TN_ERROR_ARGUMENT, "%s pixels can't give %d channels", layout->name, desc->channels);
  if (desc->filter == TN_FILTER_NEAREST) desc->antialias = false;
  return TN_OK;
}

tn_status preprocess_check_size(tn_extent size, const char *noun) {
  if (size.width > 0 && size.height > 0 && size.width <= MOST_EXACT && size.height <= MOST_EXACT)
    return TN_OK;
  return fail(TN_ERROR_ARGUMENT, "the %s is %dx%d. Give a width and a height from 1 to 2^24.", noun,
              size.width, size.height);
}

int64_t preprocess_source_rows(const tn_preprocess_desc *desc) {
  int64_t height = desc->source.height;
  return pixel_layout_of(desc->format)->is_yuv ? height + divide_up(height, 2) : height;
}

static tn_status settle_planes(const tn_preprocess_desc *desc, tn_frame_desc *frame) {
  const pixel_layout *layout = pixel_layout_of(desc->format);
  tn_extent room = desc->source, *size = &frame->size;
  if (size->width == 0 && size->height == 0) *size = room;
  TRY(preprocess_check_size(*size, "frame's size"));
  if (size->width > room.width || size->height > room.height)
    return fail(TN_ERROR_ARGUMENT, "a frame of %dx%d is larger than the source's %dx%d", size->width,
                size->height, room.width, room.height);
  int64_t tight = round_up((int64_t)size->width * layout->bytes, layout->is_yuv ? 2 : 1);
  if (frame->pitch == 0) frame->pitch = (int32_t)tight;
  if (frame->pitch < tight || frame->pitch > MOST_EXACT ||
      (desc->format == TN_PIXELS_I420 && frame->pitch % 2))
    return fail(TN_ERROR_ARGUMENT, "a pitch of %d bytes does not suit %s rows of %d pixels", frame->pitch,
                layout->name, size->width);
  if (frame->chroma_row == 0 || !layout->is_yuv) frame->chroma_row = size->height;
  if (frame->chroma_row < size->height || frame->chroma_row > MOST_EXACT)
    return fail(TN_ERROR_ARGUMENT, "chroma can't start at row %d of a frame of %d", frame->chroma_row,
                size->height);
  int64_t chroma_rows = divide_up(desc->format == TN_PIXELS_I420 ? frame->chroma_row : size->height, 2);
  int64_t bytes = (frame->chroma_row + (layout->is_yuv ? chroma_rows : 0)) * frame->pitch;
  int64_t has = preprocess_source_rows(desc) * room.width * layout->bytes;
  if (bytes > has)
    return fail(TN_ERROR_ARGUMENT,
                "the frame takes %" PRId64 " bytes, and the source has %" PRId64 " for each", bytes, has);
  return TN_OK;
}

static bool settle_span(int32_t start, int32_t *length, int32_t whole) {
  if (start < 0 || start >= whole) return false;
  if (*length == 0) *length = whole - start;
  return *length > 0 && *length <= whole - start;
}

static tn_rect fitted(tn_rect crop, tn_extent result, tn_fit fit) {
  if (fit == TN_FIT_STRETCH) return (tn_rect){0, 0, result.width, result.height};
  double across = (double)result.width / crop.width, down = (double)result.height / crop.height;
  double scale = fit == TN_FIT_LETTERBOX ? fmin(across, down) : fmax(across, down);
  int32_t width = (int32_t)fmin(fmax(rint(crop.width * scale), 1), INT32_MAX);
  int32_t height = (int32_t)fmin(fmax(rint(crop.height * scale), 1), INT32_MAX);
  return (tn_rect){(result.width - width) / 2, (result.height - height) / 2, width, height};
}

static tn_status settle_rects(const tn_preprocess_desc *desc, tn_frame_desc *frame) {
  tn_rect *crop = &frame->crop, *place = &frame->place;
  if (!settle_span(crop->x, &crop->width, frame->size.width) ||
      !settle_span(crop->y, &crop->height, frame->size.height))
    return fail(TN_ERROR_ARGUMENT, "a crop of %dx%d at (%d, %d) is not within a frame of %dx%d", crop->width,
                crop->height, crop->x, crop->y, frame->size.width, frame->size.height);
  if ((unsigned)frame->fit > TN_FIT_COVER)
    return fail(TN_ERROR_ARGUMENT, "%d is not a tn_fit", (int)frame->fit);
  if (place->width == 0) *place = fitted(*crop, desc->result, frame->fit);
  TRY(preprocess_check_size((tn_extent){place->width, place->height}, "crop's place"));
  if (fabs((double)place->x) > MOST_EXACT || fabs((double)place->y) > MOST_EXACT)
    return fail(TN_ERROR_ARGUMENT, "the crop's place, (%d, %d), is beyond 2^24", place->x, place->y);
  int64_t longest = max_i64(max_i64(crop->width, crop->height), max_i64(place->width, place->height));
  if (desc->filter == TN_FILTER_NEAREST && longest > MOST_NEAREST)
    return fail(TN_ERROR_ARGUMENT, "the nearest filter takes sizes up to %d", MOST_NEAREST);
  return TN_OK;
}

// From the weights of red and blue in luma, as ITU-R BT.601 and BT.709 give them.
static void fill_yuv(tn_yuv yuv, float rows[3][4]) {
  bool is_709 = yuv >= TN_YUV_BT709, is_full = yuv == TN_YUV_BT601_FULL || yuv == TN_YUV_BT709_FULL;
  double red = is_709 ? 0.2126 : 0.299, blue = is_709 ? 0.0722 : 0.114, green = 1 - red - blue;
  double luma = is_full ? 1 : 255.0 / 219, chroma = is_full ? 2 : 2 * 255.0 / 224, black = is_full ? 0 : 16;
  double of_u[] = {0, -blue * (1 - blue) / green, 1 - blue}, of_v[] = {1 - red, -red * (1 - red) / green, 0};
  for (int i = 0; i < 3; i++) {
    rows[i][0] = (float)luma;
    rows[i][1] = (float)(chroma * of_u[i]);
    rows[i][2] = (float)(chroma * of_v[i]);
    rows[i][3] = (float)(-black * luma - 128 * chroma * (of_u[i] + of_v[i]));
  }
}

static void fill_rect(tn_rect rect, float *numbers) {
  const int32_t parts[] = {rect.x, rect.y, rect.width, rect.height};
  for (size_t i = 0; i < COUNT_OF(parts); i++) numbers[i] = (float)parts[i];
}

tn_status frame_resolve(const tn_preprocess_desc *desc, tn_frame_desc frame, tn_preprocess_params *params) {
  TRY(preprocess_check_size(desc->source, "source"));
  TRY(preprocess_check_size(desc->result, "result"));
  if (frame.index < 0 || frame.index > MOST_EXACT || (desc->frames && (uint32_t)frame.index >= desc->frames))
    return fail(TN_ERROR_ARGUMENT, "the source has no frame %d", frame.index);
  if ((unsigned)frame.yuv > TN_YUV_BT709_FULL)
    return fail(TN_ERROR_ARGUMENT, "%d is not a tn_yuv", (int)frame.yuv);
  TRY(settle_planes(desc, &frame));
  TRY(settle_rects(desc, &frame));
  *params = (tn_preprocess_params){(float)frame.index, (float)frame.pitch, (float)frame.chroma_row,
                                   frame.yuv == TN_YUV_BT601_FULL ? 0.5F : 0};
  fill_rect(frame.crop, params->crop);
  fill_rect(frame.place, params->place);
  fill_yuv(frame.yuv, params->yuv);
  for (size_t i = 0; i < COUNT_OF(frame.mean); i++) {
    if (!isfinite(frame.mean[i]) || !isfinite(frame.scale[i]))
      return fail(TN_ERROR_ARGUMENT, "the mean or the scale of channel %zu is not a finite number", i);
    params->mean[i] = frame.mean[i];
    params->scale[i] = frame.scale[i] != 0 ? frame.scale[i] : 1;
    params->fill[i] = frame.fill[i];
  }
  return TN_OK;
}

tn_status tn_preprocess_resolve(const tn_preprocess_desc *desc, const tn_frame_desc *frame,
                                tn_preprocess_params *params) {
  tn_preprocess_desc settled;
  tn_frame_desc given;
  if (!params) return fail(TN_ERROR_ARGUMENT, "the pointer that takes the parameters is NULL");
  TRY(DESC_READ(tn_preprocess_desc, desc, &settled));
  TRY(DESC_READ(tn_frame_desc, frame, &given));
  TRY(preprocess_settle(&settled));
  return frame_resolve(&settled, given, params);
}
