// Listing, importing and destroying devices, and the shader compiler and disk cache under them.
#include "api.h"

#include "base/file.h"
#include "base/system.h"
#include "units/vulkan/spirv.h"

#include <stdlib.h>
#include <string.h>

static void the_list_ends_with_the_cpu_device(void **state) {
  (void)state;
  tn_device_list *list;
  OK(tn_device_list_create(&list));
  uint32_t count = tn_device_list_count(list);
  assert_string_equal(tn_device_list_at(list, 0)->name, tn_device_get_info(gpu_device)->name);
  assert_int_equal(tn_device_list_at(list, count - 1)->units, TN_UNIT_CPU);
  assert_null(tn_device_list_at(list, count));
  tn_device_list_release(list);
  tn_device *device;
  REFUSED(tn_device_create(TN_DESC(tn_device_desc, .index = count), &device), "there is no device");
  OK(tn_device_create(TN_DESC(tn_device_desc, .index = count - 1), &device));
  assert_int_equal(tn_device_get_info(device)->kind, TN_DEVICE_CPU);
  tn_device_release(device);
}

static void an_import_uses_only_the_declared_features(void **state) {
  (void)state;
  VkPhysicalDeviceTimelineSemaphoreFeatures timeline = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_TIMELINE_SEMAPHORE_FEATURES, NULL, VK_TRUE};
  VkPhysicalDeviceBufferDeviceAddressFeatures address = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_BUFFER_DEVICE_ADDRESS_FEATURES, &timeline};
  VkPhysicalDeviceFeatures2 features = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &address};
  tn_vulkan_desc desc = lend_gpu_device();
  desc.features = &features;
  tn_device *device;
  FAILS(tn_device_import_vulkan(&desc, &device), TN_ERROR_UNSUPPORTED, "bufferDeviceAddress is off");
  assert_true(tn_vulkan_feature_at(0)->required);
  address.bufferDeviceAddress = VK_TRUE;
  OK(tn_device_import_vulkan(&desc, &device));
  const tn_device_info *info = tn_device_get_info(device);
  assert_true(!(info->units & TN_UNIT_MATRIX) && !info->subgroup_size &&
              !(info->gpu_types & 1U << TN_TYPE_F64));
  edge_pass pass = create_edge_pass(device, compile_edges(device), 2);
  OK(tn_submit(device, SUBMIT_DESC(pass, .heap = pass.heap)));
  expect_pass_output(&pass, 2);
  release_edge_pass(&pass);
  tn_device_release(device);
  desc.queue_family = 99;
  REFUSED(tn_device_import_vulkan(&desc, &device), "no queue family 99");
  desc.features = NULL;
  REFUSED(tn_device_import_vulkan(&desc, &device), "no `features`");
}

typedef struct turn {
  void (*step)(struct turn *);
  tn_device *device;
  tn_tensor *tensor;
  tn_status status;
  atomic_bool is_done;
} turn;

static void list_devices(turn *t) {
  tn_device_list *list;
  t->status = tn_device_list_create(&list);
  tn_device_list_release(list);
}

static void open_device(turn *t) { t->status = tn_device_create(NULL, &t->device); }

static void import_device(turn *t) {
  tn_vulkan_desc desc = lend_gpu_device();
  t->status = tn_device_import_vulkan(&desc, &t->device);
}

static void name_a_buffer(turn *t) {
  t->status = tn_tensor_create(t->device, TN_DESC(tn_tensor_desc, .type = TN_TYPE_F32, .shape = {1, {4}}),
                               &t->tensor);
  tn_tensor_release(t->tensor);
}

static void close_device(turn *t) { tn_device_release(t->device); }

static void take_turn(void *context) {
  turn *t = context;
  t->step(t);
  t->is_done = true;
}

// The loader frees a device while other threads walk its list of them, which crashes too seldom to test.
static void threads_take_turns_at_the_loader(void **state) {
  (void)state;
  void (*const steps[])(turn *) = {list_devices,  open_device,   close_device,
                                   import_device, name_a_buffer, close_device};
  turn t = {0};
  for (size_t i = 0; i < COUNT_OF(steps); i++) {
    thread_handle *other;
    t.step = steps[i];
    t.is_done = false;
    mutex_lock(process_lock());
    OK(thread_start(take_turn, &t, &other));
    sleep_seconds(0.2);
    bool has_waited = !t.is_done;
    mutex_unlock(process_lock());
    thread_join(other);
    OK(t.status);
    assert_true(has_waited);
  }
}

static void count_lock(void *user) { ((atomic_int *)user)[0]++; }
static void count_unlock(void *user) { ((atomic_int *)user)[1]++; }

