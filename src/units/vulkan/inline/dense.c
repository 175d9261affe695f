// Dense layers. Every loop is spelled out, since some compilers keep the arrays of a long loop in memory.
#include "base/number.h"
#include "units/vulkan/inline/writer.h"

#include <inttypes.h>
#include <math.h>

#define MOST_MULTIPLY_ADDS (1 << 17)
// A shallower layer gains nothing on the matrix unit, and often takes coordinates, which fp16 would spoil.
#define LEAST_MATRIX_DEPTH 8
// The sums come back through shared memory in blocks of at least this many columns.
#define BLOCK_COLUMNS 16
#define HALVES_PER_WORD 8

typedef struct layer {
  writer *w;
  hash128 key;
  const float *matrix; // [depth, width]
  int64_t depth, width;
  const char *const *x;
  const char **y;
} layer;

static void write_plain(const layer *l) {
  writer *w = l->w;
  int64_t vectors = divide_up(l->width, 4);
  // The words lie in the order in which they are read.
  float *packed = ARENA_NEW(w->g->memory, float, vectors * l->depth * 4);
  for (int64_t k = 0; k < l->depth; k++)
    for (int64_t n = 0; n < l->width; n++)
      packed[(n / 4 * l->depth + k) * 4 + n % 4] = l->matrix[k * l->width + n];
  int64_t word = writer_store(w, hash_string(l->key, "plain"), packed, vectors * l->depth * WORD_BYTES);
  for (int64_t n = 0; n < l->width; n += 4) {
    const char *sum = writer_variable(w);
    for (int64_t k = 0; k < l->depth; k++)
      text_format(&w->body, "%s%s %s= %s * %s_weights[%" PRId64 "];",
                  !k      ? "  vec4 "
                  : k % 3 ? " "
                          : "\n  ",
                  sum, k ? "+" : "", l->x[k], w->name, word++);
    text_add(&w->body, "\n");
    for (int64_t lane = 0; lane < 4 && n + lane < l->width; lane++)
      l->y[n + lane] = writer_lane(w, sum, lane);
  }
}

// One invocation's inputs are one row of the left matrix. Returns the name that its fragments start with.
static const char *write_left(const layer *l, int64_t depth) {
  writer *w = l->w;
  const uint32_t *shape = w->desc->matrix_shape;
  text_format(&w->body, "  %s_meet();\n", w->name);
  for (int64_t k = 0; k < depth; k += HALVES_PER_WORD) {
    text_format(&w->body, "  %s_rows[row + %" PRId64 "] = %s_pack(", w->name, k / HALVES_PER_WORD, w->name);
    for (int64_t i = k; i < k + HALVES_PER_WORD; i++)
      text_format(&w->body, "%s%s", i > k ? ", " : "", i < l->depth ? l->x[i] : "0.0");
    text_add(&w->body, ");\n");
  }
  text_format(&w->body, "  %s_meet();\n", w->name);
  const char *left = writer_variable(w);
  for (uint32_t m = 0; m < w->desc->subgroup_size; m += shape[0])
    for (int64_t k = 0; k < depth; k += shape[2])
      text_format(&w->body, "  %s_LEFT(%s_%u_%" PRId64 ", %u, %" PRId64 ");\n", w->macro_name, left, m, k, m,
                  k / HALVES_PER_WORD);
  return left;
}

