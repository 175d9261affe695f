// Tensors: slices, views, the application's buffers, and the memory under them.
#include "api.h"

#include <string.h>

enum { PLANES = 3, ROWS = 5, COLUMNS = 7, COUNT = PLANES * ROWS * COLUMNS };

static uint32_t next_random(uint32_t bound) {
  static uint32_t state = 1;
  state = state * 1664525U + 1013904223U;
  return (state >> 8) % bound;
}

static tn_tensor *create_block(tn_device *device, const int16_t *data) {
  tn_tensor *tensor;
  OK(tn_tensor_create(
      device,
      TN_DESC(tn_tensor_desc, .type = TN_TYPE_I16, .shape = {3, {PLANES, ROWS, COLUMNS}}, .data = data),
      &tensor));
  return tensor;
}

static void slices_match_plain_loops(void **state) {
  static const int64_t sizes[] = {PLANES, ROWS, COLUMNS};
  static const int64_t layouts[][3] = {{70, 14, 2}, {200, 20, 2}, {2, 6, 30}, {210, 42, 6}};
  int16_t model[PLANES][ROWS][COLUMNS] = {0}, whole[COUNT], host[400], back[400];
  tn_tensor *tensor = create_block(device_of(state), &model[0][0][0]);
  for (int round = 0; round < 60; round++) {
    int64_t origin[3], extent[3];
    for (int axis = 0; axis < 3; axis++) {
      origin[axis] = next_random(2) ? 0 : next_random(sizes[axis]);
      extent[axis] =
          sizes[axis] - origin[axis] - (next_random(2) ? 0 : next_random(sizes[axis] - origin[axis] + 1));
    }
    const int64_t *strides = layouts[round % 4];
    int16_t wanted_back[400] = {0};
    for (size_t i = 0; i < COUNT_OF(host); i++) host[i] = (int16_t)(1 + next_random(30000));
    for (int p = 0; p < extent[0]; p++) {
      for (int r = 0; r < extent[1]; r++) {
        for (int c = 0; c < extent[2]; c++) {
          int64_t at = (p * strides[0] + r * strides[1] + c * strides[2]) / 2;
          wanted_back[at] = model[origin[0] + p][origin[1] + r][origin[2] + c] = host[at];
        }
      }
    }
    tn_slice_desc slice = {sizeof slice, origin, extent, strides};
    OK(tn_tensor_write(tensor, &slice, host, sizeof host));
    OK(tn_tensor_read(tensor, NULL, whole, sizeof whole));
    assert_memory_equal(whole, model, sizeof whole);
    memset(back, 0, sizeof back);
    OK(tn_tensor_read(tensor, &slice, back, sizeof back));
    assert_memory_equal(back, wanted_back, sizeof back);
  }
  tn_tensor_release(tensor);
}

static void a_stride_of_zero_fills_a_long_column(void **state) {
  enum { LONG = 700 };
  uint8_t all[LONG][3] = {0};
  tn_tensor *tensor;
  OK(tn_tensor_create(device_of(state),
                      TN_DESC(tn_tensor_desc, .type = TN_TYPE_U8, .shape = {2, {LONG, 3}}, .data = all),
                      &tensor));
  tn_slice_desc column = {sizeof column, (int64_t[]){0, 1}, (int64_t[]){LONG, 1}, (int64_t[]){0, 0}};
  OK(tn_tensor_write(tensor, &column, &(uint8_t){9}, 1));
  OK(tn_tensor_read(tensor, NULL, all, sizeof all));
  for (int row = 0; row < LONG; row++) assert_memory_equal(all[row], ((uint8_t[]){0, 9, 0}), 3);
  tn_tensor_release(tensor);
}

static void bad_slices_and_shapes_are_refused(void **state) {
  tn_device *device = device_of(state);
  int16_t host[COUNT];
  tn_tensor *tensor = create_block(device, NULL), *other;
  REFUSED(tn_tensor_read(tensor, NULL, host, sizeof host - 1), "takes 210 bytes of host memory, and 209");
  REFUSED(tn_tensor_read(tensor, NULL, NULL, sizeof host), "NULL");
  REFUSED(tn_tensor_read(tensor, TN_DESC(tn_slice_desc, .origin = (int64_t[]){0, 6, 0}), host, sizeof host),
          "origin is 6 on axis 1");
  REFUSED(tn_tensor_read(tensor, TN_DESC(tn_slice_desc, .extent = (int64_t[]){1, 1, 8}), host, sizeof host),
          "extent is 8 from 0 on axis 2");
  REFUSED(tn_tensor_read(tensor, TN_DESC(tn_slice_desc, .host_strides = (int64_t[]){70, -14, 2}), host,
                         sizeof host),
          "negative");
  REFUSED(tn_tensor_read(tensor, TN_DESC(tn_slice_desc, .host_strides = (int64_t[]){INT64_MAX, 14, 2}), host,
                         sizeof host),
          "too large");
  REFUSED(tn_tensor_read(tensor, &(tn_slice_desc){0}, host, sizeof host), "struct_size of 0");
  REFUSED(tn_tensor_view(tensor, 8, &(tn_shape){1, {1}}, &other), "not a multiple of 16");
  REFUSED(tn_tensor_view(tensor, 16, &(tn_shape){1, {COUNT - 7}}, &other), "goes past");
  REFUSED(tn_tensor_create(device, TN_DESC(tn_tensor_desc, .shape = {1, {1}}), &other),
          "not an element type");
  REFUSED(tn_tensor_create(device, TN_DESC(tn_tensor_desc, .type = TN_TYPE_U8, .shape = {17}), &other),
          "rank is 17");
  REFUSED(tn_tensor_create(
              device, TN_DESC(tn_tensor_desc, .type = TN_TYPE_U8, .shape = {3, {0, 1LL << 40, 1LL << 40}}),
              &other),
          "too large");
  tn_heap *heap;
  FAILS(tn_heap_create(device, UINT64_MAX, &heap), TN_ERROR_MEMORY, "18446744073709551615");
  assert_null(other);
  assert_null(heap);
  tn_tensor_release(tensor);
}

