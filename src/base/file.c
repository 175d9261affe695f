#define _XOPEN_SOURCE 700
#include "base/file.h"

#include "base/common/whole_file.h"
#include "base/limit.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static tn_status fail_errno(int error) {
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

static tn_status write_whole(const char *path, whole_file_kind kind, const void *data, size_t bytes) {
  whole_file file;
  int error = whole_file_open(&file, path, kind);
  if (!error && bytes) fwrite(data, 1, bytes, file.stream);
  if (!error) error = whole_file_close(&file);
  if (!error) error = whole_file_publish(&file);
  if (!error && kind == WHOLE_FILE_LASTING) error = whole_file_flush_name(file.target);
  if (error == WHOLE_FILE_NOT_REGULAR)
    return fail(TN_ERROR_FILE, "something that is not a file has this name");
  return error ? fail_errno(error) : TN_OK;
}

tn_status file_write(const char *path, const void *data, size_t bytes) {
  return write_whole(path, WHOLE_FILE_LASTING, data, bytes);
}

tn_status file_write_disposable(const char *path, const void *data, size_t bytes) {
  return write_whole(path, WHOLE_FILE_DISPOSABLE, data, bytes);
}

tn_status folder_create(const char *path) {
  int error = make_folders(path);
  return error ? fail_errno(error) : TN_OK;
}

void *library_open(const char *name) { return dlopen(name, RTLD_NOW | RTLD_LOCAL); }

void *library_symbol(void *library, const char *name) { return library ? dlsym(library, name) : NULL; }

const char *library_error(void) {
  const char *error = dlerror();
  return error ? error : "no reason is known";
}
