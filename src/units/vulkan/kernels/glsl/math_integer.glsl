// Integer operations with a result for every argument. Included once for each INTEGER type.
#define LOWEST (INTEGER(SIGNED) << (BITS - 1))
#define HIGHEST (~LOWEST)
#define MINUS_ONE(x) (SIGNED == 1 && (x) == ~INTEGER(0))

INTEGER magnitude(INTEGER x) { return x < INTEGER(0) ? -x : x; }
INTEGER sign_of(INTEGER x) { return INTEGER(x > INTEGER(0)) - INTEGER(x < INTEGER(0)); }
INTEGER smaller(INTEGER x, INTEGER y) { return min(x, y); }
INTEGER larger(INTEGER x, INTEGER y) { return max(x, y); }

INTEGER divide(INTEGER x, INTEGER y) {
  if (y == INTEGER(0)) return y;
#if BITS == 64
  INTEGER whole = INTEGER(quotient(uint64_t(magnitude(x)), uint64_t(magnitude(y))));
  return (x < INTEGER(0)) != (y < INTEGER(0)) ? -whole : whole;
#else
  return MINUS_ONE(y) ? -x : x / y;
#endif
}

INTEGER remainder(INTEGER x, INTEGER y) { return y == INTEGER(0) ? y : x - divide(x, y) * y; }

INTEGER power(INTEGER x, INTEGER y) {
  INTEGER result = INTEGER(1);
  if (y < INTEGER(0)) {
    if (x != result && !MINUS_ONE(x)) return INTEGER(0);
    y &= result;
  }
  for (; y != INTEGER(0); y >>= 1, x *= x)
    if ((y & INTEGER(1)) != INTEGER(0)) result *= x;
  return result;
}

#define SHIFTS_OUT(count) (count < INTEGER(0) || count >= INTEGER(BITS))
INTEGER shift_left(INTEGER x, INTEGER count) { return SHIFTS_OUT(count) ? INTEGER(0) : x << int(count); }
INTEGER shift_right(INTEGER x, INTEGER count) { return SHIFTS_OUT(count) ? x >> (BITS - 1) >> 1 : x >> int(count); }

// An index from data as a place among `count`, or -1. It is a fault only if the element is `wanted`.
int position(INTEGER index, int count, bool wanted) {
  if (index < INTEGER(0)) index += INTEGER(count);
  bool inside = index >= INTEGER(0) && index < INTEGER(count);
  check(inside || !wanted);
  return inside ? int(index) : -1;
}

#if HAS_INT64
int64_t wide_position(INTEGER index, int64_t count, bool wanted) {
  int64_t place = int64_t(index) + (index < INTEGER(0) ? count : 0);
  bool inside = place >= 0 && place < count;
  check(inside || !wanted);
  return inside ? place : -1;
}
#endif

#define SATURATE(real) \
  INTEGER TO_INTEGER(real x) { \
    return isnan(x) ? INTEGER(0) : x >= real(HIGHEST) ? HIGHEST : x <= real(LOWEST) ? LOWEST : INTEGER(x); \
  }
SATURATE(float)
#if HAS_DOUBLE
SATURATE(double)
#endif

#undef INTEGER
#undef TO_INTEGER
#undef SIGNED
#undef BITS
