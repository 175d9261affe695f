#include "formats/encoding.h"
#include "base/common/utf8.h"

#include <errno.h>
#include <string.h>

#if defined(_WIN32)
#include "base/common/windows/unicode.h"
#else
#include <iconv.h>

// False unless all of it is in that encoding.
static bool convert_to_utf8(const char *encoding, char *from, size_t bytes, char **end, size_t room) {
  iconv_t decoder = iconv_open("UTF-8", encoding);
  if ((intptr_t)decoder == -1) quit(EXIT_SYSTEM, "can't decode %s: %s", encoding, strerror(errno));
  iconv(decoder, &from, &bytes, end, &room);
  iconv_close(decoder);
  return !bytes;
}
#endif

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
  bool is_whole = convert_to_utf8(encodings[i].name, from, left, &end, room);
  // It passes zeros, and glibc's passes characters beyond Unicode's last.
  const char *at = text;
  while (*at && utf8_first(at).bytes) at += utf8_first(at).bytes;
  return is_whole && at == end ? text : NULL;
}
