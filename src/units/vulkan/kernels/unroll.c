#include "units/vulkan/kernels/unroll.h"

#include <stdlib.h>
#include <string.h>

#define KEYWORD " EACH("

static long count_of(shader *s, const char *name, int length) {
  const char *definition = arena_format(s->memory, "#define %.*s ", length, name);
  const char *found = strstr(text_string(&s->settings), definition);
  return found ? strtol(found + strlen(definition), NULL, 10) : 0;
}

static const char *statement_end(const char *at) {
  for (int depth = 0; *at; at++) {
    depth += (*at == '{') - (*at == '}');
    if (depth == 0 && (*at == ';' || *at == '}')) return at + 1;
  }
  return at;
}

static void write_unrolled(shader *s, const char *at, const char *end, text *out) {
  for (const char *loop = strstr(at, KEYWORD); loop && loop < end; loop = strstr(at, KEYWORD)) {
    const char *variable = loop + strlen(KEYWORD), *comma = strchr(variable, ','),
               *body = strchr(comma, ')') + 1;
    text_format(out, "%.*s {", (int)(loop - at), at);
    at = statement_end(body);
    for (long i = 0, count = count_of(s, comma + 2, (int)(body - comma) - 3); i < count; i++) {
      text_format(out, " { const int %.*s = %ld;", (int)(comma - variable), variable, i);
      write_unrolled(s, body, at, out);
      text_add(out, " }");
    }
    text_add(out, " }");
  }
  text_format(out, "%.*s", (int)(end - at), at);
}

const char *unroll_template(shader *s, const char *glsl) {
  text out = {.memory = s->memory};
  write_unrolled(s, glsl, glsl + strlen(glsl), &out);
  return text_string(&out);
}
