#define _XOPEN_SOURCE 700
#include "base/common/process.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void (*volatile on_interrupt)(void);
static const char *volatile last_words;

void process_start(void) { signal(SIGXFSZ, SIG_IGN); }
void process_abandon(int status) { _Exit(status); }
void process_finish(void) {}
bool stream_is_terminal(FILE *stream) { return isatty(fileno(stream)); }

static void stop_for_signal(int number) {
  on_interrupt();
  if (write(STDERR_FILENO, last_words, strlen(last_words)) < 0) errno = 0;
  signal(number, SIG_DFL);
  raise(number);
}

static void handle_signals(void (*handler)(int)) {
  static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
  for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
    if (signal(numbers[i], handler) == SIG_IGN) signal(numbers[i], SIG_IGN); // as under nohup
}

void process_catch_interrupts(void (*clean_up)(void), const char *message) {
  on_interrupt = clean_up;
  last_words = message;
  handle_signals(stop_for_signal);
  signal(SIGPIPE, SIG_IGN);
}

void process_ignore_interrupts(void) { handle_signals(SIG_IGN); }
