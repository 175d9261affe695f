// A workgroup computes one tile of a product. Each thread holds OWN_ROWS x COLUMN_BLOCKS vectors of four sums, and
// fetches the next slice of the depth while it multiplies this one.
#ifndef MULTIPLY
#define MULTIPLY(x, y) (x * y)
#endif
const int LEFT_VECTORS = TILE_ROWS * TILE_DEPTH / LANES, RIGHT_VECTORS = TILE_COLUMNS * TILE_DEPTH / LANES;
// The vectors of one line start in different banks.
const int SKEW = LARGER(32 * LANES / TILE_DEPTH, 4), SKEWS = TILE_DEPTH / LANES * SKEW;
#define PLACE(lines, k, line) ((k) * (lines) + over(k, LANES) * SKEW + (line))
const int RIGHT_START = TILE_DEPTH * TILE_ROWS + SKEWS;
shared VALUE slices[RIGHT_START + TILE_DEPTH * TILE_COLUMNS + SKEWS];
LeftWord next_left[DIVIDE_UP(LEFT_VECTORS, THREADS)];
RightWord next_right[DIVIDE_UP(RIGHT_VECTORS, THREADS)];

// The line and the depth at which this thread's i-th vector starts.
ivec2 vector_spot(int i, int lines, int along_depth) {
  ivec2 at = fetched_spot(i, lines * TILE_DEPTH / LANES, (along_depth == 1 ? TILE_DEPTH : lines) / LANES) * ivec2(1, LANES);
  return along_depth == 1 ? at : at.yx;
}
ivec2 source_of(ivec2 at, int first, int stage, int along_depth) {
  at += ivec2(first, stage * TILE_DEPTH);
  return along_depth == 1 ? ivec2(at.x, over(at.y, LANES)) : ivec2(over(at.x, LANES), at.y);
}

#define FETCH(load, next, count, lines, first, along_depth) \
  EACH_FETCH(i, count) { \
    ivec2 source = source_of(vector_spot(i, lines, along_depth), first, stage, along_depth); \
    next[i] = load(batch, source.x, source.y); \
  }
#define STASH(start, values_of, next, count, lines, first, along_depth) \
  EACH_WORD(i, count) { \
    ivec2 at = vector_spot(i, lines, along_depth), source = source_of(at, first, stage, along_depth); \
    VALUE values[LANES]; \
    values_of(batch, source.x, source.y, next[i], values); \
    UNROLL(lane, LANES) slices[start + PLACE(lines, at.y, at.x) + lane * (along_depth == 1 ? lines : 1)] = values[lane]; \
  }

void fetch(int stage) {
  FETCH(fetch_left_of, next_left, LEFT_VECTORS, TILE_ROWS, first_row, LEFT_ALONG_DEPTH)
  FETCH(fetch_right_of, next_right, RIGHT_VECTORS, TILE_COLUMNS, first_column, RIGHT_ALONG_DEPTH)
}

// A thread's rows come in runs of four, but for the last.
#define OWN_ROW(i) ((i) / 4 * 4 * (THREADS / ACROSS) + over(thread, ACROSS) * min(OWN_ROWS - (i) / 4 * 4, 4) + (i) % 4)
#define OWN_COLUMN(j) (((j) * ACROSS + modulo(thread, ACROSS)) * 4)
VALUE sums[OWN_ROWS][COLUMN_BLOCKS][4];

void multiply(int left_start, int right_start) {
  VALUE y[COLUMN_BLOCKS][4];
  UNROLL(j, COLUMN_BLOCKS) UNROLL(lane, 4) y[j][lane] = slices[right_start + OWN_COLUMN(j) + lane];
  EACH(i, OWN_ROWS) {
    VALUE x = slices[left_start + OWN_ROW(i)];
    UNROLL(j, COLUMN_BLOCKS) UNROLL(lane, 4) sums[i][j][lane] = COMBINE(sums[i][j][lane], MULTIPLY(x, y[j][lane]));
  }
}

void main() {
  SKIP_SPARE_GROUP;
  find_tile();
  EACH(i, OWN_ROWS) UNROLL(j, COLUMN_BLOCKS) UNROLL(lane, 4) sums[i][j][lane] = IDENTITY;
  fetch(0);
  [[dont_unroll]] for (int stage = 0; stage < STAGES; stage++) {
    barrier();
    STASH(0, left_of, next_left, LEFT_VECTORS, TILE_ROWS, first_row, LEFT_ALONG_DEPTH)
    STASH(RIGHT_START, right_of, next_right, RIGHT_VECTORS, TILE_COLUMNS, first_column, RIGHT_ALONG_DEPTH)
    if (STAGES > 1) fetch(min(stage + 1, STAGES - 1));
    barrier();
    [[dont_unroll]] for (int k = 0; k < TILE_DEPTH; k += SPELLED) {
      EACH(step, SPELLED)
        multiply(PLACE(TILE_ROWS, k, 0) + PLACE(TILE_ROWS, step, 0),
                 RIGHT_START + PLACE(TILE_COLUMNS, k, 0) + PLACE(TILE_COLUMNS, step, 0));
      END_TRIP(TILE_DEPTH / SPELLED);
    }
  }

  [[dont_unroll]] for (int turn = 0; turn < OWN_ROWS; turn++) {
    VALUE values[COLUMN_BLOCKS][4];
    EACH(i, OWN_ROWS) if (i == turn) values = sums[i];
    UNROLL(j, COLUMN_BLOCKS) {
      ROOT results[4];
      int row = first_row + OWN_ROW(turn), vector = over(first_column + OWN_COLUMN(j), 4);
      finish(batch, row, vector, prepare(batch, row, vector), values[j], results);
      store(batch, row, vector, results);
    }
  }
}
