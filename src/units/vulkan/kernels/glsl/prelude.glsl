// What every kernel starts with: extensions, push constants, and the ways to reach memory.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_samplerless_texture_functions : require
#extension GL_EXT_spirv_intrinsics : require
#extension GL_KHR_memory_scope_semantics : require
#if HAS_STORAGE8
#extension GL_EXT_shader_8bit_storage : require
#endif
#if HAS_STORAGE16
#extension GL_EXT_shader_16bit_storage : require
#endif
#if HAS_FLOAT16
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#endif
#if HAS_INT64
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#endif
#if SUBGROUP
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#endif
#if HAS_MATRIX
#extension GL_KHR_cooperative_matrix : require
#if MATRIX_BFLOATS
#extension GL_EXT_bfloat16 : require
#endif
#if MATRIX_BYTES
#extension GL_EXT_shader_explicit_arithmetic_types_int8 : require
#endif
#endif

// The SignedZeroInfNanPreserve capability and execution mode.
#if KEEPS_SPECIALS32
spirv_execution_mode(capabilities = [4466], 4461, 32);
#endif
#if KEEPS_SPECIALS64 && HAS_DOUBLE
spirv_execution_mode(capabilities = [4466], 4461, 64);
#endif
// RoundingModeRTE and DenormPreserve. Without them a driver may cut fp16 towards zero, and flush it.
#if ROUNDS_HALVES
spirv_execution_mode(capabilities = [4467], 4462, 16);
#endif
#if KEEPS_SMALL_HALVES
spirv_execution_mode(capabilities = [4464], 4459, 16);
#endif
#if KEEPS_SMALL_FLOATS
spirv_execution_mode(capabilities = [4464], 4459, 32);
#endif

// The last arguments of an atomic on shared memory. Without them it has the device's scope, which may be off.
#define IN_WORKGROUP gl_ScopeWorkgroup, gl_StorageSemanticsNone, gl_SemanticsRelaxed

layout(local_size_x = THREADS) in;

layout(push_constant) uniform Arguments {
  uvec2 fault, sizes;
  uint step, seed;
  uvec2 tensors[13];
} args;

#define WORDS(read, write, type, bytes) \
  layout(buffer_reference, std430, buffer_reference_align = bytes) restrict readonly buffer read { type at[]; }; \
  layout(buffer_reference, std430, buffer_reference_align = bytes) buffer write { type at[]; };
#if HAS_STORAGE8
WORDS(Read1, Write1, uint8_t, 1)
#endif
#if HAS_STORAGE16
WORDS(Read2, Write2, uint16_t, 2)
#endif
WORDS(Read4, Write4, uint, 4)
WORDS(Read8, Write8, uvec2, 8)
WORDS(Read16, Write16, uvec4, 16)

// Vulkan does not tie subgroups to gl_LocalInvocationIndex.
#if SUBGROUP
#define thread int(gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID)
#else
#define thread int(gl_LocalInvocationIndex)
#endif

// A grid too long for one axis is folded, and may end in workgroups that have nothing to do.
#if FOLDED_GRID
#define group int(gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x)
#define SKIP_SPARE_GROUP if (group >= GROUPS) return
#else
#define group int(gl_WorkGroupID.x)
#define SKIP_SPARE_GROUP
#endif

#define UNROLL(i, count) [[unroll]] for (int i = 0; i < (count); i++)
// Ends a loop that must not be unrolled. NVIDIA's compiler would keep it for one trip too, with its dead code.
#define END_TRIP(count) if ((count) == 1) break
#define DIVIDE_UP(a, b) (((a) + (b) - 1) / (b))
#define LARGER(a, b) ((a) > (b) ? (a) : (b))

// For indices, which are never negative: unsigned division is the cheaper one.
int over(int a, int b) { return int(uint(a) / uint(b)); }
int modulo(int a, int b) { return int(uint(a) % uint(b)); }

#ifdef FAULT_CODE
int running; // the step of a loop
#else
#define FAULT_CODE args.step
#endif

void check(bool holds) {
#ifdef INDEX_WATCH
  if (!holds) Write4(args.fault).at[(INDEX_WATCH * MARK_LINES + MARK_HIGH) * MARK_LINE_WORDS] = MARK;
#else
  if (!holds) Write4(args.fault).at[0] = FAULT_CODE;
#endif
}
