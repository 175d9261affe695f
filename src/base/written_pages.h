// Asks the system which pages have been written, by whatever thread or system call.
#pragma once

#include "base/status.h"

// Addresses, as [begin, end).
typedef struct extent {
  uintptr_t begin, end;
} extent;

typedef struct page_span {
  extent pages; // empty while it is not tracked
  bool is_written, maps_file;
  struct page_span *next, **link; // among all that the process tracks
} page_span;

// Each span comes zeroed but for `pages`, which is any memory. That shrinks to the whole pages within it, or
// to nothing if a write could escape the system. The spans stay in place until pages_untrack.
void pages_track(page_span *spans, size_t count);
void pages_untrack(page_span *spans, size_t count);

// True if it has been written since the last call. So it is when it can't be tracked any longer.
bool pages_take_written(page_span *span);
