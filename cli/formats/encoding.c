#include "formats/encoding.h"
#include "base/common/utf8.h"

#include <errno.h>
#include <iconv.h>
#include <string.h>

static const struct {
  const char *mark;
  size_t bytes;
  const char *name;
} encodings[] = {{"\xFF\xFE\0\0", 4, "UTF-32LE"}, {"\0\0\xFE\xFF", 4, "UTF-32BE"},
                 {"\xFF\xFE", 2, "UTF-16LE"},     {"\xFE\xFF", 2, "UTF-16BE"},
                 {"\xEF\xBB\xBF", 3, "UTF-8"},    {"", 0, "UTF-8"}};

char *decode_text(const file_bytes *file) {
  size_t i = 0;
  while (file->size < encodings[i].bytes || memcmp(file->data, encodings[i].mark, encodings[i].bytes) != 0)
    i++;
  size_t left = file->size - encodings[i].bytes, room = left + left / 2;
  char *from = (char *)file->data + encodings[i].bytes, *text = keep(room + 1, 1), *end = text;
  iconv_t decoder = iconv_open("UTF-8", encodings[i].name);
  if ((intptr_t)decoder == -1)
    quit(EXIT_SYSTEM, "%s: can't decode %s: %s", file->path, encodings[i].name, strerror(errno));
  iconv(decoder, &from, &left, &end, &room);
  iconv_close(decoder);
  // It passes zeros, and glibc's passes characters beyond Unicode's last.
  const char *at = text;
  while (*at && utf8_first(at).bytes) at += utf8_first(at).bytes;
  return !left && at == end ? text : NULL;
}
