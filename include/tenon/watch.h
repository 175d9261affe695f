// Noticing writes to host memory, such as another framework's weights, of which a pipeline has a copy.
#ifndef TENON_WATCH_H
#define TENON_WATCH_H

#include <tenon/device.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tn_watch_range {
  const void *data;
  size_t bytes;
  // A device may write it, which the system would not see. Pinning it later counts as a change, after which
  // it needs a new watch.
  bool is_pinned;
} tn_watch_range;

// Linux 6.7 and later tell which pages have been written, where the process may use userfaultfd. No signal is
// involved. Memory that is shared or pinned, and all of it on other systems, is hashed on the device's
// threads at each check. A file's private mapping gets pages of its own, as if it had been written.
typedef struct tn_watch tn_watch;

// Ranges may overlap, also those of other watches. Make your copy after this call.
TN_API tn_status tn_watch_create(tn_device *device, const tn_watch_range *ranges, size_t count,
                                 tn_watch **watch);
TN_API void tn_watch_retain(tn_watch *watch);
// The memory may have been freed already.
TN_API void tn_watch_release(tn_watch *watch);

// Sets the entry of `changed` for each range that has changed since the last check, and clears none. A write
// of the same bytes may count. One thread checks a watch at a time, and it may do so in a run's
// `while_waiting`.
TN_API tn_status tn_watch_check(tn_watch *watch, bool *changed);
// How much each check has to read.
TN_API uint64_t tn_watch_hashed_bytes(const tn_watch *watch);

#ifdef __cplusplus
}
#endif

#endif
