#include "support/support.h"
#include "base/common/process.h"
#include "base/common/utf8.h"
#include "support/attempt.h"
#include "support/bounds.h"
#include "support/files.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

// A refusal itself takes less.
#define UNCHECKED_BYTES ((size_t)1 << 20)

typedef union kept_block {
  union kept_block *next;
  max_align_t alignment;
} kept_block;

static kept_block *kept_blocks;
static bool progress_shown;

static _Noreturn void stop(exit_status status) {
  drafts_discard();
  // Not exit(): a driver's exit handlers are not safe to run while its device is alive.
  process_abandon((int)status);
}

void out_of_memory(void) {
  fputs("tenon: the host has no memory left\n", stderr);
  stop(EXIT_SYSTEM);
}

void *allocate(size_t count, size_t size) {
  size_t bytes = 0;
  if (MULTIPLY_OVERFLOWS(count, size, &bytes)) bytes = SIZE_MAX;
  if (bytes > UNCHECKED_BYTES) require_within("host_bytes", bytes, "an array is too large");
  void *memory = calloc(count ? count : 1, size ? size : 1);
  if (!memory) out_of_memory();
  return memory;
}

void *keep(size_t count, size_t size) {
  if (size && count > (SIZE_MAX - sizeof(kept_block)) / size) out_of_memory();
  kept_block *block = allocate(1, sizeof(kept_block) + count * size);
  block->next = kept_blocks;
  kept_blocks = block;
  return block + 1;
}

void release_kept(void) {
  while (kept_blocks) {
    kept_block *next = kept_blocks->next;
    free(kept_blocks);
    kept_blocks = next;
  }
}

static PRINTF_LIKE(1, 0) char *text_of_arguments(const char *format, va_list arguments) {
  va_list again;
  va_copy(again, arguments);
  int length = vsnprintf(NULL, 0, format, again);
  va_end(again);
  if (length < 0) out_of_memory();
  char *text = keep((size_t)length + 1, 1);
  vsnprintf(text, (size_t)length + 1, format, arguments);
  return text;
}

char *text_of(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  char *text = text_of_arguments(format, arguments);
  va_end(arguments);
  return text;
}

void quit(exit_status status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const char *message = text_of_arguments(format, arguments);
  va_end(arguments);
  if (status == EXIT_BAD_INPUT) attempt_abandon(message);
  note("tenon: %s", message);
  stop(status);
}

exit_status exit_status_of(tn_status status) {
  bool system = status == TN_ERROR_MEMORY || status == TN_ERROR_DEVICE || status == TN_ERROR_TIMEOUT ||
                status == TN_ERROR_INTERRUPTED;
  return system ? EXIT_SYSTEM : EXIT_BAD_INPUT;
}

void require(tn_status status) {
  if (status != TN_OK) quit(exit_status_of(status), "%s", tn_last_error());
}

void require_of(const char *subject, tn_status status) {
  if (status == TN_OK) return;
  if (strncmp(tn_last_error(), subject, strlen(subject)) == 0) require(status);
  quit(exit_status_of(status), "%s: %s", subject, tn_last_error());
}

void note(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const char *message = text_of_arguments(format, arguments);
  va_end(arguments);
  progress_clear();
  fflush(stdout);
  fprintf(stderr, "%s\n", printable(message));
}

void progress(const char *format, ...) {
  if (!stream_is_terminal(stderr)) return;
  char line[72]; // short enough not to wrap, which would leave lines behind
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  fprintf(stderr, "\r\033[K%s", printable(line));
  progress_shown = true;
}

void progress_clear(void) {
  if (progress_shown) fputs("\r\033[K", stderr);
  progress_shown = false;
}

bool is_control(uint32_t code) {
  // The last two kinds end a line, or turn the direction of what follows.
  return code < ' ' || (code >= 0x7F && code < 0xA0) || (code >= 0x2028 && code <= 0x202E) ||
         (code >= 0x2066 && code <= 0x2069);
}

const char *printable(const char *name) {
  char *text = keep(strlen(name) + 1, sizeof "\\x00"), *end = text;
  while (*name) {
    utf8_character next = utf8_first(name);
    if (!next.bytes || is_control(next.code)) {
      end += sprintf(end, "\\x%02x", (uint8_t)*name++);
    } else {
      while (next.bytes--) *end++ = *name++;
    }
  }
  return text;
}

const char *shape_text(const tn_shape *shape) {
  const char *text = "scalar";
  for (int axis = 0; axis < shape->rank; axis++)
    text = text_of("%s%s%" PRId64, axis ? text : "", axis ? "x" : "", shape->dims[axis]);
  return text;
}

const char *bytes_text(uint64_t bytes) {
  static const char *const names[] = {"KiB", "MiB", "GiB", "TiB"};
  if (bytes < 1024) return text_of("%" PRIu64 " B", bytes);
  size_t name = 0;
  double size = (double)bytes / 1024;
  for (; size >= 1024 && name + 1 < COUNT_OF(names); name++) size /= 1024;
  return text_of("%.1f %s", size, names[name]);
}

const char *units_text(tn_units units) {
  const char *text = "";
  for (tn_units unit = TN_UNIT_CPU; unit <= TN_UNIT_NPU; unit <<= 1)
    if (units & unit) text = text_of("%s%s%s", text, *text ? "," : "", tn_unit_name((tn_unit)unit));
  return text;
}

const char *listed(const char *list, const char *item) {
  return text_of("%s%s%s", list, *list ? ", " : "", item);
}

double now_ms(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec * 1e3 + (double)time.tv_nsec / 1e6;
}

static int compare_doubles(const void *left, const void *right) {
  double a = *(const double *)left, b = *(const double *)right;
  return (a > b) - (a < b);
}

double median(double *values, size_t count) {
  qsort(values, count, sizeof *values, compare_doubles);
  return (values[(count - 1) / 2] + values[count / 2]) / 2;
}
