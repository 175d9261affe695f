// Tenon on devices whose memory has other limits and heaps than the real one's, or is the application's.
#include "hooks.h"
#include "shifter.h"

#include <string.h>
#include <tenon/build.h>

#define KIB UINT64_C(1024)
#define MIB (KIB * KIB)
#define SMALL (64 * KIB)
// Two tensors of so many rows don't fit one small allocation, and one of thrice as many doesn't.
#define ROWS 320

// All zeros is the real driver.
typedef struct disguise {
  uint64_t largest_allocation, largest_buffer;
  VkPhysicalDeviceType type;
  bool first_heap_is_full; // and there is a second, which is the host's
} disguise;

static disguise driver;
static struct {
  struct {
    VkDeviceMemory memory;
    uint64_t bytes;
  } live[256];
  uint64_t held, largest_allocation, largest_buffer;
  int allocations, sparse_buffers, lent;
} seen;

static void GetPhysicalDeviceProperties2(VkPhysicalDevice physical, VkPhysicalDeviceProperties2 *properties) {
  REAL(GetPhysicalDeviceProperties2)(physical, properties);
  if (driver.type) properties->properties.deviceType = driver.type;
  VkBaseOutStructure link;
  for (void *at = properties; at && driver.largest_buffer; at = link.pNext) {
    memcpy(&link, at, sizeof link);
    if (link.sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES_KHR)
      ((VkPhysicalDeviceMaintenance4PropertiesKHR *)at)->maxBufferSize = driver.largest_buffer;
    if (link.sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES)
      ((VkPhysicalDeviceVulkan11Properties *)at)->maxMemoryAllocationSize = driver.largest_allocation;
  }
}

static uint32_t real_host_type(void) {
  const VkMemoryPropertyFlags mapped =
      VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  uint32_t type = 0;
  while ((gpu_device->vulkan->physical.memory.memoryTypes[type].propertyFlags & mapped) != mapped) type++;
  return type;
}

static void GetPhysicalDeviceMemoryProperties(VkPhysicalDevice physical,
                                              VkPhysicalDeviceMemoryProperties *memory) {
  REAL(GetPhysicalDeviceMemoryProperties)(physical, memory);
  if (driver.first_heap_is_full)
    *memory = (VkPhysicalDeviceMemoryProperties){
        2,
        {{VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 0}, {SHARED_MEMORY & ~VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 1}},
        2,
        {{512 * MIB, VK_MEMORY_HEAP_DEVICE_LOCAL_BIT}, {512 * MIB}}};
}

static void GetBufferMemoryRequirements(VkDevice device, VkBuffer buffer, VkMemoryRequirements *needs) {
  REAL(GetBufferMemoryRequirements)(device, buffer, needs);
  if (driver.first_heap_is_full) needs->memoryTypeBits = 3;
}

static VkResult CreateBuffer(VkDevice device, const VkBufferCreateInfo *info,
                             const VkAllocationCallbacks *with, VkBuffer *buffer) {
  if (info->size > seen.largest_buffer) seen.largest_buffer = info->size;
  seen.sparse_buffers += info->flags != 0;
  return REAL(CreateBuffer)(device, info, with, buffer);
}

static VkResult AllocateMemory(VkDevice device, const VkMemoryAllocateInfo *info,
                               const VkAllocationCallbacks *with, VkDeviceMemory *memory) {
  VkMemoryAllocateInfo asked = *info;
  if (driver.first_heap_is_full && asked.memoryTypeIndex == 0) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
  if (driver.first_heap_is_full) asked.memoryTypeIndex = real_host_type();
  assert_int_equal(REAL(AllocateMemory)(device, &asked, with, memory), VK_SUCCESS);
  if (asked.allocationSize > seen.largest_allocation) seen.largest_allocation = asked.allocationSize;
  size_t at = 0;
  while (seen.live[at].memory) assert_true(++at < COUNT_OF(seen.live));
  seen.live[at].memory = *memory;
  seen.held += seen.live[at].bytes = asked.allocationSize;
  seen.allocations++;
  return VK_SUCCESS;
}

static void FreeMemory(VkDevice device, VkDeviceMemory memory, const VkAllocationCallbacks *with) {
  size_t at = 0;
  while (seen.live[at].memory != memory) assert_true(++at < COUNT_OF(seen.live));
  seen.live[at].memory = VK_NULL_HANDLE;
  seen.held -= seen.live[at].bytes;
  REAL(FreeMemory)(device, memory, with);
}

