// Patches by ready weights. Shared memory holds only the patch, in two halves by turns. The weights of one column
// of the window are fetched while those of the last are multiplied.
const int STAGE_WORDS = HALO_PIXELS * PITCH(WIDTH);
shared uvec4 tiles[LARGER(HALVES * STAGE_WORDS, SUM_WORDS)];

uvec4 next_weights[WINDOW_HEIGHT][FRAGMENTS_N];

void fetch_weights(const int dy, const int dx, int slice, const int step) {
  EACH(j, FRAGMENTS_N) next_weights[dy][j] = load_fragment(j, dy * WINDOW_WIDTH + dx, slice * FRAGMENTS_K, step);
}

void multiply(int slice, const bool has_next, int base, const int step, const int dx) {
  const bool ends_step = dx + 1 == WINDOW_WIDTH, ends_slice = ends_step && step + 1 == FRAGMENTS_K;
#define LOAD_ROW(x, i) coopMatLoad(x, tiles, base + ((i) * HALO_WIDTH + dx) * PITCH(WIDTH) + step * MATRIX_K / 8, PITCH(WIDTH), BY_ROWS)
  Left x[PATCH_ROWS];
  EACH(i, FRAGMENTS_M) LOAD_ROW(x[i], i);
  EACH(dy, WINDOW_HEIGHT) {
    if (dy + 1 < WINDOW_HEIGHT) LOAD_ROW(x[min(FRAGMENTS_M + dy, PATCH_ROWS - 1)], FRAGMENTS_M + dy);
    EACH(j, FRAGMENTS_N) {
      Right y = fragment_of(next_weights[dy][j]);
      EACH(i, FRAGMENTS_M) sums[i][j] = TIMES(x[i + dy], y, sums[i][j]);
    }
    if (!ends_slice) fetch_weights(dy, (dx + 1) % WINDOW_WIDTH, slice, step + int(ends_step));
    else if (has_next) fetch_weights(dy, 0, slice + 1, 0);
  }
}

void start() {
  fetch_image(0);
  EACH(dy, WINDOW_HEIGHT) fetch_weights(dy, 0, 0, 0);
}

void run_slice(int slice, const bool has_next) {
  int base = (slice & 1) * STAGE_WORDS;
  EACH_WORD(i, IMAGE_WORDS) {
    ivec2 at = spot(i, WIDTH);
    tiles[base + at.x * PITCH(WIDTH) + at.y] = next_image[i];
  }
  if (has_next) fetch_image(slice + 1);
  barrier();
  base += subgroup_m * FRAGMENTS_M * HALO_WIDTH * PITCH(WIDTH);
  EACH(step, FRAGMENTS_K) EACH(dx, WINDOW_WIDTH) multiply(slice, has_next, base, step, dx);
}

void accumulate() {
#if LOOPED_STAGES
  [[dont_unroll]] for (int slice = 0; slice < LOOPED_STAGES; slice++) run_slice(slice, true);
#endif
  EACH(later, LAST_STAGES) run_slice(LOOPED_STAGES + later, later + 1 < LAST_STAGES);
}
