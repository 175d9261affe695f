// A workgroup takes one line of boxes in order. Each box that stays strikes out the later ones that it overlaps.
shared uint standing[WORDS_HELD];

bool stands(int i) { return (standing[i >> 5] >> (i & 31) & 1u) != 0u; }

bool overlaps(float a[4], float b[4], float limit) {
  precise float height = min(a[2], b[2]) - max(a[0], b[0]), width = min(a[3], b[3]) - max(a[1], b[1]);
  precise float both = height * width, either = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - both;
  return height > 0.0 && width > 0.0 && divide(both, either) > limit;
}

void main() {
  SKIP_SPARE_GROUP;
  int line = group;
  for (int word = thread; word * 32 < LENGTH; word += THREADS) standing[word] = 0u;
  barrier();
  for (int i = thread; i < LENGTH; i += THREADS) {
    bool candidate[1];
    load_candidate(line, i, candidate);
    if (candidate[0]) atomicOr(standing[i >> 5], 1u << (i & 31), IN_WORKGROUP);
  }
  barrier();

  float limit[1], box[4], other[4];
  load_limit(line, 0, limit);
  // Only later bits change, so every thread sees the same next box.
  for (int i = 0; i < LENGTH; i++) {
    uint rest = standing[i >> 5] >> (i & 31);
    i = rest == 0u ? i | 31 : i + findLSB(rest);
    if (rest == 0u) continue;
    barrier();
    load_box(line, i, box);
    for (int j = i + 1 + thread; j < LENGTH; j += THREADS) {
      load_box(line, j, other);
      if (overlaps(box, other, limit[0])) atomicAnd(standing[j >> 5], ~(1u << (j & 31)), IN_WORKGROUP);
    }
    barrier();
  }

  for (int i = thread; i < LENGTH; i += THREADS) {
    ROOT results[1];
    finish(line, i, prepare(line, i), bool[](stands(i)), results);
    store(line, i, results);
  }
}
