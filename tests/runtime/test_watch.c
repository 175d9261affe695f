// A watch sees every write, whether the system tracks its pages or they are hashed.
#define _GNU_SOURCE // for MAP_ANONYMOUS and syscall
#include "api.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <tenon/watch.h>
#include <unistd.h>

#define BYTES ((size_t)4 << 20)

static uint8_t *map_at(void *address, int flags, int file) {
  void *memory =
      mmap(address, BYTES, PROT_READ | PROT_WRITE, flags | (file < 0 ? MAP_ANONYMOUS : 0), file, 0);
  if (memory == MAP_FAILED) abort();
  return memory;
}

static tn_watch *watch_of(const uint8_t *memory, size_t bytes) {
  tn_watch *watch;
  OK(tn_watch_create(cpu_device, &(tn_watch_range){memory, bytes}, 1, &watch));
  return watch;
}

static bool has_changed(tn_watch *watch) {
  bool changed = false;
  OK(tn_watch_check(watch, &changed));
  return changed;
}

static void expect_one_change(tn_watch *watch) {
  assert_true(has_changed(watch));
  assert_false(has_changed(watch));
}

static bool system_tracks_pages(void) {
  struct uffdio_api asynchronous = {UFFD_API, 1 << 15};
  int faults = (int)syscall(SYS_userfaultfd, 1);
  bool tracks = faults >= 0 && ioctl(faults, UFFDIO_API, &asynchronous) == 0;
  if (faults >= 0) close(faults);
  return tracks;
}

static void each_byte_within_a_range_counts_and_no_other(void **state) {
  (void)state;
  for (int is_pinned = 0; is_pinned < 2; is_pinned++) {
    uint8_t *memory = map_at(NULL, MAP_PRIVATE, -1);
    tn_watch_range ranges[] = {{memory + 100, BYTES - 300, is_pinned}, {memory + 10, 5}, {NULL, 0}};
    tn_watch *watch;
    OK(tn_watch_create(cpu_device, ranges, 3, &watch));
    assert_int_equal(tn_watch_hashed_bytes(watch) < BYTES / 8, system_tracks_pages() && !is_pinned);
    static const size_t places[] = {9,    10,        99,        100,         4095,
                                    4096, BYTES / 2, BYTES / 2, BYTES - 201, BYTES - 200};
    for (size_t i = 0; i < COUNT_OF(places); i++) {
      bool changed[3] = {0};
      memory[places[i]]++;
      OK(tn_watch_check(watch, changed));
      bool expected[3] = {places[i] >= 100 && places[i] < BYTES - 200, places[i] == 10};
      assert_memory_equal(changed, expected, sizeof changed);
    }
    munmap(memory, BYTES);
    tn_watch_release(watch);
  }
}

static void many_scattered_writes_are_all_taken_at_once(void **state) {
  (void)state;
  uint8_t *memory = map_at(NULL, MAP_PRIVATE, -1);
  tn_watch *watch = watch_of(memory, BYTES), *end = watch_of(memory + BYTES - 65536, 65536);
  for (size_t at = 0; at < BYTES; at += 8192) memory[at]++;
  expect_one_change(watch);
  expect_one_change(end);
  tn_watch_release(watch);
  tn_watch_release(end);
  munmap(memory, BYTES);
}

static void watches_of_one_memory_hide_nothing_from_each_other(void **state) {
  (void)state;
  uint8_t *memory = map_at(NULL, MAP_PRIVATE, -1);
  tn_watch *first = watch_of(memory, BYTES / 2), *second = watch_of(memory + BYTES / 4, BYTES / 2);
  assert_false(has_changed(first));
  memory[BYTES / 3]++;
  tn_watch *third = watch_of(memory, BYTES);
  expect_one_change(first);
  expect_one_change(second);
  assert_false(has_changed(third));
  tn_watch_release(first);
  tn_watch_release(third);
  assert_false(has_changed(second));
  memory[BYTES / 3]++;
  expect_one_change(second);
  tn_watch_release(second);
  munmap(memory, BYTES);
}

