#include "formats/json.h"
#include "formats/unicode.h"

#include <inttypes.h>
#include <math.h>

// Deeper values share a line, so that an input or a step takes one.
enum { DEEPEST_LINE = 2 };

static void write_string(FILE *stream, const char *text) {
  fputc('"', stream);
  while (*text) {
    int length = utf8_length(text);
    if (length == 0)
      fputs("\\ufffd", stream);
    else if (control_code(text) >= 0)
      fprintf(stream, "\\u%04x", (unsigned)control_code(text));
    else
      fprintf(stream, "%s%.*s", *text == '"' || *text == '\\' ? "\\" : "", length, text);
    text += length ? length : 1;
  }
  fputc('"', stream);
}

static void begin_value(json *out, const char *key) {
  if (out->after_value) fputs(out->depth > DEEPEST_LINE ? ", " : ",", out->stream);
  if (out->depth > 0 && out->depth <= DEEPEST_LINE) fprintf(out->stream, "\n%*s", 2 * out->depth, "");
  if (key) {
    write_string(out->stream, key);
    fputs(": ", out->stream);
  }
  out->after_value = true;
}

static void open_bracket(json *out, const char *key, char bracket) {
  begin_value(out, key);
  fputc(bracket, out->stream);
  out->depth++;
  out->after_value = false;
}

static void close_bracket(json *out, char bracket) {
  if (out->after_value && out->depth <= DEEPEST_LINE) fprintf(out->stream, "\n%*s", 2 * out->depth - 2, "");
  fputc(bracket, out->stream);
  out->after_value = true;
  if (--out->depth == 0) fputc('\n', out->stream);
}

json json_line(FILE *stream) { return (json){stream, DEEPEST_LINE + 1}; }

void json_object(json *out, const char *key) { open_bracket(out, key, '{'); }
void json_object_end(json *out) { close_bracket(out, '}'); }
void json_list(json *out, const char *key) { open_bracket(out, key, '['); }
void json_list_end(json *out) { close_bracket(out, ']'); }

void json_string(json *out, const char *key, const char *value) {
  begin_value(out, key);
  if (value)
    write_string(out->stream, value);
  else
    fputs("null", out->stream);
}

void json_number(json *out, const char *key, double value) {
  begin_value(out, key);
  if (isfinite(value))
    fprintf(out->stream, "%.12g", value);
  else
    fputs("null", out->stream);
}

void json_integer(json *out, const char *key, int64_t value) {
  begin_value(out, key);
  fprintf(out->stream, "%" PRId64, value);
}

void json_bool(json *out, const char *key, bool value) {
  begin_value(out, key);
  fputs(value ? "true" : "false", out->stream);
}

void json_strings(json *out, const char *key, const char *const *values, size_t count) {
  json_list(out, key);
  for (size_t i = 0; i < count; i++) json_string(out, NULL, values[i]);
  json_list_end(out);
}

void json_shape(json *out, const char *key, const tn_shape *shape) {
  json_list(out, key);
  for (int axis = 0; axis < shape->rank; axis++) json_integer(out, NULL, shape->dims[axis]);
  json_list_end(out);
}

void json_units(json *out, const char *key, tn_units units) {
  json_list(out, key);
  for (tn_units unit = TN_UNIT_CPU; unit <= TN_UNIT_NPU; unit <<= 1)
    if (units & unit) json_string(out, NULL, tn_unit_name((tn_unit)unit));
  json_list_end(out);
}
