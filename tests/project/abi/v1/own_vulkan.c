#include "program.h"

#define VK(name) ((PFN_vk##name)own->get_instance_proc_addr(own->instance, "vk" #name))

static tn_device *create_and_lend(tn_vulkan_desc *own) {
  tn_vulkan_features *wanted;
  OK(tn_vulkan_features_create(own, &wanted));
  VkDeviceQueueCreateInfo queue = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                   .queueFamilyIndex = own->queue_family, 1, &(float){1}};
  VkDeviceCreateInfo info = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                             wanted->features,
                             0,
                             1,
                             &queue,
                             .enabledExtensionCount = wanted->extension_count,
                             wanted->extensions};
  CHECK(VK(CreateDevice)(own->physical_device, &info, NULL, &own->device) == VK_SUCCESS);
  VK(GetDeviceQueue)(own->device, own->queue_family, 0, &own->queue);
  own->features = wanted->features;
  tn_device *device;
  OK(tn_device_import_vulkan(own, &device));
  tn_vulkan_features_release(wanted);
  return device;
}

static void encode_and_submit(const tn_vulkan_desc *own, tn_pipeline *pipeline, tn_arguments *arguments,
                              tn_heap *heap) {
  VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                  .queueFamilyIndex = own->queue_family};
  VkCommandBufferAllocateInfo room = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                      .commandBufferCount = 1};
  VkCommandBufferBeginInfo begin = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  VkCommandBuffer commands;
  CHECK(VK(CreateCommandPool)(own->device, &pool, NULL, &room.commandPool) == VK_SUCCESS);
  CHECK(VK(AllocateCommandBuffers)(own->device, &room, &commands) == VK_SUCCESS);
  CHECK(VK(BeginCommandBuffer)(commands, &begin) == VK_SUCCESS);
  OK(tn_vulkan_encode(commands, pipeline, arguments, heap));
  CHECK(VK(EndCommandBuffer)(commands) == VK_SUCCESS);
  VkSubmitInfo submit = {VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, &commands};
  CHECK(VK(QueueSubmit)(own->queue, 1, &submit, VK_NULL_HANDLE) == VK_SUCCESS);
  CHECK(VK(QueueWaitIdle)(own->queue) == VK_SUCCESS);
  VK(DestroyCommandPool)(own->device, room.commandPool, NULL);
}

void run_in_own_command_buffer(const tn_device *neighbour, tn_graph *model) {
  tn_vulkan_desc *own = TN_DESC(tn_vulkan_desc, .queue = VK_NULL_HANDLE);
  OK(tn_vulkan_device_objects(neighbour, own));
  tn_device *device = create_and_lend(own);
  tn_pipeline *pipeline = compile_rows(device, model, (tn_compile_desc){0});
  tn_tensor *x = create_rows(device, inputs), *y = create_rows(device, NULL), *wrapped;
  tn_vulkan_buffer_desc buffer = {sizeof buffer};
  OK(tn_vulkan_tensor_buffer(y, &buffer));
  OK(tn_vulkan_wrap_tensor(device, TN_DESC(tn_tensor_desc, TN_TYPE_F32, {2, {ROWS, 2}}), &buffer, &wrapped));
  tn_arguments *arguments;
  tn_heap *heap;
  OK(tn_heap_create(device, tn_pipeline_heap_size(pipeline), &heap));
  OK(tn_arguments_create(pipeline, &arguments));
  OK(tn_arguments_set(arguments, "x", x));
  OK(tn_arguments_set(arguments, "y", wrapped));
  encode_and_submit(own, pipeline, arguments, heap);
  OK(tn_arguments_check_fault(arguments));
  float outputs[ROWS][2];
  OK(tn_tensor_read(y, NULL, outputs, sizeof outputs));
  check_products(outputs, ROWS);
  tn_arguments_release(arguments);
  tn_heap_release(heap);
  tn_tensor_release(wrapped);
  tn_tensor_release(y);
  tn_tensor_release(x);
  tn_pipeline_release(pipeline);
  tn_device_release(device);
  VK(DestroyDevice)(own->device, NULL);
}
