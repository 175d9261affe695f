#include "formats/labels.h"
#include "base/common/signature.h"
#include "formats/json_reader.h"
#include "formats/unicode.h"
#include "support/attempt.h"
#include "support/files.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"
#define SPACES " \t\r\n"

static bool is_utf8(const char *text) {
  while (*text && utf8_length(text)) text += utf8_length(text);
  return !*text;
}

// The first byte of the file tells the byte order.
static uint32_t utf16_unit(const file_bytes *file, size_t at) {
  bool big_endian = file->data[0] == 0xFE;
  return (uint32_t)file->data[at + !big_endian] << 8 | file->data[at + big_endian];
}

static char *put_utf16(char *out, const file_bytes *file) {
  for (size_t at = 0; at + 2 <= file->size; at += 2) {
    uint32_t code = utf16_unit(file, at);
    if (utf16_is_lead(code) && at + 4 <= file->size && utf16_is_trail(utf16_unit(file, at + 2))) {
      at += 2;
      code = utf16_join(code, utf16_unit(file, at));
    }
    out = utf8_put(out, code);
  }
  return out;
}

static char *read_as_utf8(const char *path) {
  file_bytes file = read_file(path);
  guard(free, file.data);
  file_kind kind = file_kind_of(file.data, file.size);
  if (kind.is_stand_in) quit(EXIT_BAD_INPUT, "%s is %s. %s.", path, kind.what, kind.as_data);
  unguard();
  char *text = keep(file.size + 1, 3), *end = text;
  if (starts_with(&file, "\xFF\xFE") || starts_with(&file, "\xFE\xFF"))
    end = put_utf16(text, &file);
  else if (is_utf8((const char *)file.data))
    end = (char *)memcpy(text, file.data, file.size) + file.size;
  else
    for (size_t at = 0; at < file.size; at++) end = utf8_put(end, from_windows_1252(file.data[at]));
  free(file.data);
  if (text + strlen(text) != end)
    quit(EXIT_BAD_INPUT, "%s is not text. Save the labels as UTF-8, one a line.", path);
  return strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0 ? text + strlen(BYTE_ORDER_MARK) : text;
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

// In Keras's files a class is a list, with the name last.
static const char *name_of(const char *path, const json_node *class, size_t index) {
  if (class->kind == JSON_LIST && class->first)
    for (class = class->first; class->next;) class = class->next;
  if (!class->text) quit(EXIT_BAD_INPUT, "%s: the label of class %zu is not a string", path, index);
  return class->kind == JSON_WORD && strcmp(class->text, "null") == 0 ? "" : class->text;
}

static labels from_json(const char *path, const json_node *classes) {
  const json_node *nested = json_member(classes, "id2label");
  if (nested) classes = nested;
  labels found = {.names = keep(classes->count, sizeof *found.names), .count = classes->count};
  size_t position = 0;
  for (const json_node *class = classes->first; class; class = class->next) {
    char *end = NULL;
    size_t index = class->key ? strtoull(class->key, &end, 10) : position++;
    if (end && (end == class->key || *end || index >= found.count || found.names[index]))
      quit(EXIT_BAD_INPUT, "%s has the key \"%s\". The keys must be the class numbers, 0 to %zu, once each.",
           path, class->key, found.count - 1);
    found.names[index] = name_of(path, class, index);
  }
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
  char *text = read_as_utf8(path);
  labels found = looks_like_json(text) ? from_json(path, json_parse(path, text)) : from_lines(text);
  if (!found.count) quit(EXIT_BAD_INPUT, "%s holds no labels", path);
  return found;
}
