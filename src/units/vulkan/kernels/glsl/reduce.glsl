// A team combines TAPS vectors of terms. A vector has PARTS lanes for each of its TOTALS results.
#define PARTS (LANES / TOTALS)

void main() {
  SKIP_SPARE_GROUP;
  COUNTER place = min(team_place, PLACES - 1);
#if CHANNEL_BLOCK
  // Threads take a block of channels through all of an item's pixels, and then the next block.
  int own = modulo(place, ITEM_PIXELS * CHANNEL_VECTORS), run = over(own, CHANNEL_BLOCK);
  place += modulo(run, ITEM_PIXELS) * CHANNEL_VECTORS + over(run, ITEM_PIXELS) * CHANNEL_BLOCK - run * CHANNEL_BLOCK;
#endif
  Sides sides = prepare(place);
  Total lanes[LANES];
  UNROLL(i, LANES) lanes[i] = TOTAL(IDENTITY, 0x7fffffff);
  for (int first = 0; first < TAPS; first += TEAM * UNROLLED) {
    VALUE terms[UNROLLED][LANES];
    UNROLL(u, UNROLLED) load_terms(place, first + u * TEAM + member, terms[u]);
    UNROLL(u, UNROLLED) {
      int tap = first + u * TEAM + member;
      UNROLL(i, LANES) lanes[i] = merge(lanes[i], TOTAL(terms[u][i], tap * PARTS + i % PARTS), 0);
    }
  }

  Total totals[TOTALS];
  UNROLL(i, TOTALS) {
    totals[i] = lanes[i * PARTS];
    UNROLL(j, PARTS - 1) totals[i] = merge(totals[i], lanes[i * PARTS + j + 1], 0);
  }
  team_merge(totals, 0);
  if (member != 0 || team_place >= PLACES) return;

  RESULT values[TOTALS];
  ROOT results[TOTALS];
  UNROLL(i, TOTALS) values[i] = RESULT_OF(totals[i]);
  finish(place, sides, values, results);
  store(place, results);
}
