// A workgroup computes one tile of a product. Each thread holds ROW_BLOCKS x COLUMN_BLOCKS squares of 4 x 4 sums, and
// fetches the next slice of the depth while it multiplies this one.
#ifndef MULTIPLY
#define MULTIPLY(x, y) (x * y)
#endif
const int LEFT_LOADS = TILE_ROWS * TILE_DEPTH / LANES / THREADS, RIGHT_LOADS = TILE_COLUMNS * TILE_DEPTH / LANES / THREADS;
shared VALUE left[TILE_DEPTH][TILE_ROWS + 4], right[TILE_DEPTH][TILE_COLUMNS + 4];
LeftWord next_left[LEFT_LOADS];
RightWord next_right[RIGHT_LOADS];
int batch, row, column;

// The line and the depth at which this thread's i-th vector starts.
ivec2 spot(int i, int lines, int along_depth) {
  int vector = thread + i * THREADS, width = (along_depth == 1 ? TILE_DEPTH : lines) / LANES;
  ivec2 at = ivec2(over(vector, width), modulo(vector, width) * LANES);
  return along_depth == 1 ? at : at.yx;
}
ivec2 source_of(ivec2 at, int first, int stage, int along_depth) {
  at += ivec2(first, stage * TILE_DEPTH);
  return along_depth == 1 ? ivec2(at.x, over(at.y, LANES)) : ivec2(over(at.x, LANES), at.y);
}

#define FETCH(load, next, loads, lines, first, along_depth) \
  UNROLL(i, loads) { \
    ivec2 source = source_of(spot(i, lines, along_depth), first, stage, along_depth); \
    next[i] = load(batch, source.x, source.y); \
  }
#define STASH(tile, values_of, next, loads, lines, first, along_depth) \
  UNROLL(i, loads) { \
    ivec2 at = spot(i, lines, along_depth), source = source_of(at, first, stage, along_depth); \
    VALUE values[LANES]; \
    values_of(batch, source.x, source.y, next[i], values); \
    UNROLL(lane, LANES) tile[at.y + lane * along_depth][at.x + lane * (1 - along_depth)] = values[lane]; \
  }

void fetch(int stage) {
  FETCH(fetch_left_of, next_left, LEFT_LOADS, TILE_ROWS, row, LEFT_ALONG_DEPTH)
  FETCH(fetch_right_of, next_right, RIGHT_LOADS, TILE_COLUMNS, column, RIGHT_ALONG_DEPTH)
}

#define OWN_ROW(i) (over(thread, 8) * 4 + (i) / 4 * 64 + (i) % 4)
#define OWN_COLUMN(j) (modulo(thread, 8) * 4 + (j) * 32)
VALUE sums[4 * ROW_BLOCKS][COLUMN_BLOCKS][4];

void multiply(int k) {
  VALUE y[COLUMN_BLOCKS][4];
  UNROLL(j, COLUMN_BLOCKS) UNROLL(lane, 4) y[j][lane] = right[k][OWN_COLUMN(j) + lane];
  EACH(block, ROW_BLOCKS) UNROLL(i, 4) {
    VALUE x = left[k][OWN_ROW(block * 4 + i)];
    UNROLL(j, COLUMN_BLOCKS) UNROLL(lane, 4) sums[block * 4 + i][j][lane] = COMBINE(sums[block * 4 + i][j][lane], MULTIPLY(x, y[j][lane]));
  }
}

void main() {
  SKIP_SPARE_GROUP;
  int rest = over(group, COLUMN_TILES);
  column = modulo(group, COLUMN_TILES) * TILE_COLUMNS, row = modulo(rest, ROW_TILES) * TILE_ROWS, batch = over(rest, ROW_TILES);
  EACH(block, ROW_BLOCKS) UNROLL(i, 4) UNROLL(j, COLUMN_BLOCKS) UNROLL(lane, 4) sums[block * 4 + i][j][lane] = IDENTITY;
  fetch(0);
  [[dont_unroll]] for (int stage = 0; stage < STAGES; stage++) {
    barrier();
    STASH(left, left_of, next_left, LEFT_LOADS, TILE_ROWS, row, LEFT_ALONG_DEPTH)
    STASH(right, right_of, next_right, RIGHT_LOADS, TILE_COLUMNS, column, RIGHT_ALONG_DEPTH)
    barrier();
    if (stage + 1 < STAGES) fetch(stage + 1);
    for (int k = 0; k < TILE_DEPTH; k += SPELLED) {
      EACH(step, SPELLED) multiply(k + step);
    }
  }

  [[dont_unroll]] for (int turn = 0; turn < 4 * ROW_BLOCKS; turn++) {
    VALUE values[COLUMN_BLOCKS][4];
    EACH(block, ROW_BLOCKS) UNROLL(i, 4) if (block * 4 + i == turn) values = sums[block * 4 + i];
    UNROLL(j, COLUMN_BLOCKS) {
      ROOT results[4];
      int vector = over(column + OWN_COLUMN(j), 4);
      finish(batch, row + OWN_ROW(turn), vector, prepare(batch, row + OWN_ROW(turn), vector), values[j], results);
      store(batch, row + OWN_ROW(turn), vector, results);
    }
  }
}
