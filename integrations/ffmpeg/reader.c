// Decodes a file's video, and hands its other streams to the writer.
#include "module.h"

#include <libavutil/avstring.h>
#include <libavutil/imgutils.h>
#include <libswscale/swscale.h>

static bool damaged(const file_reader *r, int code, clip_fault *fault) {
  if (code == AVERROR(ENOMEM) || code == AVERROR(EIO))
    return clip_fail(fault, true, "%s: can't read it: %s", r->path, log_cause(code));
  return clip_fail(fault, false, "%s is damaged after %" PRId64 " frames: %s", r->path, r->count,
                   log_cause(code));
}

static bool take_other(file_reader *r, clip_fault *fault) {
  if (r->writer) return writer_copy(r->writer, r->packet, fault);
  if (r->first) return true;
  AVPacket *copy = av_packet_clone(r->packet);
  if (copy && av_dynarray_add_nofree((void *)&r->early, &r->early_count, copy) >= 0) return true;
  av_packet_free(&copy);
  return damaged(r, AVERROR(ENOMEM), fault);
}

static bool send_packet(file_reader *r, const AVPacket *packet, clip_fault *fault) {
  int code = avcodec_send_packet(r->decoder, packet);
  return code >= 0 || damaged(r, code, fault);
}

// A recording may start between two key frames, with packets that nothing can decode.
static bool feed_decoder(file_reader *r, clip_fault *fault) {
  int code = av_read_frame(r->container, r->packet);
  if (code == AVERROR_EOF && r->container->pb && r->container->pb->error) code = r->container->pb->error;
  if ((code < 0 && code != AVERROR_EOF) || log_has_damage())
    return damaged(r, code < 0 ? code : AVERROR_INVALIDDATA, fault);
  bool is_video = code == AVERROR_EOF || r->packet->stream_index == r->stream->index, goes_on = true;
  r->has_key |= is_video && (code == AVERROR_EOF || r->packet->flags & AV_PKT_FLAG_KEY);
  if (r->packet->flags & AV_PKT_FLAG_CORRUPT)
    goes_on = clip_fail(fault, false, "%s is damaged after %" PRId64 " frames: a packet is cut off", r->path,
                        r->count);
  else if (!is_video)
    goes_on = take_other(r, fault);
  else if (r->has_key)
    goes_on = send_packet(r, code < 0 ? NULL : r->packet, fault);
  av_packet_unref(r->packet);
  return goes_on;
}

// False at the end too.
static bool decode(file_reader *r, clip_fault *fault) {
  int code = 0;
  while ((code = avcodec_receive_frame(r->decoder, r->frame)) == AVERROR(EAGAIN))
    if (!feed_decoder(r, fault)) return false;
  if (code == AVERROR_EOF) return false;
  if (code == 0 && (r->frame->decode_error_flags || r->frame->flags & AV_FRAME_FLAG_CORRUPT))
    code = AVERROR_INVALIDDATA;
  return code == 0 || damaged(r, code, fault);
}

static bool take_time(file_reader *r, clip_frame *to, clip_fault *fault) {
  const clip_format *format = &r->base.format;
  AVRational tick = r->stream->time_base;
  int64_t time = r->frame->best_effort_timestamp;
  if (time == AV_NOPTS_VALUE) time = r->time + r->duration;
  if (time > INT64_MAX >> 8 || time < INT64_MIN / 256 || (r->count && time < r->time - tick.den / tick.num))
    return clip_fail(fault, false,
                     "%s: its times jump after %" PRId64
                     " frames. Mend them with ffmpeg -i IN -c copy OUT.mkv.",
                     r->path, r->count);
  r->time = to->time = r->count && time <= r->time ? r->time + 1 : time;
#if SINCE_FFMPEG_6_1
  int64_t duration = r->frame->duration;
#else
  int64_t duration = r->frame->pkt_duration;
#endif
  if (duration <= 0 || duration > INT32_MAX)
    duration = av_rescale_q(1, (AVRational){format->rate.denominator, format->rate.numerator}, tick);
  r->duration = to->duration = FFMAX(duration, 1);
  return true;
}

