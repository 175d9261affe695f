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

bvec3 take_marks(uint watch) {
  const uint LINE_ROWS = MARK_LINE_WORDS / 4;
  uint first = watch * MARK_LINES * LINE_ROWS;
  uvec3 found = uvec3(0);
  [[unroll]] for (uint i = 0; i < 3 * LINE_ROWS; i++)
    found[i / LINE_ROWS] |= uint(any(equal(Rows(args.marks).at[first + i], uvec4(MARK))));
  [[unroll]] for (uint i = 0; i < 3 * LINE_ROWS; i++) Rows(args.marks).at[first + i] = uvec4(0);
  return bvec3(found);
}

void main() {
  if (gl_LocalInvocationIndex == 0) first_rank = NONE, output_failed = 0;
  barrier();
  // A rank and a code.
  uvec2 certain = uvec2(NONE, 0), suspected = certain;
  for (uint watch = gl_LocalInvocationIndex; watch < args.count; watch += THREADS) {
    uvec4 row = Rows(args.table).at[watch];
    uint subject = row.x, rank = row.y;
    bvec3 has = take_marks(watch);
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
