// Makes `number` trips of four products: of fragments on the matrix unit, or of vec4 on the shader cores.
// All starts from a result that is 0, and the factors change with each trip, so that no driver can skip work.
#if ON_MATRIX
#define Left coopmat<float16_t, gl_ScopeSubgroup, MATRIX_M, MATRIX_K, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, MATRIX_K, MATRIX_N, gl_MatrixUseB>
#define Sum coopmat<float, gl_ScopeSubgroup, MATRIX_M, MATRIX_N, gl_MatrixUseAccumulator>
// Both factors lie along the depth, which is the order that matrix units load fastest.
#define LOAD(fragment, turn, order) coopMatLoad(fragment, words, (trip + turn) % 8 * 4, MATRIX_K / 8, gl_CooperativeMatrixLayout##order)
shared uvec4 words[32 * 32 / 8 + 8 * 4];

float work(uint zero) {
  for (uint i = gl_SubgroupInvocationID; i < words.length(); i += SUBGROUP) words[i] = uvec4(zero);
  barrier();
  Sum a = Sum(0.0), b = a, c = a, d = a;
  for (uint trip = 0; trip < number; trip++) {
    Left top, bottom;
    Right near, far;
    LOAD(top, 0, RowMajor), LOAD(bottom, 1, RowMajor), LOAD(near, 2, ColumnMajor), LOAD(far, 3, ColumnMajor);
    a = coopMatMulAdd(top, near, a), b = coopMatMulAdd(top, far, b);
    c = coopMatMulAdd(bottom, near, c), d = coopMatMulAdd(bottom, far, d);
  }
  float total = 0.0;
  for (int i = 0; i < a.length(); i++) total += a[i] + b[i] + c[i] + d[i];
  return total;
}
#else
float work(uint zero) {
  vec4 factor = vec4(zero * gl_SubgroupInvocationID), a = factor + vec4(0, 1, 2, 3), b = a + 4.0, c = a + 8.0, d = a + 12.0;
  for (uint trip = 0; trip < number; trip++)
    a = fma(a, factor, b), b = fma(b, factor, c), c = fma(c, factor, d), d = fma(d, factor, a);
  return dot(a + b + c + d, vec4(1.0));
}
#endif

void main() {
  if (work(results.at[0]) < 0.0) results.at[0] = 0u;
}
