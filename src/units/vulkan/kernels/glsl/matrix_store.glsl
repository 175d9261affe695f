// A fragment hides which element a lane holds, so the sums go out through shared memory, a round of rows at
// a time. Each thread then takes eight neighbouring columns through the store expression.
const int ROUND_VECTORS = SUBGROUPS_M * ROUND_ROWS * TILE_COLUMNS / 8, ROUNDS = FRAGMENTS_M / STORE_ROUND;
// Small tiles have registers to spare, and wait longest for memory.
const bool PREPARES_EARLY = FRAGMENTS_M * FRAGMENTS_N <= 8 && FINDS_SCALES == 0;

int tile_row(int line, int turn) {
  return over(line, ROUND_ROWS) * FRAGMENTS_M * MATRIX_M + turn * ROUND_ROWS + modulo(line, ROUND_ROWS);
}

Sides sides[DIVIDE_UP(ROUND_VECTORS, THREADS)];

void prepare_round(int turn) {
  EACH_WORD(i, ROUND_VECTORS) {
    ivec2 at = spot(i, TILE_COLUMNS / 8);
    sides[i] = prepare(AT(tile_row(at.x, turn), at.y));
  }
}

void store_round(int turn) {
  ROOT results[DIVIDE_UP(ROUND_VECTORS, THREADS)][8];
  EACH_WORD(i, ROUND_VECTORS) {
    ivec2 at = spot(i, TILE_COLUMNS / 8);
    int word = at.x * SUM_PITCH + at.y * 2;
    Terms low = TERMS_OF(tiles[word]), high = TERMS_OF(tiles[word + 1]);
    UNROLL(part, SUBGROUPS_K - 1) {
      word += SUBGROUPS_M * ROUND_ROWS * SUM_PITCH;
      low += TERMS_OF(tiles[word]);
      high += TERMS_OF(tiles[word + 1]);
    }
    low = unscaled(low), high = unscaled(high);
    finish(AT(tile_row(at.x, turn), at.y), sides[i], Term[](low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w), results[i]);
  }
  if (turn + 1 < ROUNDS) prepare_round(turn + 1);
  EACH_WORD(i, ROUND_VECTORS) {
    ivec2 at = spot(i, TILE_COLUMNS / 8);
    store(AT(tile_row(at.x, turn), at.y), results[i]);
  }
}

void share_sums(const int turn) {
  int first = (subgroup_k * SUBGROUPS_M + subgroup_m) * ROUND_ROWS * SUM_PITCH + subgroup_n * FRAGMENTS_N * (MATRIX_N / 4);
  UNROLL(i, STORE_ROUND) UNROLL(j, FRAGMENTS_N)
    coopMatStore(sums[turn * STORE_ROUND + i][j], tiles, first + (i * MATRIX_M * SUM_PITCH + j * MATRIX_N / 4), SUM_PITCH, BY_ROWS);
}

void main() {
  SKIP_SPARE_GROUP;
  UNROLL(i, FRAGMENTS_M) UNROLL(j, FRAGMENTS_N) sums[i][j] = Sum(0);
#if FINDS_SCALES
  [[dont_unroll]] for (int round = 0; round < 2; round++) {
    start();
    accumulate();
    if (round == 0) find_scales();
  }
#else
  start();
  if (PREPARES_EARLY) prepare_round(0);
  accumulate();
#endif
  if (!PREPARES_EARLY) prepare_round(0);
#define SHARE(round) if (turn == round) share_sums(round)
  [[dont_unroll]] for (int turn = 0; turn < ROUNDS; turn++) {
    barrier();
    EACH_ROUND(SHARE)
    barrier();
    store_round(turn);
  }
}
