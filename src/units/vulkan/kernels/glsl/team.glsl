// TEAM threads share each of PLACES reductions. The kernel defines Total, TOTALS and merge().
#if TEAM_ADJACENT
#define member modulo(thread, TEAM)
#define team_place (COUNTER(group) * (THREADS / TEAM) + over(thread, TEAM))
#define MEMBER_STRIDE 1
#else
#define member over(thread, THREADS / TEAM)
#define team_place (COUNTER(group) * (THREADS / TEAM) + modulo(thread, THREADS / TEAM))
#define MEMBER_STRIDE (THREADS / TEAM)
#endif

#if TEAM > 1 && TEAM > SUBGROUP
shared Total partial[TOTALS][THREADS];
#endif

// Leaves the team's totals with every member. The whole workgroup must call it.
void team_merge(inout Total totals[TOTALS], const int how) {
#if TEAM > 1 && SUBGROUP
  [[unroll]] for (uint distance = 1; distance < min(TEAM, SUBGROUP); distance *= 2)
    UNROLL(i, TOTALS) totals[i] = merge(totals[i], subgroupShuffleXor(totals[i], distance), how);
#if TEAM > SUBGROUP
  barrier();
  UNROLL(i, TOTALS) partial[i][thread] = totals[i];
  barrier();
  UNROLL(i, TOTALS) {
    totals[i] = partial[i][thread - member];
    UNROLL(j, TEAM / SUBGROUP - 1) totals[i] = merge(totals[i], partial[i][thread - member + (j + 1) * SUBGROUP], how);
  }
#endif
#elif TEAM > 1
  barrier();
  UNROLL(i, TOTALS) partial[i][thread] = totals[i];
  for (int distance = TEAM / 2; distance > 0; distance /= 2) {
    barrier();
    if (member < distance)
      UNROLL(i, TOTALS) partial[i][thread] = merge(partial[i][thread], partial[i][thread + distance * MEMBER_STRIDE], how);
  }
  barrier();
  UNROLL(i, TOTALS) totals[i] = partial[i][thread - member * MEMBER_STRIDE];
#endif
}
