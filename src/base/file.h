// Files, folders and shared libraries.
#pragma once

#include "base/arena.h"

typedef struct mapped_file {
  const uint8_t *data;
  size_t bytes;
} mapped_file;

// Read-only. An empty file maps to zero bytes. The message gives the cause but not the path.
tn_status file_map(const char *path, mapped_file *file);
void file_unmap(mapped_file *file); // takes all zeros

// The absolute path with every link followed. The message gives the cause but not the path. Needs a guard.
tn_status file_resolve(const char *path, arena *memory, const char **resolved);

// The file appears whole or not at all.
tn_status file_write(const char *path, const void *data, size_t bytes);
// Makes the missing parents too.
tn_status folder_create(const char *path);

// Returns NULL where the library or the symbol is missing.
void *library_open(const char *name);
void *library_symbol(void *library, const char *name);
// Why this thread's last library_open failed.
const char *library_error(void);
