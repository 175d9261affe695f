// Attention with its scores in registers. A subgroup holds FRAGMENTS_M fragments of queries, and a share of each
// block of keys. A lane's scores become its own elements of the weights' fragments.
const int KEY_WORDS = KEY_WIDTH / 8, VALUE_WORDS = VALUE_WIDTH / 8, VALUE_START = TILE_KEYS * PITCH(KEY_WORDS);
// At the end, a round has one fragment's rows from each subgroup: their sums, and then their peak and total.
const int ROUND_ROWS = TILE_QUERIES / FRAGMENTS_M, SUM_PITCH = VALUE_WIDTH / 4 + 2;
const int BLOCK_WORDS = VALUE_START + TILE_KEYS * PITCH(VALUE_WORDS);
shared uvec4 tiles[LARGER(LARGER(BLOCK_WORDS, TILE_QUERIES * PITCH(KEY_WORDS)), KEY_SUBGROUPS * ROUND_ROWS * SUM_PITCH)];

// Where scores are not scaled, the exponent is.
#define RATE (SCALES_SCORES == 1 ? 1.0 / LN2 : SCALE * (1.0 / LN2))
#define subgroup_q over(int(gl_SubgroupID), KEY_SUBGROUPS)
#define subgroup_share modulo(int(gl_SubgroupID), KEY_SUBGROUPS)
#define own_key (subgroup_share * KEY_FRAGMENTS * MATRIX_N)
#define ACROSS_LINE(step) [[unroll]] for (uint step = 1; step < SLOT_LANES; step *= 2)

int head, first_query;
uvec4 next_keys[DIVIDE_UP(TILE_KEYS * KEY_WORDS, THREADS)], next_values[DIVIDE_UP(TILE_KEYS * VALUE_WORDS, THREADS)];
float bias[FRAGMENTS_M][LINES][KEY_FRAGMENTS][SLOTS], peaks[FRAGMENTS_M][LINES], totals[FRAGMENTS_M][LINES];
Left queries[FRAGMENTS_M][DEPTH_FRAGMENTS];
Sum scores[FRAGMENTS_M][KEY_FRAGMENTS], results[FRAGMENTS_M][RESULT_FRAGMENTS];

#define FETCH(next, load, place, first, lines, width) \
  EACH_FETCH(i, lines * width) { \
    ivec2 at = in_block(place(i, width), i, lines * width, width); \
    next[i] = load(head, first + at.x, at.y); \
  }
#define STASH(start, next, lines, width) \
  EACH_WORD(i, lines * width) { \
    ivec2 at = spot(i, width); \
    tiles[start + at.x * PITCH(width) + at.y] = next[i]; \
  }

// `spot` for keys and values. If each line of a fragment holds this key, a lane's scores are those of neighbours.
int key_of(int line) {
  int slot = modulo(line, MATRIX_N);
  return line - slot + modulo(over(slot, 2), SLOT_LANES) * SLOTS + over(slot, 2 * SLOT_LANES) * 2 + modulo(slot, 2);
}
ivec2 key_spot(int i, int width) {
  if (THREADS % (width * MATRIX_N) == 0) return ivec2(key_of(over(thread, width)) + i * (THREADS / width), modulo(thread, width));
  return ivec2(key_of(spot(i, width).x), spot(i, width).y);
}

void fetch(int first_key) {
  FETCH(next_keys, load_key, key_spot, first_key, TILE_KEYS, KEY_WORDS)
  FETCH(next_values, load_value, key_spot, first_key, TILE_KEYS, VALUE_WORDS)
}

void fetch_bias(int first_key) {
#if HAS_BIAS
  int line = first_query + subgroup_q * FRAGMENTS_M * MATRIX_M + line_lane, vector = over(first_key + own_key, SLOTS) + slot_lane;
  EACH(m, FRAGMENTS_M) EACH(h, LINES) EACH(j, KEY_FRAGMENTS)
    load_bias(head, line + m * MATRIX_M + h * LINE_LANES, vector + j * SLOT_LANES, bias[m][h][j]);
#endif
}

// Not 0 if a number that this lane sees of the subgroup's keys, or values, is not finite: its exponent then carries.
uint specials_among(int start, const int width) {
  const int words = KEY_FRAGMENTS * MATRIX_N * width;
  uvec4 carries = uvec4(0);
  for (int i = int(gl_SubgroupInvocationID); i < words; i += LINE_LANES * SLOT_LANES)
    carries |= (tiles[start + (own_key + over(i, width)) * PITCH(width) + modulo(i, width)] & 0x7C007C00u) + 0x04000400u;
  return (carries.x | carries.y | carries.z | carries.w) & 0x80008000u;
}

