// ISO C mode keeps GCC from fusing a multiply with an add, which would halve the speed here.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("fp-contract=fast")
#endif

#include "units/cpu/portable/gemm_kernels.h"

#include "base/simd.h"

#define UNROLLED _Pragma("GCC unroll 8")

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and attributes
#define DEFINE_KERNELS(name, type, vector_bytes, target)                                                   \
  typedef type name##_vector __attribute__((vector_size(vector_bytes), aligned(sizeof(type)), may_alias)); \
                                                                                                           \
  target static void name##_tile(int64_t depth, const void *const *a_rows, const void *panel, void *c,     \
                                 int64_t c_pitch) {                                                        \
    enum { VECTORS = TILE_ROW_BYTES / (vector_bytes) };                                                    \
    for (int v = 0; v < VECTORS; v += 2) {                                                                 \
      const name##_vector *b = (const name##_vector *)panel + v;                                           \
      name##_vector sums[TILE_ROWS][2] = {0};                                                              \
      for (int64_t k = 0; k < depth; k++, b += VECTORS) {                                                  \
        UNROLLED for (int r = 0; r < TILE_ROWS; r++) {                                                     \
          type a = ((const type *)a_rows[r])[k];                                                           \
          sums[r][0] += a * b[0];                                                                          \
          sums[r][1] += a * b[1];                                                                          \
        }                                                                                                  \
      }                                                                                                    \
      UNROLLED for (int r = 0; r < TILE_ROWS; r++) {                                                       \
        name##_vector *row = (name##_vector *)((type *)c + r * c_pitch) + v;                               \
        row[0] += sums[r][0];                                                                              \
        row[1] += sums[r][1];                                                                              \
      }                                                                                                    \
    }                                                                                                      \
  }                                                                                                        \
                                                                                                           \
  target static void name##_row(int64_t depth, const void *a, const void *b, const int64_t *offsets,       \
                                int64_t step, void *c, int64_t count) {                                    \
    enum { LANES = (vector_bytes) / sizeof(type) };                                                        \
    int64_t i = 0;                                                                                         \
    for (; step == 1 && i + LANES <= count; i += LANES) {                                                  \
      name##_vector sum = {0};                                                                             \
      for (int64_t k = 0; k < depth; k++)                                                                  \
        sum += ((const type *)a)[k] * *(const name##_vector *)((const type *)b + offsets[k] + i);          \
      *(name##_vector *)((type *)c + i) += sum;                                                            \
    }                                                                                                      \
    for (; i < count; i++) {                                                                               \
      type sum = 0;                                                                                        \
      for (int64_t k = 0; k < depth; k++)                                                                  \
        sum += ((const type *)a)[k] * ((const type *)b)[offsets[k] + i * step];                            \
      ((type *)c)[i] += sum;                                                                               \
    }                                                                                                      \
  }                                                                                                        \
                                                                                                           \
  static const gemm_kernels name = {name##_tile, name##_row};
// NOLINTEND(bugprone-macro-parentheses)

DEFINE_KERNELS(narrow_f32, float, 16, )
DEFINE_KERNELS(narrow_f64, double, 16, )
DEFINE_KERNELS(narrow_u32, uint32_t, 16, )
DEFINE_KERNELS(narrow_u64, uint64_t, 16, )
DEFINE_KERNELS(wide_f32, float, 32, WIDE_TARGET)
DEFINE_KERNELS(wide_f64, double, 32, WIDE_TARGET)
DEFINE_KERNELS(wide_u32, uint32_t, 32, WIDE_TARGET)

const gemm_kernels *gemm_kernels_for(tn_type type) {
  bool is_wide = simd_is_wide();
  if (type == TN_TYPE_F32) return is_wide ? &wide_f32 : &narrow_f32;
  if (type == TN_TYPE_F64) return is_wide ? &wide_f64 : &narrow_f64;
  if (tn_type_size(type) == 4) return is_wide ? &wide_u32 : &narrow_u32;
  return &narrow_u64;
}
