#include "support/files.h"
#include "base/common/whole_file.h"
#include "support/attempt.h"
#include "support/bounds.h"
#include "support/ports.h"

#include <errno.h>
#include <jansson.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef struct draft {
  struct draft *next;
  const char *path;
  whole_file file;
} draft;

static draft *drafts;
static json_t *protected_files; // by identity: the path by which each was first given
static json_t *draft_targets;   // by their folder's identity and their name: each draft's path

// A path that can't be used is the caller's mistake; a full or failing disk is not.
static _Noreturn void cannot(const char *action, const char *path, int cause) {
  quit(error_is_of_system(cause) ? EXIT_SYSTEM : EXIT_BAD_INPUT, "%s: can't %s: %s", path, action,
       strerror(cause));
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
  protect_file(path);
  // Not every system opens a folder.
  if (is_folder(path)) quit(EXIT_BAD_INPUT, "%s is a folder, not a file", path);
  FILE *stream = fopen(path, "rb");
  if (!stream) cannot("read it", path, errno);
  guard(close_stream, stream);
  path_facts facts = stream_examine(stream);
  if (facts.kind != PATH_FILE && facts.kind != PATH_PIPE)
    quit(EXIT_BAD_INPUT, "%s is a device, not a file", path);
  require_room(facts.bytes, path);
  size_t capacity = (size_t)facts.bytes + 4096;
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
  uint8_t head[16];
  FILE *stream = path_examine(path).kind == PATH_FILE ? fopen(path, "rb") : NULL;
  if (!stream) return false;
  file_bytes start = {path, head, fread(head, 1, sizeof head, stream)};
  fclose(stream);
  return starts_with(&start, magic);
}

bool path_exists(const char *path) { return path_examine(path).kind != PATH_MISSING; }
bool is_folder(const char *path) { return path_examine(path).kind == PATH_FOLDER; }

// The same by whichever link a file is reached. NULL if there is no such file.
static const char *identity_of(const char *path) {
  static char identity[48];
  path_facts facts = path_examine(path);
  if (!facts.volume && !facts.number) return NULL;
  snprintf(identity, sizeof identity, "%jx:%jx", (uintmax_t)facts.volume, (uintmax_t)facts.number);
  return identity;
}

// Keeps the first path that is given for a key, and returns it to those that follow.
static const char *remember(json_t **paths, const char *key, const char *path) {
  if (!*paths) *paths = json_object();
  const char *earlier = json_string_value(json_object_get(*paths, key));
  if (!earlier && json_object_set_new_nocheck(*paths, key, json_string_nocheck(path)) != 0) out_of_memory();
  return earlier;
}

void protect_file(const char *path) {
  const char *identity = path ? identity_of(path) : NULL;
  if (identity) remember(&protected_files, identity, path);
}

const char *protected_as(const char *path) {
  const char *identity = path ? identity_of(path) : NULL;
  return identity ? json_string_value(json_object_get(protected_files, identity)) : NULL;
}

void refuse_if_protected(const char *path) {
  const char *read = protected_as(path);
  if (read)
    quit(EXIT_BAD_INPUT,
         "writing %s would replace %s, which this command reads. Give the output another name.", path, read);
}

void make_folder(const char *path) {
  int error = make_folders(path);
  if (error && path_exists(path)) quit(EXIT_BAD_INPUT, "%s is not a folder", path);
  if (error) cannot("make this folder", path, error);
}

void make_folder_of(const char *path) {
  int length = (int)(path_name(path) - path) - 1;
  if (length > 0 && !is_folder(text_of("%.*s.", length + 1, path)))
    make_folder(text_of("%.*s", length, path));
}

void remove_file(const char *path) {
  int error = path_remove(path);
  if (error && error != ENOENT) cannot("remove it", path, error);
}

static void require_written(int error) {
  if (error == WHOLE_FILE_NOT_REGULAR)
    quit(EXIT_BAD_INPUT, "%s: can't write it: something that is not a file has this name", drafts->path);
  if (error) cannot("write it", drafts->path, error);
}

// Through a link, one output could replace another.
static void claim_target(const draft *added) {
  const char *target = added->file.target, *name = path_name(target);
  const char *folder = identity_of(text_of("%.*s.", (int)(name - target), target));
  const char *other = folder ? remember(&draft_targets, text_of("%s/%s", folder, name), added->path) : NULL;
  if (other)
    quit(EXIT_BAD_INPUT, "%s and %s are one file. Remove the link between them.", other, added->path);
}

FILE *draft_open(const char *path) {
  refuse_if_protected(path);
  draft *added = allocate(1, sizeof *added);
  added->next = drafts;
  added->path = path;
  drafts = added;
  require_written(whole_file_open(&added->file, path, WHOLE_FILE_LASTING));
  claim_target(added);
  return added->file.stream;
}

void draft_close(void) { require_written(whole_file_close(&drafts->file)); }

static void publish_all(bool flushes_names) {
  // More may have been read since they were opened.
  for (const draft *each = drafts; each; each = each->next) refuse_if_protected(each->path);
  while (drafts) {
    draft *latest = drafts;
    require_written(whole_file_publish(&latest->file));
    if (flushes_names) require_written(whole_file_flush_name(latest->file.target));
    drafts = latest->next;
    free(latest);
  }
  json_object_clear(draft_targets);
}

void drafts_publish(void) { publish_all(true); }
void drafts_publish_quickly(void) { publish_all(false); }

void drafts_discard(void) {
  for (draft *each = drafts; each; each = each->next) whole_file_discard(&each->file);
}

void drafts_unlink(void) {
  for (const draft *each = drafts; each; each = each->next)
    if (*each->file.draft) path_remove(each->file.draft);
}
