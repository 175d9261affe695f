#include "video/y4m.h"
#include "base/common/paths.h"
#include "formats/image.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define FRAME_LINE "FRAME\n"

enum { LONGEST_LINE = 1024 };

// A depth of over 8 bits follows the name, after a "p" unless it is grey. Where that leaves the site open, it
// is that of the codecs which have such depths.
static const struct sampling {
  const char *name;
  int shift_x, shift_y; // -1 without chroma
  chroma_site site_x, site_y;
  bool takes_depth;
} samplings[] = {
    {"420jpeg", 1, 1, SITE_MIDDLE, SITE_MIDDLE},  {"420mpeg2", 1, 1, SITE_FIRST, SITE_MIDDLE},
    {"420paldv", 1, 1, SITE_FIRST, SITE_FIRST},   {"420", 1, 1, SITE_FIRST, SITE_MIDDLE, true},
    {"422", 1, 0, SITE_FIRST, SITE_MIDDLE, true}, {"444", 0, 0, SITE_FIRST, SITE_MIDDLE, true},
    {"411", 2, 0, SITE_FIRST, SITE_MIDDLE},       {"mono", -1, -1, SITE_FIRST, SITE_MIDDLE, true},
};

static void name_sampling(const struct sampling *sampling, int bits, char name[static 24]) {
  snprintf(name, 24, bits == 8 ? "%s" : sampling->shift_x < 0 ? "%s%d" : "%sp%d", sampling->name, bits);
}

typedef struct y4m_reader {
  clip_reader base;
  const char *path;
  FILE *stream;
  int64_t count;
} y4m_reader;

// Without its newline. False if the stream or the room ends first.
static bool read_line(FILE *stream, char line[static LONGEST_LINE], size_t *length) {
  int next = EOF;
  for (*length = 0; *length + 1 < LONGEST_LINE && (next = getc(stream)) != EOF && next != '\n';)
    line[(*length)++] = (char)next;
  line[*length] = 0;
  return next == '\n';
}

static bool read_frame(clip_reader *base, clip_frame *frame, clip_fault *fault) {
  y4m_reader *reader = (y4m_reader *)base;
  char line[LONGEST_LINE];
  size_t length = 0, bytes = frame_bytes(&base->format);
  bool is_frame = read_line(reader->stream, line, &length) &&
                  (strcmp(line, "FRAME") == 0 || strncmp(line, "FRAME ", 6) == 0);
  if (is_frame && fread(frame->data, 1, bytes, reader->stream) == bytes) {
    frame->time = reader->count++;
    frame->duration = 1;
    return true;
  }
  if (ferror(reader->stream))
    return clip_fail(fault, true, "%s: can't read it: %s", reader->path, strerror(errno));
  if (!length && feof(reader->stream)) return false;
  return clip_fail(fault, false, "%s is damaged: frame %" PRId64 " %s", reader->path, reader->count + 1,
                   feof(reader->stream) ? "is cut off" : "does not start with \"FRAME\"");
}

static bool parse_number(const char **text, char ending, int *number) {
  char *end = NULL;
  long long found = strtoll(*text, &end, 10);
  if (!isdigit((unsigned char)**text) || *end != ending || found > INT_MAX) return false;
  *number = (int)found;
  *text = end + 1;
  return true;
}

static bool parse_ratio(const char *text, ratio *found) {
  bool parses = parse_number(&text, ':', &found->numerator) && parse_number(&text, 0, &found->denominator);
  if (!found->numerator || !found->denominator) *found = (ratio){0};
  return parses;
}

static bool parse_sampling(const char *text, clip_format *format) {
  if (strcmp(text, "420") == 0) text = "420jpeg";
  for (const struct sampling *each = samplings; each < samplings + COUNT_OF(samplings); each++) {
    for (int bits = 8; bits <= (each->takes_depth ? 16 : 8); bits++) {
      char name[24];
      name_sampling(each, bits, name);
      if (strcmp(text, name) != 0) continue;
      format->bits = bits;
      format->has_chroma = each->shift_x >= 0;
      format->shift_x = format->has_chroma ? each->shift_x : 0;
      format->shift_y = format->has_chroma ? each->shift_y : 0;
      format->site_x = each->site_x;
      format->site_y = each->site_y;
      return true;
    }
  }
  return false;
}

static bool parse_field(const char *path, const char *field, clip_format *format) {
  const char *value = field + 1;
  switch (*field) {
  case 'W': return parse_number(&value, 0, &format->width);
  case 'H': return parse_number(&value, 0, &format->height);
  case 'F': return parse_ratio(value, &format->rate);
  case 'A': return parse_ratio(value, &format->pixel_shape);
  case 'C':
    if (parse_sampling(value, format)) return true;
    quit(EXIT_BAD_INPUT, "%s has the sampling \"%s\". Give 420, 422, 444, 411 or mono, without alpha.", path,
         value);
  case 'I':
    if (strcmp(value, "p") == 0 || strcmp(value, "?") == 0) return true;
    quit(EXIT_BAD_INPUT, "%s is interlaced. Deinterlace it first.", path);
  default:
    if (strcmp(field, "XCOLORRANGE=FULL") == 0) format->is_full_range = true;
    return true;
  }
}

static void close_reader(clip_reader *reader) { free(reader); }

