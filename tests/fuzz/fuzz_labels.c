// The command's reader of labels, in lines or JSON, as UTF-8 or after a byte-order mark.
#include "base/common/utf8.h"
#include "command.h"
#include "formats/labels.h"

static void read_labels(void *path) {
  labels found = labels_read(path);
  HOLDS(found.count > 0);
  for (size_t i = 0; i < found.count; i++) {
    HOLDS(found.names[i]);
    for (const char *at = found.names[i]; *at; at += utf8_first(at).bytes) HOLDS(utf8_first(at).bytes);
  }
  for (const char *at = printable(found.names[0]); *at; at++) HOLDS((uint8_t)*at >= ' ');
}

void fuzz_one(const uint8_t *data, size_t size) { fuzz_attempt(read_labels, (void *)fuzz_file(data, size)); }
