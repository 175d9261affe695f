// Tenon's paths are UTF-8, and Windows takes UTF-16.
#pragma once

#define WIN32_LEAN_AND_MEAN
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
