// What a lane holds of each fragment: see lane_layout.h.
const int SLOT_LANES = MATRIX_N / SLOTS, LINE_LANES = MATRIX_M / LINES;
#define line_lane over(int(gl_SubgroupInvocationID), SLOT_LANES)
#define slot_lane modulo(int(gl_SubgroupInvocationID), SLOT_LANES)
// The lane's slot j of its line h, which is the fragment's line h * LINE_LANES + line_lane.
#define ELEMENT(bit, h, j) ((j) >> bit << (bit + 1) | (h) << bit | (j) & ((1 << bit) - 1))
#define IN_SUM(h, j) ELEMENT(SUM_LINE_BIT, h, j)
