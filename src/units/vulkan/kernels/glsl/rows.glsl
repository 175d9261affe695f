// A team finds its row's centre (the largest element, or the mean), then its spread, then writes the row.
// A short row stays in registers, and a long one is read again for each pass.
#if KEPT_TRIPS
#define EACH_TRIP UNROLL(trip, KEPT_TRIPS)
#define FETCH VALUE x[LANES] = kept[trip]
#else
#define EACH_TRIP for (int trip = 0; trip < DIVIDE_UP(TAPS, TEAM); trip++)
#define FETCH VALUE x[LANES]; load_row(row, TAP, x)
#endif
#define TAP (trip * TEAM + member)
#define FIND_PRESENT bool present[LANES]; find_present(row, TAP, present)

void main() {
  SKIP_SPARE_GROUP;
  COUNTER row = min(team_place, PLACES - 1);
#if KEPT_TRIPS
  VALUE kept[KEPT_TRIPS][LANES];
  EACH_TRIP load_row(row, TAP, kept[trip]);
  Sides sides[KEPT_TRIPS];
  if (PREPARES_EARLY == 1) EACH_TRIP sides[trip] = prepare(row, TAP);
#endif

  VALUE centre[1] = {VALUE(SOFTMAX == 1 ? -INFINITY : 0.0)};
#if CENTRES
  const int how = SOFTMAX == 1 ? LARGEST : SUM;
  EACH_TRIP {
    FETCH;
    FIND_PRESENT;
    UNROLL(i, LANES) if (present[i]) centre[0] = merge(centre[0], x[i], how);
  }
  team_merge(centre, how);
#endif
#if SOFTMAX
#define SPREAD(x) exponential((x) - centre[0])
#else
#define SPREAD(x) (((x) - centre[0]) * ((x) - centre[0]))
  centre[0] = divide(centre[0], VALUE(LENGTH));
#endif

  // For a logarithm the peaks are counted apart: added to their 1, small terms would be lost.
  VALUE spread[1] = {VALUE(0)}, peaks[1] = {VALUE(0)};
  EACH_TRIP {
    FETCH;
    FIND_PRESENT;
    UNROLL(i, LANES) {
      if (LOGARITHM == 1 && present[i] && x[i] - centre[0] == 0.0) peaks[0] += 1.0;
      else if (present[i]) spread[0] += SPREAD(x[i]);
    }
  }
  team_merge(spread, SUM);
#if LOGARITHM
  team_merge(peaks, SUM);
  VALUE shift = log_one_plus(spread[0] + (peaks[0] - 1.0));
#define SCALED(x) ((x) - centre[0] - shift)
#elif SOFTMAX
  VALUE scale = divide(VALUE(1), spread[0]);
#define SCALED(x) (SPREAD(x) * scale)
#else
  VALUE scale = VALUE(1) / sqrt(spread[0] / VALUE(LENGTH) + EPSILON);
#define SCALED(x) (((x) - centre[0]) * scale)
#endif

  if (team_place >= PLACES) return;
#if KEPT_TRIPS
  ROOT results[KEPT_TRIPS][LANES];
  EACH_TRIP {
    UNROLL(i, LANES) kept[trip][i] = SCALED(kept[trip][i]);
    finish(row, TAP, PREPARES_EARLY == 1 ? sides[trip] : prepare(row, TAP), kept[trip], results[trip]);
  }
  EACH_TRIP store(row, TAP, results[trip]);
#else
  EACH_TRIP {
    FETCH;
    ROOT results[LANES];
    UNROLL(i, LANES) x[i] = SCALED(x[i]);
    finish(row, TAP, prepare(row, TAP), x, results);
    store(row, TAP, results);
  }
#endif
}
