// Some of a row's keys give a peak of their scores, and, with weights relative to that, a total and sums of values.
// In memory, a part has the sums first.
const int PEAK_COLUMN = VALUE_WIDTH, TOTAL_COLUMN = VALUE_WIDTH + 1;

int part_word(int head, int row, int part, int column) {
  return ((head * ROWS + row) * PARTS + part) * (VALUE_WIDTH + 2) + column;
}

// While every score is -infinity, their weights are 0 and not NaN.
float weight_under(float peak, float score) { return exp(score - (peak == -INFINITY ? 0.0 : peak)); }

#if FINISHES
void finish_element(int head, int row, int column, Sides sides, float sum, float total) {
  float value[1] = {sum / total};
  if (total == 0.0) value[0] = ZEROES_MASKED_ROWS == 1 ? sum : NAN;
  if (ZEROES_NAN_ROWS == 1 && isnan(total)) value[0] = 0.0;
  ROOT results[1];
  finish(head, row, column, sides, value, results);
  store(head, row, column, results);
}
#endif
