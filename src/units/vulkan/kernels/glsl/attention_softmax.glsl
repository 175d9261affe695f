// A softmax that sees its row a block at a time. Weights are kept relative to the largest score so far.
float score_of(float product, float bias) {
  return BIAS_REPLACES == 1 && bias <= REPLACING_BIAS ? bias : product * SCALE + bias;
}

// The keys from here on weigh nothing.
int find_end() {
  int end[1] = {KEYS};
#if HAS_END
  load_end(0, end);
#endif
  return end[0];
}

// While every score is -infinity, so that their weights are 0 and not NaN.
float reference_of(float peak) { return peak == -INFINITY ? 0.0 : peak; }

float peak = -INFINITY, total = 0.0;
float weight_of(float score) { return exp(score - reference_of(peak)); }

// Returns the factor for everything that has been summed so far.
float raise_peak(float block_peak) {
  float before = peak;
  peak = max(peak, block_peak);
  float factor = weight_of(before);
  total *= factor;
  return factor;
}

// `sum` is of the weighted values, and `row_total` of their weights.
float average(float sum, float row_total) {
  float scale = mix(ZERO_MASKED_ROWS == 1 ? 0.0 : NAN, 1.0 / row_total, row_total != 0.0);
  return mix(sum * scale, 0.0, ZERO_NAN_ROWS == 1 && isnan(row_total));
}
