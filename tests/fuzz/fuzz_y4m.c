// The command's reader of Y4M streams.
#include "command.h"
#include "support/files.h"
#include "video/y4m.h"

#include <stdlib.h>

enum { LARGEST_FRAME = 1 << 16 };

static void read_clip(void *stream) {
  clip_reader *reader = y4m_open_reader("input", stream);
  size_t bytes = frame_bytes(&reader->format);
  HOLDS(bytes > 0 && reader->format.tick.numerator > 0 && reader->format.tick.denominator > 0);
  clip_frame frame = {bytes <= LARGEST_FRAME ? allocate(bytes, 1) : NULL};
  clip_fault fault = {0};
  for (int64_t count = 0; frame.data && reader->read(reader, &frame, &fault); count++)
    HOLDS(frame.time == count);
  free(frame.data);
  reader->close(reader);
}

void fuzz_one(const uint8_t *data, size_t size) {
  if (!size) return;
  FILE *stream = fmemopen((void *)data, size, "rb");
  fuzz_attempt(read_clip, stream);
  fclose(stream);
}
