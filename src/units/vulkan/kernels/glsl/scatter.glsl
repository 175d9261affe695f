// Replacements run side by side. Updates that combine run in order, one thread to a line, so the result
// needs no atomics and is the same on every run.
void main() {
  int work = group * THREADS + thread;
  ROOT update[1];
#if REPLACES
  int line = modulo(work, LINES), i = over(work, LINES);
  if (i >= LENGTH) return;
  load_update(line, i, update);
  store(line, i, update);
#else
  if (work >= LINES) return;
  for (int i = 0; i < LENGTH; i++) {
    ROOT target[1];
    load_update(work, i, update);
    load_target(work, i, target);
    target[0] = COMBINE(target[0], update[0]);
    store(work, i, target);
  }
#endif
}
