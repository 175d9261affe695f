#define _POSIX_C_SOURCE 200809L
#include "base/file.h"
#include "base/hash.h"
#include "base/text.h"
#include "base/thread.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail

static void context_goes_before_the_message(void **state) {
  (void)state;
  assert_int_equal(fail(TN_ERROR_FILE, "%d bytes", 3), TN_ERROR_FILE);
  assert_int_equal(fail_context(TN_OK, "never"), TN_OK);
  assert_int_equal(fail_context(TN_ERROR_MODEL, "node %s", "a"), TN_ERROR_MODEL);
  fail(TN_ERROR_MODEL, "(%s)", tn_last_error());
  assert_string_equal(tn_last_error(), "(node a: 3 bytes)");
}

static void messages_are_printable_utf8(void **state) {
  (void)state;
  fail(TN_ERROR_MODEL, "%s", "é€😀\n \x1b[2J \xff \xc0\x80 \xed\xa0\x80 \xe2\x82");
  assert_string_equal(tn_last_error(), "é€😀\n ?[2J ? ?\? ?\?\? ?\?");
}

static void long_messages_are_cut_between_characters(void **state) {
  (void)state;
  static char euros[30001];
  for (size_t i = 0; i + 1 < sizeof euros; i++) euros[i] = "€"[i % 3];
  for (int shift = 0; shift < 3; shift++) {
    fail(TN_ERROR_MODEL, "%.*s%s", shift, "ab", euros);
    size_t length = strlen(tn_last_error());
    assert_true(length > 16000);
    assert_string_equal(tn_last_error() + length - strlen("€..."), "€...");
  }
  fail_context(fail(TN_ERROR_MODEL, "the cause"), "%s", euros);
  assert_non_null(strstr(tn_last_error(), "...: the cause"));
}

static void allocations_are_zeroed_aligned_and_apart(void **state) {
  (void)state;
  arena memory = {0};
  for (size_t bytes = 1; bytes < 1000000; bytes += bytes / 8 + 1) {
    unsigned char *room = arena_try_alloc(&memory, bytes, 1);
    assert_int_equal((uintptr_t)room % 16, 0);
    assert_true(room[0] == 0 && memcmp(room, room + 1, bytes - 1) == 0);
    memset(room, 0xFF, bytes);
  }
  void *empty = arena_try_alloc(&memory, 0, 4);
  assert_ptr_not_equal(empty, arena_try_alloc(&memory, 0, 4));
  assert_null(arena_try_alloc(&memory, SIZE_MAX / 2 + 2, 2));
  arena_free(&memory);
  assert_null(memory.blocks);
}

static tn_status ask_too_much(void *memory) {
  arena_alloc(memory, SIZE_MAX, 8);
  return TN_OK;
}

static tn_status recover_and_ask_again(void *memory) {
  assert_int_equal(arena_guard(ask_too_much, memory), TN_ERROR_MEMORY);
  assert_string_equal(arena_format(memory, "%s %d", "still", 1), "still 1");
  return ask_too_much(memory);
}

static void guards_nest(void **state) {
  (void)state;
  arena memory = {0};
  assert_int_equal(arena_guard(recover_and_ask_again, &memory), TN_ERROR_MEMORY);
  assert_non_null(strstr(tn_last_error(), "no memory"));
  arena_free(&memory);
}

static tn_status grow_containers(void *memory) {
  enum { COUNT = 20000 };
  ARRAY(int) numbers = {0};
  hash_table table = {.memory = memory};
  for (int i = 0; i < COUNT; i++) {
    ARRAY_PUSH(memory, numbers, i);
    hash_table_set(&table, (hash128){(uint64_t)i << 20, 0}, (uintptr_t)i + 1);
  }
  for (int i = 0; i < COUNT; i++) {
    assert_int_equal(numbers.items[i], i);
    assert_int_equal(hash_table_get(&table, (hash128){(uint64_t)i << 20, 0}), i + 1);
  }
  hash_table_set(&table, (hash128){0}, 7);
  assert_int_equal(hash_table_get(&table, (hash128){0}), 7);
  assert_int_equal(hash_table_get(&table, (hash128){0, 1}), 0);
  assert_int_equal(table.count, COUNT);

  text out = {.memory = memory};
  assert_string_equal(text_string(&out), "");
  text_add(&out, "ab");
  for (int i = 0; i < 6; i++) {
    text_format(&out, "%s", text_string(&out));
    text_add(&out, text_string(&out));
  }
  assert_int_equal(strlen(text_string(&out)), 2 << 12);
  assert_int_equal(strspn(text_string(&out), "ab"), out.length);
  return TN_OK;
}

static void containers_grow(void **state) {
  (void)state;
  arena memory = {0};
  assert_int_equal(arena_guard(grow_containers, &memory), TN_OK);
  arena_free(&memory);
}

static void hashes_take_in_order_boundaries_and_the_whole_seed(void **state) {
  (void)state;
  const hash128 start = {0};
  hash128 chained = hash_string(hash_string(start, "ab"), "c");
  assert_true(hash_equal(chained, hash_bytes(hash_bytes(start, "ab", 2), "c", 1)));
  assert_false(hash_equal(chained, hash_string(hash_string(start, "a"), "bc")));
  assert_false(hash_equal(chained, hash_string(hash_string(start, "c"), "ab")));
  assert_false(hash_equal(hash_bytes((hash128){0, 1}, NULL, 0), hash_bytes(start, NULL, 0)));
}