static bool read_frame(clip_reader *base, clip_frame *to, clip_fault *fault) {
  file_reader *r = (file_reader *)base;
  if (!r->holds_frame && !decode(r, fault)) return false;
  r->holds_frame = false;
  const AVFrame *frame = r->frame, *first = r->first;
  if (frame->width != first->width || frame->height != first->height || frame->format != first->format)
    return clip_fail(fault, false,
                     "%s changes from %dx%d %s to %dx%d %s after %" PRId64 " frames. Split it there.",
                     r->path, first->width, first->height, av_get_pix_fmt_name(first->format), frame->width,
                     frame->height, av_get_pix_fmt_name(frame->format), r->count);
  uint8_t *planes[4];
  int pitches[4];
  find_planes(&base->format, to->data, planes, pitches);
  if (r->repacker) {
    int code = sws_scale_frame(r->repacker, r->repacked, frame);
    if (code < 0) return damaged(r, code, fault);
    frame = r->repacked;
  }
  av_image_copy(planes, pitches, (const uint8_t **)frame->data, frame->linesize, planar_format(&base->format),
                frame->width, frame->height);
  if (!take_time(r, to, fault)) return false;
  r->count++;
  return true;
}

static void describe_colour(const AVFrame *frame, const AVPixFmtDescriptor *pixels, clip_format *format) {
  bool is_rgb = pixels->flags & AV_PIX_FMT_FLAG_RGB;
  enum AVChromaLocation site = frame->chroma_location;
  format->bits = FFMAX(pixels->comp[0].depth, 8);
  format->has_chroma = pixels->nb_components > 1;
  format->shift_x = pixels->log2_chroma_w;
  format->shift_y = pixels->log2_chroma_h;
  format->is_full_range =
      is_rgb ? frame->color_range != AVCOL_RANGE_MPEG
             : frame->color_range == AVCOL_RANGE_JPEG || av_strstart(pixels->name, "yuvj", NULL);
  format->matrix = is_rgb ? MATRIX_GBR
                   : frame->colorspace == AVCOL_SPC_RGB || frame->colorspace == AVCOL_SPC_RESERVED
                       ? MATRIX_UNKNOWN
                       : (clip_matrix)frame->colorspace;
  format->site_x = site == AVCHROMA_LOC_CENTER || site == AVCHROMA_LOC_TOP || site == AVCHROMA_LOC_BOTTOM
                       ? SITE_MIDDLE
                       : SITE_FIRST;
  format->site_y = site >= AVCHROMA_LOC_BOTTOMLEFT ? SITE_LAST
                   : site >= AVCHROMA_LOC_TOPLEFT  ? SITE_FIRST
                                                   : SITE_MIDDLE;
}

static void describe_times(const file_reader *r, clip_format *format) {
  AVRational rate = av_guess_frame_rate(r->container, r->stream, r->frame), tick = r->stream->time_base;
  AVRational shape = av_guess_sample_aspect_ratio(r->container, r->stream, r->frame);
  format->rate = rate.num > 0 && rate.den > 0 ? (ratio){rate.num, rate.den} : (ratio){25, 1};
  format->tick = (ratio){tick.num, tick.den};
  if (shape.num > 0) format->pixel_shape = (ratio){shape.num, shape.den};
  int64_t count = r->stream->nb_frames;
  if (!count && r->container->duration > 0)
    count = av_rescale(r->container->duration, format->rate.numerator,
                       (int64_t)format->rate.denominator * AV_TIME_BASE);
  format->frame_count = av_clip64(count, 0, INT32_MAX);
}

// Moves samples to their planes, and changes none.
static bool start_repacker(file_reader *r, enum AVPixelFormat planar) {
  const AVFrame *frame = r->frame;
  r->repacked = av_frame_alloc();
  r->repacker = sws_getContext(frame->width, frame->height, frame->format, frame->width, frame->height,
                               planar, SWS_POINT | SWS_BITEXACT | SWS_ACCURATE_RND, NULL, NULL, NULL);
  if (!r->repacked || !r->repacker) return false;
  r->repacked->width = frame->width;
  r->repacked->height = frame->height;
  r->repacked->format = planar;
  return av_frame_get_buffer(r->repacked, 0) == 0;
}

