// Each lane takes its own sums through the store expression, a round of rows at a time. A round's code serves the
// next too, once the sums have moved up.
Sides sides[STORE_ROUND][LINES][ROW_VECTORS];
#define OWN_ROW(turn, i, h) ((subgroup_m * FRAGMENTS_M + (turn) * STORE_ROUND + i) * MATRIX_M + h * LINE_LANES + line_lane)
#define OWN(turn, i, h, v) AT(OWN_ROW(turn, i, h), (subgroup_n * ROW_VECTORS + v) * SLOT_LANES + slot_lane)

void prepare_round(int turn) {
  EACH(i, STORE_ROUND) EACH(h, LINES) EACH(v, ROW_VECTORS) sides[i][h][v] = prepare(OWN(turn, i, h, v));
}

void store_sums() {
  [[dont_unroll]] for (int turn = 0; turn < ROUNDS; turn++) {
    EACH(i, STORE_ROUND) EACH(h, LINES) EACH(v, ROW_VECTORS) {
      float values[VECTOR_LANES];
      ROOT results[VECTOR_LANES];
      UNROLL(n, VECTOR_LANES)
        values[n] = SCALED(sums[i][v * (VECTOR_LANES / SLOTS) + n / SLOTS][IN_SUM(h, n % SLOTS)], OWN_ROW(turn, i, h));
      finish(OWN(turn, i, h, v), sides[i][h][v], values, results);
      if (turn + 1 < ROUNDS) sides[i][h][v] = prepare(OWN(turn + 1, i, h, v));
      store(OWN(turn, i, h, v), results);
    }
    EACH(i, LATER_ROWS) EACH(j, FRAGMENTS_N) sums[i][j] = sums[i + STORE_ROUND][j];
    END_TRIP(ROUNDS);
  }
}
