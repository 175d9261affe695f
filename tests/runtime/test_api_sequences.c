// Sequences, and their evaluation in an application's command buffer.
#include "api.h"

#include <string.h>

static tn_tensor *create_pair(tn_device *device, float first, float second) {
  tn_tensor *tensor;
  OK(tn_tensor_create(
      device,
      TN_DESC(tn_tensor_desc, .type = TN_TYPE_F32, .shape = {1, {2}}, .data = (float[]){first, second}),
      &tensor));
  return tensor;
}

static void expect_pair(tn_tensor *tensor, float first, float second) {
  float pair[2];
  OK(tn_tensor_read(tensor, NULL, pair, sizeof pair));
  assert_true(pair[0] == first && pair[1] == second);
}

static tn_sequence *create_sequence(tn_device *device) {
  tn_sequence *s;
  OK(tn_sequence_create(device, &s));
  return s;
}

static void barriers_stand_only_at_hazards(void **state) {
  (void)state;
  tn_kernel *add = create_adder(gpu_device);
  assert_true(!tn_kernel_binding_at(add, 0)->is_written && tn_kernel_binding_at(add, 1)->is_written);
  tn_tensor *a = create_pair(gpu_device, 1, 2), *b = create_pair(gpu_device, 10, 20),
            *c = create_pair(gpu_device, 100, 200);
  tn_sequence *s = create_sequence(gpu_device);
  tn_sequence_dispatch(tn_sequence_dispatch(s, ADD_DESC(add, a, b)), ADD_DESC(add, a, c));
  assert_int_equal(tn_sequence_get_info(s)->barriers, 0);
  tn_sequence_dispatch(s, ADD_DESC(add, b, c));
  tn_sequence_copy(s, a, c);
  assert_int_equal(tn_sequence_get_info(s)->barriers, 2);
  tn_kernel_release(add);
  OK(tn_sequence_evaluate_once(s));
  assert_int_equal(tn_sequence_get_info(s)->operation_count, 0);
  expect_pair(a, 112, 224);
  tn_sequence_release(s);
  tn_tensor_release(a), tn_tensor_release(b), tn_tensor_release(c);
}

// The second pipeline runs on the cpu unit, whatever the device.
static void passes_run_between_uploads_and_downloads(void **state) {
  tn_device *device = device_of(state);
  tn_graph *graph = load_edges();
  tn_input_shape shape = {"image", {4, {1, 1, SIDE, SIDE}}};
  tn_pipeline *pipelines[2] = {compile_edges(device)};
  OK(tn_compile(device, graph,
                TN_DESC(tn_compile_desc, .units = TN_UNIT_CPU, .shapes = &shape, .shape_count = 1),
                &pipelines[1]));
  tn_graph_release(graph);
  for (int i = 0; i < 2; i++) {
    edge_pass pass = create_edge_pass(device, pipelines[i], 0);
    float ramp[PIXELS], edges[PIXELS];
    tn_sequence *s = tn_sequence_upload(create_sequence(device), pass.image, ramp, sizeof ramp);
    tn_sequence_pass(s, pass.pipeline, pass.arguments, pass.heap);
    tn_sequence_download(tn_sequence_copy(s, pass.image, pass.edges), edges, pass.image, sizeof edges);
    assert_int_equal(tn_sequence_get_info(s)->host_waits, device->vulkan && i == 1);
    OK(tn_arguments_set(pass.arguments, "image", NULL));
    release_edge_pass(&pass);
    for (int slope = 1; slope < 4; slope++) {
      fill_ramp(ramp, (float)slope);
      OK(tn_sequence_evaluate(s));
      expect_edges(edges, (float)slope);
    }
    tn_sequence_release(s);
  }
}

typedef struct filler {
  tn_tensor *tensor;
  float value;
  char log[32];
} filler;

static tn_status note(void *user, char letter) {
  char *log = ((filler *)user)->log;
  log[strlen(log)] = letter;
  return TN_OK;
}

static tn_status note_before(void *user) { return note(user, 'b'); }
static tn_status note_after(void *user) { return note(user, 'a'); }
static void note_release(void *user) { note(user, '.'); }

