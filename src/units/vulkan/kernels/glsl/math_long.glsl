// What 64-bit integers need beyond the functions of every integer type.
uvec2 far(uvec2 address, int64_t bytes) { return unpackUint2x32(packUint2x32(address) + uint64_t(bytes)); }

// NVIDIA's driver miscompiles some uses of its own 64-bit division. Each round here takes off a float's estimate, which
// is short by under 2^-18 of itself and never over, so four of them leave less than twice the divisor.
uint64_t quotient(uint64_t x, uint64_t y) {
  float reciprocal = (1.0 - 1.0 / 524288.0) / float(y);
  uint64_t whole = uint64_t(0);
  UNROLL(i, 4) {
    uint64_t part = uint64_t(float(x) * reciprocal);
    whole += part;
    x -= part * y;
  }
  return whole + uint64_t(x >= y);
}