static void an_imported_queue_is_used_under_its_lock(void **state) {
  (void)state;
  atomic_int counts[2] = {0};
  tn_vulkan_desc desc = lend_gpu_device();
  desc.lock_queue = count_lock;
  desc.unlock_queue = count_unlock;
  desc.user = counts;
  tn_device *device;
  OK(tn_device_import_vulkan(&desc, &device));
  edge_pass pass = create_edge_pass(device, compile_edges(device), 2);
  OK(tn_submit(device, SUBMIT_DESC(pass, .heap = pass.heap)));
  expect_pass_output(&pass, 2);
  release_edge_pass(&pass);
  assert_true(counts[0] > 0);
  assert_int_equal(counts[0], tn_device_counter(device, TN_COUNTER_SUBMITS));
  assert_int_equal(counts[0], counts[1]);
  tn_device_release(device);
}

// The layer reports what is left when a Vulkan device is destroyed, and nothing is released before then.
static void destroying_a_device_frees_its_children(void **state) {
  (void)state;
  tn_device *device;
  OK(tn_device_create(TN_DESC(tn_device_desc, .validate = true, .cache_dir = ""), &device));
  tn_event *event;
  OK(tn_event_create(device, &event));
  edge_pass pass = create_edge_pass(device, compile_edges(device), 1);
  const vulkan_instance *instance = &device->vulkan->instance;
  tn_device_release(device);
  assert_int_equal(instance->messages, 0);
  release_edge_pass(&pass);
  tn_event_release(event);
}

static void a_message_that_no_callback_takes_fails_the_next_wait(void **state) {
  (void)state;
  tn_device *device;
  OK(tn_device_create(TN_DESC(tn_device_desc, .validate = true), &device));
  vulkan_device *vulkan = device->vulkan;
  vulkan_range range;
  vulkan_commands *commands;
  OK(vulkan_range_create(vulkan, MEMORY_DEVICE, 64, &range));
  OK(vulkan_commands_take(vulkan, &commands));
  OK(vulkan_commands_begin(vulkan, commands));
  // Two writes with no barrier between them.
  for (int i = 0; i < 2; i++) vulkan->vk.CmdFillBuffer(commands->buffer, range.buffer, range.offset, 64, i);
  FAILS(tn_device_wait(device, 0), TN_ERROR_DEVICE, "hazard");
  assert_int_equal(tn_device_counter(device, TN_COUNTER_MESSAGES), 1);
  vulkan_commands_return(vulkan, commands);
  vulkan_range_destroy(vulkan, &range);
  tn_device_release(device);
}

static void a_glsl_error_quotes_its_line(void **state) {
  (void)state;
  blob spirv;
  FAILS(spirv_compile("#version 460\nvoid main() {\n  missing = 1;\n}\n", &spirv), TN_ERROR_DEVICE,
        "at line 3:   missing = 1;");
  assert_non_null(strstr(tn_last_error(), "undeclared identifier"));
}

static void add_bytes(void *context, const folder_entry *entry) { *(uint64_t *)context += entry->bytes; }

static bool is_cached(disk_cache *cache, uint64_t key) {
  blob content = disk_cache_read(cache, (hash128){key});
  free(content.data);
  return content.bytes != 0;
}

static void the_disk_cache_drops_what_was_used_longest_ago(void **state) {
  (void)state;
  static char content[1000];
  disk_cache cache;
  disk_cache_open(&cache, "bounded_cache", 10 * sizeof content);
  OK(folder_create(cache.folder));
  OK(file_write("bounded_cache/notes.txt", "", 0));
  for (uint64_t key = 0; key < 20; key++) {
    disk_cache_write(&cache, (hash128){key}, (blob){content, sizeof content});
    assert_true(is_cached(&cache, 0));
    sleep_seconds(0.012); // a file's time is that coarse
  }
  uint64_t bytes = 0;
  folder_visit(cache.folder, add_bytes, &bytes);
  assert_true(bytes <= cache.limit && is_cached(&cache, 19) && !is_cached(&cache, 1));
  readable_file notes;
  OK(file_open("bounded_cache/notes.txt", &notes));
  file_close(&notes);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_list_ends_with_the_cpu_device),
      cmocka_unit_test(an_import_uses_only_the_declared_features),
      cmocka_unit_test(threads_take_turns_at_the_loader),
      cmocka_unit_test(an_imported_queue_is_used_under_its_lock),
      cmocka_unit_test(destroying_a_device_frees_its_children),
      cmocka_unit_test(a_message_that_no_callback_takes_fails_the_next_wait),
      cmocka_unit_test(a_glsl_error_quotes_its_line),
      cmocka_unit_test(the_disk_cache_drops_what_was_used_longest_ago),
  };
  return cmocka_run_group_tests(tests, create_devices, release_devices);
}
