// Compiled shaders on disk, a checksummed file each. It is only a cache, so nothing here fails: what can't be
// read is missing, and what can't be written is dropped. Threads and processes may share a folder.
#pragma once

#include "base/hash.h"

#include <stdatomic.h>

#define DISK_CACHE_BYTES ((uint64_t)256 << 20)

#define MOST_LOANS 16

// Entries that a package lends for the time of a compile. They are found before the folder's.
typedef struct cache_loan {
  atomic_bool is_taken;
  _Atomic(const hash_table *) entries;
  atomic_int readers;
} cache_loan;

typedef struct disk_cache {
  char folder[2048]; // empty if the cache is off
  uint64_t limit;
  atomic_uint_fast64_t written;
  cache_loan loans[MOST_LOANS];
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
// These two see neither loans nor the journal.
blob disk_cache_read_file(disk_cache *cache, hash128 key);
void disk_cache_write_file(disk_cache *cache, hash128 key, blob content);

// `entries` maps keys to pointers to blobs. Gives NULL if there are too many loans.
cache_loan *disk_cache_lend(disk_cache *cache, const hash_table *entries);
// Once this returns, no thread reads the entries. Takes NULL.
void disk_cache_recall(cache_loan *loan);
bool disk_cache_has_loans(const disk_cache *cache);
blob disk_cache_read_lent(disk_cache *cache, hash128 key);
// False unless a lent entry has the key and just this size.
bool disk_cache_copy_lent(disk_cache *cache, hash128 key, void *data, size_t bytes);

typedef struct journal_entry {
  struct journal_entry *older;
  hash128 key;
  size_t bytes;
  uint8_t data[];
} journal_entry;

// All zeros is an empty one.
typedef struct cache_journal {
  arena memory;
  journal_entry *newest;
} cache_journal;

// Until it is given NULL, keeps a copy of all that this thread reads or writes: the measurements behind a
// compile, for a package.
void disk_cache_journal(cache_journal *kept);