// No product of finite fp16 factors lifts a score with such a bias to where it weighs anything beside an ordinary peak.
// One that is not finite spoils the row even so, and so does such a value.
bool is_hidden() {
#if HAS_BIAS
  bool hidden = true;
  EACH(m, FRAGMENTS_M) EACH(h, LINES) {
    hidden = all(bvec2(hidden, peaks[m][h] > REPLACING_BIAS / 16.0));
    EACH(j, KEY_FRAGMENTS) UNROLL(n, SLOTS) hidden = all(bvec2(hidden, bias[m][h][j][n] <= REPLACING_BIAS));
  }
  hidden = subgroupMin(int(hidden)) == 1 && abs(SCALE) <= 1024.0;
  if (FINITE_KEYS == 1 || !hidden) return hidden;
  return subgroupOr(specials_among(VALUE_START, VALUE_WORDS) | (BIAS_REPLACES == 1 ? 0u : specials_among(0, KEY_WORDS))) == 0u;
#else
  return false;
#endif
}

void score(int first_key, const bool is_last) {
  EACH(j, KEY_FRAGMENTS) {
    EACH(m, FRAGMENTS_M) scores[m][j] = Sum(0.0);
    EACH(k, DEPTH_FRAGMENTS) {
      Right keys;
      coopMatLoad(keys, tiles, (own_key + j * MATRIX_N) * PITCH(KEY_WORDS) + k * MATRIX_K / 8, PITCH(KEY_WORDS), BY_COLUMNS);
      EACH(m, FRAGMENTS_M) scores[m][j] = TIMES(queries[m][k], keys, scores[m][j]);
    }
  }
#if SCALES_SCORES
  EACH(m, FRAGMENTS_M) EACH(h, LINES) EACH(j, KEY_FRAGMENTS) UNROLL(n, SLOTS)
    scores[m][j][IN_SUM(h, n)] = score_of(scores[m][j][IN_SUM(h, n)], HAS_BIAS == 1 ? bias[m][h][j][n] : 0.0);
#endif
  if (KEYS % TILE_KEYS != 0 && is_last) {
    int left = KEYS - first_key - own_key - slot_lane * SLOTS;
    EACH(m, FRAGMENTS_M) EACH(h, LINES) EACH(j, KEY_FRAGMENTS) UNROLL(n, SLOTS)
      scores[m][j][IN_SUM(h, n)] = j * MATRIX_N + n < left ? scores[m][j][IN_SUM(h, n)] : -INFINITY;
  }
}

void raise_peaks() {
  EACH(m, FRAGMENTS_M) EACH(h, LINES) {
    float top = peaks[m][h];
    EACH(j, KEY_FRAGMENTS) UNROLL(n, SLOTS) top = max(top, scores[m][j][IN_SUM(h, n)]);
    ACROSS_LINE(step) top = max(top, subgroupShuffleXor(top, step));
    float factor = exp2((peaks[m][h] - reference_of(top)) * RATE);
    peaks[m][h] = top;
    totals[m][h] *= factor;
    EACH(j, RESULT_FRAGMENTS) UNROLL(n, SLOTS) results[m][j][IN_SUM(h, n)] *= factor;
  }
}

// One multiply-add, but for a bias, which may be huge. The product of a huge peak must be exact, and the scores near
// it have lost their units anyway.
float exponent_of(float score, float peak) {
  float reference = reference_of(peak);
  if (SCALES_SCORES == 1) return (score - reference) * RATE;
  float rate = abs(reference) < 4194304.0 / RATE ? RATE : uintBitsToFloat(floatBitsToUint(RATE) & 0x7f800000u);
  precise float shift = reference * rate, exponent = fma(score, rate, -shift);
  return exponent;
}

void mix_values() {
  raise_peaks();
  EACH(k, KEY_FRAGMENTS) {
    Left weights[FRAGMENTS_M];
    EACH(m, FRAGMENTS_M) EACH(h, LINES) UNROLL(n, SLOTS) {
      float weight = exp2(exponent_of(scores[m][k][IN_SUM(h, n)], peaks[m][h]));
      totals[m][h] += weight;
      weights[m][ELEMENT(LEFT_LINE_BIT, h, n)] = float16_t(weight);
    }
    EACH(j, RESULT_FRAGMENTS) {
      Right values;
      coopMatLoad(values, tiles, VALUE_START + (own_key + k * MATRIX_K) * PITCH(VALUE_WORDS) + j * MATRIX_N / 8, PITCH(VALUE_WORDS), BY_ROWS);
      EACH(m, FRAGMENTS_M) results[m][j] = TIMES(weights[m], values, results[m][j]);
    }
  }
}

