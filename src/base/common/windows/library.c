#include "base/common/library.h"

#include "base/common/windows/wide.h"

#include <string.h>

// A bare name is not looked for in the current folder, where anyone might have left a library.
void *library_open(const char *name) {
  wide_path wide = widen(name);
  if (!strpbrk(name, "/\\")) return LoadLibraryExW(wide.chars, NULL, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
  wide_path whole;
  DWORD length = GetFullPathNameW(wide.chars, LONGEST_PATH, whole.chars, NULL);
  DWORD flags = LOAD_LIBRARY_SEARCH_DEFAULT_DIRS | LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR;
  return length && length < LONGEST_PATH ? LoadLibraryExW(whole.chars, NULL, flags) : NULL;
}

void *library_symbol(void *library, const char *name) {
  return library ? (void *)GetProcAddress(library, name) : NULL;
}

const char *library_error(void) {
  static _Thread_local char cause[256];
  DWORD flags = FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS | FORMAT_MESSAGE_MAX_WIDTH_MASK;
  return FormatMessageA(flags, NULL, GetLastError(), 0, cause, sizeof cause, NULL) ? cause
                                                                                   : "the cause is unknown";
}
