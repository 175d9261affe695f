#include "commands/compare.h"

#include <math.h>
#include <string.h>

static const char *element_text(const array *found, const array *reference, size_t index) {
  const char *position = "";
  size_t rest = index;
  for (int axis = found->shape.rank - 1; axis >= 0; axis--) {
    size_t size = (size_t)found->shape.dims[axis];
    position = text_of("%zu%s%s", rest % size, *position ? ", " : "", position);
    rest /= size;
  }
  return text_of("[%s] is %s, not %s", position, array_text(found, index), array_text(reference, index));
}

static difference compare_exactly(const array *found, const array *reference) {
  size_t size = tn_type_size(found->type);
  for (size_t i = 0, count = array_count(found); i < count; i++)
    if (memcmp((const uint8_t *)found->data + i * size, (const uint8_t *)reference->data + i * size, size) !=
        0)
      return (difference){INFINITY, element_text(found, reference, i)};
  return (difference){0};
}

static difference compare_floats(const array *found, const array *reference) {
  double largest = 0, worst = 0;
  size_t worst_at = 0;
  for (size_t i = 0, count = array_count(found); i < count; i++) {
    double value = array_get(found, i), right = array_get(reference, i);
    if (isfinite(right) && fabs(right) > largest) largest = fabs(right);
    if (value == right || (isnan(value) && isnan(right))) continue;
    double error = fabs(value - right);
    if (!isfinite(error)) return (difference){INFINITY, element_text(found, reference, i)};
    if (error <= worst) continue;
    worst = error;
    worst_at = i;
  }
  if (worst == 0) return (difference){0};
  return (difference){largest > 0 ? worst / largest : worst, element_text(found, reference, worst_at)};
}

difference compare(const array *found, const array *reference) {
  if (found->type != reference->type)
    return (difference){INFINITY, text_of("the type is %s, not %s", tn_type_name(found->type),
                                          tn_type_name(reference->type))};
  if (!same_shape(&found->shape, &reference->shape))
    return (difference){INFINITY, text_of("the shape is %s, not %s", shape_text(&found->shape),
                                          shape_text(&reference->shape))};
  return is_float(found->type) ? compare_floats(found, reference) : compare_exactly(found, reference);
}

bool meets_onnx_tolerance(const array *found, const array *reference) {
  const double relative = 1e-3, absolute = 1e-7;
  for (size_t i = 0, count = array_count(found); i < count; i++) {
    double right = array_get(reference, i);
    if (fabs(array_get(found, i) - right) > absolute + relative * fabs(right)) return false;
  }
  return true;
}
