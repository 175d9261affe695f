// A product by ready weights. Only the left factor passes through shared memory, in two halves by turns.
const int LEFT_WIDTH = (LEFT_ALONG_DEPTH == 1 ? TILE_DEPTH : TILE_ROWS) / 8, LEFT_WORDS = TILE_ROWS * TILE_DEPTH / 8;
const int STAGE_WORDS = LEFT_WORDS / LEFT_WIDTH * PITCH(LEFT_WIDTH);
shared uvec4 tiles[LARGER(HALVES * STAGE_WORDS, SUM_WORDS)];

uvec4 next_left[AHEAD][DIVIDE_UP(LEFT_WORDS, THREADS)], next_right[AHEAD][FRAGMENTS_K][FRAGMENTS_N];

void fetch_left(const int slot, int stage) {
  EACH_FETCH(i, LEFT_WORDS) {
    ivec2 at = fetched_spot(i, LEFT_WORDS, LEFT_WIDTH);
    next_left[slot][i] = LEFT_ALONG_DEPTH == 1 ? load_left(batch, first_row + at.x, stage * (TILE_DEPTH / 8) + at.y)
                                               : load_left(batch, over(first_row, 8) + at.y, stage * TILE_DEPTH + at.x);
  }
}

void fetch_right(const int slot, const int step, int first, const int later) {
  EACH(j, FRAGMENTS_N) next_right[slot][step][j] = load_fragment(j, 0, (first * SUBGROUPS_K + subgroup_k) * FRAGMENTS_K, later * SUBGROUPS_K * FRAGMENTS_K + step);
}

// It runs the stage that is `later` than the `first`.
void run_stage(int first, const int later, const bool fetches) {
  const int slot = later % AHEAD;
  int base = ((first + later) & 1) * STAGE_WORDS, next = LAST_STAGES == 0 ? min(first + AHEAD, STAGES - AHEAD) : first + AHEAD;
  EACH_WORD(i, LEFT_WORDS) {
    ivec2 at = spot(i, LEFT_WIDTH);
    tiles[base + at.x * PITCH(LEFT_WIDTH) + at.y] = next_left[slot][i];
    add_powers(i, next_left[slot][i]);
  }
  if (fetches) fetch_left(slot, next + later);
  barrier();
  base += word_at(subgroup_m * FRAGMENTS_M * MATRIX_M, subgroup_k * FRAGMENTS_K * MATRIX_K, LEFT_WIDTH, LEFT_ALONG_DEPTH);
  EACH(step, FRAGMENTS_K) {
    Right y[FRAGMENTS_N];
    EACH(j, FRAGMENTS_N) y[j] = fragment_of(next_right[slot][step][j]);
    EACH(i, FRAGMENTS_M) {
      Left x;
      coopMatLoad(x, tiles, base + word_at(i * MATRIX_M, step * MATRIX_K, LEFT_WIDTH, LEFT_ALONG_DEPTH), PITCH(LEFT_WIDTH),
                  LEFT_ALONG_DEPTH == 1 ? BY_ROWS : BY_COLUMNS);
      EACH(j, FRAGMENTS_N) sums[i][j] = TIMES(x, y[j], sums[i][j]);
    }
    if (fetches) fetch_right(slot, step, next, later);
  }
}

void start() {
  EACH(slot, AHEAD) if (slot == 0 || slot < STAGES) {
    fetch_left(slot, slot);
    EACH(step, FRAGMENTS_K) fetch_right(slot, step, 0, slot);
  }
}

void accumulate() {
#if LOOPED_STAGES
  [[dont_unroll]] for (int first = 0; first < LOOPED_STAGES; first += AHEAD) {
    EACH(later, AHEAD) run_stage(first, later, true);
  }
#endif
  EACH(later, LAST_STAGES) run_stage(LOOPED_STAGES, later, later + AHEAD < LAST_STAGES);
}
