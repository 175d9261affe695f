// Attention on the matrix unit. A subgroup holds one fragment's rows of queries, and a share of the keys and of
// the result's width. Scores pass through shared memory, where a team of threads for each query weighs them.
const int KEY_WORDS = KEY_WIDTH / 8, VALUE_WORDS = VALUE_WIDTH / 8, WEIGHT_WORDS = TILE_KEYS / 8;
const int SCORE_PITCH = LARGER(TILE_KEYS, VALUE_WIDTH) / 4 + 2;
const int SCORE_FRAGMENTS = TILE_KEYS / MATRIX_N / KEY_SUBGROUPS, RESULT_FRAGMENTS = VALUE_WIDTH / MATRIX_N / KEY_SUBGROUPS;
const int TEAM = THREADS / TILE_QUERIES, SHARE = WEIGHT_WORDS / TEAM;

// The keys, then their scores; at the end, the results.
shared uvec4 scores[LARGER(TILE_KEYS * PITCH(KEY_WORDS), TILE_QUERIES * SCORE_PITCH)];
// The values; at the start, the queries.
shared uvec4 values[LARGER(TILE_KEYS * PITCH(VALUE_WORDS), TILE_QUERIES * PITCH(KEY_WORDS))];
shared uvec4 weights[TILE_QUERIES * PITCH(WEIGHT_WORDS)];
shared uvec4 factors[TILE_QUERIES / 4];
#if LEAN
// With few registers, the queries stay here, and keys and values are not fetched ahead.
shared uvec4 kept_queries[TILE_QUERIES * PITCH(KEY_WORDS)];
#define COPY(tile, load, first, lines, width) \
  [[dont_unroll]] for (int word = thread; word < lines * width; word += THREADS) \
    tile[over(word, width) * PITCH(width) + modulo(word, width)] = load(head, first + over(word, width), modulo(word, width));
#endif

uvec4 next_keys[DIVIDE_UP(TILE_KEYS * KEY_WORDS, THREADS)], next_values[DIVIDE_UP(TILE_KEYS * VALUE_WORDS, THREADS)];
int head, first_query;
#define query over(thread, TEAM)
#define member modulo(thread, TEAM)
#define subgroup_row (over(int(gl_SubgroupID), KEY_SUBGROUPS) * MATRIX_M)
#define subgroup_share modulo(int(gl_SubgroupID), KEY_SUBGROUPS)

#define FETCH(next, load, first, lines, width) \
  EACH_WORD(i, lines * width) { \
    ivec2 at = spot(i, width); \
    next[i] = load(head, first + at.x, at.y); \
  }
#define STASH(tile, start, next, words, width) \
  EACH_WORD(i, words) { \
    ivec2 at = spot(i, width); \
    tile[start + at.x * PITCH(width) + at.y] = next[i]; \
  }

void fetch(int first_key) {
  FETCH(next_keys, load_key, first_key, TILE_KEYS, KEY_WORDS)
  FETCH(next_values, load_value, first_key, TILE_KEYS, VALUE_WORDS)
}

void read_eight(int vector, out float x[8]) {
  uvec4 low = scores[query * SCORE_PITCH + vector * 2], high = scores[query * SCORE_PITCH + vector * 2 + 1];
  UNROLL(i, 4) x[i] = uintBitsToFloat(low[i]), x[4 + i] = uintBitsToFloat(high[i]);
}

void weigh(int first_key, float bias[SHARE][8]) {
  float x[SHARE][8], block_peak = -INFINITY;
  UNROLL(j, SHARE) {
    int vector = member + j * TEAM;
    read_eight(vector, x[j]);
    UNROLL(i, 8) {
      x[j][i] = HAS_BIAS == 1 ? score_of(x[j][i], bias[j][i]) : x[j][i] * SCALE;
      if (KEYS % TILE_KEYS != 0 && first_key + vector * 8 + i >= KEYS) x[j][i] = -INFINITY;
      block_peak = max(block_peak, x[j][i]);
    }
  }
  [[unroll]] for (uint distance = 1; distance < TEAM; distance *= 2) block_peak = max(block_peak, subgroupShuffleXor(block_peak, distance));
  float factor = raise_peak(block_peak);
  if (member == 0) factors[over(query, 4)][modulo(query, 4)] = floatBitsToUint(factor);
  UNROLL(j, SHARE) {
    uvec4 words;
    UNROLL(i, 8) total += x[j][i] = weight_of(x[j][i]);
    UNROLL(i, 4) words[i] = pack_halves(x[j][2 * i], x[j][2 * i + 1]);
    weights[query * PITCH(WEIGHT_WORDS) + member + j * TEAM] = words;
  }
}

