#include "frontend/onnx/side_files.h"

#include "base/common/signature.h"
#include "base/limit.h"

#include <string.h>

// With its closing slash; empty for a bare name.
static const char *folder_of(arena *memory, const char *path) {
  const char *slash = strrchr(path, '/');
  return arena_format(memory, "%.*s", slash ? (int)(slash - path + 1) : 0, path);
}

static bool climbs_out(const char *location) {
  for (int depth = 0; *location;) {
    size_t length = strcspn(location, "/");
    if (length == 2 && memcmp(location, "..", 2) == 0) {
      if (--depth < 0) return true;
    } else if (length > 1 || (length == 1 && *location != '.')) {
      depth++;
    }
    location += length + (location[length] == '/');
  }
  return false;
}

static bool is_inside(const char *path, const char *folder) {
  size_t length = strlen(folder);
  if (length && folder[length - 1] == '/') length--;
  return strncmp(path, folder, length) == 0 && path[length] == '/';
}

static tn_status outside(void) {
  return fail(TN_ERROR_MODEL, "it is outside the model's folder. Keep the weights beside the model");
}

// A download cache makes the model and its side files links into one store. So a link may lead into the
// model's folder, or into the folder where the model itself really is, and nowhere else.
static tn_status locate(const side_files *files, const char *location, const char **path) {
  if (location[0] == '/') {
    return fail(TN_ERROR_MODEL, "an absolute path is not allowed. Name it relative to the model's folder");
  }
  if (climbs_out(location)) return outside();
  arena *memory = files->memory;
  const char *folder = folder_of(memory, files->model_path), *real_folder, *real_model;
  TRY(file_resolve(arena_format(memory, "%s%s", folder, location), memory, path));
  TRY(file_resolve(arena_format(memory, "%s.", folder), memory, &real_folder));
  TRY(file_resolve(files->model_path, memory, &real_model));
  return is_inside(*path, real_folder) || is_inside(*path, folder_of(memory, real_model)) ? TN_OK : outside();
}

// Gives a place in `mapped`, plus one. A model may spell one file's location in any number of ways.
static tn_status map_once(side_files *files, const char *path, uintptr_t *place) {
  hash128 key = hash_string((hash128){1}, path);
  *place = hash_table_get(&files->by_location, key);
  if (*place) return TN_OK;
  // The slot comes first, so that running out of memory can't lose a mapping.
  ARRAY_PUSH(files->memory, files->mapped, (mapped_file){0});
  *place = files->mapped.count;
  mapped_file *file = &files->mapped.items[*place - 1];
  TRY(file_map(path, file));
  TRY(limit_spend(LIMIT_FILE_BYTES, file->bytes, "with it, the model has"));
  file_kind kind = file_kind_of(file->data, file->bytes);
  if (kind.is_stand_in) return fail(TN_ERROR_MODEL, "it is %s, not weights. %s", kind.what, kind.as_data);
  hash_table_set(&files->by_location, key, *place);
  return TN_OK;
}

tn_status side_files_open(side_files *files, const char *location, mapped_file *file) {
  *file = files->image;
  if (file->data) return TN_OK;
  if (!files->model_path) {
    return fail(TN_ERROR_ARGUMENT, "data in memory has no folder to find it in. Load the model by its path");
  }
  hash128 key = hash_name(location);
  uintptr_t place = hash_table_get(&files->by_location, key);
  if (!place) {
    const char *path = NULL;
    TRY(locate(files, location, &path));
    TRY(map_once(files, path, &place));
    hash_table_set(&files->by_location, key, place);
  }
  *file = files->mapped.items[place - 1];
  return TN_OK;
}

void side_files_close(side_files *files) {
  for (size_t i = 0; i < files->mapped.count; i++) file_unmap(&files->mapped.items[i]);
  files->mapped.count = 0;
}
