// For vector_product.glsl: weights whose words each lie along the depth of one column.
const int QUADS = PER_WORD / 4;
shared vec4 left[ROWS][QUADS][STAGE_WORDS | 1];

void put_vector(const int row, int vector, float x[8]) {
  int word = over(vector, QUADS / 2), quad = modulo(vector, QUADS / 2) * 2;
  left[row][quad][word] = vec4(x[0], x[1], x[2], x[3]);
  left[row][quad + 1][word] = vec4(x[4], x[5], x[6], x[7]);
}

#if CODE_BITS
uvec4 codes[DEEP][TEAM_COLUMNS];
// Beside its codes, a word then has a scale and a zero point in the place of eight weights.
#define Weights Scales
#define weights_of scales_of
#define fetch_weights_of fetch_scales_of
#endif
Weights weights[DEEP][TEAM_COLUMNS];

void fetch(const int deep, int trip) {
  UNROLL(c, TEAM_COLUMNS) {
#if CODE_BITS
    codes[deep][c] = load_codes(first_column + c, trip * TRIP_WORDS + deep * TEAM + member);
#endif
    weights[deep][c] = fetch_weights_of(first_column + c, trip * TRIP_WORDS + deep * TEAM + member);
  }
}

void multiply(const int deep, int trip) {
  int word = deep * TEAM + member, staged = modulo(trip, STAGE_TRIPS) * TRIP_WORDS + word;
  float w[TEAM_COLUMNS][CODE_BITS == 0 ? 8 : 2], parts[ROWS][TEAM_COLUMNS];
  UNROLL(c, TEAM_COLUMNS) weights_of(first_column + c, trip * TRIP_WORDS + word, weights[deep][c], w[c]);
  UNROLL(row, ROWS) UNROLL(c, TEAM_COLUMNS) parts[row][c] = CODE_BITS == 0 ? sums[row][c] : 0.0;
  UNROLL(quad, QUADS) UNROLL(row, ROWS) {
    vec4 x = left[row][quad][staged];
    UNROLL(c, TEAM_COLUMNS) UNROLL(i, 4) {
#if CODE_BITS
      parts[row][c] = fma(x[i], centred_code(codes[deep][c], quad * 4 + i, w[c][1]), parts[row][c]);
#else
      parts[row][c] = fma(x[i], w[c][quad * 4 + i], parts[row][c]);
#endif
    }
  }
  UNROLL(row, ROWS) UNROLL(c, TEAM_COLUMNS)
    sums[row][c] = CODE_BITS == 0 ? parts[row][c] : fma(parts[row][c], w[c][0], sums[row][c]);
}

float own_sum(const int row, const int c) { return sums[row][c]; }
