// A team finds means and deviations in one pass. Each thread sums about its own first term, so little cancels.
#define OF_LANE(i) (TOTALS == LANES ? i : 0)

void main() {
  SKIP_SPARE_GROUP;
  COUNTER place = min(team_place, PLACES - 1);
  VALUE firsts[LANES], counts[TOTALS], sums[TOTALS], squares[TOTALS];
  load_terms(place, member, firsts);
  UNROLL(i, TOTALS) counts[i] = sums[i] = squares[i] = VALUE(0);
  for (int first = member; first < TAPS; first += TEAM * UNROLLED) {
    VALUE terms[UNROLLED][LANES];
    UNROLL(u, UNROLLED) load_terms(place, first + u * TEAM, terms[u]);
    UNROLL(u, UNROLLED) {
      bool present[LANES];
      find_present(place, first + u * TEAM, present);
      UNROLL(i, LANES) {
        VALUE offset = present[i] ? terms[u][i] - firsts[OF_LANE(i)] : VALUE(0);
        counts[OF_LANE(i)] += VALUE(present[i]);
        sums[OF_LANE(i)] += offset;
        squares[OF_LANE(i)] += offset * offset;
      }
    }
  }

  VALUE means[TOTALS];
  UNROLL(i, TOTALS) means[i] = firsts[i] * counts[i] + sums[i];
  team_merge(means, 0);
  UNROLL(i, TOTALS) {
    means[i] = divide(means[i], VALUE(LENGTH));
    precise VALUE shift = means[i] - firsts[i];
    squares[i] = larger(squares[i] + shift * (counts[i] * shift - 2.0 * sums[i]), VALUE(0));
  }
  team_merge(squares, 0);
  if (member != 0 || team_place >= PLACES) return;

  UNROLL(i, TOTALS) squares[i] = square_root(squares[i] / VALUE(LENGTH));
  ROOT results[2][TOTALS];
  finish(place, 0, prepare(place, 0), means, results[0]);
  finish(place, 1, prepare(place, 1), squares, results[1]);
  UNROLL(moment, 2) store(place, moment, results[moment]);
}
