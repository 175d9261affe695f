#include "base/share.h"

// Where the key is, or else where it belongs.
static shared **place_of(share_table *table, hash128 key) {
  shared **place = &table->root;
  for (uint64_t bits = key.low; *place && !hash_equal((*place)->key, key); bits >>= 1)
    place = &(*place)->children[bits & 1];
  return place;
}

// Any leaf below the item may take its place, since their keys start with the same bits.
static void remove_at(shared **place, shared *item) {
  shared *leaf = item, **last = place;
  while (leaf->children[0] || leaf->children[1]) {
    last = &leaf->children[!leaf->children[0]];
    leaf = *last;
  }
  *last = NULL;
  if (leaf == item) return;
  leaf->children[0] = item->children[0];
  leaf->children[1] = item->children[1];
  *place = leaf;
}

static shared *find_or_add(share_table *table, hash128 key, shared *item) {
  mutex_lock(table->lock);
  shared **place = place_of(table, key);
  if (!*place && item) {
    *item = (shared){.key = key};
    *place = item;
  }
  shared *found = *place;
  if (found) found->users++;
  mutex_unlock(table->lock);
  return found;
}

shared *share_find(share_table *table, hash128 key) { return find_or_add(table, key, NULL); }

shared *share_add(share_table *table, shared *item) { return find_or_add(table, item->key, item); }

bool share_drop(share_table *table, shared *item) {
  mutex_lock(table->lock);
  bool was_last = --item->users == 0;
  if (was_last) remove_at(place_of(table, item->key), item);
  mutex_unlock(table->lock);
  return was_last;
}
