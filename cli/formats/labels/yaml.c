// The "names" of a YOLO data set or model: a list, or a mapping from class numbers. It may stand alone too.
#include "formats/labels/layouts.h"
#include "support/attempt.h"
#include "support/bounds.h"

#include <string.h>
#include <yaml.h>

// libyaml's time grows with the square of the depth.
enum { DEEPEST = 64, FEWEST_NAMES = 16 };

typedef struct reader {
  const char *path;
  yaml_parser_t parser;
  yaml_event_t event;
  int depth;
  numbered_name *list;
  size_t count, room;
} reader;

static bool starts_key(const char *line, size_t length) {
  line += length + strspn(line + length, " ");
  return length && line[0] == ':' && strchr(SPACES, line[1]);
}

bool looks_like_yaml(const char *text) {
  bool is_first = true;
  for (const char *line = text; *line; line += strcspn(line, "\r\n"), line += strspn(line, "\r\n")) {
    if (strncmp(line, "names", strlen("names")) == 0 && starts_key(line, strlen("names"))) return true;
    if (strchr("#\r\n", *line) || strncmp(line, "---", strlen("---")) == 0) continue;
    if (is_first && (starts_key(line, strspn(line, "0123456789")) || strncmp(line, "- ", 2) == 0))
      return true;
    is_first = false;
  }
  return false;
}

static void close_reader(void *subject) {
  reader *r = subject;
  yaml_event_delete(&r->event);
  yaml_parser_delete(&r->parser);
}

static size_t line_of(const reader *r) { return r->event.start_mark.line + 1; }

static yaml_event_type_t next_event(reader *r) {
  yaml_event_delete(&r->event);
  if (!yaml_parser_parse(&r->parser, &r->event)) {
    if (r->parser.error == YAML_MEMORY_ERROR) out_of_memory();
    quit(EXIT_BAD_INPUT, "%s: line %zu is not valid YAML: %s", r->path, r->parser.problem_mark.line + 1,
         r->parser.problem);
  }
  yaml_event_type_t type = r->event.type;
  r->depth += type == YAML_MAPPING_START_EVENT || type == YAML_SEQUENCE_START_EVENT;
  r->depth -= type == YAML_MAPPING_END_EVENT || type == YAML_SEQUENCE_END_EVENT;
  if (r->depth > DEEPEST) quit(EXIT_BAD_INPUT, "%s: line %zu has too much nesting", r->path, line_of(r));
  return type;
}

// NULL if the event is not a scalar.
static const char *scalar_of(const reader *r) {
  return r->event.type == YAML_SCALAR_EVENT ? (const char *)r->event.data.scalar.value : NULL;
}

static void add_name(reader *r, uint64_t number) {
  const char *name = scalar_of(r);
  if (!name || strlen(name) != r->event.data.scalar.length)
    quit(EXIT_BAD_INPUT, "%s: the label on line %zu is not a string", r->path, line_of(r));
  if (r->count == r->room) {
    require_within("fields", r->count, r->path);
    numbered_name *grown = keep(r->room = 2 * r->room + FEWEST_NAMES, sizeof *grown);
    if (r->count) memcpy(grown, r->list, r->count * sizeof *grown);
    r->list = grown;
  }
  r->list[r->count++] = (numbered_name){number, text_of("%s", name), line_of(r)};
}

static bool has_number(const reader *r, uint64_t *number) {
  return scalar_of(r) && read_class_number(scalar_of(r), number);
}

// From the start of a list or a mapping.
static void read_names(reader *r) {
  if (r->event.type == YAML_SEQUENCE_START_EVENT) {
    while (next_event(r) != YAML_SEQUENCE_END_EVENT) add_name(r, r->count);
    return;
  }
  if (r->event.type != YAML_MAPPING_START_EVENT)
    quit(EXIT_BAD_INPUT, "%s: \"names\" on line %zu is not a list of labels", r->path, line_of(r));
  for (uint64_t number = 0; next_event(r) != YAML_MAPPING_END_EVENT; add_name(r, number)) {
    if (!has_number(r, &number))
      quit(EXIT_BAD_INPUT, "%s: the key on line %zu is not a class's number", r->path, line_of(r));
    next_event(r);
  }
}

// Leaves the reader at the end of the value that it was at the start of.
static void skip_value(reader *r) {
  while (r->depth > 1) next_event(r);
}

static void read_document(reader *r) {
  while (next_event(r) == YAML_STREAM_START_EVENT || r->event.type == YAML_DOCUMENT_START_EVENT) continue;
  if (r->event.type == YAML_SEQUENCE_START_EVENT) read_names(r);
  if (r->event.type != YAML_MAPPING_START_EVENT) return;
  while (next_event(r) != YAML_MAPPING_END_EVENT) {
    uint64_t number = 0;
    bool is_class = has_number(r, &number), is_names = scalar_of(r) && strcmp(scalar_of(r), "names") == 0;
    skip_value(r);
    next_event(r);
    if (is_class) add_name(r, number);
    if (is_names) read_names(r);
    skip_value(r);
  }
}

labels labels_from_yaml(const char *path, const char *text) {
  reader r = {path};
  if (!yaml_parser_initialize(&r.parser)) out_of_memory();
  guard(close_reader, &r);
  yaml_parser_set_input_string(&r.parser, (const unsigned char *)text, strlen(text));
  read_document(&r);
  unguard();
  close_reader(&r);
  return labels_from_numbers(path, r.list, r.count);
}
