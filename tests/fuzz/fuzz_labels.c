// The command's reader of labels, in lines or JSON and in any encoding.
#include "command.h"
#include "formats/labels.h"
#include "formats/unicode.h"

static void read_labels(void *path) {
  labels found = labels_read(path);
  HOLDS(found.count > 0);
  for (size_t i = 0; i < found.count; i++) {
    HOLDS(found.names[i]);
    for (const char *at = found.names[i]; *at; at += utf8_length(at)) HOLDS(utf8_length(at));
  }
  for (const char *at = printable(found.names[0]); *at; at++) HOLDS((uint8_t)*at >= ' ');
}

void fuzz_one(const uint8_t *data, size_t size) { fuzz_attempt(read_labels, (void *)fuzz_file(data, size)); }
