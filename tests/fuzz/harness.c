#define _GNU_SOURCE // for memfd_create
#include "harness.h"
#include "base/status.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <unistd.h>

// Of the processor, since libFuzzer's own limit is on the clock, which a busy machine passes.
enum { MOST_SECONDS = 10 };

void fuzz_broken(const char *property, const char *file, int line) {
  fprintf(stderr, "%s:%d: this does not hold: %s\nThe last error: %s\n", file, line, property,
          tn_last_error());
  abort();
}

void fuzz_forget_error(void) { fail(TN_OK, "%s", ""); }

bool fuzz_succeeded(tn_status status) {
  HOLDS(status == TN_OK || *tn_last_error());
  return status == TN_OK;
}

const char *fuzz_file(const void *data, size_t size) {
  static char path[32];
  static int file;
  if (!*path) {
    file = memfd_create("input", 0);
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
  }
  HOLDS(pwrite(file, data, size, 0) == (ssize_t)size && ftruncate(file, (off_t)size) == 0);
  return path;
}

void fuzz_touch(const void *data, size_t size) {
  for (size_t at = 0; at < size; at++) (void)((const volatile char *)data)[at];
}

// The command ends the process so for all but bad input, which would look like a clean end.
void checked_exit(int status) __asm__("__wrap__Exit");
void real_exit(int status) __asm__("__real__Exit");
void checked_exit(int status) {
  enum { HOST_FAILED = 3 };
  HOLDS(status != HOST_FAILED);
  real_exit(status);
}

static void report_hang(int signal_number) {
  static const char message[] = "This input takes too long.\n";
  if (write(STDERR_FILENO, message, sizeof message - 1) < 0) _exit(signal_number);
  abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static bool is_watched;
  if (!is_watched) is_watched = signal(SIGPROF, report_hang) != SIG_ERR;
  setitimer(ITIMER_PROF, &(struct itimerval){.it_value.tv_sec = MOST_SECONDS}, NULL);
  fuzz_one(data, size);
  setitimer(ITIMER_PROF, &(struct itimerval){0}, NULL);
  return 0;
}
