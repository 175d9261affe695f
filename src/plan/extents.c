#include "plan/extents.h"

#include "base/number.h"

int64_t plan_extent_value(const plan_extent *extent, const int32_t *numbers, const int32_t *values) {
  if (extent->kind == EXTENT_NUMBER) return numbers[extent->a];
  if (extent->kind == EXTENT_LARGER) return max_i64(values[extent->a], values[extent->b]);
  int64_t scaled = max_i64(values[extent->a] * extent->factor + extent->offset, 1);
  return min_i64(divide_up(scaled, extent->divisor), extent->limit);
}
