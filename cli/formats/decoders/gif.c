#include "formats/decoders/decoder.h"
#include "support/attempt.h"

#include <gif_lib.h>
#include <string.h>

typedef struct gif_source {
  const file_bytes *file;
  size_t at;
  GifFileType *gif;
  int transparent; // the colour of the next frame that is
} gif_source;

static int gif_supply(GifFileType *gif, GifByteType *data, int wanted) {
  gif_source *source = gif->UserData;
  if ((size_t)wanted > source->file->size - source->at) return 0;
  memcpy(data, source->file->data + source->at, (size_t)wanted);
  source->at += (size_t)wanted;
  return wanted;
}

static _Noreturn void gif_failed(const gif_source *source, int error) {
  const char *cause = error == D_GIF_ERR_READ_FAILED ? "it is cut off" : GifErrorString(error);
  decoding_failed(source->file, "GIF", cause ? cause : "it has no picture");
}

static void gif_close(void *gif) { DGifCloseFile(gif, NULL); }

// Goes past the extensions. False if no frame follows them.
static bool find_frame(gif_source *source) {
  GifRecordType record = UNDEFINED_RECORD_TYPE;
  while (DGifGetRecordType(source->gif, &record) && record == EXTENSION_RECORD_TYPE) {
    int code = 0;
    GifByteType *block = NULL;
    GraphicsControlBlock control;
    if (!DGifGetExtension(source->gif, &code, &block)) return false;
    if (code == GRAPHICS_EXT_FUNC_CODE && block && DGifExtensionToGCB(block[0], block + 1, &control))
      source->transparent = control.TransparentColor;
    while (block)
      if (!DGifGetExtensionNext(source->gif, &block)) return false;
  }
  return record == IMAGE_DESC_RECORD_TYPE;
}

// The indices are read into the start of the row, and become colours from its end.
static void read_row(const gif_source *source, const image *canvas, int y) {
  const GifImageDesc *frame = &source->gif->Image;
  const ColorMapObject *palette = frame->ColorMap ? frame->ColorMap : source->gif->SColorMap;
  uint8_t *row = image_pixel(canvas, frame->Left, frame->Top + y);
  if (!DGifGetLine(source->gif, row, frame->Width)) gif_failed(source, source->gif->Error);
  for (size_t x = (size_t)frame->Width; x-- > 0;) {
    bool is_known = palette && row[x] < palette->ColorCount, is_clear = row[x] == source->transparent;
    if (!is_known && !is_clear)
      decoding_failed(source->file, "GIF", "a pixel's colour is not in its palette");
    GifColorType colour = is_known ? palette->Colors[row[x]] : (GifColorType){0};
    memcpy(row + x * RGBA, (uint8_t[]){colour.Red, colour.Green, colour.Blue, is_clear ? 0 : UINT8_MAX},
           RGBA);
  }
}

static int larger(int a, int b) { return a > b ? a : b; }

decoded_image decode_gif(const file_bytes *file) {
  static const struct {
    int first, step;
  } interlaced[] = {{0, 8}, {4, 8}, {2, 4}, {1, 2}};
  gif_source source = {file, .transparent = NO_TRANSPARENT_COLOR};
  int error = 0;
  GifFileType *gif = source.gif = DGifOpen(&source, gif_supply, &error);
  if (!gif) gif_failed(&source, error);
  guard(gif_close, gif);
  if (!find_frame(&source) || !DGifGetImageDesc(gif)) gif_failed(&source, gif->Error);
  const GifImageDesc *frame = &gif->Image;
  if (!frame->Width || !frame->Height) gif_failed(&source, 0);
  decoded_image decoded = {decoding_start(file, larger(gif->SWidth, frame->Left + frame->Width),
                                          larger(gif->SHeight, frame->Top + frame->Height), TN_TYPE_U8)};
  for (size_t pass = 0; pass < (frame->Interlace ? COUNT_OF(interlaced) : 1); pass++)
    for (int y = interlaced[pass].first; y < frame->Height; y += frame->Interlace ? interlaced[pass].step : 1)
      read_row(&source, &decoded.stored, y);
  decoded.has_more = find_frame(&source);
  unguard();
  unguard();
  gif_close(gif);
  return decoded;
}
