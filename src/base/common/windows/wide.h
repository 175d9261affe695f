// Tenon's paths are UTF-8, and Windows takes UTF-16.
#pragma once

#define WIN32_LEAN_AND_MEAN
#include <errno.h>
#include <windows.h>

#define LONGEST_PATH 4096

typedef struct wide_path {
  wchar_t chars[LONGEST_PATH];
} wide_path;

// Empty, and so the name of nothing, if it is too long or not UTF-8.
static inline wide_path widen(const char *path) {
  wide_path wide;
  if (!MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, wide.chars, LONGEST_PATH))
    wide.chars[0] = 0;
  return wide;
}

static inline BOOL narrow(const wchar_t *wide, char *path, int room) {
  return WideCharToMultiByte(CP_UTF8, 0, wide, -1, path, room, NULL, NULL) != 0;
}

// Takes folders too, and lets others go on reading, writing and renaming.
static inline HANDLE open_existing(const char *path, DWORD access) {
  return CreateFileW(widen(path).chars, access, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, NULL,
                     OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, NULL);
}

// The number that POSIX has for this thread's last error.
static inline int last_errno(void) {
  switch (GetLastError()) {
  case ERROR_FILE_NOT_FOUND:
  case ERROR_PATH_NOT_FOUND:
  case ERROR_INVALID_DRIVE:
  case ERROR_BAD_NETPATH: return ENOENT;
  case ERROR_INVALID_NAME: return EINVAL;
  case ERROR_DIRECTORY: return ENOTDIR;
  case ERROR_ACCESS_DENIED:
  case ERROR_WRITE_PROTECT: return EACCES;
  case ERROR_SHARING_VIOLATION:
  case ERROR_UNABLE_TO_REMOVE_REPLACED: return EBUSY;
  case ERROR_FILENAME_EXCED_RANGE: return ENAMETOOLONG;
  case ERROR_DISK_FULL:
  case ERROR_HANDLE_DISK_FULL: return ENOSPC;
  case ERROR_NOT_ENOUGH_MEMORY: return ENOMEM;
  default: return EIO;
  }
}

// With every link followed. Returns 0 or the error's number.
static inline int find_real_path(const char *path, char real[LONGEST_PATH]) {
  HANDLE handle = open_existing(path, 0);
  if (handle == INVALID_HANDLE_VALUE) return last_errno();
  wide_path wide;
  DWORD length = GetFinalPathNameByHandleW(handle, wide.chars, LONGEST_PATH, FILE_NAME_NORMALIZED);
  int error = length ? ENAMETOOLONG : last_errno();
  CloseHandle(handle);
  return length && length < LONGEST_PATH && narrow(wide.chars, real, LONGEST_PATH) ? 0 : error;
}
