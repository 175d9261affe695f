// The command's reader of labels, in lines, tables, JSON or YAML, as UTF-8 or after a byte-order mark.
#include "base/common/utf8.h"
#include "command.h"
#include "formats/labels.h"

static void check_names(name_list found) {
  for (size_t i = 0; i < found.count; i++) {
    HOLDS(found.names[i]);
    for (const char *at = found.names[i]; *at; at += utf8_first(at).bytes) HOLDS(utf8_first(at).bytes);
  }
}

static void read_labels(void *path) {
  labels found = labels_read(path);
  HOLDS(found.first.count > 0);
  check_names(found.first);
  check_names(found.second);
  for (const char *at = printable(found.first.names[0]); *at; at++) HOLDS((uint8_t)*at >= ' ');
}

void fuzz_one(const uint8_t *data, size_t size) { fuzz_attempt(read_labels, (void *)fuzz_file(data, size)); }
