// A command buffer can't jump, so both sides of a branch and every trip of a loop are recorded, each under a
// predicate. Conditional rendering does not nest: a gate joins a block's condition with the one around it.
#include "base/number.h"
#include "units/vulkan/encoder.h"

#include <math.h>

// These count dispatches. A loop that may stop early is watched by the host if it could skip more than this.
#define WORTH_WATCHING 2048
// A stream submits about this many at a time while it watches a loop, and else this many.
#define WATCHED_ROUND 256
#define UNWATCHED_SUBMIT 1024
// A command buffer of Tenon's own takes this many, and an application's this many.
#define MOST_UNSTREAMED 65536
#define MOST_RECORDED 4194304
// Most loops with no bound are short, so rounds start at this many trips.
#define FIRST_WATCHED_ROUND 4

static const plan_step *step_at(const vulkan_program *program, size_t index) {
  return &program->plan->steps.items[program->dispatches.items[index].step];
}

static bool is_endless(const plan_block *loop) { return loop->most_trips == IR_MAX_TRIPS; }

static bool is_watched(const vulkan_dispatch *marker, const plan_block *loop) {
  return loop->again != IR_NONE && (is_endless(loop) || marker->unrolled > WORTH_WATCHING);
}

static void record_range(encoder *e, size_t first, size_t end, const trip_context *context);

static void want_barrier(encoder *e) {
  if (e->barrier == BARRIER_NONE) e->barrier = BARRIER_SHADERS;
}

static uint64_t slot(uint64_t ring, int64_t index) { return ring + (uint64_t)index * GATE_SLOT_BYTES; }

static void record_guarded(encoder *e, size_t first, size_t end, trip_context context, predicate guard) {
  context.guard = guard;
  encoder_enter(e, guard, first, end);
  record_range(e, first, end, &context);
}

static void record_branch(encoder *e, size_t index, const trip_context *outer) {
  const vulkan_dispatch *marker = &e->program->dispatches.items[index];
  uint64_t condition = encoder_address(e, &marker->operands[MARKER_ENTER], outer->swaps);
  predicate sides[] = {{condition}, {condition, .is_inverted = true}};
  if (outer->guard.address) {
    uint64_t ring = encoder_ring(e, step_at(e->program, index)->depth);
    encoder_gate(e, outer->guard,
                 (gate_arguments){.action = GATE_OPEN, .condition = condition, .ring = ring});
    sides[0] = (predicate){ring};
    sides[1] = (predicate){slot(ring, GATE_ELSE_SLOT)};
  }
  // Only one side runs, so no barrier lies between them.
  e->barrier = BARRIER_PREDICATES;
  record_guarded(e, index + 1, marker->middle, *outer, sides[0]);
  record_guarded(e, marker->middle + 1, marker->end, *outer, sides[1]);
  e->barrier = BARRIER_PREDICATES;
}

static void submit(encoder *e) {
  encoder_finish(e);
  e->has_ended = e->has_ended || !e->submit(e);
  e->bound = VK_NULL_HANDLE;
  e->barrier = BARRIER_NONE;
  e->recorded = 0;
}

// A turn is what the loop's dispatches do when they are recorded once: a trip, or many in one shader.
typedef struct loop_recording {
  const vulkan_dispatch *marker;
  const plan_block *block;
  size_t first;
  int level;
  int64_t turns, turns_made;
  trip_context context;
} loop_recording;

static int64_t trips_per_turn(const vulkan_dispatch *marker) { return max_i64(1, marker[1].trips); }

static trip_context next_turn(encoder *e, loop_recording *loop) {
  if (e->submit && e->recorded > UNWATCHED_SUBMIT) submit(e);
  trip_context context = loop->context;
  bool swaps = loop->marker->middle < loop->marker->end;
  context.swaps |= (uint64_t)(swaps && loop->turns_made % 2) << (loop->level + 1);
  context.trips_left = loop->block->most_trips - loop->turns_made++ * trips_per_turn(loop->marker);
  return context;
}

