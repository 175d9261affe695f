#include "runtime/execute/staging.h"

#include "base/number.h"

#include <stdlib.h>

#define GUARD_BYTES PLAN_ALIGNMENT // before and after each output
#define NOT_STAGED UINT64_MAX      // as an offset

static uint64_t fault_offset(const staging *room) { return room->is_direct ? 0 : room->all_bytes; }

tn_status staging_place(staging *room, const specialisation *s, const uint64_t *resident,
                        bool may_be_direct) {
  vulkan_device *vulkan = s->base.device->vulkan;
  size_t count = s->input_count + s->output_count;
  free(room->bases);
  room->bases = calloc(BASE_BINDINGS + 2 * count, sizeof *room->bases);
  if (!room->bases) return fail(TN_ERROR_MEMORY, "the host has no memory left for a run");
  room->offsets = room->bases + BASE_BINDINGS + count;
  room->input_bytes = room->all_bytes = 0;
  room->has_resident = resident != NULL;
  for (size_t i = 0; i < count; i++) {
    const tn_binding *binding = &s->bindings[i];
    room->offsets[i] = NOT_STAGED;
    if (resident) room->bases[BASE_BINDINGS + i] = resident[i];
    if ((resident && resident[i]) || (i < s->input_count && s->links.is_unread && s->links.is_unread[i]))
      continue;
    TRY(fail_context(vulkan_check_piece(vulkan, MEMORY_DEVICE, binding->bytes), "%s \"%s\"",
                     i < s->input_count ? "input" : "output", binding->name));
    if (i == s->input_count) room->all_bytes += GUARD_BYTES;
    room->offsets[i] =
        plan_fit_in_piece(vulkan_largest_buffer(vulkan, MEMORY_DEVICE), room->all_bytes, binding->bytes);
    room->all_bytes = room->offsets[i] + round_up(binding->bytes, PLAN_ALIGNMENT);
    if (i < s->input_count)
      room->input_bytes = room->all_bytes;
    else
      room->all_bytes += GUARD_BYTES;
    if (room->all_bytes > INT64_MAX / 4) return fail(TN_ERROR_MEMORY, "the inputs and outputs are too large");
  }
  TRY(vulkan_range_reserve(vulkan, MEMORY_DEVICE, room->all_bytes, &room->device));
  room->is_direct = may_be_direct && room->device.mapped;
  TRY(vulkan_range_reserve(vulkan, MEMORY_HOST, fault_offset(room) + sizeof(uint32_t), &room->host));
  for (size_t i = 0; i < count; i++)
    if (room->offsets[i] != NOT_STAGED)
      room->bases[BASE_BINDINGS + i] = vulkan_range_at(&room->device, room->offsets[i]).address;
  return TN_OK;
}

void staging_free(vulkan_device *vulkan, staging *room) {
  vulkan_range_destroy(vulkan, &room->device);
  vulkan_range_destroy(vulkan, &room->host);
  free(room->bases);
}

static vulkan_range fault_flag(const staging *room) {
  return vulkan_range_at(&room->host, fault_offset(room));
}

vulkan_pass staging_pass(const staging *room, const vulkan_range *heap, uint32_t seed) {
  return (vulkan_pass){room->bases, fault_flag(room).address, seed, .heap = heap};
}

uint32_t *staging_fault(const staging *room) { return (void *)fault_flag(room).mapped; }

// Where the host writes the inputs, and reads the outputs.
static const vulkan_range *on_host(const staging *room) {
  return room->is_direct ? &room->device : &room->host;
}

void staging_read_input(const staging *room, const specialisation *s, size_t input, void *data) {
  device_read_range(s->base.device, data, on_host(room), room->offsets[input], s->bindings[input].bytes);
}

void staging_exchange(const staging *room, const specialisation *s, span part, const void *const *inputs,
                      void *const *outputs) {
  for (size_t i = 0; i < s->input_count + s->output_count; i++) {
    if (room->offsets[i] == NOT_STAGED) continue;
    int64_t offset = (int64_t)room->offsets[i], skipped = max_i64(part.begin, offset) - offset;
    int64_t bytes = min_i64(part.end, offset + s->bindings[i].bytes) - offset - skipped;
    if (bytes <= 0) continue;
    device_count_transfer(s->base.device, i < s->input_count, bytes);
    if (i < s->input_count)
      device_write_range(s->base.device, on_host(room), offset + skipped, (const char *)inputs[i] + skipped,
                         bytes);
    else
      device_read_range(s->base.device, (char *)outputs[i - s->input_count] + skipped, on_host(room),
                        offset + skipped, bytes);
  }
}

tn_status staging_check_guards(const staging *room, const specialisation *s) {
  for (size_t i = s->input_count; i < s->input_count + s->output_count; i++) {
    if (room->offsets[i] == NOT_STAGED) continue;
    uint8_t before[GUARD_BYTES] = {0}, after[GUARD_BYTES] = {0};
    device_read_range(s->base.device, before, on_host(room), room->offsets[i] - GUARD_BYTES, GUARD_BYTES);
    device_read_range(s->base.device, after, on_host(room), room->offsets[i] + s->bindings[i].bytes,
                      GUARD_BYTES);
    for (size_t at = 0; at < GUARD_BYTES; at++)
      if (before[at] != POISON || after[at] != POISON)
        return fail(TN_ERROR_DEVICE, "a kernel wrote outside output \"%s\". This is a fault in Tenon.",
                    s->bindings[i].name);
  }
  return TN_OK;
}
