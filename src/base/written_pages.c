// Linux write-protects pages that are registered with a userfaultfd. In its asynchronous mode a write only
// lifts that protection, which PAGEMAP_SCAN reports and restores in one step.
#define _GNU_SOURCE // for syscall and madvise
#include "base/written_pages.h"

#if defined(__linux__) && __has_include(<linux/userfaultfd.h>)
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

// Less is hashed sooner than the system is asked.
#define LEAST_BYTES 32768

// Linux 6.7's interface, which the build's headers may lack.
typedef struct scan_request {
  uint64_t size, flags, start, end, walk_end, regions, region_room, most_pages;
  uint64_t inverted, required, any_of, reported;
} scan_request;

typedef struct scan_region {
  uint64_t start, end, categories;
} scan_region;

#define SCAN_PAGES _IOWR('f', 16, scan_request)
enum { SCAN_PROTECTS = 1, SCAN_NEEDS_REGISTERED = 2 };
enum { CATEGORY_WRITTEN = 2, CATEGORY_FILE = 4, CATEGORY_PRESENT = 8 };
enum { FAULTS_OF_USER_MODE = 1, FEATURE_UNPOPULATED = 1 << 13, FEATURE_ASYNCHRONOUS = 1 << 15 };
enum { ADVICE_POPULATE_READ = 22, ADVICE_POPULATE_WRITE = 23 };

// A page has one state of protection, so all spans share a tracker, and tell each other what they find.
static struct {
  pthread_mutex_t lock;
  int faults, page_map;
  page_span *first;
} tracker = {PTHREAD_MUTEX_INITIALIZER, -1, -1};

static void close_tracker(void) {
  if (tracker.faults >= 0) close(tracker.faults);
  if (tracker.page_map >= 0) close(tracker.page_map);
  tracker.faults = tracker.page_map = -1;
}

// The descriptors and the spans are the parent's.
static void reset_in_child(void) {
  close_tracker();
  tracker.first = NULL;
  pthread_mutex_init(&tracker.lock, NULL);
}

static void follow_forks(void) { pthread_atfork(NULL, NULL, reset_in_child); }

static bool open_tracker(void) {
  if (tracker.faults >= 0) return true;
  struct uffdio_api wanted = {UFFD_API, FEATURE_UNPOPULATED | FEATURE_ASYNCHRONOUS};
  tracker.faults = (int)syscall(SYS_userfaultfd, O_CLOEXEC | FAULTS_OF_USER_MODE);
  if (tracker.faults >= 0 && ioctl(tracker.faults, UFFDIO_API, &wanted) == 0)
    tracker.page_map = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
  if (tracker.page_map < 0) close_tracker();
  return tracker.faults >= 0;
}

// RDMA and io_uring write the pages that they have pinned without a fault. The system tells only how many.
static bool may_have_pinned_pages(void) {
  FILE *status = fopen("/proc/self/status", "re");
  if (!status) return true;
  char line[256];
  bool has_none = false;
  while (fgets(line, sizeof line, status))
    if (strncmp(line, "VmPin:", 6) == 0) has_none = strtoull(line + 6, NULL, 10) == 0;
  (void)fclose(status);
  return !has_none;
}

static uintptr_t page_bytes(void) { return (uintptr_t)sysconf(_SC_PAGESIZE); }

static bool overlap(extent a, extent b) { return a.begin < b.end && b.begin < a.end; }

// Another mapping, or another process, may write shared pages. False if the mappings can't be read.
static bool drop_shared(page_span *spans, size_t count) {
  FILE *maps = fopen("/proc/self/maps", "re");
  if (!maps) return false;
  char *line = NULL;
  for (size_t room = 0; getline(&line, &room, maps) > 0;) {
    char *rest; // "begin-end rw-p offset 00:00 0" is memory of no file
    extent mapped = {.begin = strtoull(line, &rest, 16)};
    mapped.end = strtoull(rest + 1, &rest, 16);
    for (page_span *span = spans; span < spans + count; span++) {
      if (!overlap(span->pages, mapped)) continue;
      span->maps_file |= !strstr(rest, " 00:00 0 ");
      if (strncmp(rest, " rw-p", 5) != 0) span->pages = (extent){0};
    }
  }
  free(line);
  bool is_whole = feof(maps);
  (void)fclose(maps);
  return is_whole;
}

static void mark_written(extent written) {
  for (page_span *span = tracker.first; span; span = span->next)
    span->is_written |= overlap(span->pages, written);
}

