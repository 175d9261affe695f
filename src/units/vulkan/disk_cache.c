#include "units/vulkan/disk_cache.h"

#include "base/common/paths.h"
#include "base/file.h"
#include "base/host.h"
#include "base/system.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// A file is named by its key, and holds the hash of its key and content, then the content.
#define KEY_DIGITS 32
#define SUFFIX ".shader"
// The folder is measured at the first write, and again each time this share of its limit has been written.
#define TRIMS_PER_LIMIT 16

typedef struct cache_path {
  char chars[sizeof((disk_cache *)0)->folder + 128];
} cache_path;

typedef struct cached_file {
  char name[96];
  uint64_t bytes;
  double used;
} cached_file;

typedef struct listing {
  cached_file *files;
  size_t count, capacity;
  uint64_t bytes;
} listing;

void disk_cache_open(disk_cache *cache, const char *folder, uint64_t limit) {
  if (!folder) folder = getenv("TENON_CACHE_DIR");
  int length = folder ? snprintf(cache->folder, sizeof cache->folder, "%s", folder)
                      : user_cache_folder(cache->folder, sizeof cache->folder);
  if (length < 0 || (size_t)length >= sizeof cache->folder) cache->folder[0] = '\0';
  cache->limit = limit;
  cache->written = 0;
  memset(cache->loans, 0, sizeof cache->loans);
}

static cache_path path_of(const disk_cache *cache, hash128 key) {
  cache_path path;
  snprintf(path.chars, sizeof path.chars, "%s/%016" PRIx64 "%016" PRIx64 SUFFIX, cache->folder, key.high,
           key.low);
  return path;
}

static blob read_checked(const readable_file *file, hash128 key) {
  hash128 checksum;
  if (file->version.bytes <= sizeof checksum) return (blob){0};
  size_t bytes = file->version.bytes - sizeof checksum;
  blob content = {malloc(bytes), bytes};
  if (content.data && file_read_into(file, 0, sizeof checksum, &checksum) == TN_OK &&
      file_read_into(file, sizeof checksum, bytes, content.data) == TN_OK &&
      hash_equal(checksum, hash_bytes(key, content.data, bytes)))
    return content;
  free(content.data);
  return (blob){0};
}

blob disk_cache_read_file(disk_cache *cache, hash128 key) {
  if (!cache->folder[0]) return (blob){0};
  cache_path path = path_of(cache, key);
  readable_file file;
  if (file_open(path.chars, &file) != TN_OK) return (blob){0};
  blob content = file.version.bytes <= cache->limit ? read_checked(&file, key) : (blob){0};
  file_close(&file);
  if (content.data) file_touch(path.chars);
  return content;
}

// Takes only our own files, and the drafts of them that a killed process left.
static void list_file(void *context, const folder_entry *entry) {
  listing *list = context;
  size_t length = strlen(entry->name);
  if (strspn(entry->name, "0123456789abcdef") != KEY_DIGITS ||
      strncmp(entry->name + KEY_DIGITS, SUFFIX, strlen(SUFFIX)) != 0 || length >= sizeof list->files->name)
    return;
  if (list->count == list->capacity) {
    size_t capacity = list->capacity * 2 + 256;
    cached_file *files = realloc(list->files, capacity * sizeof *files);
    if (!files) return;
    list->files = files;
    list->capacity = capacity;
  }
  cached_file *file = &list->files[list->count++];
  *file = (cached_file){.bytes = entry->bytes, .used = entry->changed};
  memcpy(file->name, entry->name, length);
  list->bytes += entry->bytes;
}

static int compare_use(const void *a, const void *b) {
  const cached_file *x = a, *y = b;
  return (x->used > y->used) - (x->used < y->used);
}

