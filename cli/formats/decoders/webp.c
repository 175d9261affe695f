#include "formats/decoders/decoder.h"
#include "support/attempt.h"

#include <webp/decode.h>
#include <webp/demux.h>

static void close_container(void *container) { WebPDemuxDelete(container); }

decoded_image decode_webp(const file_bytes *file) {
  WebPDemuxer *container = WebPDemux(&(WebPData){file->data, file->size});
  guard(close_container, container);
  WebPIterator frame;
  if (!container || !WebPDemuxGetFrame(container, 1, &frame))
    decoding_failed(file, "WebP", "it is cut off, or its chunks are wrong");
  decoded_image decoded = {decoding_start(file, WebPDemuxGetI(container, WEBP_FF_CANVAS_WIDTH),
                                          WebPDemuxGetI(container, WEBP_FF_CANVAS_HEIGHT), TN_TYPE_U8),
                           .has_more = frame.num_frames > 1};
  const image *canvas = &decoded.stored;
  uint8_t *corner = image_pixel(canvas, frame.x_offset, frame.y_offset),
          *end = image_pixel(canvas, 0, canvas->height);
  if (!WebPDecodeRGBAInto(frame.fragment.bytes, frame.fragment.size, corner, (size_t)(end - corner),
                          (int)canvas->width * RGBA))
    decoding_failed(file, "WebP", "its pixels can't be decoded");
  WebPChunkIterator exif, profile;
  if (WebPDemuxGetChunk(container, "ICCP", 1, &profile) && profile.chunk.size)
    decoded.profile = decoding_profile(profile.chunk.bytes, profile.chunk.size);
  if (WebPDemuxGetChunk(container, "EXIF", 1, &exif))
    decoded.orientation = exif_orientation(exif.chunk.bytes, exif.chunk.size);
  unguard();
  unguard();
  close_container(container);
  return decoded;
}
