#define _XOPEN_SOURCE 700
#include "base/common/paths.h"

#include <dirent.h>
#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#define SECOND_NS 1000000000

static path_facts facts_of(const struct stat *status) {
  mode_t mode = status->st_mode;
  path_kind kind = S_ISREG(mode)    ? PATH_FILE
                   : S_ISDIR(mode)  ? PATH_FOLDER
                   : S_ISFIFO(mode) ? PATH_PIPE
                   : S_ISCHR(mode)  ? PATH_CHARACTERS
                                    : PATH_OTHER;
  uint64_t written = (uint64_t)status->st_mtim.tv_sec * SECOND_NS + (uint64_t)status->st_mtim.tv_nsec;
  return (path_facts){kind, (uint64_t)status->st_size, status->st_dev, status->st_ino, (int64_t)written};
}

path_facts path_examine(const char *path) {
  struct stat status;
  return stat(path, &status) == 0 ? facts_of(&status) : (path_facts){PATH_MISSING};
}

path_facts stream_examine(FILE *stream) {
  struct stat status;
  return fstat(fileno(stream), &status) == 0 ? facts_of(&status) : (path_facts){PATH_MISSING};
}

bool path_is_link(const char *path) {
  struct stat status;
  return lstat(path, &status) == 0 && S_ISLNK(status.st_mode);
}

void stream_set_date(FILE *stream, int64_t written_ns) {
  futimens(fileno(stream),
           (struct timespec[]){{0, UTIME_OMIT}, {written_ns / SECOND_NS, written_ns % SECOND_NS}});
}

int path_remove(const char *path) { return unlink(path) == 0 ? 0 : errno; }

int folder_list(const char *path, void (*visit)(void *context, const char *name), void *context) {
  DIR *folder = opendir(path);
  if (!folder) return errno;
  for (const struct dirent *item; (item = readdir(folder));)
    if (strcmp(item->d_name, ".") != 0 && strcmp(item->d_name, "..") != 0) visit(context, item->d_name);
  closedir(folder);
  return 0;
}