// Leaves room for all that may be written before the next trim.
static void trim(const disk_cache *cache) {
  uint64_t target = cache->limit - cache->limit / TRIMS_PER_LIMIT;
  listing list = {0};
  folder_visit(cache->folder, list_file, &list);
  if (list.bytes > target) qsort(list.files, list.count, sizeof *list.files, compare_use);
  for (size_t i = 0; i < list.count && list.bytes > target; i++) {
    cache_path path;
    snprintf(path.chars, sizeof path.chars, "%s/%s", cache->folder, list.files[i].name);
    path_remove(path.chars);
    list.bytes -= list.files[i].bytes;
  }
  free(list.files);
}

void disk_cache_write_file(disk_cache *cache, hash128 key, blob content) {
  if (!cache->folder[0] || !content.bytes || folder_create(cache->folder) != TN_OK) return;
  hash128 checksum = hash_bytes(key, content.data, content.bytes);
  size_t bytes = sizeof checksum + content.bytes;
  char *whole = malloc(bytes);
  if (!whole) return;
  memcpy(whole, &checksum, sizeof checksum);
  memcpy(whole + sizeof checksum, content.data, content.bytes);
  (void)file_write_disposable(path_of(cache, key).chars, whole, bytes);
  free(whole);
  uint64_t before = atomic_fetch_add(&cache->written, bytes), period = cache->limit / TRIMS_PER_LIMIT + 1;
  if (before == 0 || before / period != (before + bytes) / period) trim(cache);
}

cache_loan *disk_cache_lend(disk_cache *cache, const hash_table *entries) {
  for (cache_loan *loan = cache->loans; loan < cache->loans + MOST_LOANS; loan++) {
    if (atomic_exchange(&loan->is_taken, true)) continue;
    loan->entries = entries;
    return loan;
  }
  return NULL;
}

void disk_cache_recall(cache_loan *loan) {
  if (!loan) return;
  loan->entries = NULL;
  while (loan->readers) sleep_seconds(1e-4); // another compile is copying an entry
  loan->is_taken = false;
}

bool disk_cache_has_loans(const disk_cache *cache) {
  for (size_t i = 0; i < MOST_LOANS; i++)
    if (cache->loans[i].entries) return true;
  return false;
}

// Copies into `room`, which is allocated if it is all zeros.
static bool copy_lent(disk_cache *cache, hash128 key, blob *room) {
  bool copied = false;
  for (cache_loan *loan = cache->loans; loan < cache->loans + MOST_LOANS && !copied; loan++) {
    if (!loan->entries) continue;
    loan->readers++;
    const hash_table *entries = loan->entries;
    const blob *entry = entries ? (const blob *)hash_table_get(entries, key) : NULL;
    if (entry && !room->data) *room = (blob){malloc(entry->bytes), entry->bytes};
    copied = entry && room->data && room->bytes == entry->bytes;
    if (copied) memcpy(room->data, entry->data, entry->bytes);
    loan->readers--;
  }
  return copied;
}

blob disk_cache_read_lent(disk_cache *cache, hash128 key) {
  blob content = {0};
  return copy_lent(cache, key, &content) ? content : (blob){0};
}

bool disk_cache_copy_lent(disk_cache *cache, hash128 key, void *data, size_t bytes) {
  return data && copy_lent(cache, key, &(blob){data, bytes});
}

static _Thread_local cache_journal *journal;

void disk_cache_journal(cache_journal *kept) { journal = kept; }

static void note(hash128 key, blob content) {
  if (!journal || !content.bytes) return;
  journal_entry *entry = arena_try_alloc(&journal->memory, sizeof *entry + content.bytes, 1);
  if (!entry) return;
  *entry = (journal_entry){journal->newest, key, content.bytes};
  memcpy(entry->data, content.data, content.bytes);
  journal->newest = entry;
}

blob disk_cache_read(disk_cache *cache, hash128 key) {
  blob content = disk_cache_read_lent(cache, key);
  if (!content.data) content = disk_cache_read_file(cache, key);
  note(key, content);
  return content;
}

void disk_cache_write(disk_cache *cache, hash128 key, blob content) {
  note(key, content);
  disk_cache_write_file(cache, key, content);
}
