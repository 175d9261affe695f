#include "base/system.h"

#include "base/common/windows/wide.h"

#include <math.h>
#include <stdio.h>

#define TICKS_PER_SECOND 1e7
#define SECONDS_FROM_1601_TO_1970 11644473600.0

void sleep_seconds(double seconds) { Sleep((DWORD)fmin(ceil(seconds * 1e3), INFINITE - 1.0)); }

uint64_t system_memory_bytes(void) {
  MEMORYSTATUSEX memory = {sizeof memory};
  return GlobalMemoryStatusEx(&memory) ? memory.ullTotalPhys : UINT64_MAX;
}

// Large pages need a privilege here.
void memory_expect_filling(void *start, size_t bytes) { (void)start, (void)bytes; }

void memory_give_back(void *start, size_t bytes) {
  SYSTEM_INFO system;
  GetSystemInfo(&system);
  size_t page = system.dwPageSize, before = -(uintptr_t)start % page;
  if (bytes >= before + page)
    VirtualAlloc((char *)start + before, (bytes - before) / page * page, MEM_RESET, PAGE_READWRITE);
}

void folder_visit(const char *path, void (*visit)(void *context, const folder_entry *entry), void *context) {
  char pattern[LONGEST_PATH], name[4 * MAX_PATH];
  if (snprintf(pattern, sizeof pattern, "%s/*", path) >= LONGEST_PATH) return;
  WIN32_FIND_DATAW item;
  HANDLE search = FindFirstFileW(widen(pattern).chars, &item);
  if (search == INVALID_HANDLE_VALUE) return;
  do {
    if (item.dwFileAttributes & (FILE_ATTRIBUTE_DIRECTORY | FILE_ATTRIBUTE_REPARSE_POINT) ||
        !narrow(item.cFileName, name, sizeof name))
      continue;
    uint64_t ticks = (uint64_t)item.ftLastWriteTime.dwHighDateTime << 32 | item.ftLastWriteTime.dwLowDateTime;
    visit(context, &(folder_entry){name, (uint64_t)item.nFileSizeHigh << 32 | item.nFileSizeLow,
                                   (double)ticks / TICKS_PER_SECOND - SECONDS_FROM_1601_TO_1970});
  } while (FindNextFileW(search, &item));
  FindClose(search);
}

void file_touch(const char *path) {
  HANDLE handle = open_existing(path, FILE_WRITE_ATTRIBUTES);
  if (handle == INVALID_HANDLE_VALUE) return;
  FILETIME now;
  GetSystemTimeAsFileTime(&now);
  SetFileTime(handle, NULL, NULL, &now);
  CloseHandle(handle);
}
