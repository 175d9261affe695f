#include "base/common/library.h"
#include "base/common/process.h"
#include "commands/commands.h"
#include "formats/encoders/encoder.h"
#include "support/bounds.h"
#include "video/colour.h"
#include "video/flow.h"
#include "video/pass.h"
#include "video/y4m.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

static const clip_module *load_ffmpeg(const char *path) {
  void *library = library_open("libtenon_ffmpeg.so");
  const clip_module *module = library_symbol(library, CLIP_MODULE_NAME);
  if (module) return module;
  quit(EXIT_BAD_INPUT,
       "%s is not Y4M, and this tenon has no FFmpeg (%s). Build it with FFmpeg's libraries, or use pipes: "
       "ffmpeg -i IN "
       "-strict -1 -f yuv4mpegpipe - | tenon video MODEL -i - -o - | ffmpeg -i - OUT",
       path, library_error());
}

static bool is_pipe(const char *path) {
  path_kind kind = path_examine(path).kind;
  return strcmp(path, "-") == 0 || kind == PATH_PIPE || kind == PATH_CHARACTERS;
}

static FILE *open_stream(const char *path, FILE *standard) {
  FILE *stream = strcmp(path, "-") == 0 ? standard : fopen(path, standard == stdin ? "rb" : "wb");
  if (!stream)
    quit(EXIT_BAD_INPUT, "%s: can't %s it: %s", path, standard == stdin ? "read" : "write", strerror(errno));
  if (stream_is_terminal(stream)) quit(EXIT_BAD_INPUT, "%s is a terminal. Give a file or a pipe.", path);
  return stream;
}

static clip_reader *open_reader(const char *path, FILE **stream) {
  if (is_folder(path)) quit(EXIT_BAD_INPUT, "%s is a folder. For pictures, use \"tenon run\".", path);
  *stream = open_stream(path, stdin);
  protect_file(*stream == stdin ? "/dev/stdin" : path);
  if (is_pipe(path) || file_starts_with(path, Y4M_MAGIC))
    return y4m_open_reader(*stream == stdin ? "standard input" : path, *stream);
  clip_fault fault = {0};
  uint64_t most_pixels = tn_limits_get(bounds(), "pixels");
  clip_reader *reader =
      load_ffmpeg(path)->open_reader(path, most_pixels < INT_MAX ? (int64_t)most_pixels : INT_MAX, &fault);
  if (!reader) quit_for(&fault);
  return reader;
}

// As players take a clip that has no tag.
static clip_matrix usual_matrix(const clip_format *format) {
  return format->width >= 1280 || format->height > 576 ? MATRIX_BT709 : MATRIX_BT601;
}

static clip_matrix choose_matrix(const options *given, const char *path, const clip_format *format) {
  static const char *const names[] = {
      [MATRIX_BT709] = "709", [MATRIX_BT601] = "601", [MATRIX_BT2020] = "2020"};
  if (given->colour_matrix && format->matrix == MATRIX_GBR)
    quit(EXIT_BAD_INPUT, "%s is RGB. Leave out --matrix.", path);
  for (size_t i = 0; given->colour_matrix && i < COUNT_OF(names); i++)
    if (names[i] && strcmp(given->colour_matrix, names[i]) == 0) return (clip_matrix)i;
  if (given->colour_matrix)
    quit(EXIT_BAD_INPUT, "--matrix can't be \"%s\". Give 601, 709 or 2020.", given->colour_matrix);
  if (format->matrix == MATRIX_UNKNOWN) return usual_matrix(format);
  if (!matrix_is_known(format->matrix))
    quit(EXIT_BAD_INPUT,
         "%s has H.273's colour matrix %d, which Tenon lacks. Convert it to BT.709 or BT.2020.", path,
         (int)format->matrix);
  return format->matrix;
}

static void speed_up(clip_format *made, const clip_format *format, const options *given) {
  int rate = (int)given->rate;
  if (made->width != format->width || made->height != format->height)
    quit(EXIT_BAD_INPUT,
         "%s changes the size, so its frames can't stand between the clip's. Leave out --rate.",
         given->model);
  if (made->rate.numerator > INT_MAX / rate || made->tick.denominator > INT_MAX / rate)
    quit(EXIT_BAD_INPUT, "the clip's times are too fine to divide by %d", rate);
  made->rate.numerator *= rate;
  made->tick.denominator *= rate;
  made->frame_count *= rate;
}

static bool writes_y4m(const char *path) { return is_pipe(path) || strcasecmp(ending_of(path), "y4m") == 0; }

