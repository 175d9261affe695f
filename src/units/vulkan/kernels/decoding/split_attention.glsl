// A team of lanes takes one key at a time, for TILE_ROWS rows, with a running softmax of its own. The keys are
// dealt out in rounds, so the filled front of a cache is spread over all the parts.
#extension GL_KHR_shader_subgroup_arithmetic : require
const int SUBGROUPS = THREADS / SUBGROUP, TEAMS = SUBGROUP / TEAM, ROUND_KEYS = PARTS * THREADS / TEAM;

shared vec4 staged_queries[TILE_ROWS][2][KEY_VECTORS * TEAM];
shared float subgroup_sums[SUBGROUPS][TILE_ROWS][VALUE_VECTORS * TEAM * 8];
shared float subgroup_peaks[SUBGROUPS][TILE_ROWS], subgroup_totals[SUBGROUPS][TILE_ROWS];

int head, first_row, member, first_key;
float queries[TILE_ROWS][KEY_VECTORS][8], sums[TILE_ROWS][VALUE_VECTORS][8], peaks[TILE_ROWS], totals[TILE_ROWS];

// A bit for each of SCANNED rounds from `first_round` on: those in which a row sees this team's key, and those
// that the subgroup has yet to take.
int first_round = -SCANNED;
uint seen_rounds, wanted_rounds = 0u;

// For each key of a trip.
int keys[UNROLLED];       // KEYS for one that is not read
bool is_wanted[UNROLLED]; // by any team of the subgroup
float scores[UNROLLED][TILE_ROWS];
Key fetched_keys[UNROLLED][KEY_VECTORS];
Value fetched_values[UNROLLED][VALUE_VECTORS];

int row_at(const int r) { return min(first_row + r, ROWS - 1); }

float bias_of(const int r, int key) {
  float bias[1];
  load_bias(head, row_at(r), min(key, KEYS - 1), bias);
  return key < KEYS ? bias[0] : -INFINITY;
}

void scan_rounds() {
  first_round += SCANNED;
  seen_rounds = 0u;
  UNROLL(i, SCANNED) {
    int key = first_key + (first_round + i) * ROUND_KEYS;
    bool is_seen = SKIPS_HIDDEN_KEYS == 0 && key < KEYS;
    if (SKIPS_HIDDEN_KEYS == 1) UNROLL(r, TILE_ROWS) is_seen = bias_of(r, key) != -INFINITY || is_seen;
    seen_rounds |= uint(is_seen) << i;
  }
  wanted_rounds = subgroupOr(seen_rounds);
}

void fetch_key(const int u) {
  int next = max(findLSB(wanted_rounds), 0);
  is_wanted[u] = wanted_rounds != 0u;
  keys[u] = is_wanted[u] && (seen_rounds >> next & 1u) != 0u ? first_key + (first_round + next) * ROUND_KEYS : KEYS;
  wanted_rounds &= wanted_rounds - 1u;
  UNROLL(v, KEY_VECTORS) fetched_keys[u][v] = fetch_key_of(head, keys[u], v * TEAM + member);
  UNROLL(v, VALUE_VECTORS) fetched_values[u][v] = fetch_value_of(head, keys[u], v * TEAM + member);
}

void fetch_trip() {
  [[dont_unroll]] while (wanted_rounds == 0u && (first_round + SCANNED) * ROUND_KEYS < KEYS) scan_rounds();
  EACH_KEY(fetch_key)
}

void stage_queries() {
  for (int at = thread; at < TILE_ROWS * KEY_VECTORS * TEAM; at += THREADS) {
    int r = over(at, KEY_VECTORS * TEAM), vector = modulo(at, KEY_VECTORS * TEAM);
    float x[8];
    load_query(head, row_at(r), vector, x);
    staged_queries[r][0][vector] = vec4(x[0], x[1], x[2], x[3]);
    staged_queries[r][1][vector] = vec4(x[4], x[5], x[6], x[7]);
  }
}

float score_of(const int r, float k[KEY_VECTORS][8], float bias) {
  float product = 0.0;
  UNROLL(v, KEY_VECTORS) UNROLL(i, 8) product = fma(queries[r][v][i], k[v][i], product);
  [[unroll]] for (uint distance = 1; distance < TEAM; distance *= 2) product += subgroupShuffleXor(product, distance);
  return BIAS_REPLACES == 1 && bias <= REPLACING_BIAS ? bias : product * SCALE + bias;
}

void score_key(const int u) {
  float k[KEY_VECTORS][8];
  UNROLL(v, KEY_VECTORS) key_of(head, keys[u], v * TEAM + member, fetched_keys[u][v], k[v]);
  UNROLL(r, TILE_ROWS) {
    float score = score_of(r, k, scores[u][r]);
    if (keys[u] < KEYS) scores[u][r] = score;
  }
}

#if HAS_FRESH_KEY
float fresh_key[KEY_VECTORS][8], fresh_value[VALUE_VECTORS][8], fresh_biases[TILE_ROWS][1];

void fetch_fresh_key() {
  UNROLL(v, KEY_VECTORS) load_fresh_key(head, v * TEAM + member, fresh_key[v]);
  UNROLL(v, VALUE_VECTORS) load_fresh_value(head, v * TEAM + member, fresh_value[v]);
  UNROLL(r, TILE_ROWS) load_fresh_bias(head, row_at(r), KEYS, fresh_biases[r]);
}

