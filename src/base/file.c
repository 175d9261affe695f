#define _XOPEN_SOURCE 700
#include "base/file.h"

#include "base/limit.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

// glibc names it only with _GNU_SOURCE, which would change strerror_r.
#if !defined(O_TMPFILE) && defined(__O_TMPFILE)
#define O_TMPFILE __O_TMPFILE
#endif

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

// Returns 0 or the error's number.
static int write_all(int descriptor, const char *data, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    ssize_t written = write(descriptor, data + done, bytes - done);
    if (written < 0 && errno != EINTR) return errno;
    if (written > 0) done += (size_t)written;
  }
  return 0;
}

// Makes a name beside `path`: that of the file `nameless`, or if that is -1, of a new one. Returns the
// descriptor, or -1 with errno set.
static int name_draft(const char *path, int nameless, char draft[PATH_MAX]) {
  static atomic_uint drafts;
  char link[64];
  snprintf(link, sizeof link, "/proc/self/fd/%d", nameless);
  for (;;) {
    if (snprintf(draft, PATH_MAX, "%s.%ld-%u.part", path, (long)getpid(), drafts++) >= PATH_MAX) {
      errno = ENAMETOOLONG;
      return -1;
    }
    int descriptor = nameless;
    if (nameless < 0)
      descriptor = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    else if (linkat(AT_FDCWD, link, AT_FDCWD, draft, AT_SYMLINK_FOLLOW) != 0)
      descriptor = -1;
    if (descriptor >= 0 || errno != EEXIST) return descriptor;
  }
}

// A file without a name goes with the process, so a kill leaves no half of it. -1 where there are none such.
static int open_nameless(const char *path) {
#if defined(O_TMPFILE)
  char folder[PATH_MAX];
  const char *slash = strrchr(path, '/');
  if (snprintf(folder, sizeof folder, "%.*s.", slash ? (int)(slash + 1 - path) : 0, path) < PATH_MAX)
    return open(folder, O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
#endif
  (void)path;
  return -1;
}

// Closes the draft, and removes it unless it takes the path. `error` is that of writing it, or 0.
static tn_status publish(int descriptor, const char *draft, const char *path, int error) {
  if (close(descriptor) != 0 && !error) error = errno;
  if (!error && rename(draft, path) != 0) error = errno;
  if (!error) return TN_OK;
  unlink(draft);
  return fail_errno(error);
}

tn_status file_write(const char *path, const void *data, size_t bytes) {
  char draft[PATH_MAX];
  int descriptor = open_nameless(path);
  if (descriptor >= 0) {
    int error = write_all(descriptor, data, bytes);
    if (!error && name_draft(path, descriptor, draft) >= 0) return publish(descriptor, draft, path, 0);
    close(descriptor);
    if (error) return fail_errno(error);
  }
  descriptor = name_draft(path, -1, draft);
  if (descriptor < 0) return fail_errno(errno);
  return publish(descriptor, draft, path, write_all(descriptor, data, bytes));
}

static tn_status create_one_folder(const char *path) {
  if (mkdir(path, 0777) == 0) return TN_OK;
  int error = errno;
  struct stat facts;
  if (stat(path, &facts) != 0) return fail_errno(error);
  return S_ISDIR(facts.st_mode) ? TN_OK : fail_errno(ENOTDIR);
}

tn_status folder_create(const char *path) {
  char parent[PATH_MAX];
  size_t length = strlen(path);
  if (length >= sizeof parent) return fail_errno(ENAMETOOLONG);
  for (size_t i = 1; i < length; i++) {
    if (path[i] != '/') continue;
    memcpy(parent, path, i);
    parent[i] = '\0';
    TRY(create_one_folder(parent));
  }
  return create_one_folder(path);
}

void *library_open(const char *name) { return dlopen(name, RTLD_NOW | RTLD_LOCAL); }

void *library_symbol(void *library, const char *name) { return library ? dlsym(library, name) : NULL; }

const char *library_error(void) {
  const char *error = dlerror();
  return error ? error : "no reason is known";
}