// The last block has code of its own, so that no fetch is under a condition.
void run_block(int first_key, const bool is_last) {
  barrier();
  STASH(0, next_keys, TILE_KEYS, KEY_WORDS)
  STASH(VALUE_START, next_values, TILE_KEYS, VALUE_WORDS)
  barrier();
  if (!is_last) fetch(first_key + TILE_KEYS);
  if (is_hidden()) {
    if (!is_last) fetch_bias(first_key + TILE_KEYS);
  } else {
    score(first_key, is_last);
    if (!is_last) fetch_bias(first_key + TILE_KEYS);
    mix_values();
  }
}

void share_results(const int m) {
  int first = (subgroup_share * ROUND_ROWS + subgroup_q * MATRIX_M) * SUM_PITCH;
  EACH(j, RESULT_FRAGMENTS) coopMatStore(results[m][j], tiles, first + j * MATRIX_N / 4, SUM_PITCH, BY_ROWS);
  EACH(h, LINES) {
    ACROSS_LINE(step) totals[m][h] += subgroupShuffleXor(totals[m][h], step);
    if (slot_lane == 0)
      tiles[first + (h * LINE_LANES + line_lane) * SUM_PITCH + VALUE_WIDTH / 4] = floatBitsToUint(vec4(peaks[m][h], totals[m][h], 0, 0));
  }
}

// Joins the shares of the keys.
void store_round(int m) {
  EACH_WORD(i, ROUND_ROWS * VALUE_WORDS) {
    ivec2 at = spot(i, VALUE_WORDS);
    int query = first_query + (over(at.x, MATRIX_M) * FRAGMENTS_M + m) * MATRIX_M + modulo(at.x, MATRIX_M);
#define SHARED(share, word) uintBitsToFloat(tiles[(share * ROUND_ROWS + at.x) * SUM_PITCH + (word)])
    float top = -INFINITY, row_total = 0.0, x[8];
    vec4 low = vec4(0.0), high = vec4(0.0);
    UNROLL(share, KEY_SUBGROUPS) top = max(top, SHARED(share, VALUE_WIDTH / 4).x);
    UNROLL(share, KEY_SUBGROUPS) {
      vec4 part = SHARED(share, VALUE_WIDTH / 4);
      float factor = KEY_SUBGROUPS == 1 ? 1.0 : exp2((part.x - reference_of(top)) * RATE);
      row_total += part.y * factor;
      low += SHARED(share, 2 * at.y) * factor;
      high += SHARED(share, 2 * at.y + 1) * factor;
    }
    UNROLL(n, 4) x[n] = average(low[n], row_total), x[4 + n] = average(high[n], row_total);
    ROOT finished[8];
    finish(head, query, at.y, prepare(head, query, at.y), x, finished);
    store(head, query, at.y, finished);
  }
}

void main() {
  SKIP_SPARE_GROUP;
  head = over(group, QUERY_TILES);
  // Under a causal mask the last queries take longest, so they start first.
  first_query = (QUERY_TILES - 1 - modulo(group, QUERY_TILES)) * TILE_QUERIES;

  uvec4 own_queries[DIVIDE_UP(TILE_QUERIES * KEY_WORDS, THREADS)];
  FETCH(own_queries, load_query, spot, first_query, TILE_QUERIES, KEY_WORDS)
  fetch(0);
  fetch_bias(0);
  int end = find_end();
  STASH(0, own_queries, TILE_QUERIES, KEY_WORDS)
  barrier();
  EACH(m, FRAGMENTS_M) {
    int line = (subgroup_q * FRAGMENTS_M + m) * MATRIX_M;
    EACH(k, DEPTH_FRAGMENTS) coopMatLoad(queries[m][k], tiles, line * PITCH(KEY_WORDS) + k * MATRIX_K / 8, PITCH(KEY_WORDS), BY_ROWS);
    EACH(j, RESULT_FRAGMENTS) results[m][j] = Sum(0.0);
    EACH(h, LINES) peaks[m][h] = -INFINITY, totals[m][h] = 0.0;
  }

  int first_key = 0;
  [[dont_unroll]] for (; first_key + TILE_KEYS < end; first_key += TILE_KEYS) run_block(first_key, false);
  run_block(first_key, true);

  [[dont_unroll]] for (int turn = 0; turn < FRAGMENTS_M; turn++) {
    barrier();
    EACH(m, FRAGMENTS_M) if (turn == m) share_results(m);
    barrier();
    store_round(turn);
    END_TRIP(FRAGMENTS_M);
  }
}
