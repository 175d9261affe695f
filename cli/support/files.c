#include "support/files.h"
#include "base/common/whole_file.h"
#include "support/attempt.h"
#include "support/bounds.h"
#include "support/ports.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct draft {
  struct draft *next;
  const char *path;
  whole_file file;
} draft;

static draft *drafts;

// A path that can't be used is the caller's mistake; a full or failing disk is not.
static _Noreturn void cannot(const char *action, const char *path, int cause) {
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
  if (!stream || fstat(fileno(stream), &status) != 0) cannot("read it", path, errno);
  guard(close_stream, stream);
  if (!S_ISREG(status.st_mode) && !S_ISFIFO(status.st_mode))
    quit(EXIT_BAD_INPUT, "%s is a %s, not a file", path, S_ISDIR(status.st_mode) ? "folder" : "device");
  require_room((uint64_t)status.st_size, path);
  size_t capacity = (size_t)status.st_size + 4096;
  file_bytes file = {.path = path, .data = allocate(capacity, 1)};
  guard(free_content, &file);
  for (;;) {
    file.size += fread(file.data + file.size, 1, capacity - file.size, stream);
    if (ferror(stream)) cannot("read it", path, errno);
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

bool is_same_file(const char *a, const char *b) {
  struct stat first, second;
  return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
         first.st_ino == second.st_ino;
}

void make_folder(const char *path) {
  int error = make_folders(path);
  if (error && path_exists(path)) quit(EXIT_BAD_INPUT, "%s is not a folder", path);
  if (error) cannot("make this folder", path, error);
}

static void require_written(int error) {
  if (error) cannot("write it", drafts->path, error);
}

FILE *draft_open(const char *path) {
  struct stat status;
  if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
    quit(EXIT_BAD_INPUT, "%s: can't write it: something that is not a file has this name", path);
  draft *added = allocate(1, sizeof *added);
  added->next = drafts;
  drafts = added;
  require_written(whole_file_open(&added->file, added->path = path, WHOLE_FILE_LASTING));
  return added->file.stream;
}

void draft_close(void) { require_written(whole_file_close(&drafts->file)); }

void drafts_publish(void) {
  while (drafts) {
    draft *latest = drafts;
    require_written(whole_file_publish(&latest->file));
    drafts = latest->next;
    free(latest);
  }
}

void drafts_discard(void) {
  for (draft *each = drafts; each; each = each->next) whole_file_discard(&each->file);
}