clip_reader *y4m_open_reader(const char *path, FILE *stream) {
  char line[LONGEST_LINE], *rest = NULL;
  size_t length = 0;
  bool is_whole = read_line(stream, line, &length);
  if (!length && !is_whole) quit(EXIT_BAD_INPUT, "%s is empty", path);
  if (strncmp(line, Y4M_MAGIC " ", sizeof Y4M_MAGIC) != 0)
    quit(EXIT_BAD_INPUT, "%s is not Y4M, which a pipe must carry. From FFmpeg, use -f yuv4mpegpipe.", path);
  if (!is_whole) quit(EXIT_BAD_INPUT, "%s is damaged: its first line has no end", path);
  clip_format format = {.matrix = MATRIX_UNKNOWN};
  parse_sampling("420jpeg", &format);
  for (const char *field = strtok_r(line + strlen(Y4M_MAGIC), " ", &rest); field;
       field = strtok_r(NULL, " ", &rest))
    if (!parse_field(path, field, &format))
      quit(EXIT_BAD_INPUT, "%s is damaged: its first line has \"%s\"", path, field);
  image_check_size(path, format.width, format.height);
  if (!format.rate.numerator) format.rate = (ratio){25, 1}; // as FFmpeg takes it
  format.tick = (ratio){format.rate.denominator, format.rate.numerator};
  path_facts facts = stream_examine(stream);
  if (facts.kind == PATH_FILE)
    format.frame_count =
        ((int64_t)facts.bytes - (int64_t)length) / (int64_t)(frame_bytes(&format) + strlen(FRAME_LINE));
  y4m_reader *reader = allocate(1, sizeof *reader);
  *reader = (y4m_reader){{format, 0, read_frame, close_reader}, path, stream};
  return &reader->base;
}

typedef struct y4m_writer {
  clip_writer base;
  clip_target target;
  int64_t count, first_time;
} y4m_writer;

static bool write_failed(const y4m_writer *writer, clip_fault *fault) {
  return clip_fail(fault, true, "%s: can't write it: %s", writer->target.path, strerror(errno));
}

// Y4M has no times, only a rate. Frames that stray from it would lose their sound.
static bool keeps_pace(y4m_writer *writer, const clip_frame *frame) {
  const clip_format *format = &writer->target.format;
  const double most_seconds = 0.25;
  if (!writer->count) writer->first_time = frame->time;
  double own = (double)(frame->time - writer->first_time) * format->tick.numerator / format->tick.denominator;
  double period = (double)format->rate.denominator / format->rate.numerator,
         lag = own - (double)writer->count++ * period;
  return lag < most_seconds + period && -lag < most_seconds + period;
}

static bool write_frame(clip_writer *base, const clip_frame *frame, clip_fault *fault) {
  y4m_writer *writer = (y4m_writer *)base;
  FILE *stream = writer->target.stream;
  size_t bytes = frame_bytes(&writer->target.format);
  if (!keeps_pace(writer, frame))
    return clip_fail(fault, false,
                     "%s: the clip's rate varies by frame %" PRId64
                     ", and Y4M has only one. Write .mkv or .mp4.",
                     writer->target.path, writer->count);
  return (fputs(FRAME_LINE, stream) >= 0 && fwrite(frame->data, 1, bytes, stream) == bytes &&
          fflush(stream) == 0) ||
         write_failed(writer, fault);
}

static bool finish(clip_writer *base, clip_fault *fault) {
  y4m_writer *writer = (y4m_writer *)base;
  return fflush(writer->target.stream) == 0 || write_failed(writer, fault);
}

static void close_writer(clip_writer *writer) { free(writer); }

// The first with the format's site, or else the first.
static const struct sampling *sampling_of(const clip_format *format) {
  const struct sampling *found = NULL;
  for (const struct sampling *each = samplings; each < samplings + COUNT_OF(samplings); each++) {
    bool fits = format->has_chroma ? each->shift_x == format->shift_x && each->shift_y == format->shift_y
                                   : each->shift_x < 0;
    if (!fits || (format->bits > 8 && !each->takes_depth)) continue;
    if (each->site_x == format->site_x && each->site_y == format->site_y) return each;
    if (!found) found = each;
  }
  return found;
}

clip_writer *y4m_open_writer(const clip_target *target) {
  const clip_format *format = &target->format;
  const struct sampling *sampling = format->matrix == MATRIX_GBR ? NULL : sampling_of(format);
  if (!sampling)
    quit(EXIT_BAD_INPUT, "%s: Y4M can't hold this clip's %s. Write .mkv.", target->path,
         format->matrix == MATRIX_GBR ? "RGB" : "sampling");
  char name[24];
  name_sampling(sampling, format->bits, name);
  fprintf(target->stream, Y4M_MAGIC " W%d H%d F%d:%d Ip A%d:%d C%s XCOLORRANGE=%s\n", format->width,
          format->height, format->rate.numerator, format->rate.denominator, format->pixel_shape.numerator,
          format->pixel_shape.denominator, name, format->is_full_range ? "FULL" : "LIMITED");
  y4m_writer *writer = allocate(1, sizeof *writer);
  *writer = (y4m_writer){{"y4m", target->source->other_streams, write_frame, finish, close_writer}, *target};
  return &writer->base;
}
