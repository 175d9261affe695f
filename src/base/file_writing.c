// The part of writing files that is the same on every system.
#include "base/common/whole_file.h"
#include "base/file.h"

static tn_status write_whole(const char *path, whole_file_kind kind, const void *data, size_t bytes) {
  whole_file file;
  int error = whole_file_open(&file, path, kind);
  if (!error && bytes) fwrite(data, 1, bytes, file.stream);
  if (!error) error = whole_file_close(&file);
  if (!error) error = whole_file_publish(&file);
  if (!error && kind == WHOLE_FILE_LASTING) error = whole_file_flush_name(file.target);
  if (error == WHOLE_FILE_NOT_REGULAR)
    return fail(TN_ERROR_FILE, "something that is not a file has this name");
  return error ? fail_errno(error) : TN_OK;
}

tn_status file_write(const char *path, const void *data, size_t bytes) {
  return write_whole(path, WHOLE_FILE_LASTING, data, bytes);
}

tn_status file_write_disposable(const char *path, const void *data, size_t bytes) {
  return write_whole(path, WHOLE_FILE_DISPOSABLE, data, bytes);
}

tn_status folder_create(const char *path) {
  int error = make_folders(path);
  return error ? fail_errno(error) : TN_OK;
}
