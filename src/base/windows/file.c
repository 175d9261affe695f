#include "base/file.h"

#include "base/limit.h"
#include "base/windows/paths.h"

#include <stdatomic.h>
#include <stdio.h>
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

// Returns 0 or the error's number.
static DWORD find_real_path(const char *path, char real[LONGEST_PATH]) {
  HANDLE handle = open_existing(path, 0);
  if (handle == INVALID_HANDLE_VALUE) return GetLastError();
  wide_path wide;
  DWORD length = GetFinalPathNameByHandleW(handle, wide.chars, LONGEST_PATH, FILE_NAME_NORMALIZED);
  DWORD error = length ? ERROR_FILENAME_EXCED_RANGE : GetLastError();
  CloseHandle(handle);
  return length && length < LONGEST_PATH && narrow(wide.chars, real, LONGEST_PATH) ? 0 : error;
}

// With forward slashes, as callers compare them.
tn_status file_resolve(const char *path, arena *memory, const char **resolved) {
  char real[LONGEST_PATH];
  DWORD error = find_real_path(path, real);
  if (error) return fail_windows(error);
  for (char *at = strchr(real, '\\'); at; at = strchr(at, '\\')) *at = '/';
  if (strncmp(real, "//?/UNC/", 8) == 0)
    *resolved = arena_format(memory, "//%s", real + 8);
  else
    *resolved = arena_string(memory, real + (strncmp(real, "//?/", 4) == 0 ? 4 : 0));
  return TN_OK;
}

// Returns 0 or the error's number.
static DWORD write_all(HANDLE handle, const char *data, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    DWORD written, wanted = (DWORD)(bytes - done < LONGEST_TRANSFER ? bytes - done : LONGEST_TRANSFER);
    if (!WriteFile(handle, data + done, wanted, &written, NULL)) return GetLastError();
    done += written;
  }
  return 0;
}

static HANDLE open_draft(const char *path, wide_path *draft) {
  static atomic_uint drafts;
  for (;;) {
    char name[LONGEST_PATH];
    int length = snprintf(name, sizeof name, "%s.%lu-%u.part", path, GetCurrentProcessId(), drafts++);
    *draft = widen(length < LONGEST_PATH ? name : "");
    HANDLE handle =
        CreateFileW(draft->chars, GENERIC_WRITE, 0, NULL, CREATE_NEW, FILE_ATTRIBUTE_NORMAL, NULL);
    if (handle != INVALID_HANDLE_VALUE || GetLastError() != ERROR_FILE_EXISTS) return handle;
  }
}

// ReplaceFileW keeps the old file's permissions, and refuses one that is read-only.
static bool publish(const wide_path *draft, const char *path, bool must_last) {
  wide_path target = widen(path);
  if (must_last && GetFileAttributesW(target.chars) != INVALID_FILE_ATTRIBUTES)
    return ReplaceFileW(target.chars, draft->chars, NULL, REPLACEFILE_IGNORE_MERGE_ERRORS, NULL, NULL);
  DWORD flags = MOVEFILE_REPLACE_EXISTING | (must_last ? MOVEFILE_WRITE_THROUGH : 0);
  return MoveFileExW(draft->chars, target.chars, flags);
}

static tn_status write_whole(const char *path, bool must_last, const void *data, size_t bytes) {
  wide_path draft;
  HANDLE handle = open_draft(path, &draft);
  if (handle == INVALID_HANDLE_VALUE) return fail_windows(GetLastError());
  DWORD error = write_all(handle, data, bytes);
  if (!error && must_last && !FlushFileBuffers(handle)) error = GetLastError();
  if (!CloseHandle(handle) && !error) error = GetLastError();
  if (!error && !publish(&draft, path, must_last)) error = GetLastError();
  if (!error) return TN_OK;
  // After these two the old file has lost its name, so the draft is all that there is.
  if (error != ERROR_UNABLE_TO_MOVE_REPLACEMENT && error != ERROR_UNABLE_TO_MOVE_REPLACEMENT_2)
    DeleteFileW(draft.chars);
  return fail_windows(error);
}

tn_status file_write(const char *path, const void *data, size_t bytes) {
  char real[LONGEST_PATH];
  return write_whole(find_real_path(path, real) == 0 ? real : path, true, data, bytes);
}

tn_status file_write_disposable(const char *path, const void *data, size_t bytes) {
  return write_whole(path, false, data, bytes);
}

// A drive or a share can't be created, so only the last folder's failure counts.
tn_status folder_create(const char *path) {
  wide_path wide = widen(path);
  for (wchar_t *at = wide.chars; *at; at++) {
    wchar_t letter = *at;
    if (letter != L'/' && letter != L'\\') continue;
    *at = 0;
    CreateDirectoryW(wide.chars, NULL);
    *at = letter;
  }
  if (CreateDirectoryW(wide.chars, NULL)) return TN_OK;
  DWORD error = GetLastError(), attributes = GetFileAttributesW(wide.chars);
  if (attributes == INVALID_FILE_ATTRIBUTES) return fail_windows(error);
  return attributes & FILE_ATTRIBUTE_DIRECTORY ? TN_OK : fail_windows(ERROR_DIRECTORY);
}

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