static void a_child_writes_shared_memory_but_not_private(void **state) {
  (void)state;
  uint8_t *common = map_at(NULL, MAP_SHARED, -1), *own = map_at(NULL, MAP_PRIVATE, -1);
  tn_watch *of_common = watch_of(common, BYTES), *of_own = watch_of(own, BYTES);
  pid_t child = fork();
  if (child == 0) {
    common[BYTES / 2] = own[BYTES / 2] = 1;
    _exit(0);
  }
  assert_int_equal(waitpid(child, NULL, 0), child);
  expect_one_change(of_common);
  assert_false(has_changed(of_own));
  own[BYTES / 2] = 2;
  expect_one_change(of_own);
  tn_watch_release(of_common);
  tn_watch_release(of_own);
  munmap(common, BYTES);
  munmap(own, BYTES);
}

static void a_file_is_written_behind_its_mapping(void **state) {
  (void)state;
  static const int kinds[] = {MAP_PRIVATE, MAP_SHARED};
  for (size_t i = 0; i < COUNT_OF(kinds); i++) {
    FILE *stream = tmpfile();
    assert_non_null(stream);
    int file = fileno(stream);
    assert_int_equal(ftruncate(file, BYTES), 0);
    uint8_t *memory = map_at(NULL, kinds[i], file), seen = 0;
    tn_watch *watch = watch_of(memory, BYTES);
    for (uint8_t number = 1; number <= 4; number++) {
      if (number == 2) assert_int_equal(ftruncate(file, 0) | ftruncate(file, BYTES), 0); // as cp does
      assert_int_equal(pwrite(file, &number, 1, BYTES / 2), 1);
      assert_true(has_changed(watch) || memory[BYTES / 2] == seen);
      assert_false(has_changed(watch));
      seen = memory[BYTES / 2];
    }
    assert_int_equal(seen == 4, kinds[i] == MAP_SHARED || !system_tracks_pages());
    tn_watch_release(watch);
    munmap(memory, BYTES);
    assert_int_equal(fclose(stream), 0);
  }
}

static void other_memory_comes_to_the_same_address(void **state) {
  (void)state;
  uint8_t *memory = map_at(NULL, MAP_PRIVATE, -1);
  memory[BYTES / 2] = 1;
  tn_watch *watch = watch_of(memory, BYTES);
  assert_int_equal(madvise(memory, BYTES, MADV_DONTNEED), 0);
  expect_one_change(watch);
  memory[BYTES / 2] = 1;
  expect_one_change(watch);
  map_at(memory, MAP_PRIVATE | MAP_FIXED, -1);
  expect_one_change(watch);
  memory[BYTES / 3] = 1;
  expect_one_change(watch);
  tn_watch_release(watch);
  munmap(memory, BYTES);
}

static void mistakes_are_refused(void **state) {
  tn_watch *watch;
  REFUSED(tn_watch_create(cpu_device, NULL, 1, &watch), "NULL");
  REFUSED(tn_watch_create(cpu_device, &(tn_watch_range){NULL, 4}, 1, &watch), "range 0");
  REFUSED(tn_watch_create(cpu_device, &(tn_watch_range){state, SIZE_MAX}, 1, &watch), "range 0");
  watch = watch_of((uint8_t *)&state, 1);
  REFUSED(tn_watch_check(watch, NULL), "NULL");
  tn_watch_release(watch);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(each_byte_within_a_range_counts_and_no_other),
      cmocka_unit_test(many_scattered_writes_are_all_taken_at_once),
      cmocka_unit_test(watches_of_one_memory_hide_nothing_from_each_other),
      cmocka_unit_test(a_child_writes_shared_memory_but_not_private),
      cmocka_unit_test(a_file_is_written_behind_its_mapping),
      cmocka_unit_test(other_memory_comes_to_the_same_address),
      cmocka_unit_test(mistakes_are_refused),
  };
  return cmocka_run_group_tests(tests, create_devices, release_devices);
}
