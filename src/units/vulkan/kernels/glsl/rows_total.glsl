// A row is reduced to its sum or its largest element.
#define Total VALUE
#define TOTALS 1
const int SUM = 0, LARGEST = 1;

Total merge(Total a, Total b, const int how) { return how == SUM ? a + b : larger(a, b); }