// The subgroup's first team starts from it.
void take_fresh_key() {
  UNROLL(r, TILE_ROWS) {
    float score = score_of(r, fresh_key, fresh_biases[r][0]);
    if (gl_SubgroupInvocationID < TEAM) {
      peaks[r] = score;
      totals[r] = weight_under(score, score);
      UNROLL(v, VALUE_VECTORS) UNROLL(i, 8) sums[r][v][i] = totals[r] * fresh_value[v][i];
    }
  }
}
#endif

void raise_peak(const int r, float peak) {
  float factor = weight_under(peak, peaks[r]);
  peaks[r] = peak;
  totals[r] *= factor;
  UNROLL(v, VALUE_VECTORS) UNROLL(i, 8) sums[r][v][i] *= factor;
}

void add_value(const int u) {
  float x[VALUE_VECTORS][8];
  UNROLL(v, VALUE_VECTORS) value_of(head, keys[u], v * TEAM + member, fetched_values[u][v], x[v]);
  UNROLL(r, TILE_ROWS) {
    float weight = weight_under(peaks[r], scores[u][r]);
    totals[r] += weight;
    UNROLL(v, VALUE_VECTORS) UNROLL(i, 8) sums[r][v][i] = fma(weight, x[v][i], sums[r][v][i]);
  }
}

void run_trip() {
  UNROLL(u, UNROLLED) UNROLL(r, TILE_ROWS) scores[u][r] = bias_of(r, keys[u]);
#define SCORE(u) if (is_wanted[u]) score_key(u)
  EACH_KEY(SCORE)
  UNROLL(r, TILE_ROWS) {
    float peak = peaks[r];
    UNROLL(u, UNROLLED) peak = max(peak, scores[u][r]);
    raise_peak(r, peak);
  }
#define ADD(u) if (is_wanted[u]) add_value(u)
  EACH_KEY(ADD)
}

float sum_of_teams(float x) {
  [[unroll]] for (uint distance = TEAM; distance < SUBGROUP; distance *= 2) x += subgroupShuffleXor(x, distance);
  return x;
}

void merge_teams(const int r) {
  float peak = peaks[r];
  [[unroll]] for (uint distance = TEAM; distance < SUBGROUP; distance *= 2) peak = max(peak, subgroupShuffleXor(peak, distance));
  raise_peak(r, peak);
  float total = sum_of_teams(totals[r]);
  if (gl_SubgroupInvocationID == 0) {
    subgroup_peaks[gl_SubgroupID][r] = peaks[r];
    subgroup_totals[gl_SubgroupID][r] = total;
  }
  UNROLL(v, VALUE_VECTORS) UNROLL(i, 8) {
    float sum = sum_of_teams(sums[r][v][i]);
    if (gl_SubgroupInvocationID < TEAM) subgroup_sums[gl_SubgroupID][r][(v * TEAM + member) * 8 + i] = sum;
  }
}

void merge_subgroups(int r, int column, int part) {
  int row = first_row + r;
  float peak = -INFINITY, sum = 0.0, total = 0.0;
  UNROLL(i, SUBGROUPS) peak = max(peak, subgroup_peaks[i][r]);
  UNROLL(i, SUBGROUPS) {
    float factor = weight_under(peak, subgroup_peaks[i][r]);
    sum += factor * subgroup_sums[i][r][column];
    total += factor * subgroup_totals[i][r];
  }
#if FINISHES
  finish_element(head, row, column, prepare(head, row, column), sum, total);
#else
  Write4 parts = Write4(args.tensors[PARTS_TENSOR]);
  parts.at[part_word(head, row, part, column)] = floatBitsToUint(sum);
  if (column != 0) return;
  parts.at[part_word(head, row, part, PEAK_COLUMN)] = floatBitsToUint(peak);
  parts.at[part_word(head, row, part, TOTAL_COLUMN)] = floatBitsToUint(total);
#endif
}

void main() {
  SKIP_SPARE_GROUP;
  int part = modulo(group, PARTS), tile = over(group, PARTS), tiles = DIVIDE_UP(ROWS, TILE_ROWS);
  head = over(tile, tiles);
  first_row = modulo(tile, tiles) * TILE_ROWS;
  member = modulo(thread, TEAM);
  first_key = (int(gl_SubgroupID) * PARTS + part) * TEAMS + over(int(gl_SubgroupInvocationID), TEAM);
  fetch_trip();
  stage_queries();
#if HAS_FRESH_KEY
  bool has_fresh_key = part == PARTS - 1 && gl_SubgroupID == SUBGROUPS - 1;
  if (has_fresh_key) fetch_fresh_key();
#endif
  barrier();
  UNROLL(r, TILE_ROWS) {
    UNROLL(v, KEY_VECTORS) UNROLL(i, 8) queries[r][v][i] = staged_queries[r][i / 4][v * TEAM + member][i % 4];
    UNROLL(v, VALUE_VECTORS) UNROLL(i, 8) sums[r][v][i] = 0.0;
    peaks[r] = -INFINITY;
    totals[r] = 0.0;
  }
#if HAS_FRESH_KEY
  if (has_fresh_key) take_fresh_key();
#endif
  [[dont_unroll]] while (is_wanted[0]) {
    run_trip();
    fetch_trip();
  }
  UNROLL(r, TILE_ROWS) merge_teams(r);
  barrier();
  for (int element = thread; element < min(TILE_ROWS, ROWS - first_row) * VALUE_WIDTH; element += THREADS)
    merge_subgroups(over(element, VALUE_WIDTH), modulo(element, VALUE_WIDTH), part);
}
