#include "units/vulkan/descriptors.h"

#include <stdlib.h>
#include <string.h>

// Never changes once it is written, so any number of command buffers in flight may share it.
typedef struct descriptor_set {
  vulkan_object pool;
  VkDescriptorSet handle;
  const vulkan_layout *layout;
  struct descriptor_set *next;
  uint32_t count;
  vulkan_descriptor descriptors[];
} descriptor_set;

// Each field that is not null picks the sets that use it.
typedef struct set_filter {
  const vulkan_layout *layout;
  VkImageView view;
  VkDescriptorBufferInfo range;
} set_filter;

static bool is_picked(const descriptor_set *set, const set_filter *filter) {
  const VkDescriptorBufferInfo *range = &filter->range;
  for (const vulkan_descriptor *d = set->descriptors; d < set->descriptors + set->count; d++) {
    if (filter->view && d->image.imageView == filter->view) return true;
    if (range->buffer && d->buffer.buffer == range->buffer && d->buffer.offset - range->offset < range->range)
      return true;
  }
  return set->layout == filter->layout;
}

static void destroy_set(vulkan_device *device, descriptor_set *set) {
  vulkan_object_destroy(device, &set->pool);
  free(set);
}

// A NULL `filter` picks all.
static void drop_sets(vulkan_device *device, const set_filter *filter) {
  if (device->physical.pushes_descriptors || !device->set_lock) return;
  mutex_lock(device->set_lock);
  for (descriptor_set **place = &device->sets; *place;) {
    descriptor_set *set = *place;
    if (!filter || is_picked(set, filter)) {
      *place = set->next;
      destroy_set(device, set);
    } else {
      place = &set->next;
    }
  }
  mutex_unlock(device->set_lock);
}

void vulkan_forget_view(vulkan_device *device, VkImageView view) {
  drop_sets(device, &(set_filter){.view = view});
}

void vulkan_forget_buffer(vulkan_device *device, VkBuffer buffer, uint64_t offset, uint64_t bytes) {
  drop_sets(device, &(set_filter){.range = {buffer, offset, bytes}});
}

void vulkan_sets_free(vulkan_device *device) { drop_sets(device, NULL); }

tn_status vulkan_layout_create(vulkan_device *device, const VkDescriptorType *types, uint32_t count,
                               uint32_t push_bytes, vulkan_layout *layout) {
  *layout = (vulkan_layout){.count = count};
  VkDescriptorSetLayoutBinding bindings[MAX_DESCRIPTORS];
  for (uint32_t i = 0; i < count; i++) {
    layout->types[i] = types[i];
    bindings[i] = (VkDescriptorSetLayoutBinding){i, types[i], 1, VK_SHADER_STAGE_COMPUTE_BIT};
  }
  VkDescriptorSetLayoutCreateInfo set = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                                         .bindingCount = count,
                                         .pBindings = bindings};
  if (device->physical.pushes_descriptors)
    set.flags = VK_DESCRIPTOR_SET_LAYOUT_CREATE_PUSH_DESCRIPTOR_BIT_KHR;
  VkResult result = device->vk.CreateDescriptorSetLayout(device->handle, &set, NULL, &layout->set.set_layout);
  TRY(vulkan_object_adopt(device, &layout->set, VK_OBJECT_TYPE_DESCRIPTOR_SET_LAYOUT, result,
                          "create a descriptor set layout"));
  VkPushConstantRange constants = {VK_SHADER_STAGE_COMPUTE_BIT, 0, push_bytes};
  VkPipelineLayoutCreateInfo info = {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                     .setLayoutCount = 1,
                                     .pSetLayouts = &layout->set.set_layout,
                                     .pushConstantRangeCount = push_bytes ? 1 : 0,
                                     .pPushConstantRanges = &constants};
  result = device->vk.CreatePipelineLayout(device->handle, &info, NULL, &layout->pipeline.layout);
  return vulkan_object_adopt(device, &layout->pipeline, VK_OBJECT_TYPE_PIPELINE_LAYOUT, result,
                             "create a pipeline layout");
}

void vulkan_layout_destroy(vulkan_device *device, vulkan_layout *layout) {
  drop_sets(device, &(set_filter){.layout = layout});
  vulkan_object_destroy(device, &layout->pipeline);
  vulkan_object_destroy(device, &layout->set);
}

