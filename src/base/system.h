// Sleeping, the system's memory, and the upkeep of a folder of cached files.
#pragma once

#include "base/status.h"

void sleep_seconds(double seconds);
// The machine's memory, or what the process or its container may use if that is less. UINT64_MAX if neither
// is known.
uint64_t system_memory_bytes(void);
// Two hints about a part of an allocation. All of it is about to be written, which large pages make faster:
void memory_expect_filling(void *start, size_t bytes);
// It will not be used again, so the system may have its pages:
void memory_give_back(void *start, size_t bytes);

typedef struct folder_entry {
  const char *name; // lives only during the visit
  uint64_t bytes;
  double changed; // seconds since the epoch
} folder_entry;

// Visits the regular files, in no order. A folder that can't be read has none. `visit` must return.
void folder_visit(const char *path, void (*visit)(void *context, const folder_entry *entry), void *context);
// Does nothing where it can't.
void file_touch(const char *path);
