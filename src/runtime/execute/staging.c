#include "runtime/execute/staging.h"

#include "base/number.h"

#include <stdlib.h>

#define GUARD_BYTES PLAN_ALIGNMENT // before and after each output

static uint64_t fault_offset(const staging *room) { return room->is_direct ? 0 : room->all_bytes; }

tn_status staging_place(staging *room, const specialisation *s, bool may_be_direct) {
  vulkan_device *vulkan = s->base.device->vulkan;
  size_t count = s->input_count + s->output_count;
  free(room->bases);
  room->bases = calloc(BASE_BINDINGS + count, sizeof *room->bases);
  if (!room->bases) return fail(TN_ERROR_MEMORY, "the host has no memory left for a run");
  room->input_bytes = room->all_bytes = 0;
  for (size_t i = 0; i < count; i++) {
    if (i == s->input_count) room->all_bytes += GUARD_BYTES;
    room->bases[BASE_BINDINGS + i] = room->all_bytes;
    room->all_bytes += round_up(s->bindings[i].bytes, PLAN_ALIGNMENT);
    if (i < s->input_count)
      room->input_bytes = room->all_bytes;
    else
      room->all_bytes += GUARD_BYTES;
    if (room->all_bytes > INT64_MAX / 2) return fail(TN_ERROR_MEMORY, "the inputs and outputs are too large");
  }
  TRY(vulkan_range_reserve(vulkan, MEMORY_DEVICE, room->all_bytes, &room->device));
  room->is_direct = may_be_direct && room->device.mapped;
  TRY(vulkan_range_reserve(vulkan, MEMORY_HOST, fault_offset(room) + sizeof(uint32_t), &room->host));
  for (size_t i = 0; i < count; i++) room->bases[BASE_BINDINGS + i] += room->device.address;
  return TN_OK;
}

void staging_free(vulkan_device *vulkan, staging *room) {
  vulkan_range_destroy(vulkan, &room->device);
  vulkan_range_destroy(vulkan, &room->host);
  free(room->bases);
}

vulkan_pass staging_pass(staging *room, const vulkan_range *heap, uint32_t seed) {
  room->bases[BASE_HEAP] = heap->address;
  return (vulkan_pass){room->bases, room->host.address + fault_offset(room), seed, .heap = heap};
}

static uint64_t staging_offset(const staging *room, size_t binding) {
  return room->bases[BASE_BINDINGS + binding] - room->device.address;
}

uint8_t *staging_on_host(const staging *room, size_t binding) {
  return (room->is_direct ? room->device.mapped : room->host.mapped) + staging_offset(room, binding);
}

uint32_t *staging_fault(const staging *room) { return (void *)(room->host.mapped + fault_offset(room)); }

void staging_exchange(const staging *room, const specialisation *s, span part, const void *const *inputs,
                      void *const *outputs) {
  for (size_t i = 0; i < s->input_count + s->output_count; i++) {
    int64_t offset = (int64_t)staging_offset(room, i), skipped = max_i64(part.begin, offset) - offset;
    int64_t bytes = min_i64(part.end, offset + s->bindings[i].bytes) - offset - skipped;
    if (bytes <= 0) continue;
    device_count_transfer(s->base.device, i < s->input_count, bytes);
    uint8_t *staged = staging_on_host(room, i) + skipped;
    if (i < s->input_count)
      device_copy_on_host(s->base.device, staged, (const char *)inputs[i] + skipped, bytes);
    else
      device_copy_on_host(s->base.device, (char *)outputs[i - s->input_count] + skipped, staged, bytes);
  }
}

tn_status staging_check_guards(const staging *room, const specialisation *s) {
  for (size_t i = s->input_count; i < s->input_count + s->output_count; i++) {
    const uint8_t *before = staging_on_host(room, i) - GUARD_BYTES;
    const uint8_t *after = before + GUARD_BYTES + s->bindings[i].bytes;
    for (size_t at = 0; at < GUARD_BYTES; at++)
      if (before[at] != POISON || after[at] != POISON)
        return fail(TN_ERROR_DEVICE, "a kernel wrote outside output \"%s\". This is a fault in Tenon.",
                    s->bindings[i].name);
  }
  return TN_OK;
}
