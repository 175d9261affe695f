#include "base/share.h"

// Where the key is, or else the end of its bucket.
static shared **place_of(share_table *table, hash128 key) {
  shared **place = &table->buckets[key.low % SHARE_BUCKETS];
  while (*place && !hash_equal((*place)->key, key)) place = &(*place)->next;
  return place;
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
  if (was_last) *place_of(table, item->key) = item->next;
  mutex_unlock(table->lock);
  return was_last;
}
