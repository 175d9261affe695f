// Files, folders and shared libraries.
#pragma once

#include "base/arena.h"
#include "base/common/library.h"

typedef struct byte_span {
  const uint8_t *data;
  size_t bytes;
} byte_span;

// It differs once a file has been written or replaced.
typedef struct file_version {
  uint64_t bytes, written, volume, number;
} file_version;

// Files are read into memory of our own, and never mapped: exporters and `cp` write in place, which would
// change a mapping's content, or end the process that touches it.
typedef struct readable_file {
  bool is_open;
  intptr_t handle;
  file_version version; // when it was opened
} readable_file;

// The messages of all these give the cause but not the path.

// Takes only a regular file, within the limit on a file's bytes. A failure leaves it closed.
tn_status file_open(const char *path, readable_file *file);
void file_close(readable_file *file); // takes all zeros
// Fails if the file has been written since it was opened, so that what was read may be of two versions.
tn_status file_check_unwritten(const readable_file *file);
// Fails unless the path still leads to this version.
tn_status file_check_version(const char *path, file_version version);

// The range lies within the size that the file had. Threads share a large one.
tn_status file_read_into(const readable_file *file, uint64_t offset, size_t bytes, void *into);
// The same, aligned for any vector load. Needs a guard.
tn_status file_read(const readable_file *file, uint64_t offset, size_t bytes, arena *memory, byte_span *part);

// As much of a file's start as tells its kind.
typedef struct file_start {
  uint8_t data[1024];
  size_t bytes;
} file_start;

tn_status file_read_start(const readable_file *file, file_start *start);

// What each system provides for those. The first may read fewer bytes, and reads none at the file's end.
tn_status file_read_some(const readable_file *file, uint64_t offset, size_t bytes, void *into, size_t *done);
tn_status file_get_version(const readable_file *file, file_version *version);
tn_status fail_errno(int error);

// The absolute path with every link followed. Needs a guard.
tn_status file_resolve(const char *path, arena *memory, const char **resolved);

// The file appears whole or not at all, and is on the disk when this returns. It goes where a link of its
// name leads, and keeps the permissions of the file that it replaces.
tn_status file_write(const char *path, const void *data, size_t bytes);
// For what can be made again: whole or not at all, in place of whatever has the name, with no wait for the
// disk.
tn_status file_write_disposable(const char *path, const void *data, size_t bytes);
// Makes the missing parents too.
tn_status folder_create(const char *path);
