// The plan of a fault, and what the library asks of the system. The linker sends its calls here.
#include "failures.h"

#include <errno.h>
#include <pthread.h>
#include <sys/types.h>

static _Atomic(fault) armed;
static atomic_long chosen, chances, blocks;
static atomic_bool has_struck;

void fault_arm(fault kind, long number) {
  chosen = number;
  chances = 0;
  has_struck = device_is_lost = false;
  armed = kind;
}

void fault_heal(void) { armed = FAULT_NONE; }
bool fault_has_struck(void) { return has_struck; }
long fault_chances(void) { return chances; }
long host_blocks(void) { return blocks; }

bool fault_strikes(fault kind) {
  if (kind != armed) return false;
  long number = chances++;
  bool strikes = kind == FAULT_ALL_ALLOCATIONS || kind == FAULT_LOSS ? number >= chosen : number == chosen;
  if (strikes) has_struck = true;
  return strikes;
}

static bool is_refused(void) {
  if (!fault_strikes(FAULT_ONE_ALLOCATION) && !fault_strikes(FAULT_ALL_ALLOCATIONS)) return false;
  errno = ENOMEM;
  return true;
}

static void *counted(void *block) {
  blocks += block != NULL;
  return block;
}

// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses): the linker chooses these names
#define WRAP(type, name, ...)      \
  type __real_##name(__VA_ARGS__); \
  type __wrap_##name(__VA_ARGS__); \
  type __wrap_##name(__VA_ARGS__)

WRAP(void *, malloc, size_t bytes) { return is_refused() ? NULL : counted(__real_malloc(bytes)); }

WRAP(void *, calloc, size_t count, size_t size) {
  return is_refused() ? NULL : counted(__real_calloc(count, size));
}

WRAP(void *, aligned_alloc, size_t alignment, size_t bytes) {
  return is_refused() ? NULL : counted(__real_aligned_alloc(alignment, bytes));
}

WRAP(void *, realloc, void *old, size_t bytes) {
  if (is_refused()) return NULL;
  return old ? __real_realloc(old, bytes) : counted(__real_realloc(old, bytes));
}

WRAP(void, free, void *block) {
  blocks -= block != NULL;
  __real_free(block);
}

WRAP(ssize_t, pread, int file, void *into, size_t bytes, off_t offset) {
  if (!is_refused()) return __real_pread(file, into, bytes, offset);
  errno = ENOMEM;
  return -1;
}

WRAP(int, pthread_create, pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
     void *with) {
  return is_refused() ? EAGAIN : __real_pthread_create(thread, attributes, run, with);
}
// NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses)
