// A workgroup computes one tile of a product of fp16 factors, two terms to an instruction. Each half of a pair sums
// the terms of RUN_WORDS words in fp16, and the total is kept in fp32. A tile for which fp16's range did not serve is
// computed again in fp32.
const int WIDTH = TILE_DEPTH / 8, LEFT_WORDS = TILE_ROWS * WIDTH, RIGHT_WORDS = TILE_COLUMNS * WIDTH;
const int RIGHT_START = TILE_ROWS * PITCH(WIDTH), DOWN = THREADS / ACROSS;
shared uvec4 tiles[RIGHT_START + TILE_COLUMNS * PITCH(WIDTH)];

uvec4 next_left[DIVIDE_UP(LEFT_WORDS, THREADS)], next_right[DIVIDE_UP(RIGHT_WORDS, THREADS)];
float sums[OWN_ROWS][VECTOR_LANES];
uint left_bits = 0u;

// Neighbouring threads read neighbouring lines, so each one's columns lie ACROSS lines apart.
#define OWN_ROW(i) (over(thread, ACROSS) + (i) * DOWN)
#define LEFT_WORD(i, k) tiles[OWN_ROW(i) * PITCH(WIDTH) + (k)]
#define RIGHT_WORD(j, k) tiles[RIGHT_START + (modulo(thread, ACROSS) + (j) * ACROSS) * PITCH(WIDTH) + (k)]
int column_of(int line) { return modulo(line, ACROSS) * VECTOR_LANES + over(line, ACROSS); }

void fetch(int stage) {
  EACH_FETCH(i, LEFT_WORDS) {
    ivec2 at = fetched_spot(i, LEFT_WORDS, WIDTH);
    next_left[i] = load_left(batch, first_row + at.x, stage * WIDTH + at.y);
  }
  EACH_FETCH(i, RIGHT_WORDS) {
    ivec2 at = fetched_spot(i, RIGHT_WORDS, WIDTH);
    next_right[i] = load_right(batch, first_column + column_of(at.x), stage * WIDTH + at.y);
  }
}

void stash(float16_t scale) {
  EACH_WORD(i, LEFT_WORDS) {
    ivec2 at = spot(i, WIDTH);
    uvec4 word = next_left[i];
    left_bits |= word.x | word.y | word.z | word.w;
    tiles[at.x * PITCH(WIDTH) + at.y] = word;
  }
  EACH_WORD(i, RIGHT_WORDS) {
    ivec2 at = spot(i, WIDTH);
    uvec4 word = next_right[i];
    UNROLL(n, 4) word[n] = packFloat2x16(unpackFloat2x16(word[n]) * scale);
    tiles[RIGHT_START + at.x * PITCH(WIDTH) + at.y] = word;
  }
}

void multiply_pairs(int k) {
  EACH(block, COLUMN_BLOCKS) {
    uvec4 y[4][RUN_WORDS];
    UNROLL(j, 4) UNROLL(w, RUN_WORDS) y[j][w] = RIGHT_WORD(block * 4 + j, k + w);
    EACH(i, OWN_ROWS) {
      f16vec2 pairs[4];
      EACH(w, RUN_WORDS) {
        uvec4 x = LEFT_WORD(i, k + w);
        UNROLL(n, 4) UNROLL(j, 4) {
          f16vec2 a = unpackFloat2x16(x[n]), b = unpackFloat2x16(y[j][w][n]);
          pairs[j] = w + n == 0 ? a * b : fma(a, b, pairs[j]);
        }
      }
      UNROLL(n, 2) UNROLL(j, 4) sums[i][block * 4 + j] += float(pairs[j][n]);
    }
  }
}

void multiply_floats(int k) {
  float y[VECTOR_LANES];
  UNROLL(j, VECTOR_LANES) y[j] = float(unpackFloat2x16(RIGHT_WORD(j, over(k, 8))[over(k, 2) & 3] >> (k & 1) * 16).x);
  EACH(i, OWN_ROWS) {
    float x = float(unpackFloat2x16(LEFT_WORD(i, over(k, 8))[over(k, 2) & 3] >> (k & 1) * 16).x);
    UNROLL(j, VECTOR_LANES) sums[i][j] += x * y[j];
  }
}

void accumulate(const bool in_pairs) {
  EACH(i, OWN_ROWS) UNROLL(j, VECTOR_LANES) sums[i][j] = 0.0;
  if (in_pairs) fetch(0);
  [[dont_unroll]] for (int stage = 0; stage < STAGES; stage++) {
    if (!in_pairs) fetch(stage);
    barrier();
    stash(float16_t(in_pairs ? PAIR_SCALE : 1));
    if (in_pairs && STAGES > 1) fetch(min(stage + 1, STAGES - 1));
    barrier();
    [[dont_unroll]] for (int k = 0; k < (in_pairs ? WIDTH : TILE_DEPTH); k += in_pairs ? RUN_WORDS : 1) {
      if (in_pairs) multiply_pairs(k);
      else multiply_floats(k);
    }
  }
}

const uint NOT_FINITE = 1u, NOT_ALL_ZEROS = 2u, LARGE_ENOUGH = 4u;
shared uint findings;

bool pairs_served() {
  float total = 0.0;
  EACH(i, OWN_ROWS) UNROLL(j, VECTOR_LANES) total += abs(sums[i][j]);
  atomicOr(findings, (is_finite(total) ? 0u : NOT_FINITE) | (left_bits == 0u ? 0u : NOT_ALL_ZEROS) |
                     (total >= LEAST_SUM * float(OWN_ROWS * VECTOR_LANES) ? LARGE_ENOUGH : 0u), IN_WORKGROUP);
  barrier();
  return (findings & NOT_FINITE) == 0u && findings != NOT_ALL_ZEROS;
}

#define OWN(turn, i) AT(OWN_ROW((turn) * STORE_ROUND + i), modulo(thread, ACROSS))

void main() {
  SKIP_SPARE_GROUP;
  find_tile();
  if (thread == 0) findings = 0u;
  accumulate(true);
  float scale = 1.0 / PAIR_SCALE;
  if (!pairs_served()) {
    accumulate(false);
    scale = 1.0;
  }

  // A round's code serves the next too, once the sums have moved up.
  Sides sides[STORE_ROUND];
  EACH(i, STORE_ROUND) sides[i] = prepare(OWN(0, i));
  [[dont_unroll]] for (int turn = 0; turn < OWN_ROWS / STORE_ROUND; turn++) {
    EACH(i, STORE_ROUND) {
      float values[VECTOR_LANES];
      ROOT results[VECTOR_LANES];
      UNROLL(j, VECTOR_LANES) values[j] = sums[i][j] * scale;
      finish(OWN(turn, i), sides[i], values, results);
      if (turn + 1 < OWN_ROWS / STORE_ROUND) sides[i] = prepare(OWN(turn + 1, i));
      store(OWN(turn, i), results);
    }
    EACH(i, LATER_ROWS) sums[i] = sums[i + STORE_ROUND];
    END_TRIP(OWN_ROWS / STORE_ROUND);
  }
}
