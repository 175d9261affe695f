#include "base/host.h"

#include "base/common/windows/wide.h"

#include <malloc.h>
#include <stdio.h>

void *aligned_allocate(size_t alignment, size_t bytes) { return _aligned_malloc(bytes, alignment); }
void aligned_free(void *memory) { _aligned_free(memory); }

int user_cache_folder(char *path, size_t room) {
  wide_path wide;
  char caches[LONGEST_PATH];
  DWORD length = GetEnvironmentVariableW(L"LOCALAPPDATA", wide.chars, LONGEST_PATH);
  if (!length || length >= LONGEST_PATH || !narrow(wide.chars, caches, sizeof caches))
    return snprintf(path, room, "%s", "");
  return snprintf(path, room, "%s/tenon", caches);
}
