#include "base/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define MESSAGE_BYTES 16384
#define CUT_MARK "..."

static _Thread_local char message[MESSAGE_BYTES];

const char *tn_last_error(void) { return message; }

// The bytes of the printable UTF-8 character that starts here, or 0 if none does.
static size_t character_bytes(const unsigned char *at) {
  static const uint32_t smallest[] = {0, 0, 0xA0, 0x800, 0x10000};
  if (at[0] < 0x80) return (at[0] >= ' ' && at[0] != 0x7F) || at[0] == '\n' || at[0] == '\t';
  if (at[0] < 0xC0 || at[0] > 0xF4) return 0;
  size_t bytes = 2 + (size_t)(at[0] >= 0xE0) + (size_t)(at[0] >= 0xF0);
  uint32_t code = at[0] & (0x7FU >> bytes);
  for (size_t i = 1; i < bytes; i++) {
    if ((at[i] & 0xC0) != 0x80) return 0;
    code = code << 6 | (at[i] & 0x3FU);
  }
  bool is_surrogate = code >= 0xD800 && code <= 0xDFFF;
  return code >= smallest[bytes] && code <= 0x10FFFF && !is_surrogate ? bytes : 0;
}

// Messages quote names from models, which may be any bytes, and end up on terminals and in JSON.
static void set_message(const char *draft) {
  size_t length = 0;
  while (draft[length]) {
    size_t bytes = character_bytes((const unsigned char *)draft + length);
    if (length + bytes + sizeof CUT_MARK >= MESSAGE_BYTES) {
      memcpy(message + length, CUT_MARK, sizeof CUT_MARK);
      return;
    }
    memcpy(message + length, bytes ? draft + length : "?", bytes ? bytes : 1);
    length += bytes ? bytes : 1;
  }
  message[length] = '\0';
}

tn_status fail(tn_status status, const char *format, ...) {
  char draft[MESSAGE_BYTES + 1]; // an argument may be the last message
  va_list arguments;
  va_start(arguments, format);
  if (vsnprintf(draft, sizeof draft, format, arguments) < 0) draft[0] = '\0';
  va_end(arguments);
  set_message(draft);
  return status;
}

tn_status fail_context(tn_status status, const char *format, ...) {
  if (status == TN_OK) return status;
  char context[MESSAGE_BYTES / 8]; // a long name must not push the cause out
  va_list arguments;
  va_start(arguments, format);
  int length = vsnprintf(context, sizeof context, format, arguments);
  va_end(arguments);
  if (length < 0) return status;
  return fail(status, "%s%s: %s", context, (size_t)length >= sizeof context ? CUT_MARK : "", message);
}
