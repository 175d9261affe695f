// A softmax that sees its row a block at a time. Weights are kept relative to the largest score so far.
float peak = -INFINITY, total = 0.0;

// While every score is -infinity, so that their weights are 0 and not NaN.
float reference() { return peak == -INFINITY ? 0.0 : peak; }
float weight_of(float score) { return exp(score - reference()); }

// Returns the factor for everything that has been summed so far.
float raise_peak(float block_peak) {
  float before = peak;
  peak = max(peak, block_peak);
  float factor = weight_of(before);
  total *= factor;
  return factor;
}

float final_scale(float row_total) { return row_total != 0.0 ? 1.0 / row_total : ZERO_MASKED_ROWS == 1 ? 0.0 : NAN; }
