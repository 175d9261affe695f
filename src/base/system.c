#define _DEFAULT_SOURCE // for madvise
#include "base/system.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

void sleep_seconds(double seconds) {
  time_t whole = (time_t)seconds;
  nanosleep(&(struct timespec){whole, (long)((seconds - (double)whole) * 1e9)}, NULL);
}

// A container sees all of the machine's memory, and is killed for using more than its share.
static uint64_t container_bytes(void) {
  static _Atomic(uint64_t) known;
  if (known) return known;
  char line[32] = "";
  int file = open("/sys/fs/cgroup/memory.max", O_RDONLY | O_CLOEXEC);
  uint64_t bytes = file >= 0 && read(file, line, sizeof line - 1) > 0 ? strtoull(line, NULL, 10) : 0;
  if (file >= 0) close(file);
  known = bytes ? bytes : UINT64_MAX;
  return known;
}

uint64_t system_memory_bytes(void) {
  long pages = sysconf(_SC_PHYS_PAGES), page_bytes = sysconf(_SC_PAGESIZE);
  uint64_t bytes = pages > 0 && page_bytes > 0 ? (uint64_t)pages * (uint64_t)page_bytes : UINT64_MAX;
  static const int caps[] = {RLIMIT_AS, RLIMIT_DATA};
  for (size_t i = 0; i < COUNT_OF(caps); i++) {
    struct rlimit cap;
    if (getrlimit(caps[i], &cap) == 0 && cap.rlim_cur < bytes) bytes = cap.rlim_cur;
  }
  return bytes < container_bytes() ? bytes : container_bytes();
}

static void advise_whole_pages(char *start, size_t bytes, int advice) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE), before = -(uintptr_t)start % page;
  if (bytes >= before + page) madvise(start + before, (bytes - before) / page * page, advice);
}

void memory_expect_filling(void *start, size_t bytes) {
#if defined(MADV_HUGEPAGE)
  advise_whole_pages(start, bytes, MADV_HUGEPAGE);
#else
  (void)start, (void)bytes;
#endif
}

void memory_give_back(void *start, size_t bytes) { advise_whole_pages(start, bytes, MADV_DONTNEED); }

void folder_visit(const char *path, void (*visit)(void *context, const folder_entry *entry), void *context) {
  DIR *folder = opendir(path);
  if (!folder) return;
  int descriptor = dirfd(folder);
  for (const struct dirent *item = readdir(folder); item && descriptor >= 0; item = readdir(folder)) {
    struct stat facts;
    if (fstatat(descriptor, item->d_name, &facts, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISREG(facts.st_mode))
      continue;
    double changed = (double)facts.st_mtim.tv_sec + (double)facts.st_mtim.tv_nsec * 1e-9;
    visit(context, &(folder_entry){item->d_name, (uint64_t)facts.st_size, changed});
  }
  closedir(folder);
}

void file_touch(const char *path) { utimensat(AT_FDCWD, path, NULL, 0); }