static tn_status record_fill(void *user, void *command_buffer) {
  const filler *own = user;
  tn_vulkan_desc objects = {sizeof objects};
  tn_vulkan_buffer_desc range = {sizeof range};
  OK(tn_vulkan_device_objects(gpu_device, &objects));
  OK(tn_vulkan_tensor_buffer(own->tensor, &range));
  PFN_vkCmdFillBuffer fill =
      (PFN_vkCmdFillBuffer)objects.get_instance_proc_addr(objects.instance, "vkCmdFillBuffer");
  uint32_t bits;
  memcpy(&bits, &own->value, sizeof bits);
  fill(command_buffer, range.buffer, range.offset, range.bytes, bits);
  return note(user, 'r');
}

static void an_operation_of_ones_own_is_recorded_once_unless_asked(void **state) {
  (void)state;
  filler own = {create_pair(gpu_device, 0, 0), 3};
  tn_tensor *sum = create_pair(gpu_device, 0, 1);
  tn_kernel *add = create_adder(gpu_device);
  tn_sequence *s = create_sequence(gpu_device);
  tn_sequence_add(s, TN_DESC(tn_sequence_step_desc, .writes = &own.tensor, .write_count = 1,
                             .record = record_fill, .before = note_before, .after = note_after,
                             .release = note_release, .user = &own));
  OK(tn_sequence_evaluate(tn_sequence_dispatch(s, ADD_DESC(add, own.tensor, sum))));
  own.value = 10;
  OK(tn_sequence_evaluate(s));
  OK(tn_sequence_evaluate(tn_sequence_rerecord(s)));
  expect_pair(sum, 16, 17);
  tn_sequence_release(s);
  assert_string_equal(own.log, "brababra.");
  tn_kernel_release(add);
  tn_tensor_release(sum), tn_tensor_release(own.tensor);
}

static tn_status swap_pair(void *tensor) {
  float pair[2];
  TRY(tn_tensor_read(tensor, NULL, pair, sizeof pair));
  return pair[0] < 0 ? TN_ERROR_MODEL
                     : tn_tensor_write(tensor, NULL, (float[]){pair[1], pair[0]}, sizeof pair);
}

static void an_operation_of_the_hosts_comes_between_the_others(void **state) {
  tn_tensor *tensor = create_pair(device_of(state), 0, 0);
  float pair[2] = {1, 2};
  tn_sequence *s = tn_sequence_upload(create_sequence(device_of(state)), tensor, pair, sizeof pair);
  tn_sequence_add(s, TN_DESC(tn_sequence_step_desc, .before = swap_pair, .user = tensor));
  OK(tn_sequence_evaluate(tn_sequence_download(s, pair, tensor, sizeof pair)));
  assert_true(pair[0] == 2 && pair[1] == 1);
  pair[0] = -1;
  FAILS(tn_sequence_evaluate(s), TN_ERROR_MODEL, "operation 1: its `before`");
  tn_sequence_release(s);
  tn_tensor_release(tensor);
}

static void the_first_failure_stays_until_it_is_cleared(void **state) {
  tn_device *device = device_of(state);
  tn_tensor *pair = create_pair(device, 1, 2), *image = create_image(device, 2, NULL);
  tn_tensor *foreign = create_pair(device == cpu_device ? gpu_device : cpu_device, 0, 0);
  float room[3];
  filler own = {0};
  tn_sequence *s = create_sequence(device);
  tn_sequence_copy(tn_sequence_upload(s, pair, room, sizeof room), pair, image);
  tn_sequence_add(s, TN_DESC(tn_sequence_step_desc, .release = note_release, .user = &own));
  assert_string_equal(own.log, ".");
  REFUSED(tn_sequence_evaluate(s),
          "operation 0 (tn_sequence_upload): the tensor has 8 bytes, and the host's memory 12");
  REFUSED(tn_sequence_check(tn_sequence_copy(tn_sequence_clear(s), pair, image)), "can't be copied");
  REFUSED(tn_sequence_check(tn_sequence_copy(tn_sequence_clear(s), pair, pair)), "overlap");
  REFUSED(tn_sequence_check(tn_sequence_copy(tn_sequence_clear(s), pair, foreign)), "another device");
  REFUSED(tn_sequence_check(tn_sequence_download(tn_sequence_clear(s), room, NULL, 8)), "NULL");
  REFUSED(tn_sequence_check(tn_sequence_pass(tn_sequence_clear(s), NULL, NULL, NULL)), "NULL");
  REFUSED(tn_sequence_evaluate(tn_sequence_dispatch(tn_sequence_clear(NULL), NULL)), "the sequence is NULL");
  OK(tn_sequence_evaluate(tn_sequence_clear(s)));
  tn_sequence_release(s);
  tn_tensor_release(pair), tn_tensor_release(image), tn_tensor_release(foreign);
}

