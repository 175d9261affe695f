// Hashes wide enough to stand for their content, and a table keyed by them.
#pragma once

#include "base/arena.h"

typedef struct hash128 {
  uint64_t low, high;
} hash128;

// Chains: pass the last result as `seed`, or all zeros to start. The same on every run and machine.
hash128 hash_bytes(hash128 seed, const void *data, size_t bytes);
hash128 hash_string(hash128 seed, const char *string);
static inline hash128 hash_name(const char *name) { return hash_string((hash128){0}, name); }
static inline bool hash_equal(hash128 a, hash128 b) { return a.low == b.low && a.high == b.high; }

// Start one as `(hash_table){.memory = arena}`.
typedef struct hash_table {
  arena *memory;
  struct hash_slot *slots;
  size_t count, capacity;
} hash_table;

// Returns 0 for a key that is not there, so 0 can't be stored.
uintptr_t hash_table_get(const hash_table *table, hash128 key);
void hash_table_set(hash_table *table, hash128 key, uintptr_t value);
// False if the key is there already, and then it keeps its value.
bool hash_table_add(hash_table *table, hash128 key, uintptr_t value);
