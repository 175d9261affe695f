// Writes a container: the encoded frames, and the source's other streams as they are.
#include "module.h"

#include <errno.h>
#include <libavutil/imgutils.h>
#include <pthread.h>
#include <string.h>

enum { BUFFER_BYTES = 1 << 16, DROPPED = -1 };

#if LIBAVFORMAT_VERSION_MAJOR >= 61
typedef const uint8_t *written_bytes;
#else
typedef uint8_t *written_bytes;
#endif

struct file_writer {
  clip_writer base;
  clip_target target;
  file_reader *source; // may be NULL
  AVCodecContext *encoder;
  AVFrame *frame;
  AVPacket *packet;
  AVStream *stream;
  int *places; // for each of the source's streams: its index here, or DROPPED
  size_t place_count;
  int64_t duration; // of the latest frame

  pthread_mutex_t lock; // over the rest
  AVFormatContext *container;
  int error; // of the file
};

static int put(void *user, written_bytes data, int size) {
  file_writer *w = user;
  if (fwrite(data, 1, (size_t)size, w->target.stream) == (size_t)size) return size;
  w->error = errno;
  return AVERROR(errno);
}

static int64_t seek(void *user, int64_t offset, int whence) {
  file_writer *w = user;
  if (whence & AVSEEK_SIZE) return AVERROR(ENOSYS);
  if (fseeko(w->target.stream, offset, whence & ~AVSEEK_FORCE) == 0) return ftello(w->target.stream);
  w->error = errno;
  return AVERROR(errno);
}

static bool written(const file_writer *w, int code, clip_fault *fault) {
  if (code >= 0 && !w->error) return true;
  return clip_fail(fault, w->error || code == AVERROR(ENOMEM), "%s: can't write it: %s", w->target.path,
                   w->error ? strerror(w->error) : log_cause(code));
}

static bool write_packet(file_writer *w, AVPacket *packet, AVRational tick, int place, clip_fault *fault) {
  pthread_mutex_lock(&w->lock);
  av_packet_rescale_ts(packet, tick, w->container->streams[place]->time_base);
  packet->stream_index = place;
  packet->pos = -1;
  bool succeeded = written(w, av_interleaved_write_frame(w->container, packet), fault);
  pthread_mutex_unlock(&w->lock);
  return succeeded;
}

bool writer_copy(file_writer *w, AVPacket *packet, clip_fault *fault) {
  int index = packet->stream_index;
  if ((size_t)index >= w->place_count || w->places[index] == DROPPED) return true;
  return write_packet(w, packet, w->source->container->streams[index]->time_base, w->places[index], fault);
}

// NULL drains the encoder.
static bool encode(file_writer *w, const AVFrame *frame, clip_fault *fault) {
  int code = avcodec_send_frame(w->encoder, frame);
  while (code >= 0 && (code = avcodec_receive_packet(w->encoder, w->packet)) >= 0) {
    if (!w->packet->duration) w->packet->duration = w->duration;
    if (!write_packet(w, w->packet, w->encoder->time_base, w->stream->index, fault)) return false;
  }
  return code == AVERROR(EAGAIN) || code == AVERROR_EOF ||
         clip_fail(fault, true, "%s failed: %s", w->base.codec, log_cause(code));
}

static bool write_frame(clip_writer *base, const clip_frame *from, clip_fault *fault) {
  file_writer *w = (file_writer *)base;
  const AVCodecContext *encoder = w->encoder;
  AVFrame *frame = w->frame;
  av_frame_unref(frame);
  frame->width = encoder->width;
  frame->height = encoder->height;
  frame->format = planar_format(&w->target.format);
  frame->sample_aspect_ratio = encoder->sample_aspect_ratio;
  frame->colorspace = encoder->colorspace;
  frame->color_range = encoder->color_range;
  frame->color_primaries = encoder->color_primaries;
  frame->color_trc = encoder->color_trc;
  frame->chroma_location = encoder->chroma_sample_location;
  frame->quality = encoder->global_quality;
  frame->pts = from->time;
  w->duration = from->duration;
  if (av_frame_get_buffer(frame, 0) < 0) return clip_fail(fault, true, "the host has no memory left");
  uint8_t *planes[4];
  int pitches[4];
  find_planes(&w->target.format, from->data, planes, pitches);
  av_image_copy(frame->data, frame->linesize, (const uint8_t **)planes, pitches, frame->format, frame->width,
                frame->height);
  return encode(w, frame, fault);
}

static bool finish(clip_writer *base, clip_fault *fault) {
  file_writer *w = (file_writer *)base;
  return encode(w, NULL, fault) && written(w, av_write_trailer(w->container), fault);
}

