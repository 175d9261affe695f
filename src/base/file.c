#define _XOPEN_SOURCE 700
#include "base/file.h"

#include "base/limit.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

tn_status fail_errno(int error) {
  char cause[256];
  if (strerror_r(error, cause, sizeof cause) != 0) return fail(TN_ERROR_FILE, "system error %d", error);
  return fail(error == ENOMEM ? TN_ERROR_MEMORY : TN_ERROR_FILE, "%s", cause);
}

// The time of the last change of any kind would also count a new link, or another file taking its name.
tn_status file_get_version(const readable_file *file, file_version *version) {
  struct stat facts;
  if (fstat((int)file->handle, &facts) != 0) return fail_errno(errno);
  if (S_ISDIR(facts.st_mode)) return fail(TN_ERROR_FILE, "it is a folder, not a file");
  if (!S_ISREG(facts.st_mode)) return fail(TN_ERROR_FILE, "it is not a regular file");
  uint64_t written = (uint64_t)facts.st_mtim.tv_sec * 1000000000 + (uint64_t)facts.st_mtim.tv_nsec;
  *version = (file_version){(uint64_t)facts.st_size, written, facts.st_dev, facts.st_ino};
  return TN_OK;
}

tn_status file_open(const char *path, readable_file *file) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  *file = (readable_file){descriptor >= 0, descriptor};
  if (!file->is_open) return fail_errno(errno);
  tn_status status = file_get_version(file, &file->version);
  if (status == TN_OK) status = limit_check(LIMIT_FILE_BYTES, file->version.bytes, "the file has");
  if (status != TN_OK) file_close(file);
  return status;
}

void file_close(readable_file *file) {
  if (file->is_open) close((int)file->handle);
  file->is_open = false;
}

tn_status file_read_some(const readable_file *file, uint64_t offset, size_t bytes, void *into, size_t *done) {
  ssize_t count;
  do count = pread((int)file->handle, into, bytes, (off_t)offset);
  while (count < 0 && errno == EINTR);
  *done = count < 0 ? 0 : (size_t)count;
  return count < 0 ? fail_errno(errno) : TN_OK;
}

tn_status file_resolve(const char *path, arena *memory, const char **resolved) {
  char real[PATH_MAX];
  if (!realpath(path, real)) return fail_errno(errno);
  *resolved = arena_string(memory, real);
  return TN_OK;
}