static bool describe(file_reader *r, clip_fault *fault) {
  const AVFrame *frame = r->frame;
  const AVPixFmtDescriptor *pixels = av_pix_fmt_desc_get(frame->format);
  clip_format *format = &r->base.format;
#if SINCE_FFMPEG_6_1
  bool is_interlaced = frame->flags & AV_FRAME_FLAG_INTERLACED;
#else
  bool is_interlaced = frame->interlaced_frame;
#endif
  if (is_interlaced) return clip_fail(fault, false, "%s is interlaced. Deinterlace it first.", r->path);
  *format = (clip_format){frame->width, frame->height};
  describe_colour(frame, pixels, format);
  describe_times(r, format);
  enum AVPixelFormat planar = planar_format(format);
  bool is_plain = !(pixels->flags & (AV_PIX_FMT_FLAG_ALPHA | AV_PIX_FMT_FLAG_PAL | AV_PIX_FMT_FLAG_FLOAT |
                                     AV_PIX_FMT_FLAG_BAYER)) &&
                  !av_strstart(pixels->name, "xyz", NULL) && format->bits <= 16 && planar != AV_PIX_FMT_NONE;
  if (!is_plain ||
      (frame->format != planar && !av_strstart(pixels->name, "yuvj", NULL) && !start_repacker(r, planar)))
    return clip_fail(fault, false,
                     "%s has %s pixels. Convert it to YUV, RGB or grey of 8 to 16 bits, without alpha.",
                     r->path, pixels->name);
  r->first = av_frame_alloc();
  if (!r->first || av_frame_copy_props(r->first, frame) < 0) return damaged(r, AVERROR(ENOMEM), fault);
  r->first->width = frame->width;
  r->first->height = frame->height;
  r->first->format = frame->format;
  return true;
}

// A name is only ever a file's, and a playlist reaches nothing but files.
static int open_container(file_reader *r) {
  AVDictionary *settings = NULL;
  char *address = av_asprintf("file:%s", r->path);
  int code = address ? av_dict_set(&settings, "protocol_whitelist", "file", 0) : AVERROR(ENOMEM);
  if (code >= 0) code = avformat_open_input(&r->container, address, NULL, &settings);
  av_dict_free(&settings);
  av_free(address);
  if (code < 0) return code;
  log_forget();
  log_watch(r->container);
  return avformat_find_stream_info(r->container, NULL);
}

static bool start(file_reader *r, int64_t most_pixels, clip_fault *fault) {
  int code = open_container(r);
  if (code < 0)
    return clip_fail(fault, false, "%s is not a clip that FFmpeg reads: %s", r->path, log_cause(code));
  const AVCodec *codec = NULL;
  int index = av_find_best_stream(r->container, AVMEDIA_TYPE_VIDEO, -1, -1, &codec, 0);
  if (index < 0 || r->container->streams[index]->disposition & AV_DISPOSITION_ATTACHED_PIC)
    return clip_fail(fault, false, "%s has no video%s", r->path,
                     index == AVERROR_DECODER_NOT_FOUND ? " that this FFmpeg decodes" : "");
  r->stream = r->container->streams[index];
  r->base.other_streams = r->container->nb_streams - 1;
  r->decoder = avcodec_alloc_context3(codec);
  r->packet = av_packet_alloc();
  r->frame = av_frame_alloc();
  if (!r->decoder || !r->packet || !r->frame ||
      avcodec_parameters_to_context(r->decoder, r->stream->codecpar) < 0)
    return damaged(r, AVERROR(ENOMEM), fault);
  if ((int64_t)r->decoder->width * r->decoder->height > most_pixels)
    return clip_fail(fault, false, "%s has %dx%d pixels, past the limit \"pixels\"", r->path,
                     r->decoder->width, r->decoder->height);
  r->decoder->pkt_timebase = r->stream->time_base;
  r->decoder->thread_count = 0;
  r->decoder->max_pixels = most_pixels;
  r->decoder->err_recognition = AV_EF_CRCCHECK | AV_EF_EXPLODE;
  log_forget();
  code = avcodec_open2(r->decoder, codec, NULL);
  if (code < 0) return damaged(r, code, fault);
  r->holds_frame = decode(r, fault);
  if (!r->holds_frame && !*fault->message) clip_fail(fault, false, "%s has no frames", r->path);
  return r->holds_frame && describe(r, fault);
}

static void close_reader(clip_reader *base) {
  file_reader *r = (file_reader *)base;
  for (int i = 0; i < r->early_count; i++) av_packet_free(&r->early[i]);
  av_free((void *)r->early);
  sws_freeContext(r->repacker);
  av_frame_free(&r->repacked);
  av_frame_free(&r->first);
  av_frame_free(&r->frame);
  av_packet_free(&r->packet);
  avcodec_free_context(&r->decoder);
  log_watch(NULL);
  avformat_close_input(&r->container);
  av_free(r);
}

file_reader *reader_of(clip_reader *reader) {
  return reader->read == read_frame ? (file_reader *)reader : NULL;
}

clip_reader *reader_open(const char *path, int64_t most_pixels, clip_fault *fault) {
  log_start();
  file_reader *r = av_mallocz(sizeof *r);
  if (!r) {
    clip_fail(fault, true, "the host has no memory left");
    return NULL;
  }
  *r = (file_reader){{.read = read_frame, .close = close_reader}, path};
  if (start(r, most_pixels, fault)) return &r->base;
  close_reader(&r->base);
  return NULL;
}
