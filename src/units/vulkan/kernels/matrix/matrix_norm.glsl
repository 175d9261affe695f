// A normalisation of the left factor's rows. The weights take out a row's mean, and its sums are scaled by a factor
// that is found from the words on their way into shared memory.
#if NORMALISES
const int ROW_WORDS = TILE_DEPTH / 8, OWN_WORDS = DIVIDE_UP(TILE_ROWS * ROW_WORDS, THREADS);
const int RUN_WORDS = min(ROW_WORDS, SUBGROUP), RUNS = ROW_WORDS / RUN_WORDS;
// A row that varies by less than this share of its mean holds only fp16's rounding, and counts as level.
const float LEVEL = 1.0 / 1024.0;

// The sums of the elements, and of their squares.
shared vec2 row_powers[TILE_ROWS][RUNS];
vec2 own_powers[OWN_WORDS];

void clear_powers() {
  UNROLL(i, OWN_WORDS) own_powers[i] = vec2(0.0);
}

void add_powers(int i, uvec4 word) {
  UNROLL(n, 8) {
    float x = float(unpackFloat2x16(word[n / 2])[n % 2]);
    own_powers[i] += vec2(x, x * x);
  }
}

void share_powers() {
  [[unroll]] for (uint step = 1; step < RUN_WORDS; step *= 2)
    UNROLL(i, OWN_WORDS) own_powers[i] += subgroupShuffleXor(own_powers[i], step);
  EACH_WORD(i, TILE_ROWS * ROW_WORDS) {
    ivec2 at = spot(i, ROW_WORDS);
    if (modulo(at.y, RUN_WORDS) == 0) row_powers[at.x][over(at.y, RUN_WORDS)] = own_powers[i];
  }
  // A store through shared memory starts with one.
  if (STORES_FROM_LANES == 1) barrier();
}

float scale_of(int row) {
  vec2 powers = row_powers[row][0];
  UNROLL(run, RUNS - 1) powers += row_powers[row][run + 1];
  powers *= 1.0 / float(ROW_LENGTH);
  float square = CENTRES == 1 ? powers.x * powers.x : 0.0, variance = powers.y - square;
  return mix(inversesqrt(variance + EPSILON), 0.0, variance < LEVEL * LEVEL * square);
}
#define SCALED(sums, row) ((sums) * scale_of(row))
#else
void clear_powers() {}
void share_powers() {}
#define add_powers(i, word)
#define SCALED(sums, row) (sums)
#endif
