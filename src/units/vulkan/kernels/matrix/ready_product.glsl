// A product by ready weights. Only the left factor passes through shared memory, in two halves by turns.
const int LEFT_WIDTH = (LEFT_ALONG_DEPTH == 1 ? TILE_DEPTH : TILE_ROWS) / 8, LEFT_WORDS = TILE_ROWS * TILE_DEPTH / 8;
const int STAGE_WORDS = LEFT_WORDS / LEFT_WIDTH * PITCH(LEFT_WIDTH);
shared uvec4 tiles[LARGER(HALVES * STAGE_WORDS, SUM_WORDS)];

uvec4 next_left[AHEAD][DIVIDE_UP(LEFT_WORDS, THREADS)], next_right[AHEAD][FRAGMENTS_K][FRAGMENTS_N];

void fetch_left(const int slot, int stage) {
  EACH_WORD(i, LEFT_WORDS) {
    ivec2 at = spot(i, LEFT_WIDTH);
    next_left[slot][i] = LEFT_ALONG_DEPTH == 1 ? load_left(batch, first_row + at.x, stage * (TILE_DEPTH / 8) + at.y)
                                               : load_left(batch, over(first_row, 8) + at.y, stage * TILE_DEPTH + at.x);
  }
}

void fetch_right(const int slot, const int step, int stage) {
  int k = (stage * SUBGROUPS_K + subgroup_k) * FRAGMENTS_K + step;
  EACH(j, FRAGMENTS_N) next_right[slot][step][j] = load_fragment(j, 0, k);
}

void run_stage(const int slot, int stage) {
  int base = (stage & 1) * STAGE_WORDS;
  bool fetches = stage + AHEAD < STAGES;
  EACH_WORD(i, LEFT_WORDS) {
    ivec2 at = spot(i, LEFT_WIDTH);
    tiles[base + at.x * PITCH(LEFT_WIDTH) + at.y] = next_left[slot][i];
  }
  if (fetches) fetch_left(slot, stage + AHEAD);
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
    if (fetches) fetch_right(slot, step, stage + AHEAD);
  }
}

void start() {
  EACH(slot, AHEAD) if (slot == 0 || slot < STAGES) {
    fetch_left(slot, slot);
    EACH(step, FRAGMENTS_K) fetch_right(slot, step, slot);
  }
}

void accumulate() {
  [[dont_unroll]] for (int first = 0; first < STAGES; first += AHEAD) {
    EACH(slot, AHEAD) if (slot == 0 || STAGES % AHEAD == 0 || first + slot < STAGES) run_stage(slot, first + slot);
  }
}
