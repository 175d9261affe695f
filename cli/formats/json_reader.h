// Parses JSON into a tree of kept memory.
#pragma once

#include "support/support.h"

typedef enum json_kind { JSON_STRING, JSON_WORD, JSON_LIST, JSON_OBJECT } json_kind;

typedef struct json_node {
  json_kind kind;
  const char *key;  // of an object's member
  const char *text; // of a string, or of a word: a number, true, false or null
  struct json_node *first, *next;
  size_t count; // of children
} json_node;

// Quits, naming `path` and the line, if the text is not JSON.
const json_node *json_parse(const char *path, const char *text);
// NULL if there is none.
const json_node *json_member(const json_node *object, const char *key);