// With one thread, so that the hooks need no lock.
static tn_vulkan_desc describe(disguise wanted, uint32_t hide) {
  static const hook hooks[] = {HOOK(AllocateMemory),
                               HOOK(CreateBuffer),
                               HOOK(FreeMemory),
                               HOOK(GetBufferMemoryRequirements),
                               HOOK(GetPhysicalDeviceMemoryProperties),
                               HOOK(GetPhysicalDeviceProperties2),
                               {0}};
  static tn_device_desc options;
  options = (tn_device_desc){sizeof options, .threads = 1, .hide = hide, .cache_dir = "", .validate = true};
  driver = wanted;
  memset(&seen, 0, sizeof seen);
  tn_vulkan_desc desc = lend_with_hooks(hooks);
  desc.options = &options;
  return desc;
}

static tn_device *import(tn_vulkan_desc desc) {
  tn_device *device;
  OK(tn_device_import_vulkan(&desc, &device));
  return device;
}

static tn_status create_bytes(tn_device *device, uint64_t bytes, tn_tensor **tensor) {
  return tn_tensor_create(device, TN_DESC(tn_tensor_desc, .type = TN_TYPE_U8, .shape = {1, {(int64_t)bytes}}),
                          tensor);
}

static void intermediates_and_staging_are_spread_over_allocations(void **state) {
  (void)state;
  for (int is_weak = 0; is_weak < 2; is_weak++) {
    tn_device *device =
        import(describe((disguise){SMALL, SMALL}, is_weak ? TN_HIDE_CONDITIONAL | TN_HIDE_MAPPING : 0));
    try_shifter_every_way(device, ROWS, is_weak ? TN_PRECISION_FP32 : TN_PRECISION_FP16);
    assert_true(seen.largest_allocation <= SMALL && seen.largest_buffer <= SMALL);
    tn_device_release(device);
  }
}

static void a_tensor_that_no_buffer_holds_is_refused_by_name(void **state) {
  (void)state;
  tn_device *device = import(describe((disguise){16 * SMALL, SMALL}, 0));
  tn_tensor *tensor;
  FAILS(create_bytes(device, SMALL + 1, &tensor), TN_ERROR_MEMORY, "the device allows 65536");
  tn_heap *heap;
  FAILS(tn_heap_create(device, UINT64_MAX, &heap), TN_ERROR_MEMORY, "more than the device has");
  tn_graph *g;
  OK(tn_graph_create(&g));
  tn_value x = tn_input(g, "x", TN_TYPE_F32, TN_SHAPE(256, 1));
  tn_value square = tn_name(g, tn_softmax(g, tn_mul(g, x, tn_reshape(g, x, TN_SHAPE(1, 256))), 0), "square");
  tn_output(g, "y", tn_matmul(g, square, x));
  tn_pipeline *pipeline;
  OK(tn_compile(device, g, NULL, &pipeline));
  tn_host_tensor input = {NULL, TN_TYPE_F32, {2, {256, 1}}, (float[256]){0}};
  FAILS(tn_run(pipeline, TN_DESC(tn_run_desc, &input, 1), NULL), TN_ERROR_MEMORY, "layer \"square\"");
  tn_pipeline_release(pipeline);
  tn_graph_release(g);
  tn_device_release(device);
}

static void a_tensor_that_is_larger_than_an_allocation_is_sparse(void **state) {
  (void)state;
  tn_vulkan_desc desc = describe((disguise){SMALL, 4 * SMALL}, 0);
  tn_vulkan_features *features = create_vulkan_device(&desc);
  assert_true(features->features->features.sparseBinding);
  tn_device *device = import(desc);
  try_shifter_every_way(device, 3 * ROWS, TN_PRECISION_FP32);
  assert_true(seen.sparse_buffers && seen.largest_allocation <= SMALL && seen.largest_buffer <= 4 * SMALL);
  tn_device_release(device);

  features->features->features.sparseBinding = VK_FALSE;
  device = import(desc);
  tn_tensor *tensor;
  FAILS(create_bytes(device, SMALL + 1, &tensor), TN_ERROR_MEMORY, "the device allows 65536");
  tn_device_release(device);
  destroy_vulkan_device(&desc, features);
}

static void only_an_integrated_gpu_goes_on_in_the_hosts_heap(void **state) {
  (void)state;
  tn_device *device = import(
      describe((disguise){.type = VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU, .first_heap_is_full = true}, 0));
  tn_pipeline *pipeline = compile_shifter(device, ROWS, TN_PRECISION_FP32);
  run_shifter(pipeline, ROWS);
  tn_pipeline_release(pipeline);
  tn_device_release(device);
  device = import(
      describe((disguise){.type = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, .first_heap_is_full = true}, 0));
  tn_tensor *tensor;
  FAILS(create_bytes(device, 1, &tensor), TN_ERROR_MEMORY, "the device has no memory left");
  tn_device_release(device);
}

