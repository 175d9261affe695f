#include "runtime/execute/round_trip.h"

#include "base/number.h"

// A trip that is alone moves large inputs and outputs in parts, so that the host copies one while the device
// moves another. Smaller parts lose more to waking the copying threads than they gain.
#define SMALLEST_PART ((int64_t)16 << 20)
// A smaller copy goes with the pass, since it takes less time than a semaphore between queues.
#define SMALLEST_LANE_COPY (256 << 10)

typedef struct journey {
  round_trip *trip;
  const host_pass *pass;
} journey;

static int count_parts(uint64_t bytes) {
  return (int)max_i64(1, min_i64(MOST_PARTS, (int64_t)bytes / SMALLEST_PART));
}

// Empty unless the index is one of its parts'.
static span part_of(span whole, int index) {
  int count = count_parts(whole.end - whole.begin);
  if (index < 0 || index >= count) return (span){0};
  uint64_t bytes = round_up((int64_t)(whole.end - whole.begin) / count, PLAN_ALIGNMENT);
  return (span){whole.begin + index * bytes,
                index + 1 < count ? whole.begin + (index + 1) * bytes : whole.end};
}

static void add_leg(round_trip *trip, vulkan_lane *lane, span in, span out) {
  size_t index = trip->flight->leg_count++;
  trip->flight->legs[index].lane = lane;
  trip->flight->legs[index].has_results = out.end > out.begin;
  trip->in[index] = in;
  trip->out[index] = out;
}

// The last part in and the first part out go with the pass.
static void lay_out_parts(round_trip *trip, span in, span out, bool is_streamed) {
  int pass_leg = count_parts(in.end) - 1, first_out = pass_leg + is_streamed;
  trip->pass_leg = (size_t)pass_leg;
  for (int i = 0; i < first_out + count_parts(out.end - out.begin); i++)
    add_leg(trip, NULL, part_of(in, i), part_of(out, i - first_out));
}

static vulkan_lane *lane_for(const round_trip *trip, int which, span copied) {
  vulkan_lane *lane = &trip->base.device->vulkan->lanes[which];
  return lane->queue && !trip->room.is_direct && copied.end - copied.begin >= SMALLEST_LANE_COPY ? lane
                                                                                                 : NULL;
}

static void lay_out_lanes(round_trip *trip, span in, span out) {
  vulkan_lane *up = lane_for(trip, LANE_UP, in), *down = lane_for(trip, LANE_DOWN, out);
  span none = {0};
  if (up) add_leg(trip, up, in, none);
  trip->pass_leg = trip->flight->leg_count;
  add_leg(trip, NULL, up ? none : in, down ? none : out);
  if (down) add_leg(trip, down, none, out);
}

// Other trips may still be using a heap that is too small.
static tn_status reserve_heap(tn_device *device, uint64_t bytes, tn_heap **heap) {
  if (*heap && (*heap)->base.references > 1 && (*heap)->memory.range.bytes < bytes) {
    object_release(*heap);
    *heap = NULL;
  }
  if (!*heap) TRY(heap_create_empty(device, heap));
  return vulkan_range_reserve(device->vulkan, MEMORY_DEVICE, bytes, &(*heap)->memory.range);
}

static tn_status lay_out(round_trip *trip, specialisation *s, const host_pass *pass, tn_heap **shared_heap) {
  const vulkan_program *program = device_program(s);
  object_release(trip->recorded);
  trip->recorded = NULL;
  TRY(reserve_heap(s->base.device, s->heap_bytes, shared_heap ? shared_heap : &trip->heap));
  if (shared_heap) {
    object_release(trip->heap);
    trip->heap = object_retain(*shared_heap);
  }
  TRY(staging_place(&trip->room, s, pass->resident, shared_heap != NULL));
  trip->pass = staging_pass(&trip->room, &trip->heap->memory.range, pass->seed);
  if (!program->is_streamed) TRY(vulkan_program_check(program, &trip->pass));
  trip->flight->leg_count = 0;
  trip->flight->is_recorded = false;
  span in = {0, trip->room.input_bytes}, out = {trip->room.input_bytes, trip->room.all_bytes};
  if (shared_heap)
    lay_out_lanes(trip, in, out);
  else
    lay_out_parts(trip, in, out, program->is_streamed);
  trip->recorded = object_retain(s);
  return TN_OK;
}