static void set_side_data(AVStream *to, enum AVPacketSideDataType type, const uint8_t *data, size_t size) {
#if SINCE_FFMPEG_6_1
  AVPacketSideData *added = av_packet_side_data_new(&to->codecpar->coded_side_data,
                                                    &to->codecpar->nb_coded_side_data, type, size, 0);
  uint8_t *room = added ? added->data : NULL;
#else
  uint8_t *room = av_stream_new_side_data(to, type, size);
#endif
  if (room) memcpy(room, data, size);
}

// What still holds for the new frames. The stream has it, or else its first frame.
static void copy_side_data(const file_reader *source, AVStream *to) {
  static const struct {
    enum AVPacketSideDataType of_stream;
    int of_frame;
  } kinds[] = {{AV_PKT_DATA_MASTERING_DISPLAY_METADATA, AV_FRAME_DATA_MASTERING_DISPLAY_METADATA},
               {AV_PKT_DATA_CONTENT_LIGHT_LEVEL, AV_FRAME_DATA_CONTENT_LIGHT_LEVEL},
               {AV_PKT_DATA_DISPLAYMATRIX, AV_FRAME_DATA_DISPLAYMATRIX},
               {AV_PKT_DATA_ICC_PROFILE, AV_FRAME_DATA_ICC_PROFILE},
               {AV_PKT_DATA_SPHERICAL, AV_FRAME_DATA_SPHERICAL},
               {AV_PKT_DATA_STEREO3D, AV_FRAME_DATA_STEREO3D}};
#if SINCE_FFMPEG_6_1
  const AVPacketSideData *all = source->stream->codecpar->coded_side_data;
  int count = source->stream->codecpar->nb_coded_side_data;
#else
  const AVPacketSideData *all = source->stream->side_data;
  int count = source->stream->nb_side_data;
#endif
  for (size_t kind = 0; kind < FF_ARRAY_ELEMS(kinds); kind++) {
    const AVFrameSideData *own = av_frame_get_side_data(source->first, kinds[kind].of_frame);
    int at = 0;
    while (at < count && all[at].type != kinds[kind].of_stream) at++;
    if (at < count)
      set_side_data(to, kinds[kind].of_stream, all[at].data, all[at].size);
    else if (own)
      set_side_data(to, kinds[kind].of_stream, own->data, own->size);
  }
}

// Without the figures of the old encoding.
static int copy_video_tags(const AVStream *from, AVStream *to) {
  static const char *const stale[] = {"BPS", "DURATION", "NUMBER_OF_", "_STATISTICS_", "encoder"};
  int code = av_dict_copy(&to->metadata, from->metadata, 0);
  for (size_t i = 0; code >= 0 && i < FF_ARRAY_ELEMS(stale);) {
    const AVDictionaryEntry *tag = av_dict_get(to->metadata, stale[i], NULL, AV_DICT_IGNORE_SUFFIX);
    if (tag) code = av_dict_set(&to->metadata, tag->key, NULL, 0);
    i += !tag;
  }
  to->disposition = from->disposition;
  return code;
}

static int add_video(file_writer *w) {
  AVStream *to = w->stream = avformat_new_stream(w->container, NULL);
  int code = to ? avcodec_parameters_from_context(to->codecpar, w->encoder) : AVERROR(ENOMEM);
  if (code < 0) return code;
  to->time_base = w->encoder->time_base;
  to->avg_frame_rate = w->encoder->framerate;
  to->sample_aspect_ratio = w->encoder->sample_aspect_ratio;
  // AVI has a place for each tick.
  if (strcmp(w->container->oformat->name, "avi") == 0) to->time_base = av_inv_q(w->encoder->framerate);
  if (!w->source) return 0;
  copy_side_data(w->source, to);
  return copy_video_tags(w->source->stream, to);
}

static int add_copy(file_writer *w, const AVStream *from) {
  AVStream *to = avformat_new_stream(w->container, NULL);
  int code = to ? avcodec_parameters_copy(to->codecpar, from->codecpar) : AVERROR(ENOMEM);
  if (code < 0) return code;
  to->codecpar->codec_tag = 0;
  to->time_base = from->time_base;
  to->disposition = from->disposition;
  w->places[from->index] = to->index;
  return av_dict_copy(&to->metadata, from->metadata, 0);
}

