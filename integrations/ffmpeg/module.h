// What the module's reader and writer share.
#pragma once

#include "video/clip.h"

#include <libavcodec/avcodec.h>
#include <libavformat/avformat.h>
#include <libavutil/pixdesc.h>

#define SINCE_FFMPEG_6_1 (LIBAVCODEC_VERSION_INT >= AV_VERSION_INT(60, 31, 100))

typedef struct file_writer file_writer;

typedef struct file_reader {
  clip_reader base;
  const char *path;
  AVFormatContext *container;
  AVStream *stream;
  AVCodecContext *decoder;
  AVPacket *packet;
  AVFrame *frame;
  AVFrame *first; // its properties alone: its tags are the clip's
  bool holds_frame, has_key;
  struct SwsContext *repacker; // for pixels that are not in planes
  AVFrame *repacked;
  int64_t count, time, duration; // the last two are of the latest frame

  // Packets of the other streams. Those ahead of the first frame wait for the writer.
  file_writer *writer;
  AVPacket **early;
  int early_count;
} file_reader;

clip_reader *reader_open(const char *path, int64_t most_pixels, clip_fault *fault);
// NULL if it is not the module's.
file_reader *reader_of(clip_reader *reader);

clip_writer *writer_open(const clip_target *target, clip_fault *fault);
// Takes the packet's data. Any thread may call it.
bool writer_copy(file_writer *writer, AVPacket *packet, clip_fault *fault);

// Opened. `source` may be NULL.
AVCodecContext *encoder_open(const clip_target *target, const file_reader *source,
                             const AVOutputFormat *container, clip_fault *fault);

// AV_PIX_FMT_NONE if FFmpeg has no such planes.
enum AVPixelFormat planar_format(const clip_format *format);
// As a frame's `data` and `linesize`.
void find_planes(const clip_format *format, uint8_t *data, uint8_t *planes[4], int pitches[4]);

// FFmpeg says in its log what its error codes don't, and some damage only there.
void log_start(void);
// From now on, an error that this context logs is damage.
void log_watch(const void *context);
bool log_has_damage(void);
void log_forget(void);
// The first error logged since log_forget, or else the code's text. It lasts until the thread's next call.
const char *log_cause(int code);
