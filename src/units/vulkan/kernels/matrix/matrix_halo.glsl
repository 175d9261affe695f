// A patch and a stage's weights both pass through shared memory.
const int TURNS = WINDOW_WIDTH / STAGE_WIDTH, STAGE_TAPS = WINDOW_HEIGHT * STAGE_WIDTH, WEIGHT_WORDS = STAGE_TAPS * TILE_COLUMNS * WIDTH;
const int WEIGHT_START = HALO_PIXELS * PITCH(WIDTH);
const int TAP_LINES = RIGHT_ALONG_DEPTH == 1 ? TILE_COLUMNS : TILE_DEPTH, TAP_WIDTH = TILE_COLUMNS * WIDTH / TAP_LINES;
const int STAGE_WORDS = WEIGHT_START + STAGE_TAPS * TAP_LINES * PITCH(TAP_WIDTH);
shared uvec4 tiles[LARGER(TERMS * STAGE_WORDS, SUM_WORDS)];

Word next_weights[DIVIDE_UP(WEIGHT_WORDS, THREADS)];

void fetch_weights(int slice, int turn) {
  EACH_WORD(i, WEIGHT_WORDS) {
    ivec2 at = spot(i, TAP_WIDTH);
    int tap = over(at.x, TAP_LINES), line = modulo(at.x, TAP_LINES);
    int y = over(tap, STAGE_WIDTH), x = turn * STAGE_WIDTH + modulo(tap, STAGE_WIDTH);
    next_weights[i] = RIGHT_ALONG_DEPTH == 1 ? load_weights(batch, first_column + line, y, x, slice * WIDTH + at.y)
                                             : load_weights(batch, over(first_column, 8) + at.y, y, x, slice * TILE_DEPTH + line);
  }
}

void multiply(const int turn, const int step) {
  int dx = step / FRAGMENTS_K, k = step % FRAGMENTS_K * MATRIX_K;
  int image = subgroup_m * FRAGMENTS_M * HALO_WIDTH * PITCH(WIDTH);
  int weights = WEIGHT_START + word_at(subgroup_n * FRAGMENTS_N * MATRIX_N, 0, TAP_WIDTH, RIGHT_ALONG_DEPTH);
  Left x[FRAGMENTS_M + WINDOW_HEIGHT - 1][TERMS];
  UNROLL(i, FRAGMENTS_M + WINDOW_HEIGHT - 1)
    LOAD_TERMS(x[i], image + ((i * HALO_WIDTH + turn * STAGE_WIDTH + dx) * PITCH(WIDTH) + k / 8), PITCH(WIDTH), BY_ROWS);
  UNROLL(dy, WINDOW_HEIGHT) UNROLL(j, FRAGMENTS_N) {
    Right y[TERMS];
    int word = (dy * STAGE_WIDTH + dx) * TAP_LINES * PITCH(TAP_WIDTH) + word_at(j * MATRIX_N, k, TAP_WIDTH, RIGHT_ALONG_DEPTH);
    LOAD_TERMS(y, weights + word, PITCH(TAP_WIDTH), RIGHT_ALONG_DEPTH == 1 ? BY_COLUMNS : BY_ROWS);
    UNROLL(i, FRAGMENTS_M) ADD_PRODUCT(sums[i][j], x[i + dy], y);
  }
}

void run_stage(int slice, const int turn) {
  barrier();
  if (turn == 0) STASH_FACTOR(0, 0, next_image, IMAGE_WORDS, WIDTH)
  STASH_FACTOR(1, WEIGHT_START, next_weights, WEIGHT_WORDS, TAP_WIDTH)
  barrier();
  if (turn + 1 < TURNS) {
    fetch_weights(slice, turn + 1);
  } else if (slice + 1 < SLICES) {
    fetch_image(slice + 1);
    fetch_weights(slice + 1, 0);
  }
#define MULTIPLY(step) multiply(turn, step)
  if (has_scales) { EACH_STEP(MULTIPLY) }
}

void start() {
  fetch_image(0);
  fetch_weights(0, 0);
}

void accumulate() {
#define RUN(turn) run_stage(slice, turn)
  [[dont_unroll]] for (int slice = 0; slice < SLICES; slice++) {
    EACH_TURN(RUN)
    END_TRIP(SLICES);
  }
}
