#include "support/attempt.h"

#include <assert.h>
#include <setjmp.h>
#include <stddef.h>

enum { MOST_GUARDS = 8 };

static struct {
  void (*release)(void *subject);
  void *subject;
} guards[MOST_GUARDS];
static int guard_count, guards_before;
static jmp_buf *way_out;
static const char *failure;

const char *attempt(void (*work)(void *context), void *context) {
  jmp_buf here;
  failure = NULL;
  guards_before = guard_count;
  way_out = &here;
  if (setjmp(here) == 0) work(context);
  way_out = NULL;
  return failure;
}

void attempt_abandon(const char *message) {
  if (!way_out) return;
  while (guard_count > guards_before) {
    guard_count--;
    guards[guard_count].release(guards[guard_count].subject);
  }
  failure = message;
  longjmp(*way_out, 1);
}

void guard(void (*release)(void *subject), void *subject) {
  assert(guard_count < MOST_GUARDS);
  guards[guard_count].release = release;
  guards[guard_count++].subject = subject;
}

void unguard(void) { guard_count--; }
