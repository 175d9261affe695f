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

// An odd pitch spreads the rows of a fragment over all banks.
#define PITCH(width) ((width) | 1)

// The line and the word of this thread's i-th word in a block that is `width` words wide.
ivec2 spot(int i, int width) {
  if (THREADS % width == 0) return ivec2(over(thread, width) + i * (THREADS / width), modulo(thread, width));
  return ivec2(over(thread + i * THREADS, width), modulo(thread + i * THREADS, width));
}
#define EACH_WORD(i, words) \
  UNROLL(i, DIVIDE_UP(words, THREADS)) if ((i + 1) * THREADS <= (words) || thread + i * THREADS < (words))
// For fetches, which cost less to repeat than to skip: a thread with no i-th word takes one of the last line.
ivec2 fetched_spot(int i, int words, int width) {
  ivec2 at = spot(i, width);
  return ivec2((i + 1) * THREADS <= words ? at.x : min(at.x, words / width - 1), at.y);
}
#define EACH_FETCH(i, words) UNROLL(i, DIVIDE_UP(words, THREADS))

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
