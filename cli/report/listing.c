#include "report/listing.h"
#include "base/common/paths.h"

#include <stdlib.h>
#include <string.h>

// The room doubles when the count reaches a power of two.
static void append(listing *list, const char *path) {
  if (!(list->count & (list->count - 1))) {
    const char **larger = (const char **)allocate(2 * list->count + 1, sizeof *larger);
    if (list->count) memcpy((void *)larger, (const void *)list->paths, list->count * sizeof *larger);
    free((void *)list->paths);
    list->paths = larger;
  }
  list->paths[list->count++] = path;
}

typedef struct search {
  const char *folder; // the one that is being read
  listing files, folders;
} search;

static void add_entry(void *context, const char *name) {
  search *s = context;
  if (name[0] == '.') return;
  const char *path = text_of("%s%s%s", s->folder, *path_name(s->folder) ? "/" : "", name);
  path_kind kind = path_examine(path).kind;
  if (kind == PATH_FOLDER && !path_is_link(path))
    append(&s->folders, path);
  else if (kind == PATH_MISSING || kind == PATH_FILE)
    append(&s->files, path);
}

static int by_name(const void *a, const void *b) {
  return strcmp(*(const char *const *)a, *(const char *const *)b);
}

listing list_files(const char *folder) {
  search s = {folder};
  int error = folder_list(folder, add_entry, &s);
  if (error) quit(EXIT_BAD_INPUT, "%s: can't read it: %s", folder, strerror(error));
  for (size_t i = 0; i < s.folders.count; i++) {
    s.folder = s.folders.paths[i];
    if (folder_list(s.folder, add_entry, &s)) append(&s.files, s.folder);
  }
  free((void *)s.folders.paths);
  if (s.files.count) qsort((void *)s.files.paths, s.files.count, sizeof *s.files.paths, by_name);
  return s.files;
}
