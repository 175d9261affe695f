// Things that are found by the hash of their content, and counted so that the last user can free them.
#pragma once

#include "base/hash.h"
#include "base/thread.h"

// The first member of what is shared.
typedef struct shared {
  hash128 key;
  size_t users;
  struct shared *children[2]; // by one more bit of their keys
} shared;

// All zeros but for `lock` is an empty table. Any thread may use it, and it allocates nothing.
typedef struct share_table {
  mutex *lock;
  shared *root; // of a digital search tree, which keys that are hashes keep shallow
} share_table;

// Counts the caller as a user. NULL if the key is not there.
shared *share_find(share_table *table, hash128 key);
// As share_find, but adds `item` if its key is not there.
shared *share_add(share_table *table, shared *item);
// True if the caller was the last user: the item has left the table, and is the caller's to free.
bool share_drop(share_table *table, shared *item);
