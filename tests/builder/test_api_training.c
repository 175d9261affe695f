// Steps of training in a command buffer that is not Tenon's.
#include "api.h"

#include <tenon/train.h>
#include <tenon/vulkan.h>

static void record_barrier(VkCommandBuffer commands) {
  VkMemoryBarrier barrier = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, VK_ACCESS_SHADER_WRITE_BIT,
                             VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT};
  gpu_device->vulkan->vk.CmdPipelineBarrier(commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                                            VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, 0, 1, &barrier, 0, NULL, 0,
                                            NULL);
}

// The gradient of the mean square of two weights is the weights themselves, so each step halves them.
static void three_steps_in_one_command_buffer(void **state) {
  (void)state;
  tn_graph *g;
  OK(tn_graph_create(&g));
  float weights[] = {8, -24};
  tn_value w = tn_variable(g, "w", TN_TYPE_F32, TN_SHAPE(2), weights);
  tn_perform(g, tn_minimize(g, tn_squared_error(g, w, tn_full_like(g, w, 0)),
                            TN_DESC(tn_minimize_desc, .optimizer = TN_OPTIMIZER_SGD, .learning_rate = 0.5,
                                    .mixed_precision = true, .loss_scale = 16)));
  tn_pipeline *pipeline;
  tn_arguments *arguments;
  tn_heap *heap;
  OK(tn_compile(gpu_device, g, TN_DESC(tn_compile_desc, .units = TN_UNIT_GPU, .precision = TN_PRECISION_FP16),
                &pipeline));
  OK(tn_arguments_create(pipeline, &arguments));
  OK(tn_heap_create(gpu_device, tn_pipeline_heap_size(pipeline), &heap));

  vulkan_commands *commands;
  OK(vulkan_commands_take(gpu_device->vulkan, &commands));
  OK(vulkan_commands_begin(gpu_device->vulkan, commands));
  for (int step = 0; step < 3; step++) {
    OK(tn_vulkan_encode(commands->buffer, pipeline, arguments, heap));
    record_barrier(commands->buffer);
  }
  OK(vulkan_commands_finish(gpu_device->vulkan, commands));
  vulkan_commands_return(gpu_device->vulkan, commands);

  tn_tensor *tensor;
  OK(tn_variable_tensor(gpu_device, g, w, &tensor));
  OK(tn_tensor_read(tensor, NULL, weights, sizeof weights));
  assert_true(weights[0] == 1 && weights[1] == -3);
  tn_tensor_release(tensor);
  tn_heap_release(heap);
  tn_arguments_release(arguments);
  tn_pipeline_release(pipeline);
  tn_graph_release(g);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(three_steps_in_one_command_buffer)};
  return cmocka_run_group_tests(tests, create_devices, release_devices);
}
