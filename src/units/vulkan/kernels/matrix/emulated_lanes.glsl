// For tests: the matrix unit's loads, stores and products in that layout, by shuffles. Fragments only hold numbers.
#define line_of(h) ((h) * LINE_LANES + line_lane)
#define slot_of(holder, j) (((j) / 2 * SLOT_LANES + (holder)) * 2 + (j) % 2)
#define EACH_ELEMENT UNROLL(own_line, LINES) UNROLL(own_slot, SLOTS)

int line_bit(Left x) { return LEFT_LINE_BIT; }
int line_bit(Right y) { return RIGHT_LINE_BIT; }
bool lines_are_rows(Left x) { return true; }
bool lines_are_rows(Right y) { return false; }

#define coopMatLoad(fragment, words, first, pitch, order) EACH_ELEMENT { \
    ivec2 place = ivec2(line_of(own_line), slot_of(slot_lane, own_slot)); \
    if (lines_are_rows(fragment) != ((order) == BY_ROWS)) place = place.yx; \
    uint pair = words[(first) + place.x * (pitch) + place.y / 8][place.y % 8 / 2]; \
    fragment[ELEMENT(line_bit(fragment), own_line, own_slot)] = Factor(unpackHalf2x16(pair >> place.y % 2 * 16).x); \
  }
#define coopMatStore(sum, words, first, pitch, order) EACH_ELEMENT { \
    int place = slot_of(slot_lane, own_slot); \
    words[(first) + line_of(own_line) * (pitch) + place / 4][place % 4] = floatBitsToUint(sum[IN_SUM(own_line, own_slot)]); \
  }

Sum emulated_product(Left x, Right y, Sum sum) {
  [[dont_unroll]] for (int holder = 0; holder < SLOT_LANES; holder++) UNROLL(k, SLOTS) EACH_ELEMENT {
    int column_lane = slot_of(slot_lane, own_slot) % LINE_LANES * SLOT_LANES + holder;
    sum[IN_SUM(own_line, own_slot)] += subgroupShuffle(float(x[ELEMENT(LEFT_LINE_BIT, own_line, k)]), line_lane * SLOT_LANES + holder) *
                                       subgroupShuffle(float(y[ELEMENT(RIGHT_LINE_BIT, own_slot / 2, k)]), column_lane);
  }
  return sum;
}
#define coopMatMulAdd emulated_product
