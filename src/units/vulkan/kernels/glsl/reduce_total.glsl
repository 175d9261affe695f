// The running total of a reduction: a value, or a value and where it was found.
#if FINDS_INDEX
#define Total IndexedTotal
struct Total {
  VALUE value;
  int index;
};
#define TOTAL(value, index) Total(value, index)
#define RESULT_OF(total) RESULT(total.index)

Total merge(Total a, Total b, const int how) {
  VALUE best = COMBINE(a.value, b.value);
  bool a_wins = a.value == best, b_wins = b.value == best;
#if IS_FLOAT
  a_wins = a_wins || isnan(a.value);
  b_wins = b_wins || isnan(b.value);
#endif
  if (a_wins && (!b_wins || a.index < b.index)) return a;
  return b;
}
#else
#define Total VALUE
#define TOTAL(value, index) (value)
#define RESULT_OF(total) (total)

Total merge(Total a, Total b, const int how) { return COMBINE(a, b); }
#endif
