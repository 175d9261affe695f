#include "base/host.h"

#include <stdio.h>
#include <stdlib.h>

void *aligned_allocate(size_t alignment, size_t bytes) { return aligned_alloc(alignment, bytes); }
void aligned_free(void *memory) { free(memory); }

int user_cache_folder(char *path, size_t room) {
  const char *xdg = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
  if (xdg && xdg[0] == '/') return snprintf(path, room, "%s/tenon", xdg);
  return home && home[0] ? snprintf(path, room, "%s/.cache/tenon", home) : snprintf(path, room, "%s", "");
}
