// The names of a classifier's classes.
#pragma once

#include "support/support.h"

typedef struct name_list {
  const char **names; // kept, in UTF-8
  size_t count;
} name_list;

// A file may have a second reading, which the count of classes then tells from the first: where its numbers
// start at 1 or have gaps, or its first line may be a heading.
typedef struct labels {
  name_list first, second;
} labels;

// Reads a name a line, a table with commas, semicolons or tabs, JSON or YAML.
labels labels_read(const char *path);
// The reading that has this many names, or else the first.
name_list labels_for(labels found, size_t classes);
