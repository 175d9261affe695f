// Compiled shaders on disk, a checksummed file each. It is only a cache, so nothing here fails: what can't be
// read is missing, and what can't be written is dropped. Threads and processes may share a folder.
#pragma once

#include "base/hash.h"

#include <stdatomic.h>

#define DISK_CACHE_BYTES ((uint64_t)256 << 20)

typedef struct disk_cache {
  char folder[2048]; // empty if the cache is off
  uint64_t limit;
  atomic_uint_fast64_t written;
} disk_cache;

// Aligned as by malloc, and the caller's to free. All zeros is none.
typedef struct blob {
  void *data;
  size_t bytes;
} blob;

// `folder` is as a device's `cache_dir`.
void disk_cache_open(disk_cache *cache, const char *folder, uint64_t limit);
blob disk_cache_read(disk_cache *cache, hash128 key);
// Now and then, removes the files that were used longest ago until the folder is within its limit.
void disk_cache_write(disk_cache *cache, hash128 key, blob content);