static void a_view_keeps_its_memory_alive(void **state) {
  int16_t data[COUNT], seen[2];
  for (int i = 0; i < COUNT; i++) data[i] = (int16_t)i;
  tn_tensor *tensor = create_block(device_of(state), data), *view, *inner;
  OK(tn_tensor_view(tensor, 32, &(tn_shape){1, {20}}, &view));
  OK(tn_tensor_view(view, 16, &(tn_shape){1, {2}}, &inner));
  tn_tensor_release(tensor);
  tn_tensor_release(view);
  OK(tn_tensor_read(inner, NULL, seen, sizeof seen));
  assert_memory_equal(seen, &data[24], sizeof seen);
  tn_tensor_release(inner);
}

static void a_description_may_be_older_or_newer(void **state) {
  (void)state;
  struct {
    tn_tensor_desc known;
    size_t future;
  } desc = {{sizeof desc, TN_TYPE_U8}, 0};
  tn_tensor *tensor;
  OK(tn_tensor_create(cpu_device, &desc.known, &tensor));
  tn_tensor_release(tensor);
  desc.future = 1;
  FAILS(tn_tensor_create(cpu_device, &desc.known, &tensor), TN_ERROR_UNSUPPORTED, "Update the library");
  desc.known = (tn_tensor_desc){offsetof(tn_tensor_desc, data), TN_TYPE_U8, .data = (const void *)1};
  OK(tn_tensor_create(cpu_device, &desc.known, &tensor));
  tn_tensor_release(tensor);
}

static void wrapped_buffers_are_checked(void **state) {
  (void)state;
  int16_t data[COUNT] = {[8] = 77}, seen;
  tn_tensor *owner = create_block(gpu_device, data), *tensor;
  tn_vulkan_buffer_desc buffer = {sizeof buffer};
  OK(tn_vulkan_tensor_buffer(owner, &buffer));
  const tn_tensor_desc *one = TN_DESC(tn_tensor_desc, .type = TN_TYPE_I16);
  buffer.offset += 16;
  buffer.usage &= ~VK_BUFFER_USAGE_TRANSFER_DST_BIT;
  OK(tn_vulkan_wrap_tensor(gpu_device, one, &buffer, &tensor));
  OK(tn_tensor_read(tensor, NULL, &seen, sizeof seen));
  assert_int_equal(seen, 77);
  REFUSED(tn_tensor_write(tensor, NULL, &seen, sizeof seen), "lacks VK_BUFFER_USAGE_TRANSFER_DST_BIT");
  tn_tensor_release(tensor);

#define WRAP(device, ...)                                                                                  \
  tn_vulkan_wrap_tensor(device, one, TN_DESC(tn_vulkan_buffer_desc, .buffer = buffer.buffer, __VA_ARGS__), \
                        &tensor)
  REFUSED(WRAP(gpu_device, .offset = 4), "not aligned to 16");
  REFUSED(WRAP(gpu_device, .bytes = 1), "takes 2 bytes");
  REFUSED(WRAP(gpu_device, .offset = 1ULL << 40), "past the end of the buffer");
  REFUSED(WRAP(gpu_device, .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT), "SHADER_DEVICE_ADDRESS");
  REFUSED(WRAP(cpu_device, .offset = 0), "the cpu device");
  tn_tensor_release(owner);
}

static void ranges_never_overlap_and_share_few_buffers(void **state) {
  (void)state;
  vulkan_device *vulkan = gpu_device->vulkan;
  static vulkan_range ranges[300];
  for (int round = 0; round < 3000; round++) {
    vulkan_range *range = &ranges[next_random(COUNT_OF(ranges))];
    vulkan_range_destroy(vulkan, range);
    OK(vulkan_range_create(vulkan, MEMORY_DEVICE, 1 + next_random(next_random(8) ? 5000 : 1 << 20), range));
    assert_int_equal(range->offset % 256, 0);
    for (const vulkan_range *other = ranges; other < ranges + COUNT_OF(ranges); other++)
      assert_false(other != range &&
                   ranges_overlap(range->address, range->bytes, other->address, other->bytes));
  }
  int buffers = 0;
  for (const vulkan_object *o = vulkan->objects; o; o = o->next) buffers += o->type == VK_OBJECT_TYPE_BUFFER;
  assert_true(buffers <= 8);
  for (size_t i = 0; i < COUNT_OF(ranges); i++) vulkan_range_destroy(vulkan, &ranges[i]);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      ON_BOTH_DEVICES(slices_match_plain_loops),
      ON_BOTH_DEVICES(a_stride_of_zero_fills_a_long_column),
      ON_BOTH_DEVICES(bad_slices_and_shapes_are_refused),
      ON_BOTH_DEVICES(a_view_keeps_its_memory_alive),
      cmocka_unit_test(a_description_may_be_older_or_newer),
      cmocka_unit_test(wrapped_buffers_are_checked),
      cmocka_unit_test(ranges_never_overlap_and_share_few_buffers),
  };
  return cmocka_run_group_tests(tests, create_devices, release_devices);
}