static clip_writer *open_writer(const options *given, clip_target *target) {
  const char *path = given->output_file;
  target->stream = is_pipe(path) ? open_stream(path, stdout) : draft_open(path);
  target->path = target->stream == stdout ? "standard output" : path;
  // A clip without a tag gets one only where players would otherwise guess wrong.
  clip_matrix matrix = target->format.matrix;
  bool is_usual = (matrix == MATRIX_BT470 ? MATRIX_BT601 : matrix) == usual_matrix(&target->format);
  if (is_usual && target->source->format.matrix == MATRIX_UNKNOWN && !given->colour_matrix)
    target->format.matrix = MATRIX_UNKNOWN;
  if (writes_y4m(path)) {
    clip_writer *writer = y4m_open_writer(target);
    if (!is_usual && target->format.has_chroma)
      note("Note: Y4M has no colour tags, and players would guess wrong. Give its encoder H.273's matrix %d, "
           "as in ffmpeg -colorspace %d.",
           (int)matrix, (int)matrix);
    return writer;
  }
  clip_fault fault = {0};
  clip_writer *writer = load_ffmpeg(path)->open_writer(target, &fault);
  if (!writer) quit_for(&fault);
  return writer;
}

static void check_flags(const options *given) {
  const char *output = given->output_file;
  if (!output) quit(EXIT_BAD_INPUT, "give the output, as in -o out.mkv, or -o - for Y4M on standard output");
  if (given->json && strcmp(output, "-") == 0)
    quit(EXIT_BAD_INPUT, "the clip goes to standard output. Leave out --json.");
  if (given->samples)
    quit(EXIT_BAD_INPUT,
         "a clip takes no samples. Find the layers with \"tenon check\", and give --keep-fp32.");
  if (given->cut && !given->rate)
    quit(EXIT_BAD_INPUT, "--cut applies to frames between others. Give --rate too.");
  if (given->codec && writes_y4m(output)) quit(EXIT_BAD_INPUT, "Y4M is not encoded. Leave out --codec.");
  if (!writes_y4m(output)) load_ffmpeg(output);
}

static void report(const job *work, const flow_desc *flow, flow_counts counts, double seconds) {
  tn_units units = tn_pipeline_get_info(flow->pipeline)->units;
  const clip_format *made = &flow->made;
  job_note_device(work, units);
  note_widenings(flow->pipeline);
  if (work->given->rate) note("Scene cuts left sharp: %" PRId64 ".", counts.cuts);
  note("Wrote %" PRId64 " frames of %dx%d in %d bits, as %s, in %.1f s: %.1f frames/s.", counts.written,
       made->width, made->height, made->bits, flow->writer->codec, seconds, (double)counts.written / seconds);
  if (!work->given->json) return;
  json_print(stdout,
             WITH(job_json(work, units), {"compile_ms", json_figure(work->compile_ms)},
                  {"file", json_text(work->given->output_file)}, {"width", json_size(made->width)},
                  {"height", json_size(made->height)}, {"bits", json_size(made->bits)},
                  {"codec", json_text(flow->writer->codec)}, {"frames_read", json_size(counts.read)},
                  {"frames_written", json_size(counts.written)}, {"cuts", json_size(counts.cuts)},
                  {"frames_per_s", json_figure((double)counts.written / seconds)}),
             JSON_INDENTED);
}

exit_status video_command(const options *given) {
  check_flags(given);
  process_catch_interrupts(drafts_unlink, "\ntenon: interrupted, so the output was not completed\n");
  job work = job_open(given);
  const char *path = NULL;
  cast all = cast_roles(given, work.graph, &path);
  FILE *source = NULL;
  flow_desc flow = {given, .window = all.frames, .has_time = all.has_time,
                    .reader = open_reader(path, &source)};
  if (!is_pipe(given->output_file)) refuse_if_protected(given->output_file);
  clip_format format = flow.reader->format;
  format.matrix = choose_matrix(given, path, &format);
  flow.pipeline = compile_pass(&work, &all, &format, &flow.made);
  flow.device = work.device;
  if (given->rate) speed_up(&flow.made, &format, given);
  clip_target target = {.format = flow.made, .codec = given->codec, .source = flow.reader};
  flow.writer = open_writer(given, &target);
  if (flow.writer->dropped_streams)
    note("Note: %s leaves out %zu of the input's other streams.", target.path, flow.writer->dropped_streams);
  if (all.frames > 1 && !given->rate)
    note("Each frame is made from itself, %d before it and %d after it.", all.frames / 2,
         (all.frames - 1) / 2);

  double start = now_ms();
  flow_counts counts = run_flow(&flow);
  clip_fault fault = {0};
  if (!counts.read) quit(EXIT_BAD_INPUT, "%s has no frames", path);
  if (!flow.writer->finish(flow.writer, &fault)) quit_for(&fault);
  double seconds = (now_ms() - start) / 1e3;
  if (!is_pipe(given->output_file))
    draft_close();
  else if (target.stream != stdout)
    fclose(target.stream);
  process_ignore_interrupts();
  drafts_publish();
  report(&work, &flow, counts, seconds);

  flow.writer->close(flow.writer);
  flow.reader->close(flow.reader);
  fclose(source);
  tn_pipeline_release(flow.pipeline);
  cast_free(&all);
  job_close(&work);
  return EXIT_DONE;
}
