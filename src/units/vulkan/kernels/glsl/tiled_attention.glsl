// Attention on the shader cores. A thread computes one score of the block, and then a share of its query's result.
const int KEY_VECTORS = KEY_WIDTH / 4, VALUE_VECTORS = VALUE_WIDTH / 4, PITCH = LARGER(KEY_VECTORS, VALUE_VECTORS) | 1;
const int SHARE = DIVIDE_UP(VALUE_VECTORS, TILE_KEYS);
shared vec4 queries[TILE_QUERIES * PITCH], block[TILE_KEYS * PITCH];
shared float scores[TILE_QUERIES][TILE_KEYS];

#define STAGE(tile, load, first, lines, vectors) \
  for (int i = thread; i < lines * vectors; i += THREADS) { \
    float x[4]; \
    load(head, first + over(i, vectors), modulo(i, vectors), x); \
    tile[over(i, vectors) * PITCH + modulo(i, vectors)] = vec4(x[0], x[1], x[2], x[3]); \
  }

void main() {
  SKIP_SPARE_GROUP;
  int head = over(group, QUERY_TILES), first_query = modulo(group, QUERY_TILES) * TILE_QUERIES;
  int query = over(thread, TILE_KEYS), key = modulo(thread, TILE_KEYS);
  STAGE(queries, load_query, first_query, TILE_QUERIES, KEY_VECTORS)
  vec4 sums[SHARE];
  UNROLL(j, SHARE) sums[j] = vec4(0.0);

  for (int first_key = 0, end = find_end(); first_key < end; first_key += TILE_KEYS) {
    barrier();
    STAGE(block, load_key, first_key, TILE_KEYS, KEY_VECTORS)
    barrier();
    float score = 0.0;
    for (int i = 0; i < KEY_VECTORS; i++) score += dot(queries[query * PITCH + i], block[key * PITCH + i]);
#if HAS_BIAS
    float bias[4];
    load_bias(head, first_query + query, over(first_key + key, 4), bias);
    score = score_of(score, vec4(bias[0], bias[1], bias[2], bias[3])[key & 3]);
#else
    score *= SCALE;
#endif
    scores[query][key] = first_key + key < KEYS ? score : -INFINITY;
    barrier();
    STAGE(block, load_value, first_key, TILE_KEYS, VALUE_VECTORS)
    barrier();

    float block_peak = -INFINITY;
    for (int i = 0; i < TILE_KEYS; i++) block_peak = max(block_peak, scores[query][i]);
    float factor = raise_peak(block_peak);
    UNROLL(j, SHARE) sums[j] *= factor;
    for (int i = 0; i < TILE_KEYS; i++) {
      float weight = weight_of(scores[query][i]);
      total += weight;
      UNROLL(j, SHARE) sums[j] += weight * block[i * PITCH + min(key + j * TILE_KEYS, VALUE_VECTORS - 1)];
    }
  }

  UNROLL(j, SHARE) {
    int vector = key + j * TILE_KEYS;
    if (vector < VALUE_VECTORS) {
      float x[4];
      UNROLL(i, 4) x[i] = average(sums[j][i], total);
      ROOT results[4];
      finish(head, first_query + query, vector, prepare(head, first_query + query, vector), x, results);
      store(head, first_query + query, vector, results);
    }
  }
}
