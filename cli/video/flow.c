#include "video/flow.h"
#include "base/common/process.h"
#include "video/colour.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <tenon/stream.h>

// One is uploaded, one computed, one downloaded and one written.
enum { TASKS = 4, READ_AHEAD = 2 };

// The share of luma's range by which two frames differ on average, across a cut.
#define DEFAULT_CUT 0.1

// One frame of the output.
typedef struct task {
  clip_frame frame;
  uint8_t *room;
  uint64_t pass;  // the event's value once it is computed; 0 for a frame of the input
  int64_t oldest; // of the input's frames that this task or a later one needs
  float time;
} task;

typedef struct flow {
  flow_desc desc;
  tn_stream *stream;
  tn_event *event;
  clip_frame *sources;
  int64_t source_count;
  task tasks[TASKS];
  tn_host_tensor *inputs;
  uint64_t passes;
  int64_t cuts;
  double started_ms, shown_ms;

  pthread_mutex_t lock; // over the rest
  pthread_cond_t changed;
  int64_t read, released; // of the input's frames
  int64_t given, written; // of tasks
  bool is_read, is_given;
  clip_fault fault;
} flow;

void quit_for(const clip_fault *fault) {
  drafts_unlink();
  progress_clear();
  fprintf(stderr, "tenon: %s\n", printable(fault->message));
  process_abandon(fault->is_of_system ? EXIT_SYSTEM : EXIT_BAD_INPUT);
}

static void announce(flow *f, const clip_fault *fault) {
  if (fault && !*f->fault.message) f->fault = *fault;
  pthread_cond_broadcast(&f->changed);
}

static void *read_frames(void *context) {
  flow *f = context;
  clip_fault fault = {0};
  pthread_mutex_lock(&f->lock);
  while (!f->is_read) {
    while (f->read - f->released == f->source_count) pthread_cond_wait(&f->changed, &f->lock);
    clip_frame *frame = &f->sources[f->read % f->source_count];
    pthread_mutex_unlock(&f->lock);
    bool has_frame = f->desc.reader->read(f->desc.reader, frame, &fault);
    pthread_mutex_lock(&f->lock);
    f->read += has_frame;
    f->is_read = !has_frame;
    announce(f, &fault);
  }
  pthread_mutex_unlock(&f->lock);
  return NULL;
}

static bool passed(const flow *f, tn_status status, clip_fault *fault) {
  if (status == TN_OK) return true;
  return clip_fail(
      fault, exit_status_of(status) == EXIT_SYSTEM, "%s: %s%s", f->desc.given->model, tn_last_error(),
      status == TN_ERROR_RANGE ? " For a model with state, give that layer to --keep-fp32." : "");
}

static void *write_frames(void *context) {
  flow *f = context;
  clip_fault fault = {0};
  pthread_mutex_lock(&f->lock);
  for (bool goes_on = true; goes_on;) {
    while (f->written == f->given && !f->is_given) pthread_cond_wait(&f->changed, &f->lock);
    if (f->written == f->given) break;
    const task *next = &f->tasks[f->written % TASKS];
    pthread_mutex_unlock(&f->lock);
    goes_on = (!next->pass || passed(f, tn_event_wait(f->event, next->pass, TN_FOREVER), &fault)) &&
              f->desc.writer->write(f->desc.writer, &next->frame, &fault);
    pthread_mutex_lock(&f->lock);
    if (goes_on) f->released = next->oldest;
    f->written += goes_on;
    announce(f, &fault);
  }
  pthread_mutex_unlock(&f->lock);
  return NULL;
}

static void show_progress(flow *f) {
  static const char bar[] = "################................";
  enum { WIDTH = sizeof bar / 2, PERIOD_MS = 250 };
  double now = now_ms();
  if (now - f->shown_ms < PERIOD_MS || !f->written) return;
  f->shown_ms = now;
  int64_t total = f->desc.made.frame_count, done = f->written;
  double rate = 1e3 * (double)done / (now - f->started_ms);
  if (total < done) {
    progress("Frame %" PRId64 ", %.1f frames/s", done, rate);
    return;
  }
  int64_t left = (int64_t)((double)(total - done) / rate);
  progress("[%.*s] %" PRId64 " of %" PRId64 ", %.1f frames/s, %" PRId64 ":%02d:%02d left", WIDTH,
           bar + WIDTH - WIDTH * done / total, done, total, rate, left / 3600, (int)(left / 60 % 60),
           (int)(left % 60));
}

// Waits until this many frames are read, or all of them, and until no more than `most_tasks` are unwritten.
// Returns the count that is read.
static int64_t await(flow *f, int64_t frames, int64_t most_tasks) {
  pthread_mutex_lock(&f->lock);
  for (;;) {
    if (*f->fault.message) quit_for(&f->fault);
    show_progress(f);
    if ((f->read >= frames || f->is_read) && f->given - f->written <= most_tasks) break;
    pthread_cond_wait(&f->changed, &f->lock);
  }
  int64_t count = f->read;
  pthread_mutex_unlock(&f->lock);
  return count;
}

// Past either end of the clip, the frame at that end stands in.
static const clip_frame *source_at(const flow *f, int64_t index, int64_t count) {
  return &f->sources[(index < 0 ? 0 : index < count ? index : count - 1) % f->source_count];
}

