// GLSL has no transcendental functions of doubles. These few are series.
#define LN2_HIGH 0.693147180369123816490LF // its low bits are zero, so whole multiples of it are exact
#define LN2_LOW 1.90821492927058770002e-10LF

double divide(double x, double y) { return x / y; }
double square_root(double x) { return x < 0.0 ? double(NAN) : sqrt(x); }

// For |x| < 0.35.
double exp_series(double x) {
  double series = 0.0;
  for (int n = 14; n >= 1; n--) series = x / n * (1.0 + series);
  return series;
}

double exponential(double x) {
  if (!(abs(x) < 750.0)) return x < 0.0 ? 0.0LF : x * double(INFINITY);
  double turns = roundEven(x * 1.4426950408889634LF);
  precise double rest = (x - turns * LN2_HIGH) - turns * LN2_LOW;
  int first = int(turns) / 2;
  return ldexp(1.0 + exp_series(rest), first) * ldexp(1.0LF, int(turns) - first);
}

double exp_minus_one(double x) { return abs(x) < 0.35 ? exp_series(x) : exponential(x) - 1.0; }
double sigmoid(double x) { return 1.0 / (1.0 + exponential(-x)); }

double hyperbolic_tangent(double x) {
  double e = exp_minus_one(2.0 * x);
  return abs(x) > 20.0 ? sign(x) : e / (e + 2.0);
}

// log(1 + x) for |x| < 0.42.
double log_near_one(double x) {
  double s = x / (2.0 + x), series = 0.0;
  for (int n = 29; n >= 1; n -= 2) series = 1.0LF / n + s * s * series;
  return 2.0 * s * series;
}

double logarithm(double x) {
  if (!(x > 0.0)) return double(x == 0.0 ? -INFINITY : NAN);
  if (isinf(x)) return x;
  int turns;
  double digits = frexp(x, turns);
  if (digits < 0.7071) digits *= 2.0, turns--;
  return turns * LN2_HIGH + (log_near_one(digits - 1.0) + turns * LN2_LOW);
}

double log_one_plus(double x) { return abs(x) < 0.4 ? log_near_one(x) : logarithm(1.0 + x); }

REAL_MATH(double)