static void record_copy(const round_trip *trip, VkCommandBuffer buffer, span part, bool is_in) {
  const vulkan_range *host = &trip->room.host, *device = &trip->room.device;
  if (!trip->room.is_direct)
    vulkan_record_copy(trip->base.device->vulkan, buffer, is_in ? host : device, is_in ? device : host,
                       (VkBufferCopy){part.begin, part.begin, part.end - part.begin});
}

static void record_poison(const tn_device *device, VkCommandBuffer buffer, const vulkan_range *range,
                          span part) {
  for (uint64_t at = part.begin, bytes; device->validates && at + 4 <= part.end; at += bytes) {
    vulkan_range piece = vulkan_range_at(range, at);
    bytes = min_i64(piece.bytes, part.end - at) / 4 * 4;
    device->vulkan->vk.CmdFillBuffer(buffer, piece.buffer, piece.offset, bytes, POISON * 0x01010101U);
  }
}

static void record_pass(const round_trip *trip, vulkan_commands *commands) {
  const tn_device *device = trip->base.device;
  const vulkan_program *program = device_program(trip->recorded);
  record_poison(device, commands->buffer, trip->pass.heap, (span){0, trip->recorded->heap_bytes});
  record_poison(device, commands->buffer, &trip->room.device,
                (span){trip->room.input_bytes, trip->room.all_bytes});
  if (program->is_streamed) return;
  vulkan_full_barrier(device->vulkan, commands->buffer);
  vulkan_program_encode_part(program, commands, &trip->pass, 0, program->dispatches.count);
  vulkan_full_barrier(device->vulkan, commands->buffer);
}

static tn_status record(void *context, size_t index, vulkan_commands *commands) {
  const round_trip *trip = ((const journey *)context)->trip;
  record_copy(trip, commands->buffer, trip->in[index], true);
  if (index == trip->pass_leg) record_pass(trip, commands);
  record_copy(trip, commands->buffer, trip->out[index], false);
  return TN_OK;
}

static tn_status stage(void *context, size_t index) {
  const journey *now = context;
  const round_trip *trip = now->trip;
  const vulkan_program *program = device_program(trip->recorded);
  if (program->is_streamed && index == trip->pass_leg + 1)
    return vulkan_program_stream(program, &trip->pass, now->pass->timeout_ns);
  staging_exchange(&trip->room, trip->recorded, trip->in[index], now->pass->inputs, NULL);
  return TN_OK;
}

static tn_status collect(void *context, size_t index) {
  const journey *now = context;
  staging_exchange(&now->trip->room, now->trip->recorded, now->trip->out[index], NULL, now->pass->outputs);
  return TN_OK;
}

static void clear_trip(void *self) {
  round_trip *trip = self;
  object_release(trip->flight);
  object_release(trip->resident_memory);
  object_release(trip->heap);
  staging_free(trip->base.device->vulkan, &trip->room);
  object_release(trip->recorded);
}

static tn_status create(tn_device *device, round_trip **result) {
  static const flight_calls calls = {stage, record, collect};
  round_trip *made = object_create(sizeof *made, clear_trip, device);
  if (!made) return TN_ERROR_MEMORY;
  tn_status status = flight_create(device, &calls, COUNT_OF(made->in), &made->flight);
  if (status == TN_OK) made->flight->owner = made;
  return OBJECT_FINISH(status, made, result);
}

tn_status round_trip_start(round_trip **trip, specialisation *s, const host_pass *pass,
                           tn_heap **shared_heap) {
  if (!*trip) TRY(create(s->base.device, trip));
  round_trip *own = *trip;
  TRY(flight_settle(own->flight, pass->timeout_ns));
  if (own->recorded != s || (s->uses_seed && own->pass.seed != pass->seed) || pass->resident ||
      own->room.has_resident)
    TRY(lay_out(own, s, pass, shared_heap));
  *staging_fault(&own->room) = 0;
  return flight_start(own->flight, &(journey){own, pass}, pass->timeout_ns);
}

tn_status round_trip_finish(round_trip *trip, tn_pipeline *pipeline, const host_pass *pass) {
  TRY(flight_finish(trip->flight, &(journey){trip, pass}, pass->timeout_ns));
  uint32_t code = *staging_fault(&trip->room);
  // Made-up inputs say nothing of fp16, and take as long if it does not serve.
  if (code && pass->is_trial && !fault_is_of_fp16(&pipeline->faults, code))
    return fail(TN_ERROR_ARGUMENT, "a made-up input is out of range");
  TRY(pipeline_report_fault(pipeline, pass->is_trial ? 0 : code));
  return trip->base.device->validates ? staging_check_guards(&trip->room, trip->recorded) : TN_OK;
}