static void submit(flow *f, task *next, int64_t first, int64_t count) {
  const clip_format *format = &f->desc.reader->format, *made = &f->desc.made;
  size_t given = 0;
  for (int64_t index = first; index < first + f->desc.window; index++)
    for (int plane = 0; plane <= format->has_chroma; plane++)
      f->inputs[given++] =
          (tn_host_tensor){NULL, sample_type(format), plane_shape(format, plane),
                           source_at(f, index, count)->data + plane * plane_bytes(format, 0)};
  if (f->desc.has_time) f->inputs[given++] = (tn_host_tensor){NULL, TN_TYPE_F32, {0}, &next->time};
  tn_host_buffer outputs[] = {{next->room, plane_bytes(made, 0)},
                              {next->room + plane_bytes(made, 0), 2 * plane_bytes(made, 1)}};
  next->frame.data = next->room;
  next->pass = ++f->passes;
  tn_run_desc run = {sizeof run, f->inputs, given, outputs, 1 + made->has_chroma, (uint32_t)next->pass};
  clip_fault fault;
  if (!passed(f,
              tn_stream_run(f->stream, f->desc.pipeline, &run,
                            TN_DESC(tn_async_desc, .signal = f->event, .signal_value = next->pass)),
              &fault))
    quit_for(&fault);
}

static bool is_cut(const flow *f, const clip_frame *before, const clip_frame *after) {
  enum { MOST_ROWS = 64 };
  const clip_format *format = &f->desc.reader->format;
  uint64_t sum = 0, count = 0;
  for (size_t y = 0, width = (size_t)format->width; y < (size_t)format->height;
       y += format->height / MOST_ROWS + 1) {
    for (size_t at = y * width; at < (y + 1) * width; at++)
      sum += abs(format->bits > 8 ? ((uint16_t *)before->data)[at] - ((uint16_t *)after->data)[at]
                                  : before->data[at] - after->data[at]);
    count += width;
  }
  return (double)sum >
         (f->desc.given->cut ? f->desc.given->cut : DEFAULT_CUT) * (double)(count << format->bits);
}

// With --rate, the input's own frames stay, and so does the last before a cut or the end, until the next is
// due.
static void give_tasks(flow *f, int64_t index, int64_t first, int64_t count) {
  int64_t rate = f->desc.given->rate, steps = rate ? rate : 1;
  const clip_frame *own = source_at(f, index, count), *after = rate ? source_at(f, index + 1, count) : own;
  int64_t span = after != own ? after->time - own->time : own->duration;
  bool is_held = rate && (after == own || is_cut(f, own, after));
  f->cuts += is_held && after != own;
  for (int64_t step = 0; step < steps; step++) {
    await(f, 0, TASKS - 1);
    task *next = &f->tasks[f->given % TASKS];
    *next = (task){{own->data, own->time * steps + span * step, span},
                   next->room,
                   0,
                   first < 0 ? 0 : first,
                   (float)step / (float)steps};
    if (!rate || (step && !is_held)) submit(f, next, first, count);
    pthread_mutex_lock(&f->lock);
    f->given++;
    announce(f, NULL);
    pthread_mutex_unlock(&f->lock);
  }
}

static void give_all(flow *f) {
  int before = f->desc.window / 2 - (f->desc.given->rate != 0);
  for (int64_t index = 0;; index++) {
    int64_t first = index - before, count = await(f, first + f->desc.window, TASKS);
    if (index >= count) break;
    give_tasks(f, index, first, count);
  }
  await(f, 0, 0);
  pthread_mutex_lock(&f->lock);
  f->is_given = true;
  announce(f, NULL);
  pthread_mutex_unlock(&f->lock);
}

flow_counts run_flow(const flow_desc *desc) {
  flow f = {*desc, .source_count = desc->window + TASKS + READ_AHEAD, .lock = PTHREAD_MUTEX_INITIALIZER,
            .changed = PTHREAD_COND_INITIALIZER};
  require(tn_stream_create(desc->device, &f.stream));
  require(tn_event_create(desc->device, &f.event));
  f.inputs = keep(2 * (size_t)desc->window + 1, sizeof *f.inputs);
  f.sources = keep((size_t)f.source_count, sizeof *f.sources);
  for (int64_t i = 0; i < f.source_count; i++)
    f.sources[i].data = allocate(frame_bytes(&desc->reader->format), 1);
  for (int i = 0; i < TASKS; i++) f.tasks[i].room = allocate(frame_bytes(&desc->made), 1);
  f.started_ms = now_ms();
  pthread_t reader, writer;
  if (pthread_create(&reader, NULL, read_frames, &f) != 0 ||
      pthread_create(&writer, NULL, write_frames, &f) != 0)
    quit_for(&(clip_fault){true, "the system can't start a thread"});
  give_all(&f);
  pthread_join(reader, NULL);
  pthread_join(writer, NULL);
  require(tn_stream_wait(f.stream, TN_FOREVER));
  tn_stream_release(f.stream);
  tn_event_release(f.event);
  for (int64_t i = 0; i < f.source_count; i++) free(f.sources[i].data);
  for (int i = 0; i < TASKS; i++) free(f.tasks[i].room);
  return (flow_counts){f.read, f.written, f.cuts};
}
