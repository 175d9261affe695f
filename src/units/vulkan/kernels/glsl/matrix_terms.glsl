// A product's factors as TERMS terms each. They are fetched as words of eight elements, and split on their way
// into shared memory, where each term has STAGE_WORDS of its own.
#if TERMS == 1
#define Word uvec4
#define PUT(side, place, word) tiles[place] = word
#define ADD_PRODUCT(sum, x, y) sum = coopMatMulAdd(x[0], y[0], sum)
#else
#define Word mat2x4
#define PUT(side, place, word) { \
    uvec4 terms[TERMS]; \
    split(side, word, terms); \
    UNROLL(t, TERMS) tiles[t * STAGE_WORDS + place] = terms[t]; \
  }
#endif
#define STASH_FACTOR(side, start, next, words, width) \
  EACH_WORD(i, words) { \
    ivec2 at = spot(i, width); \
    PUT(side, start + at.x * PITCH(width) + at.y, next[i]); \
  }
#define LOAD_TERMS(fragments, word, pitch, order) \
  UNROLL(t, TERMS) coopMatLoad(fragments[t], tiles, t * STAGE_WORDS + word, pitch, order)

// Tensor cores cut their sums towards zero, which adds up over a long depth. So they sum one fragment's terms,
// the smallest first, and the shader cores add that to the total.
//
// The last term meets only the other factor's first. So that one takes an infinity or a NaN, and no product of
// it with a term that is 0, or has the other sign, spoils the sum.
#define TIMES(x, y, sum) coopMatMulAdd(x, y, sum)
#if MATRIX_BFLOATS
#if TERMS == 3
#define ADD_PRODUCT(sum, x, y) \
  sum += TIMES(x[0], y[0], TIMES(x[0], y[1], TIMES(x[1], y[0], TIMES(x[1], y[1], TIMES(x[0], y[2], TIMES(x[2], y[0], Sum(0.0)))))))
#else
#define ADD_PRODUCT(sum, x, y) sum = TIMES(x[0], y[0], TIMES(x[0], y[1], TIMES(x[1], y[0], sum)))
#endif

uvec4 upper_halves(mat2x4 x) {
  uvec4 even = floatBitsToUint(vec4(x[0].xz, x[1].xz)), odd = floatBitsToUint(vec4(x[0].yw, x[1].yw));
  return even >> 16 | odd & 0xffff0000u;
}

void split(const int side, mat2x4 x, out uvec4 terms[TERMS]) {
  mat2x4 rest = x;
  UNROLL(t, TERMS) {
    terms[t] = upper_halves(rest);
    if (t + 1 < TERMS) UNROLL(i, 2) rest[i] -= uintBitsToFloat(floatBitsToUint(rest[i]) & 0xffff0000u);
  }
  vec4 probe = rest[0] + rest[1];
  if (!isnan(probe.x + probe.y + probe.z + probe.w)) return;
  // The last terms of these elements are NaN, which is right for a NaN.
  UNROLL(i, 8) {
    float element = x[i / 4][i % 4];
    if (isinf(element)) UNROLL(t, TERMS) {
      float term = t == TERMS - 1 ? element : t == 0 ? sign(element) : 0.0;
      terms[t][i / 2] = bitfieldInsert(terms[t][i / 2], floatBitsToUint(term) >> 16, i % 2 * 16, 16);
    }
  }
}
#endif

#if FINDS_SCALES
// The tile is fetched twice: first to find each factor's largest element, which is then brought to the top of
// fp16's range. The second term is scaled too, so that it keeps its digits where the first is small.
const float SECOND_SCALE = 2048.0;
#define ADD_PRODUCT(sum, x, y) \
  sum += TIMES(x[0], y[0], TIMES(x[0], y[1], TIMES(x[1], y[0], Sum(0.0))) * (1.0 / SECOND_SCALE))
bool has_scales = false;
uvec2 largest = uvec2(0);
ivec2 shifts = ivec2(0);

void split(const int side, mat2x4 x, out uvec4 terms[TERMS]) {
  float first[8], second[8];
  UNROLL(i, 8) {
    float element = x[i / 4][i % 4], scaled = element * ldexp(1.0, shifts[side]);
    bool is_number = is_finite(element);
    largest[side] = max(largest[side], is_number ? floatBitsToUint(abs(element)) : 0u);
    first[i] = is_number ? round_to_half(scaled) : with_sign(1.0, element);
    second[i] = is_number ? (scaled - first[i]) * SECOND_SCALE : element;
  }
  UNROLL(i, 4) {
    terms[0][i] = pack_halves(first[2 * i], first[2 * i + 1]);
    terms[1][i] = pack_halves(second[2 * i], second[2 * i + 1]);
  }
}

shared uint tile_largest[2];

void find_scales() {
  if (thread == 0) tile_largest[0] = tile_largest[1] = 0u;
  barrier();
  UNROLL(side, 2) atomicMax(tile_largest[side], largest[side], IN_WORKGROUP);
  barrier();
  largest = uvec2(tile_largest[0], tile_largest[1]);
  shifts = min(127 + WATCHED_EXPONENT - ivec2(largest >> 23), 126);
  has_scales = true;
  // Where each product underflows, the sums are 0, and would pass for those of a factor that is.
  if (largest.x != 0u && largest.y != 0u) { NOTE_SUM(1e-30) }
}

// In two steps, since one power of two may not be a float.
vec4 unscaled(vec4 sums) {
  UNROLL(i, 4) { NOTE_SUM(sums[i]) }
  int shift = -(shifts.x + shifts.y), first = shift >> 1;
  precise vec4 part = sums * ldexp(1.0, first);
  precise vec4 whole = part * ldexp(1.0, shift - first);
  return whole;
}
#else
const bool has_scales = true;
#define unscaled(sums) sums
#endif
