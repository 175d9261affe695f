// A thread merges the parts of one element.
float part_at(int head, int row, int part, int column) {
  return uintBitsToFloat(Read4(args.tensors[PARTS_TENSOR]).at[part_word(head, row, part, column)]);
}

void main() {
  int element = group * THREADS + thread, line = over(element, VALUE_WIDTH);
  int head = over(line, ROWS), row = modulo(line, ROWS), column = modulo(element, VALUE_WIDTH);
  if (head >= HEADS) return;
  Sides sides = prepare(head, row, column);
  vec3 parts[PARTS];
  UNROLL(i, PARTS)
    parts[i] = vec3(part_at(head, row, i, column), part_at(head, row, i, TOTAL_COLUMN), part_at(head, row, i, PEAK_COLUMN));
  float peak = -INFINITY;
  UNROLL(i, PARTS) peak = max(peak, parts[i].z);
  vec2 merged = vec2(0.0);
  UNROLL(i, PARTS) merged += parts[i].xy * weight_under(peak, parts[i].z);
  finish_element(head, row, column, sides, merged.x, merged.y);
}
