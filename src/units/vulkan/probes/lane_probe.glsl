// Loads a matrix of its own places for each use, and writes out what each lane got.
shared uvec4 halves[SUBGROUP], floats[2 * SUBGROUP];

#define PROBE(index, type, use, source, words) { \
    coopmat<type, gl_ScopeSubgroup, MATRIX_M, MATRIX_M, use> fragment; \
    coopMatLoad(fragment, source, 0, words, gl_CooperativeMatrixLayoutRowMajor); \
    if (fragment.length() == 8) \
      for (int i = 0; i < 8; i++) results.at[(index * SUBGROUP + lane) * 8 + i] = uint(fragment[i]); \
  }

void main() {
  uint lane = gl_SubgroupInvocationID;
  vec4 low = float(lane * 8) + vec4(0, 1, 2, 3), high = low + 4.0;
  halves[lane] = uvec4(packHalf2x16(low.xy), packHalf2x16(low.zw), packHalf2x16(high.xy), packHalf2x16(high.zw));
  floats[2 * lane] = floatBitsToUint(low);
  floats[2 * lane + 1] = floatBitsToUint(high);
  barrier();
  PROBE(0, float16_t, gl_MatrixUseA, halves, MATRIX_M / 8)
  PROBE(1, float16_t, gl_MatrixUseB, halves, MATRIX_M / 8)
  PROBE(2, float, gl_MatrixUseAccumulator, floats, MATRIX_M / 4)
}
