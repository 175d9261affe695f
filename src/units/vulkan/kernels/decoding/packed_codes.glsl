// The code at `place` in some words, less its zero point. Under the exponent that makes its lowest bit worth 1,
// it is a float at the cost of a subtraction. In fp16, two codes share that work.
float centred_code(uvec4 words, const int place, float zero) {
  // NVIDIA's compiler masks and sets bits in one instruction only if it can't see that both are constants.
  uint nothing = gl_WorkGroupID.z, mask = (1u << CODE_BITS) - 1u;
  float whole_zero = WHOLE_ZEROS == 1 ? zero : 0.0;
  int bit = place * CODE_BITS;
#if HAS_FLOAT16
  int shift = bit % 8;
  uint exponents = (uint(25 - shift) << 10) * 0x10001u, fields = words[bit / 32] >> (bit & 8) & (mask << shift) * 0x10001u;
  precise f16vec2 pair = unpackFloat2x16(exponents + nothing | fields) - f16vec2(float(1024 >> shift) + whole_zero);
  float code = float(pair[bit % 32 / 16]);
#else
  int shift = bit % 16;
  uint exponent = uint(150 - shift) << 23, field = words[bit / 32] >> (bit & 16) & mask << shift;
  precise float base = uintBitsToFloat(exponent) + whole_zero;
  precise float code = uintBitsToFloat(exponent + nothing | field) - base;
#endif
  return WHOLE_ZEROS == 1 ? code : code - zero;
}