static int copy_chapters(const AVFormatContext *from, AVFormatContext *to) {
  to->chapters = (AVChapter **)av_calloc(from->nb_chapters + 1, sizeof *to->chapters);
  int code = to->chapters ? 0 : AVERROR(ENOMEM);
  for (unsigned i = 0; code >= 0 && i < from->nb_chapters; i++) {
    AVChapter *chapter = av_memdup(from->chapters[i], sizeof *chapter);
    if (!chapter) return AVERROR(ENOMEM);
    chapter->metadata = NULL;
    to->chapters[to->nb_chapters++] = chapter;
    code = av_dict_copy(&chapter->metadata, from->chapters[i]->metadata, 0);
  }
  return code;
}

// Sound and subtitles are never dropped. Attachments, such as fonts, are kept where the container has a place
// for them.
static bool add_streams(file_writer *w, clip_fault *fault) {
  if (!w->source) return written(w, add_video(w), fault);
  const AVFormatContext *from = w->source->container;
  const AVOutputFormat *kind = w->container->oformat;
  w->place_count = from->nb_streams;
  w->places = av_calloc(w->place_count, sizeof *w->places);
  int code = w->places ? av_dict_copy(&w->container->metadata, from->metadata, 0) : AVERROR(ENOMEM);
  for (unsigned i = 0; code >= 0 && i < from->nb_streams; i++) {
    const AVStream *each = from->streams[i];
    enum AVMediaType type = each->codecpar->codec_type;
    int is_held = avformat_query_codec(kind, each->codecpar->codec_id, FF_COMPLIANCE_NORMAL);
    bool is_needed = type == AVMEDIA_TYPE_AUDIO || type == AVMEDIA_TYPE_SUBTITLE;
    w->places[i] = DROPPED;
    if (is_needed && !is_held)
      return clip_fail(fault, false, "%s can't hold the %s %s of %s. Write the kind of file that it is.",
                       w->target.path, avcodec_get_name(each->codecpar->codec_id),
                       type == AVMEDIA_TYPE_AUDIO ? "sound" : "subtitles", w->source->path);
    if (each == w->source->stream)
      code = add_video(w);
    else if (is_needed || (type == AVMEDIA_TYPE_ATTACHMENT && strcmp(kind->name, "matroska") == 0))
      code = add_copy(w, each);
    else
      w->base.dropped_streams++;
  }
  return written(w, code < 0 ? code : copy_chapters(from, w->container), fault);
}

static bool start(file_writer *w, clip_fault *fault) {
  const char *path = w->target.path;
  const AVOutputFormat *kind = av_guess_format(NULL, path, NULL);
  if (!kind || kind->flags & AVFMT_NOFILE || kind->video_codec == AV_CODEC_ID_NONE)
    return clip_fail(fault, false, "%s is not named as a clip is. End it in .mkv, .mp4, .mov, .webm or .y4m.",
                     path);
  w->encoder = encoder_open(&w->target, w->source, kind, fault);
  if (!w->encoder) return false;
  w->base.codec = w->encoder->codec->name;
  log_forget();
  w->frame = av_frame_alloc();
  w->packet = av_packet_alloc();
  if (!w->frame || !w->packet || avformat_alloc_output_context2(&w->container, kind, NULL, NULL) < 0)
    return written(w, AVERROR(ENOMEM), fault);
  uint8_t *buffer = av_malloc(BUFFER_BYTES);
  w->container->pb = buffer ? avio_alloc_context(buffer, BUFFER_BYTES, 1, w, NULL, put, seek) : NULL;
  if (!w->container->pb) {
    av_free(buffer);
    return written(w, AVERROR(ENOMEM), fault);
  }
  if (!add_streams(w, fault) || !written(w, avformat_write_header(w->container, NULL), fault)) return false;
  if (!w->source) return true;
  for (int i = 0; i < w->source->early_count; i++)
    if (!writer_copy(w, w->source->early[i], fault)) return false;
  w->source->writer = w;
  return true;
}

static void close_writer(clip_writer *base) {
  file_writer *w = (file_writer *)base;
  AVIOContext *file = w->container ? w->container->pb : NULL;
  avformat_free_context(w->container);
  if (file) av_freep((void *)&file->buffer);
  avio_context_free(&file);
  avcodec_free_context(&w->encoder);
  av_frame_free(&w->frame);
  av_packet_free(&w->packet);
  av_free(w->places);
  av_free(w);
}

clip_writer *writer_open(const clip_target *target, clip_fault *fault) {
  log_start();
  file_writer *w = av_mallocz(sizeof *w);
  if (!w) {
    clip_fail(fault, true, "the host has no memory left");
    return NULL;
  }
  *w = (file_writer){{.write = write_frame, .finish = finish, .close = close_writer},
                     *target,
                     reader_of(target->source),
                     .lock = PTHREAD_MUTEX_INITIALIZER};
  if (start(w, fault)) return &w->base;
  close_writer(&w->base);
  return NULL;
}
