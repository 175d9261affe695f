// A workgroup takes one line of boxes, a tile at a time with a thread for each box. It settles the tile, and the
// boxes that stay strike out the later ones that they overlap.
const int TILE_WORDS = THREADS / 32;

shared uint standing[WORDS_HELD], unsettled[TILE_WORDS];
shared vec4 tile[THREADS];
float limit[1];

bool stands(int i) { return (standing[i >> 5] >> (i & 31) & 1u) != 0u; }
void strike(int i) { atomicAnd(standing[i >> 5], ~(1u << (i & 31)), IN_WORKGROUP); }

vec4 box_at(int i) {
  float box[4];
  load_box(group, i, box);
  return vec4(box[0], box[1], box[2], box[3]);
}

bool meet(vec4 a, vec4 b) { return all(greaterThan(min(a.zw, b.zw), max(a.xy, b.xy))); }

bool overlaps(vec4 a, vec4 b) {
  precise float height = min(a[2], b[2]) - max(a[0], b[0]), width = min(a[3], b[3]) - max(a[1], b[1]);
  precise float both = height * width, either = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - both;
  return height > 0.0 && width > 0.0 && divide(both, either) > limit[0];
}

// Which of these boxes, in a word of the tile, overlap `box`. Few meet it, and finding those needs no branch.
uint rivals_among(uint bits, int word, vec4 box) {
  if (bitCount(bits) > 4) {
    uint met = 0u;
    UNROLL(i, 32) met |= meet(tile[word * 32 + i], box) ? 1u << i : 0u;
    bits &= met;
  }
  uint rivals = 0u;
  for (; bits != 0u; bits &= bits - 1u)
    if (overlaps(tile[word * 32 + findLSB(bits)], box)) rivals |= 1u << findLSB(bits);
  return rivals;
}

// A box is settled once one of its rivals has stayed, or all have gone. Each round settles one at least.
void settle_tile(int first) {
  bool is_open = stands(first + thread);
  if (is_open) tile[thread] = box_at(first + thread);
  if (thread < TILE_WORDS) unsettled[thread] = standing[(first >> 5) + thread];
  barrier();
  uint rivals[TILE_WORDS];
  [[dont_unroll]] for (int word = 0; word < TILE_WORDS; word++) {
    uint earlier = word < thread >> 5 ? ~0u : word == thread >> 5 ? (1u << (thread & 31)) - 1u : 0u;
    uint found = rivals_among(is_open ? unsettled[word] & earlier : 0u, word, tile[thread]);
    UNROLL(i, TILE_WORDS) if (i == word) rivals[i] = found;
  }
  while (true) {
    uint any_open = 0u, stayed = 0u, awaited = 0u;
    UNROLL(word, TILE_WORDS) {
      any_open |= unsettled[word];
      stayed |= rivals[word] & standing[(first >> 5) + word] & ~unsettled[word];
      awaited |= rivals[word] & unsettled[word];
    }
    barrier();
    if (any_open == 0u) break;
    if (is_open && stayed != 0u) strike(first + thread);
    if (is_open && (stayed != 0u || awaited == 0u)) {
      atomicAnd(unsettled[thread >> 5], ~(1u << (thread & 31)), IN_WORKGROUP);
      is_open = false;
    }
    barrier();
  }
}

void main() {
  SKIP_SPARE_GROUP;
  int line = group;
  for (int word = thread; word < WORDS_HELD; word += THREADS) standing[word] = 0u;
  barrier();
  for (int i = thread; i < LENGTH; i += THREADS) {
    bool candidate[1];
    load_candidate(line, i, candidate);
    if (candidate[0]) atomicOr(standing[i >> 5], 1u << (i & 31), IN_WORKGROUP);
  }
  load_limit(line, 0, limit);
  barrier();

  for (int first = 0; first < STRIKERS; first += THREADS) {
    uint any_standing = 0u;
    UNROLL(word, TILE_WORDS) any_standing |= standing[(first >> 5) + word];
    if (any_standing == 0u) continue;
    settle_tile(first);
    for (int i = first + THREADS + thread; i < LENGTH; i += THREADS) {
      if (!stands(i)) continue;
      vec4 box = box_at(i);
      uint rivals = 0u;
      [[dont_unroll]] for (int word = 0; word < TILE_WORDS && rivals == 0u; word++)
        rivals = rivals_among(standing[(first >> 5) + word], word, box);
      if (rivals != 0u) strike(i);
    }
    barrier();
  }

  for (int i = thread; i < LENGTH; i += THREADS) {
    ROOT results[1];
    finish(line, i, prepare(line, i), bool[](stands(i)), results);
    store(line, i, results);
  }
}
