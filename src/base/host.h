// What the C libraries of different systems spell differently.
#pragma once

#include <stddef.h>

// `bytes` is a multiple of `alignment`. Gives NULL when memory runs out.
void *aligned_allocate(size_t alignment, size_t bytes);
void aligned_free(void *memory); // takes NULL

// Writes the path of Tenon's folder among the user's caches, and returns its length as snprintf does. It is
// empty if the user has none.
int user_cache_folder(char *path, size_t room);
