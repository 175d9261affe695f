// Plays each scene with each fault in turn, under AddressSanitizer and the validation layer.
//
//   failures [PATTERN]     such as "stream*"
#define _POSIX_C_SOURCE 200809L
#include "failures.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define HANG_SECONDS 60
#define MOST_TESTS 64

// NOLINTBEGIN(bugprone-reserved-identifier): the sanitizer chooses these names
__attribute__((visibility("default"))) const char *__asan_default_options(void);
// Drivers leak, so the library's blocks are counted instead.
const char *__asan_default_options(void) {
  return "detect_leaks=0:malloc_context_size=4:quarantine_size_mb=8";
}
// NOLINTEND(bugprone-reserved-identifier)

typedef struct setting {
  char name[64];
  const scene_entry *entry;
  bool on_gpu;
} setting;

static char trial[128]; // in words, until it has passed

static void report_hang(int signal) {
  (void)signal;
  (void)!write(STDERR_FILENO, trial, strlen(trial));
  (void)!write(STDERR_FILENO, ": it hangs\n", strlen(": it hangs\n"));
  _exit(EXIT_FAILURE);
}

static int report_failed_trial(void **state) {
  (void)state;
  fault_heal();
  if (trial[0]) print_error("in %s\n", trial);
  return 0;
}

bool recover(tn_status status, const char *call) {
  bool is_lost = device_is_lost;
  const char *message = tn_last_error();
  bool names_cause = strstr(message, is_lost ? "lost" : "memory") || strstr(message, "another thread");
  bool is_right =
      fault_has_struck() && status == (is_lost ? TN_ERROR_DEVICE : TN_ERROR_MEMORY) && names_cause;
  if (!is_right) print_error("%s gave status %d, \"%s\"\n", call, status, message);
  assert_true(is_right);
  if (!is_lost) fault_heal();
  return !is_lost;
}

void hold(scene *s, void *self, void (*release)(void *self)) {
  if (s->held_count < 0 || s->held_count >= (int)COUNT_OF(s->held)) abort();
  s->held[s->held_count].self = self;
  s->held[s->held_count++].release = release;
}

// Tensors are staged, as on a discrete GPU, and descriptors are in sets. Both take more calls.
static tn_status play(const setting *how, scene *s) {
  if (how->entry->devices == ON_ITS_OWN) return how->entry->play(s);
  tn_vulkan_desc lent = lend_gpu_device();
  lent.options = TN_DESC(tn_device_desc, .units = s->units, .threads = 1, .cache_dir = "cache",
                         .hide = TN_HIDE_MAPPING | TN_HIDE_PUSH_DESCRIPTORS);
  STEP(how->on_gpu ? tn_device_import_vulkan(&lent, &s->device) : tn_device_create(lent.options, &s->device));
  return how->entry->play(s);
}

// Returns how many chances the fault had.
static long try_fault(const setting *how, fault kind, long number) {
  static const char *const names[] = {"no fault", "allocation", "allocations from", "Vulkan call", "loss at"};
  snprintf(trial, sizeof trial, "%s, %s %ld", how->name, names[kind], number);
  long blocks = host_blocks(), objects = driver_objects();
  scene s = {.units = how->on_gpu ? TN_UNIT_GPU : TN_UNIT_CPU};
  alarm(HANG_SECONDS);
  fault_arm(kind, number);
  tn_status status = play(how, &s);
  if (status != TN_OK) assert_false(recover(status, "the scene"));
  while (s.held_count--) s.held[s.held_count].release(s.held[s.held_count].self);
  tn_device_release(s.device);
  fault_heal();
  alarm(0);
  assert_int_equal(host_blocks(), blocks);
  assert_int_equal(driver_objects(), objects);
  assert_int_equal(tn_device_counter(gpu_device, TN_COUNTER_MESSAGES), 0);
  trial[0] = '\0';
  return fault_chances();
}

static long sweep_fault(const setting *how, fault kind) {
  long number = 0;
  while (try_fault(how, kind, number) > number) number += 1 + (how->entry->is_long ? number / 6 : 0);
  return number;
}

// The last trial of each kind has no fault left to strike, and shows that a new device works.
static void sweep(void **state) {
  const setting *how = *state;
  double start = clock_seconds();
  try_fault(how, FAULT_NONE, 0);
  long allocations = sweep_fault(how, FAULT_ONE_ALLOCATION);
  sweep_fault(how, FAULT_ALL_ALLOCATIONS);
  long calls = sweep_fault(how, FAULT_ONE_CALL), losses = sweep_fault(how, FAULT_LOSS);
  print_message("%ld allocations, %ld Vulkan calls, %ld losses, %.1f s\n", allocations, calls, losses,
                clock_seconds() - start);
  assert_true(allocations > 0 && (!how->on_gpu || (calls > 0 && losses > 0)));
}

int main(int argc, char **argv) {
  static setting settings[MOST_TESTS];
  static struct CMUnitTest tests[MOST_TESTS];
  size_t count = 0;
  for (const scene_entry *entry = scenes; entry->name; entry++) {
    for (int device = ON_CPU; device <= ON_ITS_OWN; device *= 2) {
      if (!(entry->devices & device) || (entry->is_long && argc < 2)) continue;
      setting *how = &settings[count];
      *how = (setting){.entry = entry, .on_gpu = device == ON_GPU};
      snprintf(how->name, sizeof how->name, "%s%s", entry->name, how->on_gpu ? "_gpu" : "");
      tests[count++] = (struct CMUnitTest){how->name, sweep, NULL, report_failed_trial, how};
    }
  }
  if (argc > 1) cmocka_set_test_filter(argv[1]);
  signal(SIGALRM, report_hang);
  create_devices(NULL);
  scenes_prepare();
  int failures = _cmocka_run_group_tests("failures", tests, count, NULL, NULL);
  if (failures) return EXIT_FAILURE;
  scenes_release();
  driver_release_pipelines();
  return release_devices(NULL);
}
