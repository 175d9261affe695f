// One workgroup takes a loop's state into shared memory, makes trips, and puts the state back.
#define EACH_WORD(words) for (int i = thread; i < words; i += THREADS)
#define TAKE(offset, first, words) EACH_WORD(words) state[first + i] = Write4(in_heap(offset)).at[i]
#define PUT_BACK(offset, first, words) EACH_WORD(words) Write4(in_heap(offset)).at[i] = state[first + i]

void main() {
  EACH_RUN(TAKE)
  uint again = 1u;
  [[dont_unroll]] for (uint made = 0u; again != 0u && made < args.step; made++) {
    barrier();
    trip();
#if AGAIN_WORD >= 0
    barrier();
    again = state[AGAIN_WORD];
#endif
  }
  barrier();
  EACH_RUN(PUT_BACK)
#if AGAIN_WORD >= 0
  if (thread == 0) Write4(args.tensors[1]).at[0] = again;
#endif
}
