#include "formats/json.h"
#include "base/common/utf8.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define REPLACEMENT "\xEF\xBF\xBD"

json_t *json_with(json_t *object, const report_member *members) {
  for (; members->key; members++)
    if (json_object_set_new(object, members->key, members->value) != 0) out_of_memory();
  return object;
}

void json_push(json_t *list, json_t *item) {
  if (json_array_append_new(list, item) != 0) out_of_memory();
}

json_t *json_text(const char *value) {
  if (!value) return json_null();
  char *valid = allocate(strlen(value) + 1, strlen(REPLACEMENT)), *end = valid;
  while (*value) {
    size_t bytes = utf8_first(value).bytes;
    end += sprintf(end, "%.*s", bytes ? (int)bytes : -1, bytes ? value : REPLACEMENT);
    value += bytes ? bytes : 1;
  }
  json_t *text = json_string(valid);
  free(valid);
  return text;
}

json_t *json_texts(const char *const *values, size_t count) {
  json_t *list = json_array();
  for (size_t i = 0; i < count; i++) json_push(list, json_text(values[i]));
  return list;
}

json_t *json_figure(double value) { return isfinite(value) ? json_real(value) : json_null(); }
json_t *json_time(double value) { return json_figure(value < 0 ? NAN : value); }
json_t *json_size(uint64_t value) { return json_integer((json_int_t)value); }

json_t *json_shape(const tn_shape *shape) {
  json_t *list = json_array();
  for (int axis = 0; axis < shape->rank; axis++) json_push(list, json_integer(shape->dims[axis]));
  return list;
}

json_t *json_units(tn_units units) {
  json_t *list = json_array();
  for (tn_units unit = TN_UNIT_CPU; unit <= TN_UNIT_NPU; unit <<= 1)
    if (units & unit) json_push(list, json_text(tn_unit_name((tn_unit)unit)));
  return list;
}

void json_print(FILE *stream, json_t *report, json_layout layout) {
  char *text = json_dumps(report, JSON_REAL_PRECISION(12) | JSON_INDENT(layout == JSON_INDENTED ? 2 : 0));
  if (!text) out_of_memory();
  // jansson escapes only what JSON forbids, or else every letter outside ASCII.
  for (const char *at = text; *at; at += utf8_first(at).bytes) {
    utf8_character next = utf8_first(at);
    if ((is_control(next.code) && *at != '\n') || (*at == '<' && layout == JSON_IN_SCRIPT))
      fprintf(stream, "\\u%04x", (unsigned)next.code);
    else
      fwrite(at, 1, next.bytes, stream);
  }
  fputc('\n', stream);
  free(text);
  json_decref(report);
}
