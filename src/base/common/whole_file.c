#define _GNU_SOURCE // for O_TMPFILE
#include "base/common/whole_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

// A file without a name goes with the process, so a kill leaves no half of it. -1 where there are none such.
static int open_nameless(const char *path) {
#if defined(O_TMPFILE)
  char folder[WHOLE_FILE_PATH_BYTES];
  const char *slash = strrchr(path, '/');
  int length = snprintf(folder, sizeof folder, "%.*s.", slash ? (int)(slash + 1 - path) : 0, path);
  if (length < WHOLE_FILE_PATH_BYTES && access("/proc/self/fd", F_OK) == 0)
    return open(folder, O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
#endif
  (void)path;
  return -1;
}

// Makes a name beside the path: that of the file `nameless`, or if that is -1, of a new one. Returns the
// descriptor, or -1 with errno set.
static int name_draft(whole_file *file, int nameless) {
  static atomic_uint drafts;
  char link[64];
  snprintf(link, sizeof link, "/proc/self/fd/%d", nameless);
  int descriptor = -1;
  do {
    if (snprintf(file->draft, sizeof file->draft, "%s.%ld-%u.part", file->path, (long)getpid(), drafts++) >=
        WHOLE_FILE_PATH_BYTES)
      errno = ENAMETOOLONG;
    else if (nameless < 0)
      descriptor = open(file->draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    else if (linkat(AT_FDCWD, link, AT_FDCWD, file->draft, AT_SYMLINK_FOLLOW) == 0)
      descriptor = nameless;
  } while (descriptor < 0 && errno == EEXIST);
  if (descriptor < 0) *file->draft = 0;
  return descriptor;
}

void whole_file_discard(whole_file *file) {
  if (file->stream) fclose(file->stream);
  if (*file->draft) unlink(file->draft);
  *file = (whole_file){file->path};
}

static int give_up(whole_file *file, int error) {
  whole_file_discard(file);
  return error ? error : EIO;
}

int whole_file_open(whole_file *file, const char *path) {
  *file = (whole_file){path};
  int descriptor = open_nameless(path);
  if (descriptor < 0) descriptor = name_draft(file, -1);
  if (descriptor < 0) return errno;
  file->stream = fdopen(descriptor, "wb");
  if (file->stream) return 0;
  int error = errno;
  close(descriptor);
  return give_up(file, error);
}

int whole_file_close(whole_file *file, bool must_last) {
  FILE *stream = file->stream;
  bool is_written = !ferror(stream) && fflush(stream) == 0 && (!must_last || fsync(fileno(stream)) == 0);
  if (!is_written || (!*file->draft && name_draft(file, fileno(stream)) < 0)) return give_up(file, errno);
  file->stream = NULL;
  return fclose(stream) == 0 ? 0 : give_up(file, errno);
}

int whole_file_publish(whole_file *file) {
  return rename(file->draft, file->path) == 0 ? 0 : give_up(file, errno);
}

static int make_one_folder(const char *path) {
  if (mkdir(path, 0777) == 0) return 0;
  int error = errno;
  struct stat facts;
  if (stat(path, &facts) != 0) return error;
  return S_ISDIR(facts.st_mode) ? 0 : ENOTDIR;
}

int make_folders(const char *path) {
  char parent[WHOLE_FILE_PATH_BYTES];
  size_t length = strlen(path);
  int error = length < sizeof parent ? 0 : ENAMETOOLONG;
  for (size_t i = 1; i < length && !error; i++) {
    if (path[i] != '/') continue;
    memcpy(parent, path, i);
    parent[i] = '\0';
    error = make_one_folder(parent);
  }
  return error ? error : make_one_folder(path);
}
