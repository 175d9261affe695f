#include "frontend/onnx/side_files.h"

#include "base/common/paths.h"
#include "base/common/signature.h"
#include "base/limit.h"

#include <inttypes.h>
#include <string.h>

// With its closing slash; empty for a bare name.
static const char *folder_of(arena *memory, const char *path) {
  return arena_format(memory, "%.*s", (int)(path_name(path) - path), path);
}

static bool climbs_out(const char *location) {
  for (int depth = 0; *location;) {
    size_t length = strcspn(location, PATH_SEPARATORS);
    if (length == 2 && memcmp(location, "..", 2) == 0) {
      if (--depth < 0) return true;
    } else if (length > 1 || (length == 1 && *location != '.')) {
      depth++;
    }
    location += length + (location[length] != 0);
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
  if (!path_is_relative(location)) {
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

static tn_status open_place(side_files *files, const char *path, size_t place) {
  if (files->open.is_open && files->open_place == place) return TN_OK;
  file_close(&files->open);
  files->open_place = place;
  return file_open(path, &files->open);
}

// Gives a place in `found`, plus one. A model may spell one file's location in any number of ways.
static tn_status add_once(side_files *files, const char *location, const char *path, uintptr_t *place) {
  hash128 key = hash_string((hash128){1}, path);
  *place = hash_table_get(&files->by_location, key);
  if (*place) return TN_OK;
  *place = files->found.count + 1;
  TRY(open_place(files, path, *place));
  TRY(limit_spend(LIMIT_FILE_BYTES, files->open.version.bytes, "with it, the model has"));
  file_start start;
  TRY(file_read_start(&files->open, &start));
  file_kind kind = file_kind_of(start.data, start.bytes);
  if (kind.is_stand_in) return fail(TN_ERROR_MODEL, "it is %s, not weights. %s", kind.what, kind.as_data);
  side_file added = {arena_string(files->memory, location), path, files->open.version};
  ARRAY_PUSH(files->memory, files->found, added);
  hash_table_set(&files->by_location, key, *place);
  return TN_OK;
}

static tn_status find(side_files *files, const char *location, uintptr_t *place) {
  if (!files->model_path) {
    return fail(TN_ERROR_ARGUMENT, "data in memory has no folder to find it in. Load the model by its path");
  }
  hash128 key = hash_name(location);
  *place = hash_table_get(&files->by_location, key);
  if (*place) return TN_OK;
  const char *path = NULL;
  TRY(locate(files, location, &path));
  TRY(add_once(files, location, path, place));
  hash_table_set(&files->by_location, key, *place);
  return TN_OK;
}

static tn_status check_length(uint64_t bytes, uint64_t needed) {
  if (needed <= bytes) return TN_OK;
  return fail(TN_ERROR_MODEL,
              "it is too short: %" PRIu64 " bytes, where %" PRIu64 " are needed. Download or export it again",
              bytes, needed);
}

tn_status side_files_read(side_files *files, const char *location, uint64_t offset, uint64_t bytes,
                          const uint8_t **data) {
  if (files->image.data) {
    TRY(check_length(files->image.bytes, offset + bytes));
    *data = files->image.data + offset;
    return TN_OK;
  }
  uintptr_t place = 0;
  TRY(find(files, location, &place));
  const side_file *file = &files->found.items[place - 1];
  TRY(check_length(file->version.bytes, offset + bytes));
  const uint64_t range[] = {place, offset, bytes};
  hash128 key = hash_bytes((hash128){0}, range, sizeof range);
  *data = (const uint8_t *)hash_table_get(&files->parts, key); // NOLINT(performance-no-int-to-ptr)
  if (*data) return TN_OK;
  byte_span part;
  TRY(open_place(files, file->path, place));
  TRY(file_read(&files->open, offset, bytes, files->memory, &part));
  hash_table_set(&files->parts, key, (uintptr_t)part.data);
  *data = part.data;
  return TN_OK;
}

tn_status side_files_check_versions(const side_files *files) {
  for (size_t i = 0; i < files->found.count; i++) {
    const side_file *file = &files->found.items[i];
    TRY(fail_context(file_check_version(file->path, file->version), "side file \"%s\"", file->location));
  }
  return TN_OK;
}

void side_files_close(side_files *files) { file_close(&files->open); }
