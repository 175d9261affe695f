// A team of threads multiplies ROWS rows by TEAM_COLUMNS columns of weights. On each trip, a member takes DEEP
// words of each column. The rows are staged in shared memory while the first words are under way.
const int TRIP_WORDS = TEAM * DEEP, STAGE_WORDS = STAGE_TRIPS * TRIP_WORDS, STAGE_VECTORS = STAGE_WORDS * PER_WORD / 8;
const int GROUP_COLUMNS = THREADS / TEAM * TEAM_COLUMNS, GROUP_RESULTS = GROUP_COLUMNS / GATES;
// So many members add their sums by shuffles.
const int RUN = SUBGROUP == 0 ? 1 : SUBGROUP < TEAM ? SUBGROUP : TEAM;

shared float run_sums[ROWS][TEAM_COLUMNS][THREADS / RUN];

float sum_of_run(float x, const int run) {
#if SUBGROUP
  [[unroll]] for (uint distance = 1; distance < run; distance *= 2) x += subgroupShuffleXor(x, distance);
#endif
  return x;
}

int first_column, member;
float centres[ROWS], scales[ROWS], sums[ROWS][TEAM_COLUMNS];

// These are in vector_plain.glsl or vector_ready.glsl, by how the weights lie.
void put_vector(const int row, int vector, float x[8]);
void fetch(const int deep, int trip);
void multiply(const int deep, int trip);
float own_sum(const int row, const int c);

#if NORMALISES
const int ROW_RUN = LARGER(SUBGROUP, 1);
shared float row_sums[ROWS][THREADS / ROW_RUN];

void find_means(out float means[ROWS], const bool squares) {
  UNROLL(row, ROWS) {
    float sum = 0.0, x[8];
    for (int vector = thread; vector < DIVIDE_UP(DEPTH, 8); vector += THREADS) {
      load_row(row, vector, x);
      UNROLL(i, 8) {
        float centred = CENTRES == 0 || vector * 8 + i < DEPTH ? x[i] - centres[row] : 0.0;
        sum += squares ? centred * centred : x[i];
      }
    }
    sum = sum_of_run(sum, ROW_RUN);
    if (modulo(thread, ROW_RUN) == 0) row_sums[row][over(thread, ROW_RUN)] = sum;
  }
  barrier();
  UNROLL(row, ROWS) {
    float sum = 0.0;
    for (int i = 0; i < THREADS / ROW_RUN; i++) sum += row_sums[row][i];
    means[row] = divide(sum, float(DEPTH));
  }
}

void measure_rows() {
#if CENTRES
  find_means(centres, false);
  barrier();
#endif
  find_means(scales, true);
  UNROLL(row, ROWS) scales[row] = 1.0 / sqrt(scales[row] + EPSILON);
}
#endif

void stage_vector(const int row, int first, int vector, Left fetched) {
  float x[8];
  left_of(row, first + vector, centres[row], scales[row], fetched, x);
  put_vector(row, vector, x);
}

void stage_rows(int first, const int skipped) {
  UNROLL(row, ROWS) UNROLL(i, DIVIDE_UP(STAGE_VECTORS, THREADS) - skipped) {
    int vector = (i + skipped) * THREADS + thread;
    if (STAGE_VECTORS % THREADS == 0 || vector < STAGE_VECTORS)
      stage_vector(row, first, vector, fetch_left_of(row, first + vector, 0.0, 0.0));
  }
}

void main() {
  SKIP_SPARE_GROUP;
  member = modulo(thread, TEAM);
  first_column = group * GROUP_COLUMNS + over(thread, TEAM) * TEAM_COLUMNS;
  Left first_vectors[ROWS];
  UNROLL(row, ROWS) first_vectors[row] = fetch_left_of(row, min(thread, STAGE_VECTORS - 1), 0.0, 0.0);
#define FETCH_FIRST(deep) fetch(deep, 0)
  EACH_WORD(FETCH_FIRST)
  int first_result = min(thread, ROWS * GROUP_RESULTS - 1);
  Sides sides = prepare(over(first_result, GROUP_RESULTS), group * GROUP_RESULTS + modulo(first_result, GROUP_RESULTS));

  UNROLL(row, ROWS) centres[row] = scales[row] = 0.0;
#if NORMALISES
  measure_rows();
#endif
  if (thread < STAGE_VECTORS) UNROLL(row, ROWS) stage_vector(row, 0, thread, first_vectors[row]);
  stage_rows(0, 1);
  barrier();

  UNROLL(row, ROWS) UNROLL(c, TEAM_COLUMNS) sums[row][c] = 0.0;
#define RUN_WORD(deep) multiply(deep, trip); if (trip + 1 < TRIPS) fetch(deep, trip + 1)
  [[dont_unroll]] for (int trip = 0; trip < TRIPS; trip++) {
    if (TRIPS > STAGE_TRIPS && trip > 0 && modulo(trip, STAGE_TRIPS) == 0) {
      barrier();
      stage_rows(over(trip, STAGE_TRIPS) * STAGE_VECTORS, 0);
      barrier();
    }
    EACH_WORD(RUN_WORD)
    END_TRIP(TRIPS);
  }

  UNROLL(row, ROWS) UNROLL(c, TEAM_COLUMNS) {
    float sum = sum_of_run(own_sum(row, c), RUN);
    if (modulo(thread, RUN) == 0) run_sums[row][c][over(thread, RUN)] = sum;
  }
  barrier();
  for (int at = thread; at < ROWS * GROUP_RESULTS; at += THREADS) {
    int row = over(at, GROUP_RESULTS), own = modulo(at, GROUP_RESULTS), result = group * GROUP_RESULTS + own;
    float totals[GATES];
    UNROLL(gate, GATES) {
      int column = own * GATES + gate;
      totals[gate] = 0.0;
      for (int i = 0; i < TEAM / RUN; i++)
        totals[gate] += run_sums[row][modulo(column, TEAM_COLUMNS)][over(column, TEAM_COLUMNS) * (TEAM / RUN) + i];
    }
    if (ROWS * GROUP_RESULTS > THREADS) sides = prepare(row, result);
    ROOT results[GATES];
    finish(row, result, sides, totals, results);
    store(row, result, results);
  }
}
