// Each thread computes and stores LANES neighbouring elements.
void main() {
  COUNTER vector = COUNTER(group) * THREADS + thread;
  if (vector >= VECTORS) return;
  ROOT results[LANES];
  compute(vector, results);
  store(vector, results);
}