static tn_status use_files(void *memory) {
  char folder[] = "tenon-test-XXXXXX";
  assert_non_null(mkdtemp(folder));
  char *outer = arena_format(memory, "%s/a", folder);
  char *inner = arena_format(memory, "%s/b/", outer);
  char *path = arena_format(memory, "%sfile", inner);
  readable_file file;
  assert_int_equal(file_write(path, "x", 1), TN_ERROR_FILE);
  assert_int_equal(folder_create(inner), TN_OK);
  assert_int_equal(folder_create(inner), TN_OK);
  assert_int_equal(file_open(path, &file), TN_ERROR_FILE);
  assert_int_equal(file_open(inner, &file), TN_ERROR_FILE);
  assert_int_equal(file_write(outer, "x", 1), TN_ERROR_FILE);
  assert_int_equal(mkfifo(path, 0600), 0);
  assert_int_equal(file_open(path, &file), TN_ERROR_FILE);
  assert_int_equal(folder_create(path), TN_ERROR_FILE);
  assert_int_equal(file_write(path, "x", 1), TN_ERROR_FILE);
  assert_int_equal(unlink(path), 0);

  // A file that is replaced is still read as it was.
  byte_span part;
  assert_int_equal(file_write(path, "first", 5), TN_OK);
  assert_int_equal(file_open(path, &file), TN_OK);
  assert_int_equal(file_check_version(path, file.version), TN_OK);
  assert_int_equal(file_write(path, "other", 5), TN_OK);
  assert_int_equal(file_read(&file, 1, 4, memory, &part), TN_OK);
  assert_memory_equal(part.data, "irst", 4);
  assert_int_equal(file_check_unwritten(&file), TN_OK);
  assert_int_equal(file_check_version(path, file.version), TN_ERROR_FILE);
  file_close(&file);

  // One that is written in place is noticed.
  assert_int_equal(file_open(path, &file), TN_OK);
  assert_int_equal(truncate(path, 2), 0);
  assert_int_equal(file_read(&file, 0, 5, memory, &part), TN_ERROR_FILE);
  assert_int_equal(file_check_unwritten(&file), TN_ERROR_FILE);
  file_close(&file);

  const char *direct;
  const char *roundabout;
  assert_int_equal(file_resolve(path, memory, &direct), TN_OK);
  assert_int_equal(file_resolve(arena_format(memory, "%s../b/./file", inner), memory, &roundabout), TN_OK);
  assert_string_equal(direct, roundabout);
  assert_int_equal(direct[0], '/');

  // The folders can go only if no draft was left in them.
  assert_true(unlink(path) == 0 && rmdir(inner) == 0 && rmdir(outer) == 0 && rmdir(folder) == 0);
  return TN_OK;
}

static void files_appear_whole_and_only_files_open(void **state) {
  (void)state;
  arena memory = {0};
  assert_int_equal(arena_guard(use_files, &memory), TN_OK);
  arena_free(&memory);
}

enum { THREADS = 4, ITEMS = 1001, GRAIN = 7 };

typedef struct tally {
  thread_pool *pool;
  atomic_int visits[ITEMS], inside[THREADS], faults, nested_items;
} tally;

static void count_nested(void *context, int64_t begin, int64_t end, int worker) {
  (void)worker;
  ((tally *)context)->nested_items += (int)(end - begin);
}

static void visit(void *context, int64_t begin, int64_t end, int worker) {
  tally *t = context;
  if (worker >= THREADS || t->inside[worker]++ || (end - begin < GRAIN && end != ITEMS)) t->faults++;
  for (int64_t i = begin; i < end; i++) t->visits[i]++;
  parallel_for(t->pool, end - begin, 1, count_nested, t);
  t->inside[worker % THREADS]--;
}

static void loops_visit_each_item_once(void **state) {
  (void)state;
  enum { ROUNDS = 300 };
  static tally t;
  parallel_for(NULL, ITEMS, GRAIN, visit, &t);
  assert_int_equal(thread_pool_create(THREADS, &t.pool), TN_OK);
  assert_int_equal(thread_pool_size(t.pool), THREADS);
  for (int round = 1; round < ROUNDS; round++) parallel_for(t.pool, ITEMS, GRAIN, visit, &t);
  parallel_for(t.pool, 0, GRAIN, visit, &t);
  thread_pool_destroy(t.pool);
  for (int i = 0; i < ITEMS; i++) assert_int_equal(t.visits[i], ROUNDS);
  assert_int_equal(t.nested_items, ROUNDS * ITEMS);
  assert_int_equal(t.faults, 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(context_goes_before_the_message),
      cmocka_unit_test(messages_are_printable_utf8),
      cmocka_unit_test(long_messages_are_cut_between_characters),
      cmocka_unit_test(allocations_are_zeroed_aligned_and_apart),
      cmocka_unit_test(guards_nest),
      cmocka_unit_test(containers_grow),
      cmocka_unit_test(hashes_take_in_order_boundaries_and_the_whole_seed),
      cmocka_unit_test(files_appear_whole_and_only_files_open),
      cmocka_unit_test(loops_visit_each_item_once),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
