// Weights that are ready: see plan/fragments.h. A lane's word of a fragment goes straight to its registers.

// The subgroup's fragment j of a tap, `more` after the k-th along the depth. What is constant is added last, so that
// it costs no arithmetic. For vectors of eight sums, two fragments trade the words of half their lanes.
uvec4 load_fragment(const int j, const int tap, int k, const int more) {
  int fragment = over(first_column, MATRIX_N) + subgroup_n * FRAGMENTS_N, lane = int(gl_SubgroupInvocationID);
  const bool TRADES = STORES_FROM_LANES == 1 && VECTOR_LANES != SLOTS;
  if (TRADES) {
    int pair = over(lane, 2 * SLOT_LANES) * 2, pairs = LINE_LANES / 2;
    fragment += over(pair, pairs);
    lane = modulo(pair, pairs) * 2 * SLOT_LANES + modulo(lane, 2 * SLOT_LANES);
  }
  int later = TRADES ? j & ~1 : j;
  if (COLUMN_FRAGMENTS % (TILE_COLUMNS / MATRIX_N) != 0) fragment = min(fragment + later, COLUMN_FRAGMENTS - 1), later = 0;
  uint carry, first = uint((fragment * TAPS * DEPTH_FRAGMENTS + k) * SUBGROUP + lane), low = uaddCarry(WEIGHTS.x, 16u * first, carry);
  int rest = ((later * TAPS + tap) * DEPTH_FRAGMENTS + more) * SUBGROUP + (TRADES ? (j & 1) * 2 * SLOT_LANES : 0);
  uvec4 word = uvec4(0);
  if (DEPTH_FRAGMENTS % (TILE_DEPTH / MATRIX_K) == 0 || k + more < DEPTH_FRAGMENTS)
    word = Read16(uvec2(low, WEIGHTS.y + carry)).at[rest];
  return word;
}

Right fragment_of(uvec4 word) {
  Right y;
  UNROLL(n, 4) {
    f16vec2 pair = unpackFloat2x16(word[n]);
    y[2 * n] = pair.x, y[2 * n + 1] = pair.y;
  }
  return y;
}
