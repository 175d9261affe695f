#include "base/number.h"
#include "base/type.h"

#include <math.h>

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#define HALF_INFINITY 0x7C00
#define BFLOAT_INFINITY 0x7F80

static uint16_t narrowed(tn_type to_type, tn_type from_type, const void *from) {
  uint16_t bits;
  type_convert(to_type, &bits, from_type, from, 1);
  return bits;
}

static void halves_have_the_values_that_ieee_gives(void **state) {
  (void)state;
  for (uint16_t bits = 0; bits < HALF_INFINITY; bits++) {
    int exponent = bits >> 10;
    double value = exponent ? ldexp(1024 + (bits & 1023), exponent - 25) : ldexp(bits, -24);
    assert_true(half_to_float(bits) == value && half_to_float(bits | 0x8000) == -value);
  }
  assert_true(half_to_float(HALF_INFINITY) == INFINITY);
  assert_true(isnan(half_to_float(float_to_half(NAN))) && isnan(bfloat_to_float(float_to_bfloat(NAN))));
  assert_int_equal(float_to_half(-0.0F), 0x8000);
  assert_int_equal(float_to_half(1e30F), HALF_INFINITY);
}

// At every midpoint between neighbours, and at the nearest fp32 and fp64 values on each side of it.
static void check_midpoints(tn_type type, uint16_t infinity, double first_too_large) {
  for (uint16_t low = 0; low < infinity; low++) {
    uint16_t high = low + 1;
    double above = high == infinity ? first_too_large : type_read_double(type, &high, 0);
    double middle = (type_read_double(type, &low, 0) + above) / 2;
    const uint16_t expected[] = {low, low & 1 ? high : low, high};
    double doubles[] = {nextafter(middle, 0), middle, nextafter(middle, INFINITY)};
    float floats[9]; // more than a vector holds
    for (int i = 0; i < 9; i++) floats[i] = nextafterf((float)middle, (float)middle * (float)(i % 3));
    uint16_t from_floats[9];
    type_convert(type, from_floats, TN_TYPE_F32, floats, 9);
    for (int i = 0; i < 9; i++) assert_int_equal(from_floats[i], expected[i % 3]);
    for (int i = 0; i < 3; i++) assert_int_equal(narrowed(type, TN_TYPE_F64, &doubles[i]), expected[i]);
  }
}

static void floats_round_once_to_nearest_even(void **state) {
  (void)state;
  check_midpoints(TN_TYPE_F16, HALF_INFINITY, 0x1p16);
  check_midpoints(TN_TYPE_BF16, BFLOAT_INFINITY, 0x1p128);
  const int64_t tie = ((int64_t)1 << 62) + ((int64_t)1 << 54);
  assert_int_equal(narrowed(TN_TYPE_BF16, TN_TYPE_I64, &tie), 0x5E80);
  assert_int_equal(narrowed(TN_TYPE_BF16, TN_TYPE_I64, &(int64_t){-tie - 1}), 0xDE81);
}

static int64_t truncated(tn_type type, double value) {
  uint64_t room;
  type_convert(type, &room, TN_TYPE_F64, &value, 1);
  return type_read_int(type, &room, 0);
}

static void floats_become_integers_by_the_stated_rule(void **state) {
  (void)state;
  static const struct {
    tn_type type;
    double value;
    int64_t expected;
  } cases[] = {
      {TN_TYPE_I32, -2.9, -2},   {TN_TYPE_I32, 1e10, INT32_MAX},   {TN_TYPE_I32, -INFINITY, INT32_MIN},
      {TN_TYPE_I32, NAN, 0},     {TN_TYPE_I64, 0x1p63, INT64_MAX}, {TN_TYPE_I64, -1e300, INT64_MIN},
      {TN_TYPE_I64, NAN, 0},     {TN_TYPE_U32, 4e9, 4000000000},   {TN_TYPE_U32, -1, 0},
      {TN_TYPE_U64, 0x1p64, -1}, {TN_TYPE_U64, 0x1p63, INT64_MIN}, {TN_TYPE_I8, 200, -56},
      {TN_TYPE_U8, -1, 255},     {TN_TYPE_U16, 65537.5, 1},        {TN_TYPE_BOOL, 0.25, 1},
      {TN_TYPE_BOOL, -0.0, 0},   {TN_TYPE_BOOL, NAN, 1},
  };
  for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++)
    assert_int_equal(truncated(cases[i].type, cases[i].value), cases[i].expected);
}

static void every_pair_of_types_keeps_small_numbers(void **state) {
  (void)state;
  enum { COUNT = 700 };
  static int64_t numbers[COUNT], from[COUNT], to[COUNT];
  for (int i = 0; i < COUNT; i++) numbers[i] = i % 127;
  for (tn_type a = TN_TYPE_F32; a < TYPE_COUNT; a++) {
    for (tn_type b = TN_TYPE_F32; b < TYPE_COUNT; b++) {
      type_convert(a, from, TN_TYPE_I64, numbers, COUNT);
      type_convert(b, to, a, from, COUNT);
      for (size_t i = 0; i < COUNT; i++)
        assert_int_equal(type_read_int(b, to, i),
                         a == TN_TYPE_BOOL || b == TN_TYPE_BOOL ? numbers[i] != 0 : numbers[i]);
    }
  }
  assert_true(type_read_double(TN_TYPE_U64, &(uint64_t){UINT64_MAX}, 0) == 0x1p64);
  assert_string_equal(tn_type_name((tn_type)99), "none");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(halves_have_the_values_that_ieee_gives),
      cmocka_unit_test(floats_round_once_to_nearest_even),
      cmocka_unit_test(floats_become_integers_by_the_stated_rule),
      cmocka_unit_test(every_pair_of_types_keeps_small_numbers),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
