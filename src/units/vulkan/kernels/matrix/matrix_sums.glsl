// What the product kernels of the matrix unit share. Shared memory is addressed in words of 16 bytes.
// The depth is counted in eighths of a word: an fp16, or PACKED int8s.
#if MATRIX_BYTES
#define Factor int8_t
#define Term int
#define Terms ivec4
#define TERMS_OF ivec4
#else
#if MATRIX_BFLOATS
#define Factor bfloat16_t
#else
#define Factor float16_t
#endif
#define Term float
#define Terms vec4
#define TERMS_OF uintBitsToFloat
#endif
#define Left coopmat<Factor, gl_ScopeSubgroup, MATRIX_M, (MATRIX_K * PACKED), gl_MatrixUseA>
#define Right coopmat<Factor, gl_ScopeSubgroup, (MATRIX_K * PACKED), MATRIX_N, gl_MatrixUseB>
#define Sum coopmat<Term, gl_ScopeSubgroup, MATRIX_M, MATRIX_N, gl_MatrixUseAccumulator>
#define TIMES(x, y, sum) coopMatMulAdd(x, y, sum)
#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor

// Where an element of a row or a column lies in its block.
int word_at(int line, int k, int width, int along_depth) {
  return along_depth == 1 ? line * PITCH(width) + over(k, 8) : k * PITCH(width) + over(line, 8);
}

#ifdef SUBGROUPS_M
#define subgroup_m modulo(int(gl_SubgroupID), SUBGROUPS_M)
#define subgroup_n modulo(over(int(gl_SubgroupID), SUBGROUPS_M), SUBGROUPS_N)
#define subgroup_k (SUBGROUPS_K == 1 ? 0 : over(int(gl_SubgroupID), SUBGROUPS_M * SUBGROUPS_N))

const int ROUND_ROWS = STORE_ROUND * MATRIX_M, ROUNDS = FRAGMENTS_M / STORE_ROUND, SUM_PITCH = TILE_COLUMNS / 4 + 2;
const int SUM_WORDS = STORES_FROM_LANES == 1 ? 1 : SUBGROUPS_K * SUBGROUPS_M * ROUND_ROWS * SUM_PITCH;
Sum sums[FRAGMENTS_M][FRAGMENTS_N];
#endif
