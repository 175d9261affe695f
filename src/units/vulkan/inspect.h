// What tools and reports learn of Tenon's work: names for a debugger, and the driver's counts of registers.
#pragma once

#include "units/vulkan/program.h"

// Does nothing unless the instance has VK_EXT_debug_utils. The name is valid UTF-8, or NULL for none.
// No other thread may be using the object.
void vulkan_name_object(vulkan_device *device, const vulkan_object *object, const char *name);
// These two take what vulkan_label_of gave.
void vulkan_label_begin(const vulkan_device *device, VkCommandBuffer buffer, const char *label);
void vulkan_label_end(const vulkan_device *device, VkCommandBuffer buffer, const char *label);
// Its first and last layers, and its kernel. NULL if there are no labels. Needs an arena guard.
const char *vulkan_label_of(vulkan_program *program, const vulkan_dispatch *dispatch);

// Each is negative if the driver doesn't say.
typedef struct register_use {
  int32_t registers, spills;
} register_use;

// The device must have statistics. Unless it `counts_spills`, these two compile each shader again.
tn_status vulkan_shader_registers(vulkan_device *device, const vulkan_shader *shader, register_use *use);
// For each of the plan's steps: the most of any of its kernels. Needs an arena guard.
tn_status vulkan_count_registers(const vulkan_program *program, thread_pool *threads, arena *memory,
                                 register_use **uses);
