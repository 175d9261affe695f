#include "base/common/paths.h"

#include "base/common/windows/wide.h"

#include <io.h>

#define TICK_NS 100
#define TICKS_FROM_1601_TO_1970 UINT64_C(116444736000000000)

static uint64_t joined(DWORD high, DWORD low) { return (uint64_t)high << 32 | low; }

static path_facts missing(void) {
  errno = last_errno();
  return (path_facts){PATH_MISSING};
}

static path_facts facts_of(HANDLE handle) {
  DWORD type = GetFileType(handle);
  if (type == FILE_TYPE_PIPE) return (path_facts){PATH_PIPE};
  if (type == FILE_TYPE_CHAR) return (path_facts){PATH_CHARACTERS};
  BY_HANDLE_FILE_INFORMATION found;
  if (!GetFileInformationByHandle(handle, &found)) return missing();
  uint64_t ticks = joined(found.ftLastWriteTime.dwHighDateTime, found.ftLastWriteTime.dwLowDateTime);
  return (path_facts){found.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY ? PATH_FOLDER : PATH_FILE,
                      joined(found.nFileSizeHigh, found.nFileSizeLow), found.dwVolumeSerialNumber,
                      joined(found.nFileIndexHigh, found.nFileIndexLow),
                      (int64_t)((ticks - TICKS_FROM_1601_TO_1970) * TICK_NS)};
}

path_facts path_examine(const char *path) {
  // Opening a named pipe would use up its connection.
  if (_strnicmp(path, "\\\\.\\pipe\\", strlen("\\\\.\\pipe\\")) == 0) return (path_facts){PATH_PIPE};
  HANDLE handle = open_existing(path, FILE_READ_ATTRIBUTES);
  if (handle == INVALID_HANDLE_VALUE) return missing();
  path_facts facts = facts_of(handle);
  CloseHandle(handle);
  return facts;
}

path_facts stream_examine(FILE *stream) { return facts_of((HANDLE)_get_osfhandle(_fileno(stream))); }

// Files that a cloud drive keeps are reparse points too, but stand for no other name.
bool path_is_link(const char *path) {
  WIN32_FIND_DATAW item;
  HANDLE search = FindFirstFileW(widen(path).chars, &item);
  if (search == INVALID_HANDLE_VALUE) return false;
  FindClose(search);
  return item.dwFileAttributes & FILE_ATTRIBUTE_REPARSE_POINT && IsReparseTagNameSurrogate(item.dwReserved0);
}

void stream_set_date(FILE *stream, int64_t written_ns) {
  uint64_t ticks = (uint64_t)(written_ns / TICK_NS) + TICKS_FROM_1601_TO_1970;
  SetFileTime((HANDLE)_get_osfhandle(_fileno(stream)), NULL, NULL,
              &(FILETIME){(DWORD)ticks, (DWORD)(ticks >> 32)});
}

int path_remove(const char *path) { return DeleteFileW(widen(path).chars) ? 0 : last_errno(); }

int folder_list(const char *path, void (*visit)(void *context, const char *name), void *context) {
  char pattern[LONGEST_PATH], name[4 * MAX_PATH];
  if (snprintf(pattern, sizeof pattern, "%s/*", path) >= LONGEST_PATH) return ENAMETOOLONG;
  WIN32_FIND_DATAW item;
  HANDLE search = FindFirstFileW(widen(pattern).chars, &item);
  if (search == INVALID_HANDLE_VALUE) return last_errno();
  do {
    if (narrow(item.cFileName, name, sizeof name) && strcmp(name, ".") != 0 && strcmp(name, "..") != 0)
      visit(context, name);
  } while (FindNextFileW(search, &item));
  FindClose(search);
  return 0;
}
