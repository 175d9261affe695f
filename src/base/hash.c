#include "base/hash.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

typedef struct hash_slot {
  hash128 key;
  uintptr_t value; // 0 in a free slot
} hash_slot;

hash128 hash_bytes(hash128 seed, const void *data, size_t bytes) {
  // XXH3's own seed has only 64 bits, so the seed is hashed together with the data's hash.
  XXH128_canonical_t both[2];
  XXH128_canonicalFromHash(&both[0], (XXH128_hash_t){.low64 = seed.low, .high64 = seed.high});
  XXH128_canonicalFromHash(&both[1], XXH3_128bits(data, bytes));
  XXH128_hash_t result = XXH3_128bits(both, sizeof both);
  return (hash128){result.low64, result.high64};
}

hash128 hash_string(hash128 seed, const char *string) { return hash_bytes(seed, string, strlen(string)); }

// The key's slot, or the free one where it belongs. The capacity is a power of two.
static hash_slot *find_slot(const hash_table *table, hash128 key) {
  // Mixed again, as a caller may make a key from small numbers or an address.
  uint64_t mixed = (key.low + key.high * 0xC2B2AE3D27D4EB4FU) * 0x9E3779B97F4A7C15U;
  for (size_t i = (size_t)(mixed >> 32);; i++) {
    hash_slot *slot = &table->slots[i & (table->capacity - 1)];
    if (!slot->value || hash_equal(slot->key, key)) return slot;
  }
}

static void grow(hash_table *table) {
  hash_table larger = *table;
  larger.capacity = table->capacity ? table->capacity * 2 : 32;
  larger.slots = ARENA_NEW(table->memory, hash_slot, larger.capacity);
  for (size_t i = 0; i < table->capacity; i++)
    if (table->slots[i].value) *find_slot(&larger, table->slots[i].key) = table->slots[i];
  *table = larger;
}

uintptr_t hash_table_get(const hash_table *table, hash128 key) {
  return table->capacity ? find_slot(table, key)->value : 0;
}

void hash_table_set(hash_table *table, hash128 key, uintptr_t value) {
  if (table->count * 2 >= table->capacity) grow(table);
  hash_slot *slot = find_slot(table, key);
  if (!slot->value) table->count++;
  *slot = (hash_slot){key, value};
}

bool hash_table_add(hash_table *table, hash128 key, uintptr_t value) {
  bool is_new = !hash_table_get(table, key);
  if (is_new) hash_table_set(table, key, value);
  return is_new;
}
