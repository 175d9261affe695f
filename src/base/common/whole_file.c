#define _GNU_SOURCE // for O_TMPFILE
#include "base/common/whole_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#if defined(__linux__)
#include <sys/xattr.h>
#endif

#define MOST_LINKS 40
// Of a name's 255 bytes, the rest are for a draft's ending.
#define DRAFT_STEM_BYTES 200

// With its closing slash.
static int folder_length(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? (int)(slash + 1 - path) : 0;
}

static int open_folder_of(const char *path, int flags, mode_t mode) {
  char folder[WHOLE_FILE_PATH_BYTES + 1];
  snprintf(folder, sizeof folder, "%.*s.", folder_length(path), path);
  return open(folder, flags | O_CLOEXEC, mode);
}

// A file without a name goes with the process, so a kill leaves no half of it. -1 where there are none such.
static int open_nameless(const char *path, mode_t mode) {
#if defined(O_TMPFILE)
  if (access("/proc/self/fd", F_OK) == 0) return open_folder_of(path, O_WRONLY | O_TMPFILE, mode);
#endif
  (void)path, (void)mode;
  return -1;
}

// Makes a name beside the target: that of the file `nameless`, or if that is -1, of a new one with `mode`.
// Returns the descriptor, or -1 with errno set.
static int name_draft(whole_file *file, int nameless, mode_t mode) {
  static atomic_uint drafts;
  char link[64];
  snprintf(link, sizeof link, "/proc/self/fd/%d", nameless);
  int descriptor = -1, stem = folder_length(file->target) + DRAFT_STEM_BYTES;
  do {
    if (snprintf(file->draft, sizeof file->draft, "%.*s.%ld-%u.part", stem, file->target, (long)getpid(),
                 drafts++) >= WHOLE_FILE_PATH_BYTES)
      errno = ENAMETOOLONG;
    else if (nameless < 0)
      descriptor = open(file->draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    else if (linkat(AT_FDCWD, link, AT_FDCWD, file->draft, AT_SYMLINK_FOLLOW) == 0)
      descriptor = nameless;
  } while (descriptor < 0 && errno == EEXIST);
  if (descriptor < 0) *file->draft = 0;
  return descriptor;
}

void whole_file_discard(whole_file *file) {
  if (file->stream) fclose(file->stream);
  if (*file->draft) unlink(file->draft);
  file->stream = NULL;
  *file->draft = 0;
}

static int give_up(whole_file *file, int error) {
  whole_file_discard(file);
  return error ? error : EIO;
}

// Unlike realpath, it takes a link to a file that is still to be made.
static int follow_links(char path[WHOLE_FILE_PATH_BYTES]) {
  char next[WHOLE_FILE_PATH_BYTES];
  for (int links = 0; links < MOST_LINKS; links++) {
    ssize_t length = readlink(path, next, sizeof next);
    if (length <= 0) return 0;
    int kept = next[0] == '/' ? 0 : folder_length(path);
    if (kept + length >= WHOLE_FILE_PATH_BYTES) return ENAMETOOLONG;
    memcpy(path + kept, next, (size_t)length);
    path[kept + length] = 0;
  }
  return ELOOP;
}

// `old` gets the mode 0 if there is no such file yet. The system follows the links first, since it may forbid
// those that another user has left in a shared folder.
static int find_target(whole_file *file, struct stat *old) {
  if (stat(file->target, old) != 0) {
    old->st_mode = 0;
    if (errno != ENOENT) return errno;
  } else if (!S_ISREG(old->st_mode)) {
    return WHOLE_FILE_NOT_REGULAR;
  } else if (faccessat(AT_FDCWD, file->target, W_OK, AT_EACCESS) != 0) {
    return errno;
  }
  return follow_links(file->target);
}

// Returns whether the new file now has the old one's list, or none if that had none.
static bool copy_access_list(const char *path, int descriptor) {
#if defined(__linux__)
  static const char name[] = "system.posix_acl_access";
  char list[4096];
  ssize_t bytes = getxattr(path, name, list, sizeof list);
  if (bytes >= 0) return fsetxattr(descriptor, name, list, (size_t)bytes, 0) == 0;
  if (errno != ENODATA) return errno == ENOTSUP;
  return fremovexattr(descriptor, name) == 0 || errno == ENODATA;
#else
  (void)path, (void)descriptor;
  return true;
#endif
}

// Only root can give a file away. The group's bits would let others in if the group or the access list
// differed, so they are then no more than everyone has. A file system without modes refuses the last call.
static void copy_permissions(const char *path, const struct stat *old, int descriptor) {
  bool has_group =
      fchown(descriptor, old->st_uid, old->st_gid) == 0 || fchown(descriptor, (uid_t)-1, old->st_gid) == 0;
  mode_t mode = old->st_mode & (S_IRWXU | S_IRWXG | S_IRWXO);
  if (!has_group || !copy_access_list(path, descriptor)) mode &= ~(mode_t)S_IRWXG | (mode & S_IRWXO) << 3;
  fchmod(descriptor, mode);
}

int whole_file_open(whole_file *file, const char *path, whole_file_kind kind) {
  *file = (whole_file){kind};
  if (snprintf(file->target, sizeof file->target, "%s", path) >= WHOLE_FILE_PATH_BYTES) return ENAMETOOLONG;
  struct stat old = {0};
  int error = kind == WHOLE_FILE_LASTING ? find_target(file, &old) : 0;
  if (error) return error;
  mode_t mode = old.st_mode ? 0600 : 0666;
  int descriptor = open_nameless(file->target, mode);
  if (descriptor < 0) descriptor = name_draft(file, -1, mode);
  if (descriptor < 0) return errno;
  if (old.st_mode) copy_permissions(file->target, &old, descriptor);
  file->stream = fdopen(descriptor, "wb");
  if (file->stream) return 0;
  error = errno;
  close(descriptor);
  return give_up(file, error);
}

int whole_file_close(whole_file *file) {
  FILE *stream = file->stream;
  bool is_written = !ferror(stream) && fflush(stream) == 0 &&
                    (file->kind == WHOLE_FILE_DISPOSABLE || fsync(fileno(stream)) == 0);
  if (!is_written || (!*file->draft && name_draft(file, fileno(stream), 0) < 0)) return give_up(file, errno);
  file->stream = NULL;
  return fclose(stream) == 0 ? 0 : give_up(file, errno);
}

// A folder that can't be read can't be flushed, nor can any on some file systems.
int whole_file_flush_name(const char *path) {
  int folder = open_folder_of(path, O_RDONLY | O_DIRECTORY, 0);
  if (folder < 0) return 0;
  int error = fsync(folder) == 0 || errno == EINVAL || errno == ENOTSUP ? 0 : errno;
  close(folder);
  return error;
}

int whole_file_publish(whole_file *file) {
  return rename(file->draft, file->target) == 0 ? 0 : give_up(file, errno);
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
