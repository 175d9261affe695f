// Files that appear whole or not at all, on POSIX. Each function returns 0 or the error's number.
#pragma once

#include <stdbool.h>
#include <stdio.h>

#define WHOLE_FILE_PATH_BYTES 4096

typedef struct whole_file {
  const char *path;
  FILE *stream;                      // closing it reports a write that failed
  char draft[WHOLE_FILE_PATH_BYTES]; // the name that it has meanwhile, if any
} whole_file;

// Once it is open, a file is either closed and published, or discarded. A failure discards it.
int whole_file_open(whole_file *file, const char *path);
// If it `must_last`, waits until the disk has it.
int whole_file_close(whole_file *file, bool must_last);
int whole_file_publish(whole_file *file);
void whole_file_discard(whole_file *file);

// Makes the missing parents too.
int make_folders(const char *path);
