#include "formats/labels.h"
#include "base/common/signature.h"
#include "formats/encoding.h"
#include "support/attempt.h"
#include "support/bounds.h"

#include <ctype.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#define SPACES " \t\r\n"

static char *read_text(const char *path) {
  file_bytes file = read_file(path);
  guard(free, file.data);
  file_kind kind = file_kind_of(file.data, file.size);
  if (kind.is_stand_in) quit(EXIT_BAD_INPUT, "%s is %s. %s.", path, kind.what, kind.as_data);
  char *text = decode_text(&file);
  if (!text) quit(EXIT_BAD_INPUT, "%s is not text in UTF-8. Save the labels as UTF-8, one a line.", path);
  unguard();
  free(file.data);
  return text;
}

// A blank line between two names is a class without a name. Those at the end are nothing.
static labels from_lines(char *text) {
  size_t most = 1, lines = 0;
  for (const char *at = text; *at; at++) most += *at == '\n' || *at == '\r';
  labels found = {.names = keep(most, sizeof *found.names)};
  for (char *line = text, *next = NULL; *line; line = next) {
    line += strspn(line, " \t");
    char *end = line + strcspn(line, "\r\n");
    next = end + (*end != 0) + (end[0] == '\r' && end[1] == '\n');
    while (end > line && isblank((unsigned char)end[-1])) end--;
    *end = 0;
    found.names[lines++] = line;
    if (*line) found.count = lines;
  }
  return found;
}

// Python writes numbers that JSON lacks, so they become empty strings. Returns the most values that the text
// holds.
static uint64_t prepare_json(char *text) {
  static const char *const words[] = {"NaN", "Infinity", "-Infinity"};
  uint64_t values = 1;
  for (bool in_string = false; *text; text++) {
    for (size_t i = 0; i < COUNT_OF(words) && !in_string; i++) {
      if (strncmp(text, words[i], strlen(words[i])) != 0) continue;
      memset(text, ' ', strlen(words[i]));
      text[0] = text[1] = '"';
    }
    values += !in_string && strchr(",[{", *text);
    in_string ^= *text == '"';
    text += *text == '\\' && text[1];
  }
  return values;
}

static json_t *parse_json(const char *path, char *text) {
  require_within("fields", prepare_json(text), path);
  json_error_t error;
  // As reals, integers may have any size.
  json_t *root = json_loads(text, JSON_REJECT_DUPLICATES | JSON_DECODE_INT_AS_REAL, &error);
  if (root) return root;
  if (!*error.text) out_of_memory();
  enum json_error_code code = json_error_code(&error);
  quit(EXIT_BAD_INPUT, "%s: line %d is not valid JSON: %s%s", path, error.line,
       code == json_error_stack_overflow   ? "it has too much nesting"
       : code == json_error_null_character ? "it has a zero character"
                                           : error.text,
       code == json_error_invalid_syntax ? ". Keys and names go in double quotes, with commas between." : "");
}

// In Keras's files a class is a list, with the name last.
static const char *name_of(const char *path, const json_t *class, size_t index) {
  if (json_array_size(class)) class = json_array_get(class, json_array_size(class) - 1);
  if (json_is_string(class)) return text_of("%s", json_string_value(class));
  if (json_is_number(class)) return text_of("%.15g", json_number_value(class));
  if (json_is_boolean(class)) return json_is_true(class) ? "true" : "false";
  if (json_is_null(class)) return "";
  quit(EXIT_BAD_INPUT, "%s: the label of class %zu is not a string", path, index);
}

static void release_json(void *root) { json_decref(root); }

static labels from_json(const char *path, char *text) {
  json_t *root = parse_json(path, text), *classes = json_object_get(root, "id2label"), *class;
  guard(release_json, root);
  if (!classes) classes = root;
  size_t count = json_array_size(classes) + json_object_size(classes), index;
  labels found = {keep(count, sizeof *found.names), count};
  json_array_foreach(classes, index, class) found.names[index] = name_of(path, class, index);
  const char *key;
  json_object_foreach(classes, key, class) {
    char *end = NULL;
    index = strtoull(key, &end, 10);
    if (end == key || *end || index >= count || found.names[index])
      quit(EXIT_BAD_INPUT, "%s has the key \"%s\". The keys must be the class numbers, 0 to %zu, once each.",
           path, key, count - 1);
    found.names[index] = name_of(path, class, index);
  }
  unguard();
  json_decref(root);
  return found;
}

// A vocabulary may start with "[PAD]", so a bracket alone does not make a file JSON.
static bool looks_like_json(const char *text) {
  text += strspn(text, SPACES);
  if (*text != '[') return *text == '{';
  text += 1 + strspn(text + 1, SPACES);
  return strchr("\"'[{]", *text) != NULL;
}

labels labels_read(const char *path) {
  char *text = read_text(path);
  labels found = looks_like_json(text) ? from_json(path, text) : from_lines(text);
  if (!found.count) quit(EXIT_BAD_INPUT, "%s holds no labels", path);
  return found;
}
