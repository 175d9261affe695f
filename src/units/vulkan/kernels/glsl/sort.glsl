// Each thread counts the elements that belong before its own, and writes its index at that rank.
bool below(KEY a, KEY b) {
#if IS_FLOAT
  return a < b || (isnan(b) && !isnan(a));
#else
  return a < b;
#endif
}

void main() {
  int element = group * THREADS + thread, line = over(element, LENGTH), own = modulo(element, LENGTH), rank = 0;
  if (line >= LINES) return;
  VALUE x[1], y[1];
  load(line, own, x);
  for (int i = 0; i < LENGTH; i++) {
    load(line, i, y);
    KEY first = KEY(DESCENDING == 1 ? x[0] : y[0]), second = KEY(DESCENDING == 1 ? y[0] : x[0]);
    rank += int(i < own ? !below(second, first) : below(first, second));
  }
  ROOT results[1];
  finish(line, rank, prepare(line, rank), int64_t[](int64_t(own)), results);
  store(line, rank, results);
}
