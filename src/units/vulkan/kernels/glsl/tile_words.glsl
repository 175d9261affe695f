// How a workgroup's threads share the words of a block, on its way into shared memory.

// An odd pitch spreads a block's lines over all banks.
#define PITCH(width) ((width) | 1)

// The line and the word of this thread's i-th word in a block that is `width` words wide.
ivec2 spot(int i, int width) {
  if (THREADS % width == 0) return ivec2(over(thread, width) + i * (THREADS / width), modulo(thread, width));
  return ivec2(over(thread + i * THREADS, width), modulo(thread + i * THREADS, width));
}
#define EACH_WORD(i, words) \
  UNROLL(i, DIVIDE_UP(words, THREADS)) if ((i + 1) * THREADS <= (words) || thread + i * THREADS < (words))

// For fetches, which cost less to repeat than to skip: a thread with no i-th word takes one of the last line.
ivec2 in_block(ivec2 at, int i, int words, int width) {
  return ivec2((i + 1) * THREADS <= words ? at.x : min(at.x, words / width - 1), at.y);
}
ivec2 fetched_spot(int i, int words, int width) { return in_block(spot(i, width), i, words, width); }
#define EACH_FETCH(i, words) UNROLL(i, DIVIDE_UP(words, THREADS))
