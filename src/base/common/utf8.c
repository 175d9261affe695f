#include "base/common/utf8.h"

#include <stdbool.h>

utf8_character utf8_first(const char *string) {
  static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
  const uint8_t *at = (const uint8_t *)string;
  if (at[0] < 0x80) return (utf8_character){1, at[0]};
  if (at[0] < 0xC0 || at[0] > 0xF4) return (utf8_character){0};
  size_t bytes = 2 + (size_t)(at[0] >= 0xE0) + (size_t)(at[0] >= 0xF0);
  uint32_t code = at[0] & (0x7FU >> bytes);
  for (size_t i = 1; i < bytes; i++) {
    if ((at[i] & 0xC0) != 0x80) return (utf8_character){0};
    code = code << 6 | (at[i] & 0x3FU);
  }
  bool is_valid = code >= smallest[bytes] && code <= 0x10FFFF && (code < 0xD800 || code > 0xDFFF);
  return is_valid ? (utf8_character){bytes, code} : (utf8_character){0};
}
