// Small tiles have registers to spare, and wait longest for memory.
const bool PREPARES_EARLY = FRAGMENTS_M * FRAGMENTS_N <= 8 && FINDS_SCALES == 0;

void main() {
  SKIP_SPARE_GROUP;
  find_tile();
  UNROLL(i, FRAGMENTS_M) UNROLL(j, FRAGMENTS_N) sums[i][j] = Sum(0);
#if FINDS_SCALES
  do {
    start();
    accumulate();
  } while (next_round());
#else
  if (PREPARES_EARLY) prepare_round(0);
  start();
  clear_powers();
  accumulate();
#endif
  if (!PREPARES_EARLY) prepare_round(0);
  share_powers();
  store_sums();
}
