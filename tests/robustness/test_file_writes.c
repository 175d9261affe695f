// Writes that meet a full disk, a kill, a read-only folder or other writers. Each happens in a child process,
// in a new folder. A limit on the size of files stands in for the disk.
#define _XOPEN_SOURCE 700
#include "api.h"

#include "base/file.h"
#include "base/system.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <tenon/build.h>
#include <tenon/package.h>
#include <unistd.h>

#define ROOM 40 // less than any of the files
#define NOBODY 65534
#define WRITERS 4

static const char folder[] = ".", path[] = "file";

static int enter_new_folder(void **state) {
  (void)state;
  char name[] = "writes-XXXXXX";
  assert_true(mkdtemp(name) && chdir(name) == 0);
  return 0;
}

static void count_entry(void *count, const folder_entry *entry) {
  (void)entry;
  ++*(int *)count;
}

static int count_files(void) {
  int count = 0;
  folder_visit(folder, count_entry, &count);
  return count;
}

static file_start read_start(const char *name) {
  readable_file file;
  file_start start;
  OK(file_open(name, &file));
  OK(file_read_start(&file, &start));
  file_close(&file);
  return start;
}

static void kill_self(int signal) {
  (void)signal;
  raise(SIGKILL);
}

typedef enum mishap { NONE, FULL_DISK, KILL, READ_ONLY } mishap;

static mishap planned;

// It starts once a driver is up, since that makes files too.
static void begin_mishap(void) {
  if (planned == FULL_DISK || planned == KILL) {
    signal(SIGXFSZ, planned == KILL ? kill_self : SIG_IGN);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ROOM, RLIM_INFINITY}), 0);
  }
  if (planned != READ_ONLY) return;
  assert_int_equal(chmod(folder, 0555), 0);
  // Root may write anywhere.
  if (geteuid() == 0) assert_int_equal(seteuid(NOBODY), 0);
}

static void end_mishap(void) {
  if (planned == READ_ONLY) assert_int_equal(seteuid(getuid()), 0);
  setrlimit(RLIMIT_FSIZE, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY});
}

// The child's exit status is what `work` returns.
static pid_t start(int (*work)(void), mishap what) {
  fflush(NULL);
  pid_t child = fork();
  assert_true(child >= 0);
  if (child) return child;
  // A failed assertion must not go on to the next test, and the driver's own cache is not on trial.
  setenv("CMOCKA_TEST_ABORT", "1", 1);
  setenv("MESA_SHADER_CACHE_DISABLE", "true", 1);
  setenv("__GL_SHADER_DISK_CACHE", "0", 1);
  planned = what;
  _exit(work());
}

