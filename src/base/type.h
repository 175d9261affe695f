// What is known of each element type, and conversion between them.
#pragma once

#include <tenon/types.h>

#define TYPE_COUNT (TN_TYPE_U64 + 1)

bool type_is_float(tn_type type);
bool type_is_integer(tn_type type); // bool is not
bool type_is_signed(tn_type type);  // floats and signed integers

// Element `index` of an array, converted as by type_convert.
double type_read_double(tn_type type, const void *data, size_t index);
int64_t type_read_int(tn_type type, const void *data, size_t index);

// Floats round to nearest even. Integers wrap. Anything but zero is true. A float becomes an integer by
// truncation: NaN gives 0, and a value out of range saturates at 32 or 64 bits and wraps to narrower types.
void type_convert(tn_type to_type, void *to, tn_type from_type, const void *from, size_t count);

// fp32 for a float of 16 bits. Any other type stays.
static inline tn_type type_unhalved(tn_type type) {
  return type_is_float(type) && type != TN_TYPE_F64 ? TN_TYPE_F32 : type;
}
