#include "formats/labels.h"
#include "base/common/signature.h"
#include "formats/encoding.h"
#include "formats/labels/layouts.h"
#include "support/attempt.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static char *read_text(const char *path) {
  file_bytes file = read_file(path);
  guard(free, file.data);
  file_kind kind = file_kind_of(file.data, file.size);
  if (kind.is_stand_in) quit(EXIT_BAD_INPUT, "%s is %s. %s.", path, kind.what, kind.as_data);
  char *text = decode_text(&file);
  if (!text && kind.what)
    quit(EXIT_BAD_INPUT, "%s is %s. Save the labels as text, one a line.", path, kind.what);
  if (!text) quit(EXIT_BAD_INPUT, "%s is not text in UTF-8. Save the labels as UTF-8, one a line.", path);
  unguard();
  free(file.data);
  return text;
}

// A blank line between two names is a class without a name. Those at the end are nothing.
static labels from_lines(char *text) {
  size_t most = 1, lines = 0;
  for (const char *at = text; *at; at++) most += *at == '\n' || *at == '\r';
  name_list found = {.names = keep(most, sizeof *found.names)};
  for (char *line = text, *next = NULL; *line; line = next) {
    line += strspn(line, " \t");
    char *end = line + strcspn(line, "\r\n");
    next = end + (*end != 0) + (end[0] == '\r' && end[1] == '\n');
    while (end > line && isblank((unsigned char)end[-1])) end--;
    *end = 0;
    found.names[lines++] = line;
    if (*line) found.count = lines;
  }
  if (!found.count || !is_heading_of_names(found.names[0])) return (labels){found};
  return (labels){found, {found.names + 1, found.count - 1}};
}

labels labels_read(const char *path) {
  char *text = read_text(path);
  labels found = {0};
  if (looks_like_json(text))
    found = labels_from_json(path, text);
  else if (looks_like_yaml(text))
    found = labels_from_yaml(path, text);
  else if (!labels_from_table(path, text, &found))
    found = from_lines(text);
  if (!found.first.count) quit(EXIT_BAD_INPUT, "%s holds no labels", path);
  return found;
}

name_list labels_for(labels found, size_t classes) {
  return found.second.count == classes && found.first.count != classes ? found.second : found.first;
}
