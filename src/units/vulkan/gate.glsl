#version 450
// Keeps the predicates of branches and loops. gate.h describes the arguments.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require

#define THREADS 64
#define ODD_SLOT 63
#define ELSE_SLOT 64
#define OPEN 0
#define TURN 1

layout(local_size_x = THREADS) in;

layout(push_constant) uniform Arguments {
  uvec2 parent, condition, ring, going, watch, fault, groups, counts;
  uint action, parent_is_inverted, count, serial, fault_code;
} args;

layout(buffer_reference, std430, buffer_reference_align = 4) coherent buffer Words { uint at[]; };

#define SLOT(index) Words(args.ring).at[4 * (index)]

bool is_given(uvec2 address) { return address != uvec2(0); }

bool parent_holds() {
  return !is_given(args.parent) || (Words(args.parent).at[0] != 0) != (args.parent_is_inverted != 0);
}

void open(uint thread) {
  bool runs = parent_holds(), holds = Words(args.condition).at[0] != 0;
  SLOT(thread) = uint(thread == 0 && runs && holds);
  if (thread == 0) SLOT(ELSE_SLOT) = uint(runs && !holds);
}

// A trip that is skipped leaves the next slot 0, so the trips that were made are the first few.
void turn(uint thread) {
  bool was_made = thread < args.count && SLOT(thread) != 0;
  bool was_last = was_made && (thread + 1 == args.count || SLOT(thread + 1) == 0);
  uint going = SLOT(args.count);
  groupMemoryBarrier(); // the scope of the device may be off
  barrier();
  if (was_last) SLOT(ODD_SLOT) = (thread + 1) % 2;
  if (thread < ODD_SLOT) SLOT(thread) = thread == 0 ? going : 0;
  if (thread != 0) return;
  if (is_given(args.going)) Words(args.going).at[0] = going;
  if (is_given(args.watch) && going == 0) Words(args.watch).at[0] = args.serial;
  if (args.fault_code != 0 && going != 0) Words(args.fault).at[0] = args.fault_code;
}

void arm(uint thread) {
  bool runs = parent_holds();
  for (uint i = thread; i < 4 * args.count; i += THREADS)
    Words(args.counts).at[i] = runs ? Words(args.groups).at[i] : 0;
}

void main() {
  if (args.action == OPEN)
    open(gl_LocalInvocationIndex);
  else if (args.action == TURN)
    turn(gl_LocalInvocationIndex);
  else
    arm(gl_LocalInvocationIndex);
}
