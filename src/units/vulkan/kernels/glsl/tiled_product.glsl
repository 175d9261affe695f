// A workgroup computes one tile of a product. Each thread holds BLOCKS x BLOCKS squares of 4 x 4 sums, and
// fetches the next slice of the depth while it multiplies this one.
#ifndef MULTIPLY
#define MULTIPLY(x, y) (x * y)
#endif
const int LEFT_LOADS = TILE_ROWS * TILE_DEPTH / 4 / THREADS, RIGHT_LOADS = TILE_COLUMNS * TILE_DEPTH / 4 / THREADS;
shared VALUE left[TILE_DEPTH][TILE_ROWS + 4], right[TILE_DEPTH][TILE_COLUMNS + 4];
VALUE next_left[LEFT_LOADS][4], next_right[RIGHT_LOADS][4];

// The line and the depth at which this thread's i-th vector starts.
ivec2 spot(int i, int lines, int along_depth) {
  int vector = thread + i * THREADS, width = (along_depth == 1 ? TILE_DEPTH : lines) / 4;
  ivec2 at = ivec2(over(vector, width), modulo(vector, width) * 4);
  return along_depth == 1 ? at : at.yx;
}

#define FETCH(load, next, loads, lines, first, along_depth) \
  UNROLL(i, loads) { \
    ivec2 at = (spot(i, lines, along_depth) + ivec2(first, stage * TILE_DEPTH)) >> ivec2(2 - 2 * along_depth, 2 * along_depth); \
    load(batch, at.x, at.y, next[i]); \
  }
#define STASH(tile, next, loads, lines, along_depth) \
  UNROLL(i, loads) { \
    ivec2 at = spot(i, lines, along_depth); \
    UNROLL(lane, 4) tile[at.y + lane * along_depth][at.x + lane * (1 - along_depth)] = next[i][lane]; \
  }

void fetch(int batch, int row, int column, int stage) {
  FETCH(load_left, next_left, LEFT_LOADS, TILE_ROWS, row, LEFT_ALONG_DEPTH)
  FETCH(load_right, next_right, RIGHT_LOADS, TILE_COLUMNS, column, RIGHT_ALONG_DEPTH)
}

void main() {
  SKIP_SPARE_GROUP;
  int column = modulo(group, COLUMN_TILES) * TILE_COLUMNS, rest = over(group, COLUMN_TILES);
  int row = modulo(rest, ROW_TILES) * TILE_ROWS, batch = over(rest, ROW_TILES);
#define OWN_ROW(i) (over(thread, 8) * 4 + (i) / 4 * 64 + (i) % 4)
#define OWN_COLUMN(j) (modulo(thread, 8) * 4 + (j) * 32)

  VALUE sums[4 * BLOCKS][BLOCKS][4];
  UNROLL(i, 4 * BLOCKS) UNROLL(j, BLOCKS) UNROLL(lane, 4) sums[i][j][lane] = IDENTITY;
  fetch(batch, row, column, 0);
  [[dont_unroll]] for (int stage = 0; stage < STAGES; stage++) {
    barrier();
    STASH(left, next_left, LEFT_LOADS, TILE_ROWS, LEFT_ALONG_DEPTH)
    STASH(right, next_right, RIGHT_LOADS, TILE_COLUMNS, RIGHT_ALONG_DEPTH)
    barrier();
    if (stage + 1 < STAGES) fetch(batch, row, column, stage + 1);
    for (int k = 0; k < TILE_DEPTH; k++) {
      VALUE y[BLOCKS][4];
      UNROLL(j, BLOCKS) UNROLL(lane, 4) y[j][lane] = right[k][OWN_COLUMN(j) + lane];
      UNROLL(i, 4 * BLOCKS) {
        VALUE x = left[k][OWN_ROW(i)];
        UNROLL(j, BLOCKS) UNROLL(lane, 4) sums[i][j][lane] = COMBINE(sums[i][j][lane], MULTIPLY(x, y[j][lane]));
      }
    }
  }

  [[dont_unroll]] for (int turn = 0; turn < 4 * BLOCKS; turn++) {
    VALUE values[BLOCKS][4];
    UNROLL(i, 4 * BLOCKS) if (i == turn) values = sums[i];
    UNROLL(j, BLOCKS) {
      ROOT results[4];
      int vector = over(column + OWN_COLUMN(j), 4);
      finish(batch, row + OWN_ROW(turn), vector, prepare(batch, row + OWN_ROW(turn), vector), values[j], results);
      store(batch, row + OWN_ROW(turn), vector, results);
    }
  }
}
