// YUV4MPEG2 streams: a line of text, and then planes as they are.
#pragma once

#include "video/clip.h"

#define Y4M_MAGIC "YUV4MPEG2"

// These quit if the header can't be read or written. The caller closes the stream.
clip_reader *y4m_open_reader(const char *path, FILE *stream);
clip_writer *y4m_open_writer(const clip_target *target);
