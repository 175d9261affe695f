#include "formats/unicode.h"

int utf8_length(const char *string) {
  static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
  const uint8_t *bytes = (const uint8_t *)string;
  if (bytes[0] < 0x80) return 1;
  if (bytes[0] < 0xC0 || bytes[0] > 0xF4) return 0;
  int length = 2 + (bytes[0] >= 0xE0) + (bytes[0] >= 0xF0);
  uint32_t code = bytes[0] & (0x7Fu >> length);
  for (int i = 1; i < length; i++) {
    if ((bytes[i] & 0xC0) != 0x80) return 0;
    code = code << 6 | (bytes[i] & 0x3Fu);
  }
  bool surrogate = code >= 0xD800 && code <= 0xDFFF;
  return code < least[length] || code > 0x10FFFF || surrogate ? 0 : length;
}

char *utf8_put(char *out, uint32_t code) {
  if (utf16_is_lead(code) || utf16_is_trail(code)) code = 0xFFFD;
  int following = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  *out++ = (char)(following ? 0xFF80u >> following | code >> 6 * following : code);
  while (following--) *out++ = (char)(0x80 | (code >> 6 * following & 0x3F));
  return out;
}

bool utf16_is_lead(uint32_t unit) { return (unit & 0xFC00) == 0xD800; }
bool utf16_is_trail(uint32_t unit) { return (unit & 0xFC00) == 0xDC00; }

uint32_t utf16_join(uint32_t lead, uint32_t trail) {
  return 0x10000 + ((lead & 0x3FF) << 10) + (trail & 0x3FF);
}

uint32_t from_windows_1252(uint8_t byte) {
  static const uint16_t from_0x80[] = u"€\uFFFD‚ƒ„…†‡ˆ‰Š‹Œ\uFFFDŽ\uFFFD\uFFFD‘’“”•–—˜™š›œ\uFFFDžŸ";
  return byte >= 0x80 && byte < 0xA0 ? from_0x80[byte - 0x80] : byte;
}
