#define _GNU_SOURCE // for O_TMPFILE
#include "support/files.h"
#include "support/attempt.h"
#include "support/bounds.h"
#include "support/ports.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct draft {
  struct draft *next;
  const char *path, *temporary;
  FILE *stream;
  bool is_nameless;
} draft;

static draft *drafts;

// A path that can't be used is the caller's mistake; a full or failing disk is not.
static _Noreturn void quit_with_errno(const char *path, const char *action) {
  int cause = errno;
  bool system = cause == ENOSPC || cause == EDQUOT || cause == EFBIG || cause == EIO || cause == ENOMEM;
  quit(system ? EXIT_SYSTEM : EXIT_BAD_INPUT, "%s: can't %s: %s", path, action, strerror(cause));
}

static void close_stream(void *stream) { fclose(stream); }
static void free_content(void *file) { free(((file_bytes *)file)->data); }

static void require_room(uint64_t bytes, const char *path) {
  require_within("file_bytes", bytes, path);
  require_within("host_bytes", bytes, path);
}

file_bytes read_file(const char *path) {
  file_bytes part;
  if (read_file_part(path, &part)) return part;
  FILE *stream = fopen(path, "rb");
  struct stat status;
  if (!stream || fstat(fileno(stream), &status) != 0) quit_with_errno(path, "read it");
  guard(close_stream, stream);
  if (!S_ISREG(status.st_mode) && !S_ISFIFO(status.st_mode))
    quit(EXIT_BAD_INPUT, "%s is a %s, not a file", path, S_ISDIR(status.st_mode) ? "folder" : "device");
  require_room((uint64_t)status.st_size, path);
  size_t capacity = (size_t)status.st_size + 4096;
  file_bytes file = {.path = path, .data = allocate(capacity, 1)};
  guard(free_content, &file);
  for (;;) {
    file.size += fread(file.data + file.size, 1, capacity - file.size, stream);
    if (ferror(stream)) quit_with_errno(path, "read it");
    require_room(file.size, path);
    if (feof(stream)) break;
    capacity *= 2;
    uint8_t *larger = allocate(capacity, 1);
    memcpy(larger, file.data, file.size);
    free(file.data);
    file.data = larger;
  }
  unguard();
  unguard();
  fclose(stream);
  return file;
}

bool starts_with(const file_bytes *file, const char *magic) {
  return file->size >= strlen(magic) && memcmp(file->data, magic, strlen(magic)) == 0;
}

bool file_starts_with(const char *path, const char *magic) {
  struct stat status;
  uint8_t head[16];
  FILE *stream = stat(path, &status) == 0 && S_ISREG(status.st_mode) ? fopen(path, "rb") : NULL;
  if (!stream) return false;
  file_bytes start = {path, head, fread(head, 1, sizeof head, stream)};
  fclose(stream);
  return starts_with(&start, magic);
}

bool path_exists(const char *path) { return access(path, F_OK) == 0; }

bool is_folder(const char *path) {
  struct stat status;
  return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

void make_folder(const char *path) {
  char *parent = text_of("%s/", path);
  for (char *slash = strchr(parent + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
    *slash = 0;
    if (mkdir(parent, 0777) != 0 && errno != EEXIST) quit_with_errno(path, "make this folder");
    *slash = '/';
  }
  if (!is_folder(path)) quit(EXIT_BAD_INPUT, "%s is not a folder", path);
}

// A file without a name goes with the process, so a kill leaves no half of it. NULL where there are none
// such.
static FILE *open_nameless(const char *path) {
#if defined(O_TMPFILE)
  const char *slash = strrchr(path, '/');
  const char *folder = text_of("%.*s.", slash ? (int)(slash + 1 - path) : 0, path);
  int descriptor = path_exists("/proc/self/fd") ? open(folder, O_WRONLY | O_TMPFILE, 0666) : -1;
  if (descriptor >= 0) return fdopen(descriptor, "wb");
#endif
  (void)path;
  return NULL;
}

static bool give_name(const draft *whole) {
#if defined(O_TMPFILE)
  if (!whole->is_nameless) return true;
  unlink(whole->temporary);
  const char *link = text_of("/proc/self/fd/%d", fileno(whole->stream));
  return linkat(AT_FDCWD, link, AT_FDCWD, whole->temporary, AT_SYMLINK_FOLLOW) == 0;
#else
  return !whole->is_nameless;
#endif
}

FILE *draft_open(const char *path) {
  struct stat status;
  if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
    quit(EXIT_BAD_INPUT, "%s: can't write it: something that is not a file has this name", path);
  draft *added = keep(1, sizeof *added);
  *added =
      (draft){.next = drafts, .path = path, .temporary = text_of("%s.%ld.partial", path, (long)getpid())};
  added->stream = open_nameless(path);
  added->is_nameless = added->stream != NULL;
  if (!added->stream) added->stream = fopen(added->temporary, "wb");
  if (!added->stream) quit_with_errno(path, "write it");
  drafts = added;
  return added->stream;
}

void draft_close(void) {
  FILE *stream = drafts->stream;
  bool written = !ferror(stream) && fflush(stream) == 0 && fsync(fileno(stream)) == 0;
  if (!written || !give_name(drafts) || fclose(stream) != 0) quit_with_errno(drafts->path, "write it");
}

void drafts_publish(void) {
  for (; drafts; drafts = drafts->next)
    if (rename(drafts->temporary, drafts->path) != 0) quit_with_errno(drafts->path, "write it");
}

void drafts_discard(void) {
  for (; drafts; drafts = drafts->next) unlink(drafts->temporary);
}
