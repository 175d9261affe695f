// Chooses an encoder, and gives it the clip's tags.
#include "module.h"

#include <libavutil/avstring.h>
#include <string.h>

// Each is tried in turn. The lossy ones are set to leave little to see.
static const struct usual_codec {
  const char *choice; // as --codec would give it
  bool is_lossless;
  const char *containers; // NULL for any that FFmpeg allows
} usual_codecs[] = {
    {"libx264:crf=16"},
    {"libx265:crf=18:x265-params=log-level=error"},
    {"libvpx-vp9:crf=18:b=0:cpu-used=4:row-mt=1", false, "matroska,webm,mp4,nut,ivf"},
    {"libaom-av1:crf=18:cpu-used=6:row-mt=1", false, "matroska,webm,mp4,ivf"},
    {"prores_ks:profile=3", false, "mov"},
    {"mpeg4:flags=+qscale:global_quality=236"},
    {"ffv1:level=3", true, "matroska,avi,nut"},
    {"utvideo", true, "matroska,avi,nut"},
};

static enum AVChromaLocation location_of(const clip_format *format) {
  static const enum AVChromaLocation locations[2][3] = {
      {AVCHROMA_LOC_TOPLEFT, AVCHROMA_LOC_LEFT, AVCHROMA_LOC_BOTTOMLEFT},
      {AVCHROMA_LOC_TOP, AVCHROMA_LOC_CENTER, AVCHROMA_LOC_BOTTOM}};
  return format->shift_x || format->shift_y ? locations[format->site_x == SITE_MIDDLE][format->site_y]
                                            : AVCHROMA_LOC_UNSPECIFIED;
}

static void describe(AVCodecContext *encoder, const clip_format *format, const file_reader *source) {
  encoder->width = format->width;
  encoder->height = format->height;
  encoder->pix_fmt = planar_format(format);
  encoder->time_base = (AVRational){format->tick.numerator, format->tick.denominator};
  encoder->framerate = (AVRational){format->rate.numerator, format->rate.denominator};
  if (format->pixel_shape.numerator)
    encoder->sample_aspect_ratio =
        (AVRational){format->pixel_shape.numerator, format->pixel_shape.denominator};
  encoder->field_order = AV_FIELD_PROGRESSIVE;
  encoder->colorspace = (enum AVColorSpace)format->matrix;
  encoder->color_range = format->is_full_range ? AVCOL_RANGE_JPEG : AVCOL_RANGE_MPEG;
  encoder->chroma_sample_location = location_of(format);
  encoder->thread_count = 0;
  if (!source) return;
  encoder->color_primaries = source->first->color_primaries;
  encoder->color_trc = source->first->color_trc;
}

static AVCodecContext *try_codec(const char *choice, const clip_target *target, const file_reader *source,
                                 const AVOutputFormat *container, clip_fault *fault) {
  char name[64];
  size_t length = strcspn(choice, ":");
  snprintf(name, sizeof name, "%.*s", (int)length, choice);
  const AVCodec *codec = avcodec_find_encoder_by_name(name);
  if (!codec || codec->type != AVMEDIA_TYPE_VIDEO) {
    clip_fail(fault, false, "this FFmpeg has no video encoder \"%s\". \"ffmpeg -encoders\" lists them.",
              name);
    return NULL;
  }
  // Matroska holds more than FFmpeg says.
  if (strcmp(container->name, "matroska") != 0 &&
      !avformat_query_codec(container, codec->id, FF_COMPLIANCE_NORMAL)) {
    clip_fail(fault, false, "%s can't hold %s. Write .mkv.", target->path, name);
    return NULL;
  }
  log_forget();
  AVDictionary *settings = NULL;
  AVCodecContext *encoder = avcodec_alloc_context3(codec);
  int code = encoder ? av_dict_parse_string(&settings, choice + length + (choice[length] != 0), "=", ":", 0)
                     : AVERROR(ENOMEM);
  if (code >= 0) {
    describe(encoder, &target->format, source);
    if (container->flags & AVFMT_GLOBALHEADER) encoder->flags |= AV_CODEC_FLAG_GLOBAL_HEADER;
    code = avcodec_open2(encoder, codec, &settings);
  }
  const AVDictionaryEntry *unknown = av_dict_get(settings, "", NULL, AV_DICT_IGNORE_SUFFIX);
  if (code < 0)
    clip_fail(fault, false, "%s can't encode this clip: %s", choice, log_cause(code));
  else if (unknown)
    clip_fail(fault, false, "%s has no option \"%s\"", name, unknown->key);
  if (code < 0 || unknown) avcodec_free_context(&encoder);
  av_dict_free(&settings);
  return encoder;
}

static bool is_lossless(const file_reader *source) {
  const AVCodecDescriptor *codec = source ? avcodec_descriptor_get(source->stream->codecpar->codec_id) : NULL;
  return !source || (codec && !(codec->props & AV_CODEC_PROP_LOSSY));
}

AVCodecContext *encoder_open(const clip_target *target, const file_reader *source,
                             const AVOutputFormat *container, clip_fault *fault) {
  if (target->codec) return try_codec(target->codec, target, source, container, fault);
  AVCodecContext *encoder = NULL;
  clip_fault ignored;
  // A lossless clip stays so, if it can.
  for (int takes_lossy = !is_lossless(source); takes_lossy < 2; takes_lossy++)
    for (const struct usual_codec *each = usual_codecs;
         !encoder && each < usual_codecs + FF_ARRAY_ELEMS(usual_codecs); each++)
      if ((takes_lossy || each->is_lossless) &&
          (!each->containers || av_match_name(container->name, each->containers)))
        encoder = try_codec(each->choice, target, source, container, &ignored);
  if (!encoder)
    clip_fail(fault, false, "%s: this FFmpeg has no usual encoder of %s for it. Write .mkv, or give --codec.",
              target->path, av_get_pix_fmt_name(planar_format(&target->format)));
  return encoder;
}