void main() {
  SKIP_SPARE_GROUP;
  head = over(group, QUERY_TILES);
  first_query = modulo(group, QUERY_TILES) * TILE_QUERIES;

#if LEAN
  COPY(kept_queries, load_query, first_query, TILE_QUERIES, KEY_WORDS)
#else
  uvec4 own_queries[DIVIDE_UP(TILE_QUERIES * KEY_WORDS, THREADS)];
  FETCH(own_queries, load_query, first_query, TILE_QUERIES, KEY_WORDS)
  fetch(0);
  STASH(values, 0, own_queries, TILE_QUERIES * KEY_WORDS, KEY_WORDS)
  barrier();
  Left queries[KEY_WIDTH / MATRIX_K];
  UNROLL(k, KEY_WIDTH / MATRIX_K)
    coopMatLoad(queries[k], values, subgroup_row * PITCH(KEY_WORDS) + k * MATRIX_K / 8, PITCH(KEY_WORDS), BY_ROWS);
#endif
  Sum results[RESULT_FRAGMENTS];
  UNROLL(j, RESULT_FRAGMENTS) results[j] = Sum(0.0);

  [[dont_unroll]] for (int first_key = 0, end = find_end(); first_key < end; first_key += TILE_KEYS) {
    barrier();
#if LEAN
    COPY(scores, load_key, first_key, TILE_KEYS, KEY_WORDS)
    COPY(values, load_value, first_key, TILE_KEYS, VALUE_WORDS)
    barrier();
#else
    STASH(scores, 0, next_keys, TILE_KEYS * KEY_WORDS, KEY_WORDS)
    STASH(values, 0, next_values, TILE_KEYS * VALUE_WORDS, VALUE_WORDS)
    barrier();
    if (first_key + TILE_KEYS < KEYS) fetch(first_key + TILE_KEYS);
#endif
    float bias[SHARE][8];
#if HAS_BIAS
    UNROLL(j, SHARE) load_bias(head, first_query + query, over(first_key, 8) + member + j * TEAM, bias[j]);
#endif

    Sum block[SCORE_FRAGMENTS];
    UNROLL(j, SCORE_FRAGMENTS) block[j] = Sum(0.0);
#if LEAN
    [[dont_unroll]] for (int k = 0; k < KEY_WIDTH / MATRIX_K; k++) {
      Left x;
      coopMatLoad(x, kept_queries, subgroup_row * PITCH(KEY_WORDS) + k * MATRIX_K / 8, PITCH(KEY_WORDS), BY_ROWS);
#else
    UNROLL(k, KEY_WIDTH / MATRIX_K) {
      Left x = queries[k];
#endif
      UNROLL(j, SCORE_FRAGMENTS) {
        Right keys;
        int line = (subgroup_share * SCORE_FRAGMENTS + j) * MATRIX_N;
        coopMatLoad(keys, scores, line * PITCH(KEY_WORDS) + k * MATRIX_K / 8, PITCH(KEY_WORDS), BY_COLUMNS);
        block[j] = coopMatMulAdd(x, keys, block[j]);
      }
    }
    barrier();
    UNROLL(j, SCORE_FRAGMENTS)
      coopMatStore(block[j], scores, subgroup_row * SCORE_PITCH + (subgroup_share * SCORE_FRAGMENTS + j) * (MATRIX_N / 4), SCORE_PITCH, BY_ROWS);
    barrier();
    weigh(first_key, bias);
    barrier();

    // With a stride of 0, every column is the rows' factors.
    Sum row_factors;
    coopMatLoad(row_factors, factors, over(subgroup_row, 4), 0, BY_COLUMNS);
    UNROLL(j, RESULT_FRAGMENTS) results[j] = results[j] * row_factors;
    UNROLL(k, TILE_KEYS / MATRIX_K) {
      Left x;
      coopMatLoad(x, weights, subgroup_row * PITCH(WEIGHT_WORDS) + k * MATRIX_K / 8, PITCH(WEIGHT_WORDS), BY_ROWS);
      UNROLL(j, RESULT_FRAGMENTS) {
        Right y;
        int word = (subgroup_share * RESULT_FRAGMENTS + j) * (MATRIX_N / 8);
        coopMatLoad(y, values, k * MATRIX_K * PITCH(VALUE_WORDS) + word, PITCH(VALUE_WORDS), BY_ROWS);
        results[j] = coopMatMulAdd(x, y, results[j]);
      }
    }
  }

  UNROLL(j, RESULT_FRAGMENTS)
    coopMatStore(results[j], scores, subgroup_row * SCORE_PITCH + (subgroup_share * RESULT_FRAGMENTS + j) * (MATRIX_N / 4), SCORE_PITCH, BY_ROWS);
  barrier();
  [[unroll]] for (uint distance = 1; distance < TEAM; distance *= 2) total += subgroupShuffleXor(total, distance);
  UNROLL(j, DIVIDE_UP(VALUE_WORDS, TEAM)) {
    int vector = member + j * TEAM;
    if (vector < VALUE_WORDS) {
      float x[8];
      ROOT finished[8];
      read_eight(vector, x);
      UNROLL(i, 8) x[i] = average(x[i], total);
      finish(head, first_query + query, vector, prepare(head, first_query + query, vector), x, finished);
      store(head, first_query + query, vector, finished);
    }
  }
}