static void the_counter_is_what_the_driver_has_given(void **state) {
  (void)state;
  tn_device *device = import(describe((disguise){0}, TN_HIDE_MAPPING));
  tn_tensor *small, *large;
  OK(create_bytes(device, 1, &small));
  OK(create_bytes(device, 32 * MIB, &large));
  OK(tn_tensor_write(small, NULL, "x", 1));
  assert_int_equal(tn_device_counter(device, TN_COUNTER_MEMORY_BYTES), seen.held);
  tn_tensor_release(large);
  assert_int_equal(tn_device_counter(device, TN_COUNTER_MEMORY_BYTES), seen.held);
  assert_int_equal(tn_device_counter(device, TN_COUNTER_MEMORY_USED_BYTES), RANGE_ALIGNMENT);
  tn_tensor_release(small);
  assert_int_equal(seen.held, 0);
  assert_int_equal(tn_device_counter(device, TN_COUNTER_MEMORY_BYTES), 0);
  tn_device_release(device);
}

// Gives the second half of a new allocation, so that a forgotten offset shows.
static VkResult lend(void *user, const VkMemoryRequirements *needs, bool is_mapped,
                     tn_vulkan_allocation *lent) {
  VkDevice device = *(VkDevice *)user;
  assert_int_equal(__builtin_popcount(needs->memoryTypeBits), 1);
  lent->offset = (needs->size / needs->alignment + 1) * needs->alignment;
  VkMemoryAllocateFlagsInfo flags = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO, NULL,
                                     VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  VkMemoryAllocateInfo info = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, lent->offset + needs->size,
                               __builtin_ctz(needs->memoryTypeBits)};
  assert_int_equal(REAL(AllocateMemory)(device, &info, NULL, &lent->memory), VK_SUCCESS);
  lent->handle = &seen;
  seen.lent++;
  return is_mapped ? REAL(MapMemory)(device, lent->memory, lent->offset, needs->size, 0, &lent->mapped)
                   : VK_SUCCESS;
}

static void take_back(void *user, const tn_vulkan_allocation *lent) {
  assert_ptr_equal(lent->handle, &seen);
  REAL(FreeMemory)(*(VkDevice *)user, lent->memory, NULL);
  seen.lent--;
}

static tn_vulkan_desc describe_with_allocator(void) {
  tn_vulkan_desc desc = describe((disguise){0}, TN_HIDE_MAPPING);
  desc.allocate_memory = lend;
  desc.free_memory = take_back;
  desc.user = (void *)&gpu_device->vulkan->handle;
  return desc;
}

static void all_memory_comes_from_the_applications_allocator(void **state) {
  (void)state;
  tn_device *device = import(describe_with_allocator());
  try_shifter_every_way(device, ROWS, TN_PRECISION_FP32);
  tn_tensor *outliving;
  OK(create_bytes(device, 1, &outliving));
  assert_true(seen.lent > 0 && tn_device_counter(device, TN_COUNTER_MEMORY_BYTES) > 0);
  tn_device_release(device);
  assert_int_equal(seen.lent, 0);
  tn_tensor_release(outliving);
  assert_int_equal(seen.allocations, 0);
}

static VkResult lend_unmapped(void *user, const VkMemoryRequirements *needs, bool is_mapped,
                              tn_vulkan_allocation *lent) {
  (void)is_mapped;
  return lend(user, needs, false, lent);
}

static void a_faulty_allocator_is_named(void **state) {
  (void)state;
  tn_vulkan_desc desc = describe_with_allocator();
  desc.allocate_memory = lend_unmapped;
  tn_device *device = import(desc);
  tn_tensor *tensor;
  OK(create_bytes(device, 1, &tensor));
  REFUSED(tn_tensor_write(tensor, NULL, "x", 1), "`allocate_memory` gave no `mapped`");
  tn_tensor_release(tensor);
  tn_device_release(device);
  assert_int_equal(seen.lent, 0);
  desc.free_memory = NULL;
  REFUSED(tn_device_import_vulkan(&desc, &device), "only one of `allocate_memory`");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(intermediates_and_staging_are_spread_over_allocations),
      cmocka_unit_test(a_tensor_that_no_buffer_holds_is_refused_by_name),
      cmocka_unit_test(a_tensor_that_is_larger_than_an_allocation_is_sparse),
      cmocka_unit_test(only_an_integrated_gpu_goes_on_in_the_hosts_heap),
      cmocka_unit_test(the_counter_is_what_the_driver_has_given),
      cmocka_unit_test(all_memory_comes_from_the_applications_allocator),
      cmocka_unit_test(a_faulty_allocator_is_named),
  };
  return cmocka_run_group_tests(tests, create_devices, release_devices);
}