static void record_counted(encoder *e, loop_recording *loop) {
  const vulkan_dispatch *marker = loop->marker;
  while (loop->turns_made < loop->turns && !e->has_ended) {
    trip_context context = next_turn(e, loop);
    want_barrier(e);
    record_range(e, loop->first, marker->middle, &context);
  }
  want_barrier(e);
  if (loop->turns % 2) record_range(e, marker->middle, marker->end, &loop->context);
}

static void record_round(encoder *e, loop_recording *loop, uint64_t ring, int64_t turns) {
  for (int64_t k = 0; k < turns && !e->has_ended; k++) {
    trip_context context = next_turn(e, loop);
    context.again = slot(ring, k + 1);
    e->barrier = BARRIER_PREDICATES;
    record_guarded(e, loop->first, loop->marker->middle, context, (predicate){slot(ring, k)});
  }
}

// A shader that makes many trips is long enough to be a round's half.
static int64_t watched_round(const loop_recording *loop) {
  if (trips_per_turn(loop->marker) > 1) return 2;
  int64_t full = (int64_t)(WATCHED_ROUND * (double)loop->turns / loop->marker->unrolled);
  int64_t turns =
      min_i64(min_i64(full, GATE_LONGEST_ROUND), max_i64(FIRST_WATCHED_ROUND, loop->turns_made / 2));
  return max_i64(2, turns / 2 * 2);
}

// The host reads the flag while later rounds run, so the device does not wait for it.
static void record_conditional(encoder *e, loop_recording *loop) {
  const vulkan_dispatch *marker = loop->marker;
  uint64_t ring = encoder_ring(e, loop->level), swaps = loop->context.swaps;
  encoder_gate(e, loop->context.guard,
               (gate_arguments){.action = GATE_OPEN,
                                .condition = encoder_address(e, &marker->operands[MARKER_ENTER], swaps),
                                .ring = ring});
  gate_arguments turn = {
      .action = GATE_TURN, .ring = ring, .going = encoder_address(e, &marker->operands[MARKER_GOING], swaps)};
  const volatile uint32_t *flag = NULL;
  if (e->submit && is_watched(marker, loop->block)) {
    flag = (const volatile uint32_t *)e->watch->mapped + loop->level;
    turn.watch = e->watch->address + loop->level * sizeof *flag;
    turn.serial = ++e->serial;
  }
  while (loop->turns_made < loop->turns && !e->has_ended && !(flag && *flag == turn.serial)) {
    turn.count =
        (uint32_t)min_i64(flag ? watched_round(loop) : GATE_LONGEST_ROUND, loop->turns - loop->turns_made);
    record_round(e, loop, ring, turn.count);
    if (loop->turns_made == loop->turns)
      turn.fault_code = e->program->dispatches.items[marker->end].fault_code;
    encoder_gate(e, (predicate){0}, turn);
    if (flag && loop->turns_made < loop->turns) submit(e);
  }
  record_guarded(e, marker->middle, marker->end, loop->context, (predicate){slot(ring, GATE_ODD_SLOT)});
  e->barrier = BARRIER_PREDICATES;
}

static void record_loop(encoder *e, size_t index, const trip_context *outer) {
  const vulkan_dispatch *marker = &e->program->dispatches.items[index];
  const plan_step *step = step_at(e->program, index);
  loop_recording loop = {marker,
                         step->block,
                         index + 1,
                         step->depth,
                         divide_up(step->block->most_trips, trips_per_turn(marker)),
                         .context = *outer};
  (step->block->again == IR_NONE ? record_counted : record_conditional)(e, &loop);
}

// The limit on nesting bounds this recursion.
static void record_range(encoder *e, size_t first, size_t end, const trip_context *context) {
  for (size_t i = first; i < end && !e->has_ended; i++) {
    const vulkan_dispatch *dispatch = &e->program->dispatches.items[i];
    if (dispatch->barrier && i > first) want_barrier(e);
    if (dispatch->kind == PLAN_IF || dispatch->kind == PLAN_LOOP) {
      (dispatch->kind == PLAN_IF ? record_branch : record_loop)(e, i, context);
      i = dispatch->end;
    } else {
      encoder_dispatch(e, i, context);
    }
  }
}

