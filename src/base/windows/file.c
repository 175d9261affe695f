#include "base/file.h"

#include "base/common/windows/wide.h"
#include "base/limit.h"

#include <string.h>

#define LONGEST_TRANSFER ((size_t)1 << 30)

static tn_status fail_windows(DWORD error) {
  wchar_t wide[256];
  char cause[1024];
  DWORD flags = FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS | FORMAT_MESSAGE_MAX_WIDTH_MASK;
  if (!FormatMessageW(flags, NULL, error, 0, wide, COUNT_OF(wide), NULL) ||
      !narrow(wide, cause, sizeof cause))
    return fail(TN_ERROR_FILE, "system error %lu", error);
  size_t length = strlen(cause);
  while (length && strchr(". \r\n", cause[length - 1])) length--;
  return fail(error == ERROR_NOT_ENOUGH_MEMORY ? TN_ERROR_MEMORY : TN_ERROR_FILE, "%.*s", (int)length, cause);
}

// This C library has a message for each thread.
tn_status fail_errno(int error) {
  return fail(error == ENOMEM ? TN_ERROR_MEMORY : TN_ERROR_FILE, "%s", strerror(error));
}

tn_status file_get_version(const readable_file *file, file_version *version) {
  HANDLE handle = (HANDLE)file->handle;
  BY_HANDLE_FILE_INFORMATION facts;
  if (GetFileType(handle) != FILE_TYPE_DISK) return fail(TN_ERROR_FILE, "it is not a regular file");
  if (!GetFileInformationByHandle(handle, &facts)) return fail_windows(GetLastError());
  if (facts.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY)
    return fail(TN_ERROR_FILE, "it is a folder, not a file");
  *version = (file_version){
      (uint64_t)facts.nFileSizeHigh << 32 | facts.nFileSizeLow,
      (uint64_t)facts.ftLastWriteTime.dwHighDateTime << 32 | facts.ftLastWriteTime.dwLowDateTime,
      facts.dwVolumeSerialNumber, (uint64_t)facts.nFileIndexHigh << 32 | facts.nFileIndexLow};
  return TN_OK;
}

tn_status file_open(const char *path, readable_file *file) {
  HANDLE handle = open_existing(path, GENERIC_READ);
  *file = (readable_file){handle != INVALID_HANDLE_VALUE, (intptr_t)handle};
  if (!file->is_open) return fail_windows(GetLastError());
  tn_status status = file_get_version(file, &file->version);
  if (status == TN_OK) status = limit_check(LIMIT_FILE_BYTES, file->version.bytes, "the file has");
  if (status != TN_OK) file_close(file);
  return status;
}

void file_close(readable_file *file) {
  if (file->is_open) CloseHandle((HANDLE)file->handle);
  file->is_open = false;
}

tn_status file_read_some(const readable_file *file, uint64_t offset, size_t bytes, void *into, size_t *done) {
  OVERLAPPED place = {.Offset = (DWORD)offset, .OffsetHigh = (DWORD)(offset >> 32)};
  DWORD count = 0, wanted = (DWORD)(bytes < LONGEST_TRANSFER ? bytes : LONGEST_TRANSFER);
  bool is_read = ReadFile((HANDLE)file->handle, into, wanted, &count, &place);
  *done = count;
  return is_read || GetLastError() == ERROR_HANDLE_EOF ? TN_OK : fail_windows(GetLastError());
}

// With forward slashes, as callers compare them.
tn_status file_resolve(const char *path, arena *memory, const char **resolved) {
  char real[LONGEST_PATH];
  int error = find_real_path(path, real);
  if (error) return fail_errno(error);
  for (char *at = strchr(real, '\\'); at; at = strchr(at, '\\')) *at = '/';
  if (strncmp(real, "//?/UNC/", 8) == 0)
    *resolved = arena_format(memory, "//%s", real + 8);
  else
    *resolved = arena_string(memory, real + (strncmp(real, "//?/", 4) == 0 ? 4 : 0));
  return TN_OK;
}