// Multiplies by one column of fragments, whose first is at `word`, and stores the sums `offset` words into
// the rows.
static void write_column(writer *w, const char *left, int64_t depth, int64_t word, int64_t offset) {
  const uint32_t *shape = w->desc->matrix_shape;
  const char *name = writer_variable(w);
  for (int64_t k = 0; k < depth; k += shape[2])
    text_format(&w->body, "  %s_RIGHT(%s_right%" PRId64 ", %" PRId64 ", %" PRId64 ");\n", w->macro_name, name,
                k, word + k / HALVES_PER_WORD, depth / HALVES_PER_WORD);
  for (uint32_t m = 0; m < w->desc->subgroup_size; m += shape[0]) {
    text_format(&w->body, "  %s_START(%s_%u);\n", w->macro_name, name, m);
    for (int64_t k = 0; k < depth; k += shape[2])
      text_format(&w->body, "  %s_%u = coopMatMulAdd(%s_%u_%" PRId64 ", %s_right%" PRId64 ", %s_%u);\n", name,
                  m, left, m, k, name, k, name, m);
    text_format(&w->body, "  %s_SHARE(%s_%u, %u, %" PRId64 ");\n", w->macro_name, name, m, m, offset);
  }
}

static void write_cooperative(const layer *l) {
  writer *w = l->w;
  const uint32_t *shape = w->desc->matrix_shape;
  int64_t depth = round_up(l->depth, shape[2]), width = round_up(l->width, shape[1]);
  int64_t block = round_up(BLOCK_COLUMNS, shape[1]);
  uint16_t *columns = ARENA_NEW(w->g->memory, uint16_t, width *depth);
  for (int64_t k = 0; k < l->depth; k++)
    for (int64_t n = 0; n < l->width; n++)
      columns[n * depth + k] = float_to_half(l->matrix[k * l->width + n]);
  int64_t word = writer_store(w, hash_string(l->key, "halves"), columns, width * depth * sizeof *columns);
  w->row_words = max_i64(w->row_words, max_i64(depth / HALVES_PER_WORD, block / 4));
  const char *left = write_left(l, depth);
  for (int64_t first = 0; first < width; first += block) {
    text_format(&w->body, "  %s_meet();\n", w->name);
    for (int64_t n = first; n < min_i64(first + block, width); n += shape[1])
      write_column(w, left, depth, word + n * depth / HALVES_PER_WORD, (n - first) / 4);
    text_format(&w->body, "  %s_meet();\n", w->name);
    for (int64_t n = first; n < min_i64(first + block, l->width); n += 4) {
      const char *sum = writer_variable(w);
      text_format(&w->body, "  vec4 %s = uintBitsToFloat(%s_rows[row + %" PRId64 "]);\n", sum, w->name,
                  (n - first) / 4);
      for (int64_t lane = 0; lane < 4 && n + lane < l->width; lane++)
        l->y[n + lane] = writer_lane(w, sum, lane);
    }
  }
}

static bool suits_matrix_unit(const layer *l) {
  for (int64_t i = 0; i < l->depth * l->width; i++)
    if (fabsf(l->matrix[i]) > HALF_MAX) return false;
  return l->depth >= LEAST_MATRIX_DEPTH;
}

ir_value dense_write(writer *w, ir_value v) {
  ir_graph *g = w->g;
  ir_value left = ir_at(g, v)->operands[0], right = ir_at(g, v)->operands[1];
  layer l = {w, ir_at(g, right)->key, .depth = ir_dim(g, right, -2), .width = ir_dim(g, right, -1)};
  if (l.depth > (MOST_MULTIPLY_ADDS - w->multiply_adds) / ir_elements(g, v))
    return writer_refuse(w, arena_format(g->memory,
                                         "it takes the network past %d multiply-adds, which is too many "
                                         "for one invocation",
                                         MOST_MULTIPLY_ADDS));
  w->multiply_adds += l.depth * ir_elements(g, v);
  l.matrix = writer_floats(w, right);
  l.x = writer_elements(w, writer_numbers(w, left));
  if (!l.matrix || !l.x) return IR_NONE;
  const char **results = l.y = ARENA_NEW(g->memory, const char *, ir_elements(g, v));
  bool is_cooperative = w->is_cooperative && suits_matrix_unit(&l);
  for (int64_t row = 0; row < ir_elements(g, v) / l.width; row++, l.x += l.depth, l.y += l.width)
    (is_cooperative ? write_cooperative : write_plain)(&l);
  return writer_adopt(w, ir_shape(g, v), results);
}
