#include "support/array.h"
#include "support/attempt.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

bool shape_bytes(const tn_shape *shape, size_t element_bytes, size_t *bytes) {
  ptrdiff_t product = (ptrdiff_t)element_bytes;
  bool is_empty = false;
  for (int axis = 0; axis < shape->rank; axis++) {
    int64_t size = shape->dims[axis];
    if (size < 0 || __builtin_mul_overflow(product, size ? size : 1, &product)) return false;
    is_empty |= !size;
  }
  *bytes = is_empty ? 0 : (size_t)product;
  return true;
}

bool same_shape(const tn_shape *a, const tn_shape *b) {
  return a->rank == b->rank && memcmp(a->dims, b->dims, (size_t)a->rank * sizeof a->dims[0]) == 0;
}

bool is_float(tn_type type) { return type >= TN_TYPE_F32 && type <= TN_TYPE_F64; }
static bool is_signed(tn_type type) { return type >= TN_TYPE_I8 && type <= TN_TYPE_I64; }

array array_create(tn_type type, const tn_shape *shape) {
  size_t bytes = 0;
  if (!shape_bytes(shape, tn_type_size(type), &bytes))
    quit(EXIT_BAD_INPUT, "a tensor of shape %s is too large to hold", shape_text(shape));
  return (array){.type = type, .shape = *shape, .data = allocate(bytes, 1)};
}

void array_free(array *values) {
  free(values->data);
  values->data = NULL;
}

void arrays_free(array *list, size_t count) {
  for (size_t i = 0; i < count; i++) array_free(&list[i]);
  free(list);
}

size_t array_count(const array *values) {
  size_t count = 0;
  shape_bytes(&values->shape, 1, &count);
  return count;
}

size_t array_bytes(const array *values) { return array_count(values) * tn_type_size(values->type); }

static void *element(const array *values, size_t index) {
  return (uint8_t *)values->data + index * tn_type_size(values->type);
}

double array_get(const array *values, size_t index) {
  if (values->type == TN_TYPE_F32) return ((const float *)values->data)[index];
  double value = 0;
  require(tn_convert(TN_TYPE_F64, &value, values->type, element(values, index), 1));
  return value;
}

void array_set(array *values, size_t index, double value) {
  if (values->type == TN_TYPE_F32)
    ((float *)values->data)[index] = (float)value;
  else
    require(tn_convert(values->type, element(values, index), TN_TYPE_F64, &value, 1));
}

// Extended to 64 bits by the type's sign.
static uint64_t integer_bits(const array *values, size_t index) {
  uint64_t bits = 0;
  require(tn_convert(TN_TYPE_U64, &bits, values->type, element(values, index), 1));
  return bits;
}

const char *array_text(const array *values, size_t index) {
  if (is_float(values->type)) return text_of("%g", array_get(values, index));
  uint64_t bits = integer_bits(values, index);
  return is_signed(values->type) ? text_of("%" PRId64, (int64_t)bits) : text_of("%" PRIu64, bits);
}

static bool survived(const array *before, const array *after, size_t index) {
  if (is_float(after->type)) return isfinite(array_get(after, index)) || !isfinite(array_get(before, index));
  uint64_t bits = integer_bits(before, index);
  return integer_bits(after, index) == bits &&
         (is_signed(before->type) == is_signed(after->type) || bits <= INT64_MAX);
}

void array_convert(array *values, tn_type type, const char *subject) {
  if (values->type == type) return;
  array converted = array_create(type, &values->shape);
  size_t count = array_count(values);
  guard(free, converted.data);
  require(tn_convert(type, converted.data, values->type, values->data, count));
  for (size_t i = 0; i < count; i++)
    if (!survived(values, &converted, i))
      quit(EXIT_BAD_INPUT, "%s: element %zu is %s, which %s can't hold", subject, i, array_text(values, i),
           tn_type_name(type));
  unguard();
  array_free(values);
  *values = converted;
}

array array_view(const tn_host_tensor *tensor) {
  return (array){tensor->type, tensor->shape, (void *)tensor->data};
}

array array_copy(const tn_host_tensor *tensor) {
  array copy = array_create(tensor->type, &tensor->shape);
  if (array_bytes(&copy)) memcpy(copy.data, tensor->data, array_bytes(&copy));
  return copy;
}

array array_random(tn_type type, const tn_shape *shape, uint64_t seed) {
  // Prime, so that the rows of a tensor differ. Repeating it makes a large tensor at the speed of a copy.
  const size_t period = 65521;
  array values = array_create(type, shape);
  size_t count = array_count(&values);
  bool is_byte = type == TN_TYPE_U8 || type == TN_TYPE_I8;
  uint64_t state = seed * 0x9E3779B97F4A7C15u;
  for (size_t i = 0; i < count && i < period; i++) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    double fraction = (double)((state >> 40) + 1024) / ((1 << 24) + 1024);
    array_set(&values, i, is_float(type) ? fraction : is_byte ? ceil(fraction * 127) : 1);
  }
  for (size_t i = period; i < count; i += period)
    memcpy(element(&values, i), values.data, (count - i < period ? count - i : period) * tn_type_size(type));
  return values;
}
