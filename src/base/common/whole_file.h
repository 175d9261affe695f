// Files that appear whole or not at all. Each function returns 0 or the error's number.
#pragma once

#include <stdbool.h>
#include <stdio.h>

#define WHOLE_FILE_PATH_BYTES 4096

// In place of an error's number: a folder, a device or a pipe has the name.
#define WHOLE_FILE_NOT_REGULAR (-1)

typedef enum whole_file_kind {
  // A user's file. It is written where a link of its name leads, and only if the old file may be written. It
  // keeps that one's owner and permissions, and its content is on the disk once it is closed.
  WHOLE_FILE_LASTING,
  // One that can be made again. It takes the place of whatever has its name, and nothing waits for the disk.
  WHOLE_FILE_DISPOSABLE,
} whole_file_kind;

typedef struct whole_file {
  whole_file_kind kind;
  FILE *stream;                       // closing it reports a write that failed
  char target[WHOLE_FILE_PATH_BYTES]; // the name that it will have
  char draft[WHOLE_FILE_PATH_BYTES];  // the name that it has meanwhile, if any
} whole_file;

// Once it is open, a file is either closed and published, or discarded. A failure discards it.
int whole_file_open(whole_file *file, const char *path, whole_file_kind kind);
int whole_file_close(whole_file *file);
int whole_file_publish(whole_file *file);
void whole_file_discard(whole_file *file);
// Waits until the disk has a published file's name, which its folder holds.
int whole_file_flush_name(const char *path);

// Makes the missing parents too.
int make_folders(const char *path);
