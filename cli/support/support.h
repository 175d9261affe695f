// What every part of the command needs: stopping with a message, memory, text and the clock.
#pragma once

#include "base/common/platform.h"

#include <tenon/types.h>

#include <stdio.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

typedef enum exit_status { EXIT_DONE, EXIT_DIFFERENT, EXIT_BAD_INPUT, EXIT_SYSTEM } exit_status;

// Prints "tenon: <message>" on standard error and ends the process.
_Noreturn void quit(exit_status status, const char *format, ...) PRINTF_LIKE(2, 3);
_Noreturn void out_of_memory(void);
// For a call that failed.
exit_status exit_status_of(tn_status status);
// Quits with the library's message unless the call succeeded.
void require(tn_status status);
// The same, with "<subject>: " before the message.
void require_of(const char *subject, tn_status status);

// A line on standard error.
void note(const char *format, ...) PRINTF_LIKE(1, 2);
// A line that the next one replaces, where standard error is a terminal; nothing elsewhere.
void progress(const char *format, ...) PRINTF_LIKE(1, 2);
void progress_clear(void);

// Zeroed, and never NULL. The caller frees it. Quits past the limit on the host's memory.
void *allocate(size_t count, size_t size);
// Zeroed memory that lasts until release_kept().
void *keep(size_t count, size_t size);
void release_kept(void);

// Whether a terminal would act on this character, and not show it.
bool is_control(uint32_t code);

// These return kept text.
char *text_of(const char *format, ...) PRINTF_LIKE(1, 2);
const char *printable(const char *name); // with control characters spelled out, for a terminal
const char *shape_text(const tn_shape *shape);
const char *bytes_text(uint64_t bytes);
const char *units_text(tn_units units);
const char *listed(const char *list, const char *item); // "<list>, <item>", or the item after an empty list

double now_ms(void);
// Sorts the values.
double median(double *values, size_t count);
