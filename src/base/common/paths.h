// What lies at a path, which is UTF-8. Functions that return an int give 0 or the error's number.
#pragma once

#include "base/common/platform.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

// The last part. All before it is the folder, with its closing separator.
static inline const char *path_name(const char *path) {
  const char *name = path + strlen(path);
  while (name > path && !strchr(PATH_SEPARATORS, name[-1])) name--;
  return name;
}

// False if it starts from a root, or names a drive.
static inline bool path_is_relative(const char *path) {
  return !*path || (!strchr(PATH_SEPARATORS, *path) && !(HAS_DRIVES && path[1] == ':'));
}

// A full or failing disk, and not a wrong path.
static inline bool error_is_of_system(int error) {
#if defined(EDQUOT)
  if (error == EDQUOT) return true;
#endif
  return error == ENOSPC || error == EFBIG || error == EIO || error == ENOMEM;
}

typedef enum path_kind {
  PATH_MISSING,
  PATH_FILE,
  PATH_FOLDER,
  PATH_PIPE,
  PATH_CHARACTERS,
  PATH_OTHER
} path_kind;

typedef struct path_facts {
  path_kind kind;
  uint64_t bytes;
  uint64_t volume, number; // the same by whichever link it is reached
  int64_t written_ns;      // since 1970
} path_facts;

// These two set errno with PATH_MISSING. Links are followed.
path_facts path_examine(const char *path);
path_facts stream_examine(FILE *stream);
bool path_is_link(const char *path);
// Sets `written_ns`, as finely as the file system can.
void stream_set_date(FILE *stream, int64_t written_ns);
// Safe in a signal handler.
int path_remove(const char *path);
// Visits every name but "." and "..", in no order.
int folder_list(const char *path, void (*visit)(void *context, const char *name), void *context);
