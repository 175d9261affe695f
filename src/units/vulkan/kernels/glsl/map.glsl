// Each thread computes and stores LANES neighbouring elements.
void main() {
  int vector = group * THREADS + thread;
  if (vector >= VECTORS) return;
  ROOT results[LANES];
  compute(vector, results);
  store(vector, results);
}
