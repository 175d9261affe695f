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
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static tn_status fail_errno(int error) {
  char cause[256];
  if (strerror_r(error, cause, sizeof cause) != 0) return fail(TN_ERROR_FILE, "system error %d", error);
  return fail(error == ENOMEM ? TN_ERROR_MEMORY : TN_ERROR_FILE, "%s", cause);
}

static tn_status map_descriptor(int descriptor, mapped_file *file) {
  struct stat facts;
  if (fstat(descriptor, &facts) != 0) return fail_errno(errno);
  if (S_ISDIR(facts.st_mode)) return fail(TN_ERROR_FILE, "it is a folder, not a file");
  if (!S_ISREG(facts.st_mode)) return fail(TN_ERROR_FILE, "it is not a regular file");
  if (facts.st_size == 0) return TN_OK;
  TRY(limit_check(LIMIT_FILE_BYTES, (uint64_t)facts.st_size, "the file has"));
  void *data = mmap(NULL, (size_t)facts.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (data == MAP_FAILED) return fail_errno(errno);
  *file = (mapped_file){data, (size_t)facts.st_size};
  return TN_OK;
}

tn_status file_map(const char *path, mapped_file *file) {
  *file = (mapped_file){0};
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return fail_errno(errno);
  tn_status status = map_descriptor(descriptor, file);
  close(descriptor);
  return status;
}

void file_unmap(mapped_file *file) {
  if (file->bytes) munmap((void *)file->data, file->bytes);
  *file = (mapped_file){0};
}

tn_status file_resolve(const char *path, arena *memory, const char **resolved) {
  char real[PATH_MAX];
  if (!realpath(path, real)) return fail_errno(errno);
  *resolved = arena_string(memory, real);
  return TN_OK;
}

tn_status file_write(const char *path, const void *data, size_t bytes) {
  whole_file file;
  int error = whole_file_open(&file, path);
  if (!error && bytes) fwrite(data, 1, bytes, file.stream);
  if (!error) error = whole_file_close(&file, false);
  if (!error) error = whole_file_publish(&file);
  return error ? fail_errno(error) : TN_OK;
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
