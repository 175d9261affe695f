// Windows has no iconv, and its own calls know neither UTF-32 nor big-endian text.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

static inline uint32_t read_code_unit(const char *from, size_t width, bool is_big_endian) {
  uint32_t unit = 0;
  for (size_t i = 0; i < width; i++) unit = unit << 8 | (uint8_t)from[is_big_endian ? i : width - 1 - i];
  return unit;
}

// From "UTF-8", "UTF-16LE" and their like, with room for half as much again. Moves `end` past what it wrote.
// The caller checks that: half a surrogate pair, for one, becomes bad UTF-8.
static inline bool convert_to_utf8(const char *encoding, const char *from, size_t bytes, char **end,
                                   size_t room) {
  size_t width = strstr(encoding, "32") ? 4 : strstr(encoding, "16") ? 2 : 1;
  bool is_big_endian = strstr(encoding, "BE");
  if (bytes % width || room < bytes + bytes / 2) return false;
  for (size_t at = 0; at < bytes; at += width) {
    uint32_t code = read_code_unit(from + at, width, is_big_endian);
    uint32_t next = width == 2 && at + 2 < bytes ? read_code_unit(from + at + 2, 2, is_big_endian) : 0;
    if (code >> 10 == 0x36 && next >> 10 == 0x37) {
      code = 0x10000 + ((code & 0x3FF) << 10 | (next & 0x3FF));
      at += 2;
    }
    if (code > 0x10FFFF) return false;
    int more = width == 1 || code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
    *(*end)++ = (char)(more ? 0xFF80 >> more | code >> 6 * more : code);
    while (more--) *(*end)++ = (char)(0x80 | (code >> 6 * more & 0x3F));
  }
  return true;
}
