// A workgroup computes one tile of a product, a stage of the depth at a time. Later stages are fetched into
// registers while this one is multiplied. Subgroups may split the depth; their sums meet in the store.
const int LEFT_WIDTH = (LEFT_ALONG_DEPTH == 1 ? TILE_DEPTH : TILE_ROWS) / 8, LEFT_WORDS = TILE_ROWS * TILE_DEPTH / 8;
const int RIGHT_WIDTH = (RIGHT_ALONG_DEPTH == 1 ? TILE_DEPTH : TILE_COLUMNS) / 8, RIGHT_WORDS = TILE_COLUMNS * TILE_DEPTH / 8;
const int RIGHT_START = LEFT_WORDS / LEFT_WIDTH * PITCH(LEFT_WIDTH);
const int STAGE_WORDS = RIGHT_START + RIGHT_WORDS / RIGHT_WIDTH * PITCH(RIGHT_WIDTH);
shared uvec4 tiles[LARGER(TERMS * STAGE_WORDS, SUM_WORDS)];

#ifndef RightWord
#define RightWord Word
#define unpacked(word) word
#endif
Word next_left[AHEAD][DIVIDE_UP(LEFT_WORDS, THREADS)];
RightWord next_right[AHEAD][DIVIDE_UP(RIGHT_WORDS, THREADS)];

#define FETCH(load, first, at, along_depth) \
  (along_depth == 1 ? load(batch, first + at.x, stage * (TILE_DEPTH / 8) + at.y) \
                    : load(batch, over(first, 8) + at.y, stage * TILE_DEPTH + at.x))

void fetch(const int slot, int stage) {
  EACH_WORD(i, LEFT_WORDS) {
    ivec2 at = spot(i, LEFT_WIDTH);
    next_left[slot][i] = FETCH(load_left, first_row, at, LEFT_ALONG_DEPTH);
  }
  EACH_WORD(i, RIGHT_WORDS) {
    ivec2 at = spot(i, RIGHT_WIDTH);
    next_right[slot][i] = FETCH(load_right, first_column, at, RIGHT_ALONG_DEPTH);
  }
}

void multiply(const int step) {
  int k = subgroup_k * FRAGMENTS_K * MATRIX_K;
  int left = word_at(subgroup_m * FRAGMENTS_M * MATRIX_M, k, LEFT_WIDTH, LEFT_ALONG_DEPTH);
  int right = RIGHT_START + word_at(subgroup_n * FRAGMENTS_N * MATRIX_N, k, RIGHT_WIDTH, RIGHT_ALONG_DEPTH);
  Left x[FRAGMENTS_M][TERMS];
  UNROLL(i, FRAGMENTS_M)
    LOAD_TERMS(x[i], left + word_at(i * MATRIX_M, step * MATRIX_K, LEFT_WIDTH, LEFT_ALONG_DEPTH), PITCH(LEFT_WIDTH),
               LEFT_ALONG_DEPTH == 1 ? BY_ROWS : BY_COLUMNS);
  UNROLL(j, FRAGMENTS_N) {
    Right y[TERMS];
    LOAD_TERMS(y, right + word_at(j * MATRIX_N, step * MATRIX_K, RIGHT_WIDTH, RIGHT_ALONG_DEPTH), PITCH(RIGHT_WIDTH),
               RIGHT_ALONG_DEPTH == 1 ? BY_COLUMNS : BY_ROWS);
    UNROLL(i, FRAGMENTS_M) ADD_PRODUCT(sums[i][j], x[i], y);
  }
}

void run_stage(const int slot, int stage) {
  Word right[DIVIDE_UP(RIGHT_WORDS, THREADS)];
  EACH_WORD(i, RIGHT_WORDS) right[i] = unpacked(next_right[slot][i]);
  EACH_WORD(i, LEFT_WORDS) add_powers(i, next_left[slot][i]);
  barrier();
  STASH_FACTOR(0, 0, next_left[slot], LEFT_WORDS, LEFT_WIDTH)
  STASH_FACTOR(1, RIGHT_START, right, RIGHT_WORDS, RIGHT_WIDTH)
  barrier();
  // Split factors cost too much to fetch again.
  if (TERMS == 1 ? AHEAD < STAGES : stage + AHEAD < STAGES) fetch(slot, min(stage + AHEAD, STAGES - 1));
  if (has_scales) { EACH_STEP(multiply) }
}

void start() {
#define START(slot) if (slot == 0 || slot < STAGES) fetch(slot, slot)
  EACH_SLOT(START)
}

void accumulate() {
#define RUN(slot) if (slot == 0 || STAGES % AHEAD == 0 || first + slot < STAGES) run_stage(slot, first + slot)
  [[dont_unroll]] for (int first = 0; first < STAGES; first += AHEAD) {
    EACH_SLOT(RUN)
    END_TRIP(DIVIDE_UP(STAGES, AHEAD));
  }
}
