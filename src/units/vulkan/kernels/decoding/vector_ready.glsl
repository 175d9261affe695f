// For vector_product.glsl: weights that are ready for the matrix unit, as in plan/fragments.h. A team's four columns
// are BAND neighbouring words of each fragment. Half of those have its even columns, and half its odd ones.
const int BAND = SIDE / 2, SLOT_LANES = SIDE / 4;
shared vec2 left[ROWS][STAGE_WORDS * 4];
uvec4 weights[DEEP][TEAM_COLUMNS];

void put_vector(const int row, int vector, float x[8]) {
  UNROLL(i, 4) left[row][vector * 4 + i] = vec2(x[2 * i], x[2 * i + 1]);
}

int fragment_of(const int deep, const int i, int trip) {
  return over(member, BAND) + ((trip * DEEP + deep) * TEAM_COLUMNS + i) * (TEAM / BAND);
}

void fetch(const int deep, int trip) {
  int column = min(first_column, PADDED_COLUMNS - TEAM_COLUMNS);
  int first = over(column, SIDE) * DEPTH_FRAGMENTS * (SIDE * SIDE / 8) + over(modulo(column, SIDE), 4) * BAND + modulo(member, BAND);
  UNROLL(i, TEAM_COLUMNS) {
    int fragment = fragment_of(deep, i, trip);
    weights[deep][i] = uvec4(0);
    if (DEPTH_FRAGMENTS * SIDE % (TRIP_WORDS * 8) == 0 || fragment < DEPTH_FRAGMENTS)
      weights[deep][i] = Read16(WEIGHTS).at[first + fragment * (SIDE * SIDE / 8)];
  }
}

// A member's two sums are the first of its four.
void multiply(const int deep, int trip) {
  UNROLL(i, TEAM_COLUMNS) UNROLL(row, ROWS) {
    int pair = fragment_of(deep, i, modulo(trip, STAGE_TRIPS)) * BAND + modulo(member, SLOT_LANES);
    vec4 x = vec4(left[row][pair], left[row][pair + SLOT_LANES]);
    UNROLL(element, 8) {
      int line = element >> LINE_BIT & 1, slot = element >> (LINE_BIT + 1) << LINE_BIT | element & ((1 << LINE_BIT) - 1);
      sums[row][line] = fma(x[slot], float(unpackFloat2x16(weights[deep][i][element / 2])[element % 2]), sums[row][line]);
    }
  }
}

float own_sum(const int row, const int c) { return (over(member, SLOT_LANES) & 1) == c % 2 ? sums[row][c / 2] : 0.0; }