// Returns how many there are.
static uint32_t list_writes(const vulkan_layout *layout, const vulkan_descriptor *descriptors,
                            VkDescriptorSet set, VkWriteDescriptorSet *writes) {
  uint32_t count = 0;
  for (uint32_t i = 0; i < layout->count; i++) {
    const vulkan_descriptor *d = &descriptors[i];
    if (!d->buffer.buffer && !d->image.imageView && !d->image.sampler) continue;
    writes[count++] = (VkWriteDescriptorSet){.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                             .dstSet = set,
                                             .dstBinding = i,
                                             .descriptorCount = 1,
                                             .descriptorType = layout->types[i],
                                             .pImageInfo = &d->image,
                                             .pBufferInfo = &d->buffer};
  }
  return count;
}

static tn_status write_set(vulkan_device *device, descriptor_set *set) {
  const vulkan_layout *layout = set->layout;
  VkDescriptorPoolSize sizes[MAX_DESCRIPTORS];
  for (uint32_t i = 0; i < layout->count; i++) sizes[i] = (VkDescriptorPoolSize){layout->types[i], 1};
  VkDescriptorPoolCreateInfo pool = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                     .maxSets = 1,
                                     .poolSizeCount = layout->count,
                                     .pPoolSizes = sizes};
  VkResult result = device->vk.CreateDescriptorPool(device->handle, &pool, NULL, &set->pool.descriptor_pool);
  TRY(vulkan_object_adopt(device, &set->pool, VK_OBJECT_TYPE_DESCRIPTOR_POOL, result,
                          "create a descriptor pool"));
  VkDescriptorSetAllocateInfo info = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, NULL,
                                      set->pool.descriptor_pool, 1, &layout->set.set_layout};
  TRY(vulkan_check(device->vk.AllocateDescriptorSets(device->handle, &info, &set->handle),
                   "allocate a descriptor set"));
  VkWriteDescriptorSet writes[MAX_DESCRIPTORS];
  device->vk.UpdateDescriptorSets(device->handle, list_writes(layout, set->descriptors, set->handle, writes),
                                  writes, 0, NULL);
  return TN_OK;
}

static bool set_holds(const descriptor_set *set, const vulkan_layout *layout,
                      const vulkan_descriptor *wanted) {
  if (set->layout != layout) return false;
  for (uint32_t i = 0; i < set->count; i++) {
    const vulkan_descriptor *a = &set->descriptors[i], *b = &wanted[i];
    if (a->buffer.buffer != b->buffer.buffer || a->buffer.offset != b->buffer.offset ||
        a->buffer.range != b->buffer.range || a->image.imageView != b->image.imageView ||
        a->image.sampler != b->image.sampler || a->image.imageLayout != b->image.imageLayout)
      return false;
  }
  return true;
}

static tn_status find_set(vulkan_device *device, const vulkan_layout *layout,
                          const vulkan_descriptor *descriptors, VkDescriptorSet *handle) {
  descriptor_set *set = device->sets;
  while (set && !set_holds(set, layout, descriptors)) set = set->next;
  if (!set) {
    set = malloc(sizeof *set + layout->count * sizeof *descriptors);
    if (!set) return vulkan_check(VK_ERROR_OUT_OF_HOST_MEMORY, "allocate a descriptor set");
    *set = (descriptor_set){.layout = layout, .next = device->sets, .count = layout->count};
    memcpy(set->descriptors, descriptors, layout->count * sizeof *descriptors);
    tn_status status = write_set(device, set);
    if (status != TN_OK) {
      destroy_set(device, set);
      return status;
    }
    device->sets = set;
  }
  *handle = set->handle;
  return TN_OK;
}

tn_status vulkan_bind_descriptors(vulkan_device *device, VkCommandBuffer buffer, const vulkan_layout *layout,
                                  const vulkan_descriptor *descriptors) {
  if (!layout->count) return TN_OK;
  if (device->physical.pushes_descriptors) {
    VkWriteDescriptorSet writes[MAX_DESCRIPTORS];
    uint32_t count = list_writes(layout, descriptors, VK_NULL_HANDLE, writes);
    if (buffer && count)
      device->vk.CmdPushDescriptorSetKHR(buffer, VK_PIPELINE_BIND_POINT_COMPUTE, layout->pipeline.layout, 0,
                                         count, writes);
    return TN_OK;
  }
  VkDescriptorSet set = VK_NULL_HANDLE;
  mutex_lock(device->set_lock);
  tn_status status = find_set(device, layout, descriptors, &set);
  mutex_unlock(device->set_lock);
  if (status == TN_OK && buffer)
    device->vk.CmdBindDescriptorSets(buffer, VK_PIPELINE_BIND_POINT_COMPUTE, layout->pipeline.layout, 0, 1,
                                     &set, 0, NULL);
  return status;
}
