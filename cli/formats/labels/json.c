// A list, an object keyed by class number, or a config.json with "id2label".
#include "formats/labels/layouts.h"
#include "support/attempt.h"
#include "support/bounds.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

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

labels labels_from_json(const char *path, char *text) {
  json_t *root = parse_json(path, text), *classes = json_object_get(root, "id2label"), *class;
  guard(release_json, root);
  if (!classes) classes = root;
  size_t count = json_array_size(classes) + json_object_size(classes), index;
  name_list found = {keep(count, sizeof *found.names), count};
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
  return (labels){found};
}

// A vocabulary may start with "[PAD]", so a bracket alone does not make a file JSON.
bool looks_like_json(const char *text) {
  text += strspn(text, SPACES);
  if (*text != '[') return *text == '{';
  text += 1 + strspn(text + 1, SPACES);
  return strchr("\"'[{]", *text) != NULL;
}
