#include "formats/json_reader.h"
#include "formats/unicode.h"
#include "support/bounds.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_DEPTH = 64 };

typedef struct parser {
  const char *path, *start, *at;
  uint64_t values;
} parser;

static _Noreturn void expected(const parser *in, const char *what) {
  size_t line = 1;
  for (const char *at = in->start; at < in->at; at++) line += *at == '\n';
  quit(EXIT_BAD_INPUT, "%s: line %zu is not valid JSON: expected %s", in->path, line, what);
}

static bool take(parser *in, char mark) {
  in->at += strspn(in->at, " \t\r\n");
  if (*in->at != mark) return false;
  in->at++;
  return true;
}

static uint32_t parse_hex(parser *in) {
  char digits[5] = {0};
  if (strspn(in->at, "0123456789abcdefABCDEF") < 4) expected(in, "four hexadecimal digits");
  memcpy(digits, in->at, 4);
  in->at += 4;
  return (uint32_t)strtoul(digits, NULL, 16);
}

static uint32_t parse_escape(parser *in) {
  static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
  const char *letter = strchr(letters, *in->at);
  if (!letter && *in->at != 'u') expected(in, "an escape after the backslash");
  in->at++;
  if (letter) return (uint32_t)meanings[letter - letters];
  uint32_t code = parse_hex(in);
  if (!code) expected(in, "text with no zero character");
  if (!utf16_is_lead(code) || strncmp(in->at, "\\u", 2) != 0) return code;
  parser ahead = {in->path, in->start, in->at + 2, in->values};
  uint32_t next = parse_hex(&ahead);
  if (!utf16_is_trail(next)) return code;
  *in = ahead;
  return utf16_join(code, next);
}

// Starts after the opening quote.
static const char *parse_string(parser *in) {
  const char *end = in->at;
  for (; *end != '"'; end++) {
    end += *end == '\\';
    if (!*end) expected(in, "a closing quote");
  }
  char *text = keep((size_t)(end - in->at) + 1, 1), *out = text;
  while (in->at < end) {
    char next = *in->at++;
    if (next == '\\')
      out = utf8_put(out, parse_escape(in));
    else
      *out++ = next;
  }
  in->at++;
  return text;
}

static json_node *parse_value(parser *in, int depth);

static void parse_children(parser *in, json_node *parent, char closing, int depth) {
  if (take(in, closing)) return;
  json_node **link = &parent->first;
  do {
    const char *key = NULL;
    if (parent->kind == JSON_OBJECT) {
      if (!take(in, '"')) expected(in, "a key in double quotes");
      key = parse_string(in);
      if (!take(in, ':')) expected(in, "a colon");
    }
    *link = parse_value(in, depth + 1);
    (*link)->key = key;
    link = &(*link)->next;
    parent->count++;
  } while (take(in, ','));
  if (!take(in, closing)) expected(in, "a comma or a closing bracket");
}

static json_node *parse_value(parser *in, int depth) {
  if (depth > MAX_DEPTH) expected(in, "less nesting");
  require_within("fields", ++in->values, in->path);
  json_node *node = keep(1, sizeof *node);
  if (take(in, '"')) {
    *node = (json_node){.kind = JSON_STRING, .text = parse_string(in)};
  } else if (take(in, '[')) {
    node->kind = JSON_LIST;
    parse_children(in, node, ']', depth);
  } else if (take(in, '{')) {
    node->kind = JSON_OBJECT;
    parse_children(in, node, '}', depth);
  } else {
    size_t length = strspn(in->at, "+-.0123456789EINaefilnrstuy"); // Python also writes NaN and Infinity
    if (!length) expected(in, "a value");
    *node = (json_node){.kind = JSON_WORD, .text = text_of("%.*s", (int)length, in->at)};
    in->at += length;
  }
  return node;
}

const json_node *json_parse(const char *path, const char *text) {
  parser in = {path, text, text};
  const json_node *root = parse_value(&in, 0);
  if (!take(&in, 0)) expected(&in, "the end of the file");
  return root;
}

const json_node *json_member(const json_node *object, const char *key) {
  for (const json_node *member = object->first; member; member = member->next)
    if (member->key && strcmp(member->key, key) == 0) return member;
  return NULL;
}