// Marks the spans from the first written page to the last, and protects those pages again.
static bool scan(extent pages) {
  for (uintptr_t at = pages.begin; at < pages.end;) {
    scan_region regions[64] = {0};
    scan_request request = {sizeof request,
                            SCAN_PROTECTS | SCAN_NEEDS_REGISTERED,
                            at,
                            pages.end,
                            .regions = (uintptr_t)regions,
                            .region_room = COUNT_OF(regions),
                            .required = CATEGORY_WRITTEN,
                            .reported = CATEGORY_WRITTEN};
    int found = ioctl(tracker.page_map, SCAN_PAGES, &request);
    if (found < 0 || request.walk_end <= at) {
      mark_written(pages); // it may have protected some
      return false;
    }
    if (found) mark_written((extent){regions[0].start, regions[found - 1].end});
    at = request.walk_end;
  }
  return true;
}

static bool may_show_file(extent pages) {
  scan_region first = {0};
  scan_request request = {sizeof request,
                          .start = pages.begin,
                          .end = pages.end,
                          .regions = (uintptr_t)&first,
                          .region_room = 1,
                          .most_pages = 1,
                          .inverted = CATEGORY_PRESENT,
                          .any_of = CATEGORY_FILE | CATEGORY_PRESENT,
                          .reported = CATEGORY_FILE};
  return ioctl(tracker.page_map, SCAN_PAGES, &request) != 0;
}

static bool populate(extent pages, int advice) {
  return madvise((void *)pages.begin, pages.end - pages.begin, advice) == 0;
}

// A private mapping shows the writes to its file, in each page until that has been copied. Cutting the file
// short drops the copies from there on, and does not count as a write.
static bool protect(const page_span *span) {
  extent pages = span->pages;
  if (!scan(pages)) return false;
  if (!span->maps_file) return true;
  if (!may_show_file(span->is_written ? pages : (extent){pages.end - page_bytes(), pages.end})) return true;
  mark_written(pages);
  return populate(pages, ADVICE_POPULATE_WRITE) && scan(pages);
}

static void stop_tracking(page_span *span) {
  if (!span->link) return;
  *span->link = span->next;
  if (span->next) span->next->link = span->link;
  const page_span *sharer = tracker.first;
  while (sharer && !overlap(sharer->pages, span->pages)) sharer = sharer->next;
  struct uffdio_range range = {span->pages.begin, span->pages.end - span->pages.begin};
  if (!sharer) ioctl(tracker.faults, UFFDIO_UNREGISTER, &range);
  *span = (page_span){0};
}

static void start_tracking(page_span *span) {
  extent pages = span->pages;
  struct uffdio_register request = {{pages.begin, pages.end - pages.begin}, UFFDIO_REGISTER_MODE_WP};
  // A page that is not there yet would count as written once it has been read.
  if (!pages.end || !populate(pages, ADVICE_POPULATE_READ) ||
      ioctl(tracker.faults, UFFDIO_REGISTER, &request) != 0)
    return;
  span->link = &tracker.first;
  span->next = tracker.first;
  if (span->next) span->next->link = &span->next;
  tracker.first = span;
  if (!protect(span)) stop_tracking(span);
}

void pages_track(page_span *spans, size_t count) {
  uintptr_t page = page_bytes();
  bool has_any = false;
  for (page_span *span = spans; span < spans + count; span++) {
    extent whole = {(span->pages.begin + page - 1) / page * page, span->pages.end / page * page};
    span->pages = whole.end >= whole.begin + LEAST_BYTES ? whole : (extent){0};
    has_any |= span->pages.end != 0;
  }
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, follow_forks);
  has_any = has_any && drop_shared(spans, count);
  pthread_mutex_lock(&tracker.lock);
  if (has_any && open_tracker())
    for (size_t i = 0; i < count; i++) start_tracking(&spans[i]);
  for (page_span *span = spans; span < spans + count; span++) {
    span->is_written = false;
    if (!span->link) span->pages = (extent){0};
  }
  pthread_mutex_unlock(&tracker.lock);
  if (has_any && may_have_pinned_pages()) pages_untrack(spans, count);
}

void pages_untrack(page_span *spans, size_t count) {
  pthread_mutex_lock(&tracker.lock);
  for (size_t i = 0; i < count; i++) stop_tracking(&spans[i]);
  pthread_mutex_unlock(&tracker.lock);
}

bool pages_take_written(page_span *span) {
  if (!span->pages.end) return false;
  pthread_mutex_lock(&tracker.lock);
  bool is_lost = !protect(span), is_written = is_lost || span->is_written;
  span->is_written = false;
  pthread_mutex_unlock(&tracker.lock);
  // Pinning a page for a device counts as a write to it.
  if (is_lost || (is_written && may_have_pinned_pages())) pages_untrack(span, 1);
  return is_written;
}
#else
void pages_track(page_span *spans, size_t count) {
  for (size_t i = 0; i < count; i++) spans[i].pages = (extent){0};
}

void pages_untrack(page_span *spans, size_t count) { (void)spans, (void)count; }

bool pages_take_written(page_span *span) {
  (void)span;
  return false;
}
#endif
