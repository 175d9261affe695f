// The sums go out through shared memory, a round of rows at a time. Each thread then takes eight neighbouring
// columns through the store expression.
const int ROUND_VECTORS = SUBGROUPS_M * ROUND_ROWS * TILE_COLUMNS / 8;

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
    // Ready weights leave a vector's pairs of sums in turn in both halves of their fragment.
    const int APART = READY == 1 ? MATRIX_N / 8 : 1;
    int word = at.x * SUM_PITCH + at.y * 2 - modulo(at.y, APART);
    Terms low = TERMS_OF(tiles[word]), high = TERMS_OF(tiles[word + APART]);
    UNROLL(part, SUBGROUPS_K - 1) {
      word += SUBGROUPS_M * ROUND_ROWS * SUM_PITCH;
      low += TERMS_OF(tiles[word]);
      high += TERMS_OF(tiles[word + APART]);
    }
    if (READY == 1) {
      Terms first = Terms(low.xy, high.xy);
      high = Terms(low.zw, high.zw), low = first;
    }
    low = SCALED(low, tile_row(at.x, turn)), high = SCALED(high, tile_row(at.x, turn));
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

void store_sums() {
#define SHARE(round) if (turn == round) share_sums(round)
  [[dont_unroll]] for (int turn = 0; turn < ROUNDS; turn++) {
    barrier();
    EACH_ROUND(SHARE)
    barrier();
    store_round(turn);
    END_TRIP(ROUNDS);
  }
}
