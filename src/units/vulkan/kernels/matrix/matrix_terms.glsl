// A product's factors as TERMS terms each. They are fetched as words of eight elements, and split on their way
// into shared memory, where each term has STAGE_WORDS of its own.
#if TERMS == 1
#define Word uvec4
#define PUT(side, place, word) tiles[place] = word
#define ADD_PRODUCT(sum, x, y) sum = TIMES(x[0], y[0], sum)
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
// The tile is fetched first to find each factor's range of exponents, which is cut into bands. Then it is
// fetched for each pair of bands, with their elements brought to the top of fp16's range and the others as 0.
// Most factors have one band. The second term is scaled too, so that it keeps its digits where the first is small.
const int BAND = 28, TOP_EXPONENT = 127 + 14, SPECIAL = 255;
const float SECOND_SCALE = 2048.0;
bool has_scales = false, takes_specials = false;
ivec2 highest = ivec2(0), lowest = ivec2(SPECIAL), band_top = ivec2(0);
int specials = 0;

int shift_of(int side) { return min(TOP_EXPONENT - band_top[side], 126); }

// In two steps, since one power of two may not be a float.
Sum add_unscaled(Sum sum, Sum scaled) {
  int shift = -(shift_of(0) + shift_of(1)), first = shift >> 1;
  UNROLL(i, sum.length()) {
    precise float part = scaled[i] * ldexp(1.0, first);
    precise float whole = part * ldexp(1.0, shift - first);
    sum[i] += whole;
  }
  return sum;
}
#define CROSS_TERMS(x, y) (TIMES(x[0], y[1], TIMES(x[1], y[0], Sum(0.0))) * (1.0 / SECOND_SCALE))
#define ADD_PRODUCT(sum, x, y) { \
    Sum terms = CROSS_TERMS(x, y); \
    if (!takes_specials) terms = TIMES(x[0], y[0], terms); \
    sum = add_unscaled(sum, terms); \
  }

// Infinities and NaN have a round of their own, in which they meet the other factor's signs.
void split(const int side, mat2x4 x, out uvec4 terms[TERMS]) {
  float first[8], second[8];
  UNROLL(i, 8) {
    float element = x[i / 4][i % 4];
    int exponent = max(int(floatBitsToUint(element) >> 23 & 255u), 1);
    bool is_special = exponent == SPECIAL, counts = !is_special && element != 0.0;
    specials |= int(is_special);
    if (counts) highest[side] = max(highest[side], exponent), lowest[side] = min(lowest[side], exponent);
    bool is_in_band = exponent <= band_top[side] && exponent > band_top[side] - BAND;
    float scaled = is_in_band ? element * ldexp(1.0, shift_of(side)) : 0.0;
    first[i] = !takes_specials ? round_to_half(scaled) : is_special || counts ? with_sign(1.0, element) : 0.0;
    second[i] = !takes_specials ? (scaled - first[i]) * SECOND_SCALE : is_special ? element : 0.0;
  }
  UNROLL(i, 4) {
    terms[0][i] = pack_halves(first[2 * i], first[2 * i + 1]);
    terms[1][i] = pack_halves(second[2 * i], second[2 * i + 1]);
  }
}

shared int tile_highest[2], tile_lowest[2], tile_specials;

void find_ranges() {
  if (thread == 0) tile_highest[0] = tile_highest[1] = tile_specials = 0, tile_lowest[0] = tile_lowest[1] = SPECIAL;
  barrier();
  UNROLL(side, 2) {
    atomicMax(tile_highest[side], highest[side], IN_WORKGROUP);
    atomicMin(tile_lowest[side], lowest[side], IN_WORKGROUP);
  }
  atomicOr(tile_specials, specials, IN_WORKGROUP);
  barrier();
  highest = ivec2(tile_highest[0], tile_highest[1]), lowest = ivec2(tile_lowest[0], tile_lowest[1]);
  specials = tile_specials;
}

// False when all rounds are done.
bool next_round() {
  if (!has_scales) {
    find_ranges();
    has_scales = true;
    band_top = highest;
    return true;
  }
  if (takes_specials) return false;
  band_top.x -= BAND;
  if (band_top.x < lowest.x) band_top = ivec2(highest.x, band_top.y - BAND);
  if (band_top.y >= lowest.y) return true;
  takes_specials = true;
  band_top = ivec2(TOP_EXPONENT);
  return specials != 0;
}
#else
const bool has_scales = true;
#endif