// The exit status, or the negative of the signal.
static int finish(pid_t child) {
  int status;
  assert_int_equal(waitpid(child, &status, 0), child);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

static int save_variables(void) {
  tn_device *device;
  tn_graph *g;
  OK(tn_device_create(TN_DESC(tn_device_desc, .units = TN_UNIT_CPU), &device));
  OK(tn_graph_create(&g));
  tn_variable(g, "w", TN_TYPE_F32, TN_SHAPE(100), NULL);
  begin_mishap();
  return tn_variables_save(device, g, path);
}

static int save_package(void) {
  tn_package *package;
  OK(tn_package_create(NULL, load_edges(), TN_DESC(tn_compile_desc, .just_in_time = true), &package));
  begin_mishap();
  return tn_package_save(package, path);
}

static void a_save_that_is_cut_short_leaves_the_old_file(void **state) {
  (void)state;
  int (*const saves[])(void) = {save_variables, save_package};
  for (size_t i = 0; i < COUNT_OF(saves); i++) {
    OK(file_write(path, "old", 3));
    assert_int_equal(finish(start(saves[i], FULL_DISK)), TN_ERROR_FILE);
    assert_int_equal(finish(start(saves[i], KILL)), -SIGKILL);
    file_start file = read_start(path);
    assert_true(file.bytes == 3 && memcmp(file.data, "old", 3) == 0);
    assert_int_equal(count_files(), 1);
    assert_int_equal(finish(start(saves[i], NONE)), TN_OK);
    assert_true(read_start(path).bytes > ROOM && count_files() == 1);
  }
}

static int save_over_read_only(void) {
  assert_true(chmod(folder, 0777) == 0 && chmod(path, 0444) == 0);
  if (geteuid() == 0) assert_int_equal(seteuid(NOBODY), 0);
  OK(file_write("other", "new", 3));
  return file_write(path, "new", 3);
}

static void a_read_only_file_is_not_replaced(void **state) {
  (void)state;
  OK(file_write(path, "old", 3));
  assert_int_equal(finish(start(save_over_read_only, NONE)), TN_ERROR_FILE);
  assert_memory_equal(read_start(path).data, "old", 3);
}

// Returns how many shaders it compiled.
static int add_with_cache(void) {
  tn_device *device;
  OK(tn_device_create(TN_DESC(tn_device_desc, .units = TN_UNIT_GPU, .cache_dir = folder), &device));
  float sum = 2;
  tn_tensor *from = create_image(device, 1, &(float){3}), *to = create_image(device, 1, &sum);
  begin_mishap();
  tn_kernel *adder = create_adder(device);
  end_mishap();
  OK(tn_dispatch(ADD_DESC(adder, from, to)));
  OK(tn_tensor_read(to, NULL, &sum, sizeof sum));
  assert_true(sum == 5);
  return (int)tn_device_counter(device, TN_COUNTER_SHADERS_COMPILED);
}

static void the_cache_is_never_needed(void **state) {
  (void)state;
  assert_int_equal(finish(start(add_with_cache, FULL_DISK)), 1);
  assert_int_equal(finish(start(add_with_cache, KILL)), -SIGKILL);
  assert_int_equal(finish(start(add_with_cache, READ_ONLY)), 1);
  assert_int_equal(count_files(), 0);
  assert_int_equal(chmod(folder, 0755), 0);
  pid_t children[WRITERS];
  for (int i = 0; i < WRITERS; i++) children[i] = start(add_with_cache, NONE);
  for (int i = 0; i < WRITERS; i++) {
    int compiled = finish(children[i]);
    assert_true(compiled == 0 || compiled == 1);
  }
  assert_int_equal(finish(start(add_with_cache, READ_ONLY)), 0);
  assert_int_equal(chmod(folder, 0755), 0);
}

// The cache is so small that each write removes what others wrote. Returns whether any entry was found.
static int churn_cache(void) {
  static disk_cache cache;
  static uint8_t content[20000];
  disk_cache_open(&cache, folder, 6 * sizeof content);
  bool found_one = false;
  for (int turn = 0; turn < 200; turn++) {
    uint8_t number = (uint8_t)(turn % 8);
    memset(content, number, sizeof content);
    disk_cache_write(&cache, (hash128){number}, (blob){content, sizeof content});
    blob found = disk_cache_read(&cache, (hash128){number});
    assert_true(!found.data || (found.bytes == sizeof content && !memcmp(found.data, content, found.bytes)));
    found_one |= found.data != NULL;
    free(found.data);
  }
  return found_one;
}

static void processes_share_a_cache(void **state) {
  (void)state;
  pid_t children[WRITERS];
  for (int i = 0; i < WRITERS; i++) children[i] = start(churn_cache, NONE);
  for (int i = 0; i < WRITERS; i++) assert_int_equal(finish(children[i]), true);
  assert_true(count_files() >= 1 && count_files() <= 6);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_setup(a_save_that_is_cut_short_leaves_the_old_file, enter_new_folder),
      cmocka_unit_test_setup(a_read_only_file_is_not_replaced, enter_new_folder),
      cmocka_unit_test_setup(the_cache_is_never_needed, enter_new_folder),
      cmocka_unit_test_setup(processes_share_a_cache, enter_new_folder),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
