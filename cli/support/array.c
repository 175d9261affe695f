#include "support/array.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

bool shape_bytes(const tn_shape *shape, size_t element_bytes, size_t *bytes) {
  ptrdiff_t product = (ptrdiff_t)element_bytes;
  bool is_empty = false;
  for (int axis = 0; axis < shape->rank; axis++) {
    int64_t size = shape->dims[axis];
    if (size < 0 || MULTIPLY_OVERFLOWS(product, size ? size : 1, &product)) return false;
    is_empty |= !size;
  }
  *bytes = is_empty ? 0 : (size_t)product;
  return true;
}

bool same_shape(const tn_shape *a, const tn_shape *b) {
  return a->rank == b->rank && memcmp(a->dims, b->dims, (size_t)a->rank * sizeof a->dims[0]) == 0;
}

tn_shape as_one_item(const tn_shape *shape) {
  tn_shape batch = {shape->rank + 1, {1}};
  memcpy(batch.dims + 1, shape->dims, (size_t)shape->rank * sizeof *shape->dims);
  return batch;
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

// A long double holds every number of every type.
static long double exact_value(const array *values, size_t index) {
  if (is_float(values->type)) return array_get(values, index);
  uint64_t bits = integer_bits(values, index);
  return is_signed(values->type) ? (long double)(int64_t)bits : (long double)bits;
}

static int binary_digits(tn_type type) {
  static const int of_floats[] = {
      [TN_TYPE_BF16] = 8, [TN_TYPE_F16] = 11, [TN_TYPE_F32] = 24, [TN_TYPE_F64] = 53};
  if (is_float(type)) return of_floats[type];
  return type == TN_TYPE_BOOL ? 1 : 8 * (int)tn_type_size(type) - is_signed(type);
}

static bool holds_all_of(tn_type to, tn_type from) {
  if (is_float(from)) return is_float(to) && tn_type_size(to) > tn_type_size(from);
  return binary_digits(to) >= binary_digits(from) && (is_float(to) || is_signed(to) || !is_signed(from));
}

static bool survived(const array *before, const array *after, size_t index, bool may_round) {
  if (may_round) return isfinite(array_get(after, index)) || !isfinite(array_get(before, index));
  long double was = exact_value(before, index), is = exact_value(after, index);
  return was == is || (isnan(was) && isnan(is));
}

static size_t convert(array *values, tn_type type, bool may_round) {
  size_t count = array_count(values);
  if (values->type == type) return count;
  array converted = array_create(type, &values->shape);
  require(tn_convert(type, converted.data, values->type, values->data, count));
  size_t at = holds_all_of(type, values->type) ? count : 0;
  while (at < count && survived(values, &converted, at, may_round)) at++;
  array_free(at < count ? &converted : values);
  if (at == count) *values = converted;
  return at;
}

void array_convert(array *values, tn_type type, const char *subject) {
  size_t at = convert(values, type, is_float(type));
  if (at < array_count(values))
    quit(EXIT_BAD_INPUT, "%s: element %zu is %s, which %s can't hold", subject, at, array_text(values, at),
         tn_type_name(type));
}

size_t array_convert_exactly(array *values, tn_type type) { return convert(values, type, false); }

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
