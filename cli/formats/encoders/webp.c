#include "formats/encoders/encoder.h"

#include <webp/encode.h>
#include <webp/mux.h>

void encode_webp(const image_target *target) {
  const image *picture = target->picture;
  uint8_t *pixels = NULL;
  size_t size = (picture->channels == 4 ? WebPEncodeLosslessRGBA : WebPEncodeLosslessRGB)(
      picture->pixels, (int)picture->width, (int)picture->height, (int)picture->width * picture->channels,
      &pixels);
  WebPMux *container = size ? WebPMuxCreate(&(WebPData){pixels, size}, 0) : NULL;
  WebPData file = {0}, profile = {target->profile.data, target->profile.size};
  if (!container || (profile.size && WebPMuxSetChunk(container, "ICCP", &profile, 0) != WEBP_MUX_OK) ||
      WebPMuxAssemble(container, &file) != WEBP_MUX_OK)
    out_of_memory();
  fwrite(file.bytes, 1, file.size, target->stream);
  WebPDataClear(&file);
  WebPMuxDelete(container);
  WebPFree(pixels);
}
