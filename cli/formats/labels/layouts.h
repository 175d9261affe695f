// The layouts of a file of labels. Each reader may write in the text, which is kept.
#pragma once

#include "formats/labels.h"

#define SPACES " \t\r\n"

bool looks_like_json(const char *text);
labels labels_from_json(const char *path, char *text);
bool looks_like_yaml(const char *text);
labels labels_from_yaml(const char *path, const char *text);
// False if the text is not a table. Plain names may hold commas too.
bool labels_from_table(const char *path, const char *text, labels *found);
// Whether a table's column with this heading would have the names.
bool is_heading_of_names(const char *word);

typedef struct numbered_name {
  uint64_t number;
  const char *name;
  size_t line;
} numbered_name;

// False unless all the word is a class's number.
bool read_class_number(const char *word, uint64_t *number);
// Sorts the list.
labels labels_from_numbers(const char *path, numbered_name *list, size_t count);
