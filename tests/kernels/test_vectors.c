// The narrow vector loops, which a processor with AVX2 never runs, against the portable ones.
#include "api.h"

#include "units/cpu/fast/vectors.h"
#include "units/cpu/portable/arithmetic.h"

#include <math.h>

// Not a whole number of vectors.
#define COUNT 203

static void fill(float *x, int phase) {
  static const float specials[] = {0, -0.0f, INFINITY, -INFINITY, NAN, 2.5f, -3.5f, 1e30f, -100};
  for (int i = 0; i < COUNT; i++) x[i] = 9 * sinf((float)(i * (phase + 3)));
  for (size_t i = 0; i < COUNT_OF(specials); i++) x[i * (size_t)(phase + 1)] = specials[i];
}

static void expect_close(float got, double wanted) {
  bool is_close =
      got == wanted || (isnan(got) && isnan(wanted)) || fabs(got - wanted) <= 1e-6 * fabs(wanted) + 1e-44;
  if (!is_close) print_error("%.9g is not %.9g\n", got, wanted);
  assert_true(is_close);
}

static void maps_agree(void **state) {
  (void)state;
  float x[COUNT], y[COUNT], got[COUNT], wanted[COUNT];
  fill(x, 0);
  fill(y, 1);
  int checked = 0;
  for (ir_scalar scalar = IR_NEG; scalar <= IR_MAX; scalar++) {
    if (!narrow_vectors.floats[scalar]) continue;
    narrow_vectors.floats[scalar](COUNT, got, x, y, NULL);
    cpu_apply(scalar, TN_TYPE_F32, COUNT, wanted, x, y);
    for (int i = 0; i < COUNT; i++) expect_close(got[i], wanted[i]);
    checked++;
  }
  assert_int_equal(checked, 13);
}

static void rows_agree(void **state) {
  (void)state;
  float x[COUNT], got[COUNT];
  double shares[COUNT], mean = 0, variance = 0;
  for (int i = 0; i < COUNT; i++) shares[i] = x[i] = 1000 + (float)(i % 7);
  assert_true(narrow_vectors.softmax(COUNT, got, x, 1, NULL, false));
  cpu_softmax_line(shares, COUNT, false);
  for (int i = 0; i < COUNT; i++) expect_close(got[i], shares[i]);
  for (int i = 0; i < COUNT; i++) mean += x[i];
  mean /= COUNT;
  for (int i = 0; i < COUNT; i++) variance += (x[i] - mean) * (x[i] - mean) / COUNT;
  narrow_vectors.normalize(COUNT, got, x, true, 0.5);
  for (int i = 0; i < COUNT; i++) expect_close(got[i], (x[i] - mean) / sqrt(variance + 0.5));
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(maps_agree), cmocka_unit_test(rows_agree)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
