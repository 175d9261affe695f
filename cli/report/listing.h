// The files under a folder.
#pragma once

#include "support/support.h"

typedef struct listing {
  const char **paths; // kept text, in a list that the caller frees
  size_t count;
} listing;

// By name, subfolders included. It leaves out hidden names, links to folders, pipes and devices. A subfolder
// that can't be opened is listed as if it were a file, so that reading it fails.
listing list_files(const char *folder);
