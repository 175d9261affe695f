// Float operations with C's results. GLSL's own are undefined for some arguments, or too coarse near 0 or 1.
#define INFINITY uintBitsToFloat(0x7f800000u)
#define NAN uintBitsToFloat(0x7fc00000u)
#define HALF_PI 1.5707963267948966
#define LN2 0.6931471805599453

bool is_finite(float x) { return abs(x) < INFINITY; }
float with_sign(float size, float x) {
  return uintBitsToFloat(floatBitsToUint(size) & 0x7fffffffu | floatBitsToUint(x) & 0x80000000u);
}

float round_to_half(float x) {
  // Adding a number whose last bit is the half's last bit rounds to nearest even.
  float size = abs(x), pivot = uintBitsToFloat(floatBitsToUint(max(size, 6.103515625e-5)) & 0x7f800000u) * 8192.0;
  precise float rounded = (size + pivot) - pivot;
  return with_sign(size >= 65520.0 ? INFINITY : rounded, x);
}

uint pack_halves(float low, float high) {
#if HAS_FLOAT16 && ROUNDS_HALVES
  return packFloat2x16(f16vec2(low, high));
#else
  return packHalf2x16(vec2(round_to_half(low), round_to_half(high)));
#endif
}

uint bfloat_bits(float x) {
  uint bits = floatBitsToUint(x);
  return isnan(x) ? bits >> 16 | 0x40u : (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16;
}

// What float and double share. An exact remainder takes one subtraction for each bit of the quotient.
#define REAL_MATH(real) \
  real magnitude(real x) { return abs(x); } \
  real sign_of(real x) { return x > 0.0 ? real(1) : x < 0.0 ? real(-1) : x; } \
  real smaller(real x, real y) { return mix(x, y, any(bvec2(y < x, isnan(y)))); } \
  real larger(real x, real y) { return mix(x, y, any(bvec2(x < y, isnan(y)))); } \
  real remainder(real x, real y) { \
    precise real rest = abs(x); \
    real size = abs(y); \
    if (isnan(x) || isinf(x) || !(size > 0.0)) return real(NAN); \
    for (int trip = 0; trip < 2200 && rest >= size; trip++) { \
      int rest_power, size_power; \
      real rest_digits = frexp(rest, rest_power), size_digits = frexp(size, size_power); \
      rest -= ldexp(size_digits * 2.0, rest_power - (size_digits > rest_digits ? 2 : 1)); \
    } \
    return x < 0.0 ? -rest : x == 0.0 ? x : rest; \
  } \
  real power(real x, real y) { \
    if (y == 0.0 || x == 1.0 || (x == -1.0 && isinf(y))) return real(1); \
    if (floor(y) == y && abs(y) <= 32.0) { \
      real result = 1.0, square = x; \
      for (int rest = int(abs(y)); rest > 0; rest >>= 1, square *= square) \
        if ((rest & 1) != 0) result *= square; \
      return y < 0.0 ? divide(real(1), result) : result; \
    } \
    if (x < 0.0 && !isinf(x) && floor(y) != y) return real(NAN); \
    real size = exponential(y * logarithm(abs(x))); \
    return x < 0.0 && floor(y) == y && floor(y * 0.5) * 2.0 != y ? -size : size; \
  }

// A GPU's quotient and root may be off by two units in the last place, which shows once they are rounded
// to an integer. One step of Newton's method mends that.
float divide(float x, float y) {
  float rough = x / y;
#if ROUNDS_EXACTLY
  return rough;
#else
  precise float mended = fma(fma(-rough, y, x), 1.0 / y, rough);
  return is_finite(mended) && rough != 0.0 ? mended : rough;
#endif
}

float square_root(float x) {
  float rough = x < 0.0 ? NAN : sqrt(x);
#if ROUNDS_EXACTLY
  return rough;
#else
  precise float mended = fma(fma(-rough, rough, x), 0.5 / rough, rough);
  return is_finite(mended) ? mended : rough;
#endif
}

float exponential(float x) { return isnan(x) ? x : exp(x); }
float sigmoid(float x) { return 1.0 / (1.0 + exponential(-x)); }

float exp_minus_one(float x) {
  float series = x + x * x * (1.0 / 2 + x * (1.0 / 6 + x * (1.0 / 24 + x * (1.0 / 120 + x * (1.0 / 720 + x * (1.0 / 5040))))));
  return abs(x) < 0.35 ? series : exponential(x) - 1.0;
}

// log(1 + x) for |x| < 0.5, as 2 atanh(x / (2 + x)).
float log_near_one(float x) {
  float s = x / (2.0 + x), t = s * s;
  return 2.0 * s * (1.0 + t * (1.0 / 3 + t * (1.0 / 5 + t * (1.0 / 7 + t * (1.0 / 9 + t * (1.0 / 11 + t * (1.0 / 13)))))));
}

float logarithm(float x) {
  if (!(x > 0.0)) return x == 0.0 ? -INFINITY : NAN;
  return isinf(x) ? x : abs(x - 1.0) < 0.5 ? log_near_one(x - 1.0) : log(x);
}

float log_one_plus(float x) { return abs(x) < 0.5 ? log_near_one(x) : logarithm(1.0 + x); }

// The binary digits of 2 / pi, after a word of zeros.
const uint TWO_OVER_PI[8] = {0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u, 0xfe5163abu};

uint two_over_pi_from(int bit) {
  int word = bit >> 5, shift = bit & 31;
  return TWO_OVER_PI[word] << shift | TWO_OVER_PI[word + 1] >> 1 >> (31 - shift);
}

// Integers take whole quarter turns off exactly, however large the angle (Payne and Hanek's method).
vec2 sine_cosine(float x) {
  if (!is_finite(x)) return vec2(NAN);
  float r = abs(x);
  uint quarter = 0u;
  if (r > 0.78) {
    uint bits = floatBitsToUint(r), digits = bits & 0x7fffffu | 0x800000u, high, middle, low, unused, carry;
    int first = int(bits >> 23) - 120;
    umulExtended(digits, two_over_pi_from(first + 64), low, unused);
    umulExtended(digits, two_over_pi_from(first + 32), high, middle);
    middle = uaddCarry(middle, low, carry);
    high += digits * two_over_pi_from(first) + carry;
    quarter = (high + 0x20000000u) >> 30;
    r = (float(int(high << 2 | middle >> 30)) + float(middle << 2) * exp2(-32.0)) * (HALF_PI / 4294967296.0);
  }
  float t = r * r;
  vec2 both = vec2(r + r * t * (-1.0 / 6 + t * (1.0 / 120 + t * (-1.0 / 5040 + t * (1.0 / 362880)))),
                   1.0 + t * (-1.0 / 2 + t * (1.0 / 24 + t * (-1.0 / 720 + t * (1.0 / 40320 + t * (-1.0 / 3628800))))));
  if ((quarter & 1u) != 0u) both = vec2(both.y, -both.x);
  if ((quarter & 2u) != 0u) both = -both;
  return vec2(int(floatBitsToUint(x)) < 0 ? -both.x : both.x, both.y);
}

float tangent(float x) {
  vec2 both = sine_cosine(x);
  return both.x / both.y;
}

float arc_tangent(float x) {
  float size = abs(x), start = 0.0, r = size;
  if (size > 2.4142135) start = HALF_PI, r = -1.0 / size;
  else if (size > 0.4142135) start = HALF_PI / 2.0, r = (size - 1.0) / (size + 1.0);
  float t = r * r, series = 0.0;
  [[unroll]] for (int n = 17; n >= 1; n -= 2) series = 1.0 / n - t * series;
  return with_sign(start + r * series, x);
}

float arc_sine(float x) { return arc_tangent(x / square_root((1.0 - x) * (1.0 + x))); }
float arc_cosine(float x) { return 2.0 * arc_tangent(square_root((1.0 - x) / (1.0 + x))); }

float hyperbolic_cosine(float x) {
  float half_power = exponential(abs(x) - LN2);
  return abs(x) > 40.0 ? half_power : half_power + 0.25 / half_power;
}

float hyperbolic_sine(float x) {
  float e = exp_minus_one(abs(x));
  return with_sign(abs(x) > 10.0 ? hyperbolic_cosine(x) : 0.5 * (e + e / (e + 1.0)), x);
}

float hyperbolic_tangent(float x) {
  float e = exp_minus_one(2.0 * abs(x));
  return with_sign(abs(x) > 9.1 ? 1.0 : e / (e + 2.0), x);
}

float area_sine(float x) {
  float size = abs(x);
  return with_sign(size > 1e4 ? logarithm(size) + LN2 : log_one_plus(size + x * x / (1.0 + sqrt(1.0 + x * x))), x);
}

float area_cosine(float x) {
  if (x < 1.0) return NAN;
  return x > 1e4 ? logarithm(x) + LN2 : log_one_plus(x - 1.0 + square_root((x - 1.0) * (x + 1.0)));
}

float area_tangent(float x) { return with_sign(0.5 * (log_one_plus(abs(x)) - log_one_plus(-abs(x))), x); }

// A minimax fit of log2(erfc x) on [0, 4.1], and two terms of the series near 0. The fit keeps erfc's relative
// error small too, which GELU's tail needs.
float error_function(float x) {
  float s = min(abs(x), 4.1);
  float p = 0.000482976029 + s * (-7.01283861e-05 + s * 4.04139064e-06);
  p = -1.62790918 + s * (-0.91840446 + s * (-0.148555517 + s * (0.0284322929 + s * (-0.000952581759 + s * (-0.00144458609 + s * p)))));
  return abs(x) >= 0.05 ? with_sign(1.0 - exp2(s * p), x) : x * (1.1283791671 - 0.3759 * x * x);
}

// The steps of both forms of GELU. Near 0 they need no series.
float one_plus_tanh(float x) { return 2.0 / (1.0 + exponential(-2.0 * x)); }
// For results in fp16: it is within 4e-5, and its fit falls all the way to -infinity.
float rough_one_plus_erf(float x) {
  float s = abs(x);
  float tail = exp2(s * (-1.62707007 + s * (-0.922542204 + s * (-0.142553916 + s * (0.0259782309 - s * 0.00221661457)))));
  return mix(tail, 2.0 - tail, x > 0.0);
}

REAL_MATH(float)
