#include "report/listing.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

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

static bool add_entries(const char *folder, listing *files, listing *folders) {
  DIR *stream = opendir(folder);
  if (!stream) return false;
  for (const struct dirent *entry; (entry = readdir(stream));) {
    if (entry->d_name[0] == '.') continue;
    const char *path = text_of("%s%s%s", folder, folder[strlen(folder) - 1] == '/' ? "" : "/", entry->d_name);
    struct stat status;
    if (lstat(path, &status) == 0 && S_ISDIR(status.st_mode))
      append(folders, path);
    else if (stat(path, &status) != 0 || S_ISREG(status.st_mode))
      append(files, path);
  }
  closedir(stream);
  return true;
}

static int by_name(const void *a, const void *b) {
  return strcmp(*(const char *const *)a, *(const char *const *)b);
}

listing list_files(const char *folder) {
  listing files = {0}, folders = {0};
  if (!add_entries(folder, &files, &folders))
    quit(EXIT_BAD_INPUT, "%s: can't read it: %s", folder, strerror(errno));
  for (size_t i = 0; i < folders.count; i++)
    if (!add_entries(folders.paths[i], &files, &folders)) append(&files, folders.paths[i]);
  free((void *)folders.paths);
  if (files.count) qsort((void *)files.paths, files.count, sizeof *files.paths, by_name);
  return files;
}
