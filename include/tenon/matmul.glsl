// A matrix product for your own compute shader, on any tensors that you can write an expression for.
//
//   layout(local_size_x = 128) in;
//   #define TN_MATMUL project                                   // the function to make
//   #define TN_LEFT(row, k) a[(row) * depth + (k)]
//   #define TN_RIGHT(k, column) b[(k) * columns + (column)]
//   #define TN_STORE(row, column, sum) c[(row) * columns + (column)] = max(sum, 0.0)
//   #include <tenon/matmul.glsl>
//
//   void main() { project(gl_WorkGroupID.xy * 64, rows, columns, depth); }
//
// The whole workgroup calls the function together, and computes the tile whose first row and column are `origin`.
// The macros get only indices that are inside the matrices. A tile is TN_TILE_ROWS by TN_TILE_COLUMNS, 64 each
// unless you define them as other multiples of 16.
//
// For the matrix unit, also define TN_MATRIX_M, TN_MATRIX_N, TN_MATRIX_K and TN_SUBGROUP_SIZE as tn_device_info
// gives them, and make the pipeline with full subgroups of that size. The factors are then rounded to fp16. Sums
// are always fp32.
//
// Include it again for another product. It undefines the macros, but for those four.
#ifndef TN_TILE_ROWS
#define TN_TILE_ROWS 64
#endif
#ifndef TN_TILE_COLUMNS
#define TN_TILE_COLUMNS 64
#endif
#if TN_TILE_ROWS % 16 != 0 || TN_TILE_COLUMNS % 16 != 0
#error "The sides of a tile are multiples of 16"
#endif

#ifndef TN_OWN
#extension GL_EXT_control_flow_attributes : require
#define TN_PASTE(a, b) a##b
#define TN_JOIN(a, b) TN_PASTE(a, b)
#define TN_OWN(name) TN_JOIN(TN_MATMUL, name)
#define TN_THREADS (gl_WorkGroupSize.x * gl_WorkGroupSize.y * gl_WorkGroupSize.z)
#define TN_EACH(i, count) for (uint i = gl_LocalInvocationIndex; i < (count); i += TN_THREADS)
#endif

// Here `tn_size` is the rows, the columns and the depth.
float TN_OWN(_left)(uint tn_row, uint tn_k, uvec3 tn_size) {
  if (tn_row >= tn_size.x || tn_k >= tn_size.z) return 0.0;
  return float(TN_LEFT(tn_row, tn_k));
}

float TN_OWN(_right)(uint tn_k, uint tn_column, uvec3 tn_size) {
  if (tn_column >= tn_size.y || tn_k >= tn_size.z) return 0.0;
  return float(TN_RIGHT(tn_k, tn_column));
}

void TN_OWN(_store)(uvec2 tn_at, float tn_sum, uvec3 tn_size) {
  uint tn_row = tn_at.x, tn_column = tn_at.y;
  if (tn_row < tn_size.x && tn_column < tn_size.y) { TN_STORE(tn_row, tn_column, tn_sum); }
}

#ifdef TN_MATRIX_M
#if TN_TILE_ROWS % TN_MATRIX_M != 0 || TN_TILE_COLUMNS % TN_MATRIX_N != 0
#error "The sides of a tile are multiples of the matrix unit's"
#endif
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require

// A word is 8 halves along the depth. A line of a tile has 4 words, and one more to spread the lines over the banks.
shared uvec4 TN_OWN(_lines)[(TN_TILE_ROWS + TN_TILE_COLUMNS) * 5];
shared float TN_OWN(_sums)[TN_THREADS / TN_SUBGROUP_SIZE * TN_MATRIX_M * TN_MATRIX_N];

uint TN_OWN(_pair)(uvec2 origin, uint line, uint k, uvec3 size) {
  uint row = origin.x + line, column = origin.y + line - TN_TILE_ROWS;
  return packFloat2x16(line < TN_TILE_ROWS ? f16vec2(TN_OWN(_left)(row, k, size), TN_OWN(_left)(row, k + 1, size))
                                           : f16vec2(TN_OWN(_right)(k, column, size), TN_OWN(_right)(k + 1, column, size)));
}

