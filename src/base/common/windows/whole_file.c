#include "base/common/whole_file.h"

#include "base/common/paths.h"
#include "base/common/windows/wide.h"

#include <fcntl.h>
#include <io.h>
#include <stdatomic.h>

_Static_assert(WHOLE_FILE_PATH_BYTES == LONGEST_PATH, "find_real_path fills a target");

// Of a name's 255 characters, the rest are for a draft's ending.
#define DRAFT_STEM_BYTES 200

void whole_file_discard(whole_file *file) {
  if (file->stream) fclose(file->stream);
  if (*file->draft) path_remove(file->draft);
  file->stream = NULL;
  *file->draft = 0;
}

static int give_up(whole_file *file, int error) {
  whole_file_discard(file);
  return error ? error : EIO;
}

static int find_target(whole_file *file) {
  path_kind kind = path_examine(file->target).kind;
  if (kind == PATH_MISSING) return errno == ENOENT ? 0 : errno;
  if (kind != PATH_FILE) return WHOLE_FILE_NOT_REGULAR;
  if (GetFileAttributesW(widen(file->target).chars) & FILE_ATTRIBUTE_READONLY) return EACCES;
  char real[LONGEST_PATH];
  if (find_real_path(file->target, real) == 0) memcpy(file->target, real, sizeof real);
  return 0;
}

// It may be removed while it is open, as after an interrupt.
static HANDLE open_draft(whole_file *file) {
  static atomic_uint drafts;
  const char *name = path_name(file->target);
  size_t stem = strnlen(name, DRAFT_STEM_BYTES);
  while ((name[stem] & 0xC0) == 0x80) stem--;
  for (;;) {
    if (snprintf(file->draft, sizeof file->draft, "%.*s.%lu-%u.part", (int)(name + stem - file->target),
                 file->target, GetCurrentProcessId(), drafts++) >= WHOLE_FILE_PATH_BYTES) {
      SetLastError(ERROR_FILENAME_EXCED_RANGE);
      return INVALID_HANDLE_VALUE;
    }
    HANDLE handle = CreateFileW(widen(file->draft).chars, GENERIC_WRITE, FILE_SHARE_DELETE, NULL, CREATE_NEW,
                                FILE_ATTRIBUTE_NORMAL, NULL);
    if (handle != INVALID_HANDLE_VALUE || GetLastError() != ERROR_FILE_EXISTS) return handle;
  }
}

int whole_file_open(whole_file *file, const char *path, whole_file_kind kind) {
  *file = (whole_file){kind};
  if (snprintf(file->target, sizeof file->target, "%s", path) >= WHOLE_FILE_PATH_BYTES) return ENAMETOOLONG;
  int error = kind == WHOLE_FILE_LASTING ? find_target(file) : 0;
  if (error) return error;
  HANDLE handle = open_draft(file);
  if (handle == INVALID_HANDLE_VALUE) {
    *file->draft = 0;
    return last_errno();
  }
  int descriptor = _open_osfhandle((intptr_t)handle, _O_WRONLY | _O_BINARY | _O_NOINHERIT);
  file->stream = descriptor < 0 ? NULL : _fdopen(descriptor, "wb");
  if (file->stream) return 0;
  error = errno;
  if (descriptor < 0)
    CloseHandle(handle);
  else
    _close(descriptor);
  return give_up(file, error);
}

int whole_file_close(whole_file *file) {
  FILE *stream = file->stream;
  bool is_written = !ferror(stream) && fflush(stream) == 0 &&
                    (file->kind == WHOLE_FILE_DISPOSABLE || _commit(_fileno(stream)) == 0);
  if (!is_written) return give_up(file, errno);
  file->stream = NULL;
  return fclose(stream) == 0 ? 0 : give_up(file, errno);
}

// ReplaceFileW keeps the old file's permissions.
int whole_file_publish(whole_file *file) {
  wide_path draft = widen(file->draft), target = widen(file->target);
  bool must_last = file->kind == WHOLE_FILE_LASTING;
  if (must_last && GetFileAttributesW(target.chars) != INVALID_FILE_ATTRIBUTES
          ? ReplaceFileW(target.chars, draft.chars, NULL, REPLACEFILE_IGNORE_MERGE_ERRORS, NULL, NULL)
          : MoveFileExW(draft.chars, target.chars,
                        MOVEFILE_REPLACE_EXISTING | (must_last ? MOVEFILE_WRITE_THROUGH : 0)))
    return 0;
  // After these two the old file has lost its name, so the draft is all that there is.
  if (GetLastError() == ERROR_UNABLE_TO_MOVE_REPLACEMENT ||
      GetLastError() == ERROR_UNABLE_TO_MOVE_REPLACEMENT_2)
    *file->draft = 0;
  return give_up(file, last_errno());
}

// Publishing has waited for it.
int whole_file_flush_name(const char *path) {
  (void)path;
  return 0;
}

// A drive or a share can't be created, so only the last folder's failure counts.
int make_folders(const char *path) {
  wide_path wide = widen(path);
  for (wchar_t *at = wide.chars; *at; at++) {
    wchar_t letter = *at;
    if (letter != L'/' && letter != L'\\') continue;
    *at = 0;
    CreateDirectoryW(wide.chars, NULL);
    *at = letter;
  }
  if (CreateDirectoryW(wide.chars, NULL)) return 0;
  int error = last_errno();
  DWORD attributes = GetFileAttributesW(wide.chars);
  if (attributes == INVALID_FILE_ATTRIBUTES) return error;
  return attributes & FILE_ATTRIBUTE_DIRECTORY ? 0 : ENOTDIR;
}
