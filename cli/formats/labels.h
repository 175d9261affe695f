// The names of a classifier's classes.
#pragma once

#include "support/support.h"

typedef struct labels {
  const char **names; // kept, in UTF-8
  size_t count;
} labels;

// Reads a name a line, or JSON: a list, an object keyed by class number, or a config.json with "id2label".
labels labels_read(const char *path);