void TN_MATMUL(uvec2 origin, uint rows, uint columns, uint depth) {
  const uint across = TN_TILE_COLUMNS / TN_MATRIX_N, fragments = TN_TILE_ROWS / TN_MATRIX_M * across;
  const uint subgroups = TN_THREADS / TN_SUBGROUP_SIZE, own = (fragments + subgroups - 1) / subgroups;
  uvec3 size = uvec3(rows, columns, depth);
  coopmat<float, gl_ScopeSubgroup, TN_MATRIX_M, TN_MATRIX_N, gl_MatrixUseAccumulator> sums[own];
  [[unroll]] for (uint i = 0; i < own; i++)
    sums[i] = coopmat<float, gl_ScopeSubgroup, TN_MATRIX_M, TN_MATRIX_N, gl_MatrixUseAccumulator>(0.0);
  for (uint first = 0; first < depth; first += 32) {
    barrier();
    TN_EACH(i, (TN_TILE_ROWS + TN_TILE_COLUMNS) * 4) {
      // Neighbouring invocations read along the rows of both matrices.
      uint right = i - TN_TILE_ROWS * 4;
      uvec2 at = i < TN_TILE_ROWS * 4 ? uvec2(i / 4, i % 4) : uvec2(TN_TILE_ROWS + right % TN_TILE_COLUMNS, right / TN_TILE_COLUMNS);
      uvec4 word;
      [[unroll]] for (uint j = 0; j < 4; j++) word[j] = TN_OWN(_pair)(origin, at.x, first + at.y * 8 + j * 2, size);
      TN_OWN(_lines)[at.x * 5 + at.y] = word;
    }
    barrier();
    [[unroll]] for (uint i = 0; i < own; i++) {
      uint fragment = min(gl_SubgroupID * own + i, fragments - 1);
      [[unroll]] for (uint k = 0; k < 32; k += TN_MATRIX_K) {
        coopmat<float16_t, gl_ScopeSubgroup, TN_MATRIX_M, TN_MATRIX_K, gl_MatrixUseA> left;
        coopmat<float16_t, gl_ScopeSubgroup, TN_MATRIX_K, TN_MATRIX_N, gl_MatrixUseB> right;
        coopMatLoad(left, TN_OWN(_lines), fragment / across * TN_MATRIX_M * 5 + k / 8, 5, gl_CooperativeMatrixLayoutRowMajor);
        coopMatLoad(right, TN_OWN(_lines), (TN_TILE_ROWS + fragment % across * TN_MATRIX_N) * 5 + k / 8, 5,
                    gl_CooperativeMatrixLayoutColumnMajor);
        sums[i] = coopMatMulAdd(left, right, sums[i]);
      }
    }
  }
  // A fragment hides which element an invocation holds, so it goes out through shared memory.
  uint start = gl_SubgroupID * TN_MATRIX_M * TN_MATRIX_N;
  [[unroll]] for (uint i = 0; i < own; i++) {
    uint fragment = gl_SubgroupID * own + i;
    barrier();
    coopMatStore(sums[i], TN_OWN(_sums), start, TN_MATRIX_N, gl_CooperativeMatrixLayoutRowMajor);
    barrier();
    uvec2 corner = origin + uvec2(fragment / across * TN_MATRIX_M, fragment % across * TN_MATRIX_N);
    for (uint j = gl_SubgroupInvocationID; j < TN_MATRIX_M * TN_MATRIX_N && fragment < fragments; j += TN_SUBGROUP_SIZE)
      TN_OWN(_store)(corner + uvec2(j / TN_MATRIX_N, j % TN_MATRIX_N), TN_OWN(_sums)[start + j], size);
  }
}
#else
// Each of 16 steps of the depth has a line of the tile's rows, and then its columns.
shared float TN_OWN(_lines)[16][TN_TILE_ROWS + TN_TILE_COLUMNS + 1];

vec4 TN_OWN(_four)(uint k, uint at) {
  return vec4(TN_OWN(_lines)[k][at], TN_OWN(_lines)[k][at + 1], TN_OWN(_lines)[k][at + 2], TN_OWN(_lines)[k][at + 3]);
}

void TN_MATMUL(uvec2 origin, uint rows, uint columns, uint depth) {
  const uint across = TN_TILE_COLUMNS / 4, blocks = TN_TILE_ROWS / 4 * across, own = (blocks + TN_THREADS - 1) / TN_THREADS;
  uvec3 size = uvec3(rows, columns, depth);
  mat4 sums[own];
  [[unroll]] for (uint i = 0; i < own; i++) sums[i] = mat4(0.0);
  for (uint first = 0; first < depth; first += 16) {
    barrier();
    TN_EACH(i, TN_TILE_ROWS * 16) TN_OWN(_lines)[i % 16][i / 16] = TN_OWN(_left)(origin.x + i / 16, first + i % 16, size);
    TN_EACH(i, TN_TILE_COLUMNS * 16) {
      uint k = i / TN_TILE_COLUMNS, column = i % TN_TILE_COLUMNS;
      TN_OWN(_lines)[k][TN_TILE_ROWS + column] = TN_OWN(_right)(first + k, origin.y + column, size);
    }
    barrier();
    for (uint k = 0; k < 16; k++) {
      [[unroll]] for (uint i = 0; i < own; i++) {
        uint block = min(gl_LocalInvocationIndex + i * TN_THREADS, blocks - 1);
        sums[i] += outerProduct(TN_OWN(_four)(k, TN_TILE_ROWS + block % across * 4), TN_OWN(_four)(k, block / across * 4));
      }
    }
  }
  [[unroll]] for (uint i = 0; i < own; i++) {
    uint block = gl_LocalInvocationIndex + i * TN_THREADS;
    [[unroll]] for (uint j = 0; j < 16; j++)
      if (block < blocks) TN_OWN(_store)(origin + uvec2(block / across * 4 + j / 4, block % across * 4 + j % 4), sums[i][j / 4][j % 4], size);
  }
}
#endif

#undef TN_MATMUL
#undef TN_LEFT
#undef TN_RIGHT
#undef TN_STORE
#undef TN_TILE_ROWS
#undef TN_TILE_COLUMNS
