#define _POSIX_C_SOURCE 200809L
#include "base/system.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

void sleep_seconds(double seconds) {
  time_t whole = (time_t)seconds;
  nanosleep(&(struct timespec){whole, (long)((seconds - (double)whole) * 1e9)}, NULL);
}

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

void file_remove(const char *path) { unlink(path); }
