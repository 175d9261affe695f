// What a thread has seen of each subject that its step watches: the key of the largest size, or 1 for a failure.
// Short kernels pay for each instruction and each branch here.
uint peak0 = 0u, peak1 = 0u, peak2 = 0u, peak3 = 0u, peak4 = 0u, peak5 = 0u, peak6 = 0u, peak7 = 0u;

// NMax, which passes over NaN.
spirv_instruction(set = "GLSL.std.450", id = 80) float larger_number(float x, float y);

// In the order of the magnitudes. Infinities and NaN wrap round to below zero's key, so they never count.
uint size_key(float x) { return (floatBitsToUint(x) << 1) + 0x01000000u; }
void note_size(inout uint peak, float x) { peak = max(peak, size_key(x)); }
void note_unless_finite(inout uint peak, float x) { if (!is_finite(x)) peak = 1u; }

float watch_result(inout uint peak, float result, float x, float y, bool exists) {
  if (!is_finite(result) && is_finite(x) && is_finite(y) && exists) peak = 1u;
  return result;
}

// Neighbours fill a line together, which memory takes sooner than a part of one. Stores to one line wait for each
// other, so in a large grid a thread first looks whether its cache has the mark.
void mark(uvec2 marks, int watch, int line) {
  int word = (watch * MARK_LINES + line) * MARK_LINE_WORDS + int(gl_LocalInvocationIndex % MARK_LINE_WORDS);
  if (GROUPS < MANY_MARKERS / THREADS || Write4(marks).at[word] != MARK) Write4(marks).at[word] = MARK;
}

void mark_size(uvec2 marks, int watch, inout uint peak, float least, float end) {
  bool is_high = is_finite(end) && peak >= size_key(end);
  if (peak > size_key(0.0)) mark(marks, watch, is_high ? MARK_HIGH : peak >= size_key(least) ? MARK_FITS : MARK_LOW);
  peak = 0u;
}

void mark_from(uvec2 marks, int watch, inout uint peak, uint failing) {
  if (peak >= failing) mark(marks, watch, MARK_HIGH);
  peak = 0u;
}
