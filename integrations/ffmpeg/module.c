#include "module.h"

#include <libavutil/imgutils.h>
#include <pthread.h>
#include <string.h>

enum { MESSAGE_BYTES = 256 };

static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;
static char first_error[MESSAGE_BYTES];
static const void *watched;
static bool has_damage;

static void take_message(void *context, int level, const char *format, va_list arguments) {
  if (level > AV_LOG_ERROR) return;
  pthread_mutex_lock(&log_lock);
  if (!*first_error) {
    vsnprintf(first_error, sizeof first_error, format, arguments);
    size_t length = strcspn(first_error, "\n");
    first_error[length - (length && first_error[length - 1] == '.')] = 0;
  }
  has_damage |= context && context == watched;
  pthread_mutex_unlock(&log_lock);
}

void log_start(void) { av_log_set_callback(take_message); }

void log_watch(const void *context) { watched = context; }

bool log_has_damage(void) {
  pthread_mutex_lock(&log_lock);
  bool found = has_damage;
  pthread_mutex_unlock(&log_lock);
  return found;
}

void log_forget(void) {
  pthread_mutex_lock(&log_lock);
  if (!has_damage) *first_error = 0;
  pthread_mutex_unlock(&log_lock);
}

const char *log_cause(int code) {
  static _Thread_local char cause[MESSAGE_BYTES];
  pthread_mutex_lock(&log_lock);
  memcpy(cause, first_error, sizeof cause);
  pthread_mutex_unlock(&log_lock);
  if (!*cause) av_strerror(code, cause, sizeof cause);
  return cause;
}

enum AVPixelFormat planar_format(const clip_format *format) {
  static const char *const samplings[3][3] = {{"444", "440"}, {"422", "420"}, {"411", NULL, "410"}};
  const char *sampling =
      format->shift_x < 3 && format->shift_y < 3 ? samplings[format->shift_x][format->shift_y] : NULL;
  if (!sampling) return AV_PIX_FMT_NONE;
  char name[32];
  int length = snprintf(name, sizeof name,
                        !format->has_chroma            ? "gray"
                        : format->matrix == MATRIX_GBR ? "gbrp"
                                                       : "yuv%sp",
                        sampling);
  if (format->bits > 8) snprintf(name + length, sizeof name - (size_t)length, "%d", format->bits);
  return av_get_pix_fmt(name);
}

void find_planes(const clip_format *format, uint8_t *data, uint8_t *planes[4], int pitches[4]) {
  av_image_fill_arrays(planes, pitches, data, planar_format(format), format->width, format->height, 1);
}

__attribute__((visibility("default"))) const clip_module CLIP_MODULE = {reader_open, writer_open};
