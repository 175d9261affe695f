// The last dispatch of a pass with watches. It reads and wipes their marks, and raises the fault flag for the
// first layer that failed. verdict.c writes its table.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_KHR_memory_scope_semantics : require

#define THREADS 128
#define NONE 0xffffffffu
#define IN_WORKGROUP gl_ScopeWorkgroup, gl_StorageSemanticsNone, gl_SemanticsRelaxed

layout(local_size_x = THREADS) in;

layout(push_constant) uniform Arguments {
  uvec2 fault, table;
  uint count, unused;
  uvec2 marks;
} args;

layout(buffer_reference, std430, buffer_reference_align = 4) buffer Flag { uint code; };
layout(buffer_reference, std430, buffer_reference_align = 16) buffer Rows { uvec4 at[]; };

shared uint first_rank, output_failed;

// For each of a watch's words, whether any line has the mark.
bvec4 take_marks(uint watch) {
  uvec4 found = uvec4(0);
  uint first = watch * MARK_LINES * (MARK_LINE_WORDS / 4);
  [[unroll]] for (uint line = 0; line < MARK_LINES; line++)
    found |= uvec4(equal(Rows(args.marks).at[first + line * (MARK_LINE_WORDS / 4)], uvec4(MARK)));
  [[unroll]] for (uint line = 0; line < MARK_LINES; line++)
    Rows(args.marks).at[first + line * (MARK_LINE_WORDS / 4)] = uvec4(0);
  return bvec4(found);
}

void main() {
  if (gl_LocalInvocationIndex == 0) first_rank = NONE, output_failed = 0;
  barrier();
  // A rank and a code.
  uvec2 certain = uvec2(NONE, 0), suspected = certain;
  for (uint watch = gl_LocalInvocationIndex; watch < args.count; watch += THREADS) {
    uvec4 row = Rows(args.table).at[watch];
    uint subject = row.x, rank = row.y;
    bvec4 has = take_marks(watch);
    if (!has[MARK_HIGH] && (has[MARK_FITS] || !has[MARK_LOW])) continue;
    uvec2 fault = uvec2(rank, has[MARK_HIGH] ? row.z : row.w);
    if (subject == WATCH_OUTPUT) atomicOr(output_failed, 1u, IN_WORKGROUP);
    else if (subject == WATCH_ARITHMETIC) suspected = rank < suspected.x ? fault : suspected;
    else certain = rank < certain.x ? fault : certain;
  }
  barrier();
  if (output_failed != 0 && suspected.x < certain.x) certain = suspected;
  if (certain.x != NONE) atomicMin(first_rank, certain.x, IN_WORKGROUP);
  barrier();
  if (certain.x != NONE && certain.x == first_rank) Flag(args.fault).code = certain.y;
}
