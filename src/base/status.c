#include "base/status.h"

#include "base/common/utf8.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define MESSAGE_BYTES 16384
#define CUT_MARK "..."

static _Thread_local char message[MESSAGE_BYTES];

const char *tn_last_error(void) { return message; }

// The bytes of the printable UTF-8 character that starts here, or 0 if none does.
static size_t character_bytes(const char *at) {
  utf8_character next = utf8_first(at);
  bool is_control = next.code < ' ' || (next.code >= 0x7F && next.code < 0xA0);
  return !is_control || *at == '\n' || *at == '\t' ? next.bytes : 0;
}

// Messages quote names from models, which may be any bytes, and end up on terminals and in JSON.
static void set_message(const char *draft) {
  size_t length = 0;
  while (draft[length]) {
    size_t bytes = character_bytes(draft + length);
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
