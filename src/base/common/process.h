// A command's signals and standard streams. The library leaves these to the application.
#pragma once

#include <stdbool.h>
#include <stdio.h>

// The standard streams carry bytes, a terminal takes UTF-8 and escapes, and a write past a size limit only
// fails.
void process_start(void);
// Runs no exit handlers, and flushes nothing.
_Noreturn void process_abandon(int status);
// Leaves the terminal as it was found.
void process_finish(void);
bool stream_is_terminal(FILE *stream);

// From now on a write to a closed pipe only fails. An interrupt calls `clean_up`, which must be safe in a
// signal handler, prints the message and ends the process.
void process_catch_interrupts(void (*clean_up)(void), const char *message);
void process_ignore_interrupts(void);
