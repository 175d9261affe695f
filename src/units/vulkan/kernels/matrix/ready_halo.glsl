// Patches by ready weights. Shared memory holds only the patch, in two halves by turns. The weights of one column
// of the window are fetched while those of the last are multiplied.
const int STAGE_WORDS = HALO_PIXELS * PITCH(WIDTH);
shared uvec4 tiles[LARGER(HALVES * STAGE_WORDS, SUM_WORDS)];

uvec4 next_weights[WINDOW_HEIGHT][FRAGMENTS_N];

void fetch_weights(const int dy, int dx, int k) {
  EACH(j, FRAGMENTS_N) next_weights[dy][j] = load_fragment(j, dy * WINDOW_WIDTH + dx, k);
}

void multiply(int slice, int base, const int step, const int dx) {
  bool is_last = dx + 1 == WINDOW_WIDTH;
  int next_k = slice * FRAGMENTS_K + step + int(is_last), next_dx = is_last ? 0 : dx + 1;
  bool fetches = !is_last || step + 1 < FRAGMENTS_K || slice + 1 < SLICES;
#define LOAD_ROW(x, i) coopMatLoad(x, tiles, base + ((i) * HALO_WIDTH + dx) * PITCH(WIDTH) + step * MATRIX_K / 8, PITCH(WIDTH), BY_ROWS)
  Left x[PATCH_ROWS];
  EACH(i, FRAGMENTS_M) LOAD_ROW(x[i], i);
  EACH(dy, WINDOW_HEIGHT) {
    if (dy + 1 < WINDOW_HEIGHT) LOAD_ROW(x[min(FRAGMENTS_M + dy, PATCH_ROWS - 1)], FRAGMENTS_M + dy);
    EACH(j, FRAGMENTS_N) {
      Right y = fragment_of(next_weights[dy][j]);
      EACH(i, FRAGMENTS_M) sums[i][j] = TIMES(x[i + dy], y, sums[i][j]);
    }
    if (fetches) fetch_weights(dy, next_dx, next_k);
  }
}

void start() {
  fetch_image(0);
  EACH(dy, WINDOW_HEIGHT) fetch_weights(dy, 0, 0);
}

void accumulate() {
  [[dont_unroll]] for (int slice = 0; slice < SLICES; slice++) {
    int base = (slice & 1) * STAGE_WORDS;
    EACH_WORD(i, IMAGE_WORDS) {
      ivec2 at = spot(i, WIDTH);
      tiles[base + at.x * PITCH(WIDTH) + at.y] = next_image[i];
    }
    if (slice + 1 < SLICES) fetch_image(slice + 1);
    barrier();
    base += subgroup_m * FRAGMENTS_M * HALO_WIDTH * PITCH(WIDTH);
    EACH(step, FRAGMENTS_K) EACH(dx, WINDOW_WIDTH) multiply(slice, base, step, dx);
  }
}