static void a_sequence_goes_in_the_applications_command_buffer(void **state) {
  (void)state;
  tn_vulkan_desc lent = lend_gpu_device();
  tn_device *device;
  OK(tn_device_import_vulkan(&lent, &device));
  tn_tensor *theirs = create_pair(gpu_device, 1, 2), *wrapped, *sum = create_pair(device, 10, 20);
  tn_vulkan_buffer_desc range = {sizeof range};
  const tn_tensor_desc *pair = TN_DESC(tn_tensor_desc, .type = TN_TYPE_F32, .shape = {1, {2}});
  tn_kernel *add = create_adder(device);
  OK(tn_vulkan_tensor_buffer(theirs, &range));
  range.usage = VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
  OK(tn_vulkan_wrap_tensor(device, pair, &range, &wrapped));
  REFUSED(tn_dispatch(ADD_DESC(add, sum, wrapped)), "lacks VK_BUFFER_USAGE_STORAGE_BUFFER_BIT");
  tn_tensor_release(wrapped);
  range.usage |= VK_BUFFER_USAGE_STORAGE_BUFFER_BIT;
  OK(tn_vulkan_wrap_tensor(device, pair, &range, &wrapped));
  tn_sequence *s = tn_sequence_dispatch(create_sequence(device), ADD_DESC(add, wrapped, sum));
  tn_sequence_dispatch(s, ADD_DESC(add, sum, wrapped));

  vulkan_commands *commands;
  OK(vulkan_commands_take(gpu_device->vulkan, &commands));
  OK(vulkan_commands_begin(gpu_device->vulkan, commands));
  OK(tn_vulkan_encode_sequence(commands->buffer, s));
  float room[2];
  FAILS(tn_vulkan_encode_sequence(commands->buffer, tn_sequence_download(s, room, sum, sizeof room)),
        TN_ERROR_UNSUPPORTED, "operation 2 needs the host");
  OK(vulkan_commands_finish(gpu_device->vulkan, commands));
  vulkan_commands_return(gpu_device->vulkan, commands);
  expect_pair(theirs, 12, 24);
  tn_sequence_release(s);
  tn_kernel_release(add);
  tn_tensor_release(sum), tn_tensor_release(wrapped), tn_tensor_release(theirs);
  tn_device_release(device);
}

static void tensors_are_mapped_where_memory_is_shared(void **state) {
  tn_vulkan_desc lent = lend_gpu_device();
  lent.options = TN_DESC(tn_device_desc, .hide = TN_HIDE_MAPPING, .cache_dir = "");
  tn_device *devices[2] = {device_of(state)};
  OK(tn_device_import_vulkan(&lent, &devices[1]));
  assert_false(tn_device_get_info(devices[1])->shares_memory);
  assert_true(tn_device_get_info(cpu_device)->shares_memory);
  for (int i = 0; i < 2; i++) {
    tn_tensor *tensor = create_pair(devices[i], 1, 2);
    void *data;
    if (tn_device_get_info(devices[i])->shares_memory) {
      OK(tn_tensor_map(tensor, &data));
      ((float *)data)[1] += 5;
      expect_pair(tensor, 1, 7);
    } else {
      FAILS(tn_tensor_map(tensor, &data), TN_ERROR_UNSUPPORTED, "does not share its memory");
      expect_pair(tensor, 1, 2);
    }
    tn_tensor_release(tensor);
  }
  tn_device_release(devices[1]);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(barriers_stand_only_at_hazards),
      ON_BOTH_DEVICES(passes_run_between_uploads_and_downloads),
      cmocka_unit_test(an_operation_of_ones_own_is_recorded_once_unless_asked),
      ON_BOTH_DEVICES(an_operation_of_the_hosts_comes_between_the_others),
      ON_BOTH_DEVICES(the_first_failure_stays_until_it_is_cleared),
      cmocka_unit_test(a_sequence_goes_in_the_applications_command_buffer),
      ON_BOTH_DEVICES(tensors_are_mapped_where_memory_is_shared),
  };
  return cmocka_run_group_tests(tests, create_devices, release_devices);
}
