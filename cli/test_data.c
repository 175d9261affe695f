#include "test_data.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

static word_list entries_like(const char *folder, const char *pattern) {
  struct dirent **entries = NULL;
  int count = scandir(folder, &entries, NULL, alphasort);
  if (count < 0) quit(EXIT_BAD_INPUT, "%s: can't read it: %s", folder, strerror(errno));
  word_list paths = {keep((size_t)count, sizeof *paths.words), 0};
  const char *slash = folder[strlen(folder) - 1] == '/' ? "" : "/";
  for (int i = 0; i < count; i++) {
    if (fnmatch(pattern, entries[i]->d_name, FNM_PERIOD) == 0)
      paths.words[paths.count++] = text_of("%s%s%s", folder, slash, entries[i]->d_name);
    free(entries[i]);
  }
  free(entries);
  return paths;
}

const char *test_data_model(const char *folder) {
  word_list models = entries_like(folder, "model.onnx");
  if (!models.count) models = entries_like(folder, "*.onnx");
  if (models.count != 1)
    quit(EXIT_BAD_INPUT, "%s has no model.onnx. Give a model, or a folder in the ONNX test-data layout.",
         folder);
  return models.words[0];
}

word_list test_data_sets(const char *folder) {
  word_list sets = entries_like(folder, "test_data_set_*");
  if (!sets.count)
    quit(EXIT_BAD_INPUT, "%s has no test_data_set_0. To compare with the cpu unit, give the model's file.",
         folder);
  return sets;
}

const char **test_data_files(const char *set, const char *role, size_t count) {
  size_t present = entries_like(set, text_of("%s_*.pb", role)).count;
  if (present != count)
    quit(EXIT_BAD_INPUT, "%s: the model needs %zu %s_N.pb, and there are %zu", set, count, role, present);
  const char **paths = keep(count, sizeof *paths);
  for (size_t i = 0; i < count; i++) paths[i] = text_of("%s/%s_%zu.pb", set, role, i);
  return paths;
}
