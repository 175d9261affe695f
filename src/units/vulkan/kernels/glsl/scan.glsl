// TEAM threads share a line. Each totals its own run, and then scans it from the total of the runs before.
shared VALUE totals[THREADS];

void main() {
  SKIP_SPARE_GROUP;
  int line = group * (THREADS / TEAM) + over(thread, TEAM), member = modulo(thread, TEAM);
  int run = DIVIDE_UP(LENGTH, TEAM), first = member * run, end = line < LINES ? min(first + run, LENGTH) : 0;
  VALUE total = IDENTITY, x[1];
#if TEAM > 1
  for (int i = first; i < end; i++) {
    load(line, i, x);
    total = COMBINE(total, x[0]);
  }
  totals[thread] = total;
  barrier();
  total = IDENTITY;
  for (int i = 0; i < member; i++) total = COMBINE(total, totals[thread - member + i]);
#endif
  for (int i = first; i < end; i++) {
    load(line, i, x);
    x[0] = total = COMBINE(total, x[0]);
    ROOT results[1];
    finish(line, i, prepare(line, i), x, results);
    store(line, i, results);
  }
}
