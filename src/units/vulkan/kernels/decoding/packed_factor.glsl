// Eight weights, which become fp16 on their way into shared memory. Their codes are one aligned load.
#define RightWord PackedWord
struct PackedWord {
  Codes codes;
  Scales scales;
};

PackedWord load_right(int batch, int line, int k) { return PackedWord(fetch_codes_of(line, k), fetch_scales_of(line, k)); }

uvec4 unpacked(PackedWord word) {
  float scales[2];
  scales_of(0, 0, word.scales, scales);
  uvec4 codes = uvec2(word.codes.words0).xyxy, halves;
  UNROLL(i, 4)
    halves[i] = pack_halves(centred_code(codes, 2 * i, scales[1]) * scales[0], centred_code(codes, 2 * i + 1, scales[1]) * scales[0]);
  return halves;
}
