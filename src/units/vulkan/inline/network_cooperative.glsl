
#ifdef %_COOPERATIVE
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require

// All invocations of a subgroup must call $_cooperative together. The pipeline needs full subgroups of this size,
// and a device with fp16 matrices of this shape and fp32 sums.
#define %_SUBGROUP_SIZE @0
#define %_MATRIX_M @1
#define %_MATRIX_N @2
#define %_MATRIX_K @3

// Each invocation has a row. An odd pitch spreads the rows over all banks.
const uint $_pitch = @4;
shared uvec4 $_rows[gl_WorkGroupSize.x * gl_WorkGroupSize.y * gl_WorkGroupSize.z * $_pitch];
layout(set = %_SET, binding = %_BINDING, std430) readonly buffer $_word_block { uvec4 $_words[]; };

void $_meet() {
  controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
}

uvec4 $_pack(float a, float b, float c, float d, float e, float f, float g, float h) {
  return uvec4(packFloat2x16(f16vec2(a, b)), packFloat2x16(f16vec2(c, d)), packFloat2x16(f16vec2(e, f)),
               packFloat2x16(f16vec2(g, h)));
}

#define %_LEFT(name, line, word) \
  coopmat<float16_t, gl_ScopeSubgroup, @1, @3, gl_MatrixUseA> name; \
  coopMatLoad(name, $_rows, rows + line * $_pitch + word, $_pitch, gl_CooperativeMatrixLayoutRowMajor)
#define %_RIGHT(name, word, pitch) \
  coopmat<float16_t, gl_ScopeSubgroup, @3, @2, gl_MatrixUseB> name; \
  coopMatLoad(name, $_words, word, pitch, gl_CooperativeMatrixLayoutColumnMajor)
#define %_START(name) \
  coopmat<float, gl_ScopeSubgroup, @1, @2, gl_MatrixUseAccumulator> name = \
      coopmat<float, gl_ScopeSubgroup, @1, @2, gl_MatrixUseAccumulator>(0.0)
#define %_SHARE(name, line, word) \
  coopMatStore(name, $_rows, rows + line * $_pitch + word, $_pitch, gl_CooperativeMatrixLayoutRowMajor)

void $_cooperative(@5) {
  uint rows = gl_SubgroupID * %_SUBGROUP_SIZE * $_pitch, row = rows + gl_SubgroupInvocationID * $_pitch;
@6}
#endif