void control_record(encoder *e, size_t first, size_t end) {
  record_range(e, first, end, &(trip_context){0});
  encoder_finish(e);
}

// Counts the dispatches that recording a range takes, and notes that on each loop's marker.
static double measure_range(vulkan_program *program, size_t first, size_t end) {
  double total = 0;
  for (size_t i = first; i < end; i++) {
    vulkan_dispatch *marker = &program->dispatches.items[i];
    total++;
    if (marker->kind != PLAN_LOOP) continue;
    const plan_block *loop = step_at(program, i)->block;
    double turns = (double)divide_up(loop->most_trips, trips_per_turn(marker));
    marker->unrolled = turns * fmax(1, measure_range(program, i + 1, marker->middle));
    total += marker->unrolled;
    program->is_streamed |= is_watched(marker, loop);
    if (!program->unrecordable && (is_endless(loop) || total > MOST_RECORDED))
      program->unrecordable = step_at(program, i);
    i = marker->middle - 1;
  }
  return total;
}

void control_measure(vulkan_program *program) {
  double repeats = measure_range(program, 0, program->dispatches.count) - (double)program->dispatches.count;
  program->is_streamed |= repeats > MOST_UNSTREAMED;
}

tn_status vulkan_program_check(const vulkan_program *program, const vulkan_pass *pass) {
  const plan_step *loop = program->unrecordable;
  if (!loop) return encoder_check(program, pass);
  const ir_graph *g = program->plan->graph;
  const ir_layer *layer = &g->layers.items[ir_at(g, loop->root)->layer];
  if (is_endless(loop->block))
    return fail(TN_ERROR_UNSUPPORTED,
                "layer \"%s\" (%s): a loop in a command buffer needs a bound. Give it one, or set "
                "`loop_bound` in the tn_compile_desc.",
                layer->name, layer->kind);
  return fail(TN_ERROR_UNSUPPORTED,
              "layer \"%s\" (%s): its trips would take over %d dispatches in one command buffer. Lower its "
              "bound, or run it on Tenon's queue.",
              layer->name, layer->kind, MOST_RECORDED);
}

bool vulkan_program_can_split(const vulkan_program *program, size_t dispatch) {
  if (dispatch >= program->dispatches.count) return true;
  const vulkan_dispatch *next = &program->dispatches.items[dispatch];
  bool is_inner_marker = next->kind > PLAN_IF && next->kind != PLAN_LOOP;
  return step_at(program, dispatch)->depth == 0 && !is_inner_marker && !next->trips;
}

void vulkan_program_encode_part(const vulkan_program *program, vulkan_commands *commands,
                                const vulkan_pass *pass, size_t first, size_t end) {
  control_record(&(encoder){program, pass, commands}, first, end);
}

void vulkan_program_encode_once(const vulkan_program *program, vulkan_commands *commands,
                                const vulkan_pass *pass, size_t first, size_t end) {
  encoder e = {program, pass, commands};
  for (size_t i = first; i < end; i++) {
    const vulkan_dispatch *dispatch = &program->dispatches.items[i];
    if (dispatch->kind > PLAN_CUSTOM) continue;
    if (dispatch->barrier && e.recorded) want_barrier(&e);
    encoder_dispatch(
        &e, i, &(trip_context){.trips_left = dispatch->trips ? step_at(program, i)->block->most_trips : 0});
  }
}

void vulkan_program_encode(const vulkan_program *program, vulkan_commands *commands,
                           const vulkan_pass *pass) {
  vulkan_program_encode_part(program, commands, pass, 0, program->dispatches.count);
  // The application doesn't know of the fault flag, so its own barriers won't show it to the host.
  VkMemoryBarrier memory = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, VK_ACCESS_SHADER_WRITE_BIT,
                            VK_ACCESS_HOST_READ_BIT};
  if (program->can_fault)
    program->device->vk.CmdPipelineBarrier(commands->buffer, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                                           VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &memory, 0, NULL, 0, NULL);
}
