// Each team counts the elements that belong before its own, and writes its index at that rank.
bool below(KEY a, KEY b) {
#if IS_FLOAT
  return a < b || (isnan(b) && !isnan(a));
#else
  return a < b;
#endif
}

void main() {
  SKIP_SPARE_GROUP;
  int element = int(min(team_place, PLACES - 1)), line = over(element, LENGTH), own = modulo(element, LENGTH);
  int rank[1] = {0};
  ELEMENT x[1], y[UNROLLED][1];
  load(line, own, x);
  for (int start = member; start < LENGTH; start += TEAM * UNROLLED) {
    UNROLL(u, UNROLLED) load(line, min(start + u * TEAM, LENGTH - 1), y[u]);
    UNROLL(u, UNROLLED) {
      int i = start + u * TEAM;
      KEY first = KEY(DESCENDING == 1 ? x[0] : y[u][0]), second = KEY(DESCENDING == 1 ? y[u][0] : x[0]);
      bool is_before = below(first, second), is_after = below(second, first);
      rank[0] += int(i < own ? !is_after : is_before && i < LENGTH);
    }
  }
  team_merge(rank, 0);
  if (member != 0 || team_place >= PLACES) return;
  ROOT results[1];
  finish(line, rank[0], prepare(line, rank[0]), int64_t[](int64_t(own)), results);
  store(line, rank[0], results);
}
