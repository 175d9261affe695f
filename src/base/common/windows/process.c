#include "base/common/process.h"

#include "base/common/windows/wide.h"

#include <fcntl.h>
#include <io.h>

static void (*volatile on_interrupt)(void);
static const char *volatile last_words;
static UINT first_code_page;

static HANDLE handle_of(FILE *stream) { return (HANDLE)_get_osfhandle(_fileno(stream)); }

void process_start(void) {
  FILE *const streams[] = {stdin, stdout, stderr};
  for (size_t i = 0; i < ARRAYSIZE(streams); i++) _setmode(_fileno(streams[i]), _O_BINARY);
  first_code_page = GetConsoleOutputCP();
  SetConsoleOutputCP(CP_UTF8);
  DWORD mode;
  if (GetConsoleMode(handle_of(stderr), &mode))
    SetConsoleMode(handle_of(stderr), mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
}

void process_finish(void) { SetConsoleOutputCP(first_code_page); }

// Any other way out would call each DLL, the driver's too.
void process_abandon(int status) {
  fflush(stderr); // which this C library buffers
  process_finish();
  TerminateProcess(GetCurrentProcess(), (UINT)status);
  ExitProcess((UINT)status);
}

bool stream_is_terminal(FILE *stream) { return GetConsoleMode(handle_of(stream), &(DWORD){0}); }

static BOOL WINAPI stop_for_event(DWORD event) {
  (void)event;
  void (*clean_up)(void) = on_interrupt;
  if (!clean_up) return TRUE;
  clean_up();
  fputs(last_words, stderr);
  process_abandon((int)STATUS_CONTROL_C_EXIT);
}

void process_catch_interrupts(void (*clean_up)(void), const char *message) {
  last_words = message;
  on_interrupt = clean_up;
  SetConsoleCtrlHandler(stop_for_event, TRUE);
}

void process_ignore_interrupts(void) { process_catch_interrupts(NULL, ""); }
