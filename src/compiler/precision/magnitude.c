#include "compiler/precision/magnitude.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "base/number.h"
#include "base/type.h"
#include "ir/constant.h"
#include "ir/shape.h"

// A constant up to this size is simply computed.
#define SMALL_ELEMENTS 4096
// So is one whose leaves lie deeper than this.
#define MAX_DEPTH 16
// Weights that differ this much from input to input expect inputs that differ as much.
#define UNEVEN_RATIO 1024

magnitudes magnitudes_start(compilation *c) {
  c->magnitudes.memory = c->graph->memory;
  hash_table *saved = c->options->constant_magnitudes;
  return (magnitudes){c->graph, {.memory = &c->scratch}, saved ? saved : &c->magnitudes};
}

// The bits of floats that are not negative are in the floats' order, and loops over them vectorise.
static int32_t finite_size(const void *data, size_t index) {
  int32_t bits;
  memcpy(&bits, (const char *)data + index * sizeof bits, sizeof bits);
  bits &= INT32_MAX;
  return bits < 0x7f800000 ? bits : 0;
}

static float scan_fp32(const void *data, size_t count) {
  int32_t largest = 0;
  for (size_t i = 0; i < count; i++) {
    int32_t bits = finite_size(data, i);
    largest = bits > largest ? bits : largest;
  }
  float result;
  memcpy(&result, &largest, sizeof result);
  return result;
}

static float scan(tn_type type, const void *data, size_t count) {
  if (type == TN_TYPE_F32) return scan_fp32(data, count);
  float converted[1024], largest = 0;
  for (size_t first = 0; first < count; first += COUNT_OF(converted)) {
    size_t length = count - first < COUNT_OF(converted) ? count - first : COUNT_OF(converted);
    type_convert(TN_TYPE_F32, converted, type, (const char *)data + first * tn_type_size(type), length);
    largest = fmaxf(largest, scan_fp32(converted, length));
  }
  return largest;
}

// A table holds a float as its bits, plus 1.
static bool recall(const hash_table *table, hash128 key, float *magnitude) {
  uint32_t bits = (uint32_t)hash_table_get(table, key);
  if (bits-- == 0) return false;
  memcpy(magnitude, &bits, sizeof bits);
  return true;
}

static void remember(hash_table *table, hash128 key, float magnitude) {
  uint32_t bits;
  memcpy(&bits, &magnitude, sizeof bits);
  hash_table_set(table, key, bits + 1);
}

// Computes the constant for the `reader`, unless its answer is saved under `key`.
static float read_once(magnitudes *m, ir_value v, hash128 key,
                       float (*reader)(tn_type, const void *, size_t)) {
  ir_graph *g = m->graph;
  float answer = 0;
  if (g->status != TN_OK || recall(m->saved, key, &answer)) return answer;
  arena scratch = {0};
  const void *data;
  g->status = ir_constant_compute(g, v, &scratch, &data);
  if (g->status == TN_OK) answer = reader(ir_type(g, v), data, (size_t)ir_elements(g, v));
  arena_free(&scratch);
  if (g->status == TN_OK) remember(m->saved, key, answer);
  return answer;
}

static float measure(magnitudes *m, ir_value v) {
  const ir_node *node = ir_at(m->graph, v);
  size_t count = (size_t)ir_elements(m->graph, v);
  if (count > SMALL_ELEMENTS) return read_once(m, v, node->key, scan);
  const void *data = ir_constant_data(m->graph, v);
  return data ? scan(node->type, data, count) : 0;
}

static float bound(magnitudes *m, ir_value v, int depth);

// NaN where the operands' bounds say nothing.
static float bound_from_operands(magnitudes *m, const ir_node *node, int depth) {
  if (tn_type_size(node->type) == 1) return node->type == TN_TYPE_BOOL ? 1 : UINT8_MAX;
  bool is_map = node->op == IR_MAP;
  bool adds = is_map && (node->scalar == IR_ADD || node->scalar == IR_SUB);
  bool multiplies = is_map && node->scalar == IR_MUL;
  bool moves = (node->op >= IR_RESHAPE && node->op <= IR_GATHER) || (is_map && node->scalar == IR_CAST);
  if (!adds && !multiplies && !moves) return NAN;
  float result = bound(m, node->operands[0], depth + 1);
  for (int i = 1; i < node->operand_count && node->op != IR_GATHER; i++) {
    float other = bound(m, node->operands[i], depth + 1);
    if (adds)
      result += other;
    else if (multiplies)
      result *= other;
    else
      result = fmaxf(result, other);
  }
  return result;
}

static float bound(magnitudes *m, ir_value v, int depth) {
  const ir_node *node = ir_at(m->graph, v);
  float result = NAN;
  if (recall(&m->known, node->key, &result)) return result;
  if (node->op == IR_BROADCAST) return bound(m, node->operands[0], depth);
  if (ir_elements(m->graph, v) > SMALL_ELEMENTS && depth < MAX_DEPTH)
    result = bound_from_operands(m, node, depth);
  if (!(result < LARGE_FACTOR)) result = measure(m, v);
  remember(&m->known, node->key, result);
  return result;
}

double magnitude_of(magnitudes *m, ir_value v) { return bound(m, v, 0); }

bool magnitude_fits_half(magnitudes *m, ir_value v) {
  double largest = magnitude_of(m, v);
  return largest == 0 || (largest >= HALF_NORMAL_MIN && largest <= HALF_MAX);
}

static float find_specials(tn_type type, const void *data, size_t count) {
  (void)type;
  int found = 0;
  for (size_t i = 0; i < count; i++) found |= !(fabsf(((const float *)data)[i]) <= FLT_MAX);
  return (float)found;
}

bool constant_is_finite(magnitudes *m, ir_value v) {
  v = ir_skip_reordering(m->graph, v);
  return read_once(m, v, hash_string(ir_at(m->graph, v)->key, "specials"), find_specials) == 0;
}

int weights_operand(const ir_graph *g, const ir_node *product) {
  if (product->type != TN_TYPE_F32 || (product->op != IR_MATMUL && product->op != IR_CONV)) return -1;
  if (ir_at(g, product->operands[1])->is_constant) return 1;
  return product->op == IR_MATMUL && ir_at(g, product->operands[0])->is_constant ? 0 : -1;
}

// Weights as matrices, one after the other, in which `taps` neighbours make one column.
typedef struct weight_table {
  ir_value source;
  int64_t rows, columns, taps;
  bool rows_are_outputs;
} weight_table;

static weight_table table_of(const ir_graph *g, const ir_node *product) {
  int side = weights_operand(g, product) == 1;
  ir_value v = product->operands[side];
  const ir_node *node = ir_at(g, v);
  if (product->op == IR_CONV)
    return (weight_table){v, ir_dim(g, v, 0), ir_dim(g, v, 1), shape_span(&node->shape, 2, node->shape.rank),
                          true};
  // Most are stored transposed, and are as easy to read so.
  int last = node->shape.rank - 1;
  bool is_transposed =
      node->op == IR_TRANSPOSE && node->order[last] == last - 1 && node->order[last - 1] == last;
  if (is_transposed) v = node->operands[0];
  return (weight_table){v, ir_dim(g, v, -2), ir_dim(g, v, -1), 1, (side == 0) != is_transposed};
}

static void scan_table(magnitudes *m, const weight_table *t, float *of_rows, float *of_columns) {
  ir_graph *g = m->graph;
  size_t width = (size_t)(t->columns * t->taps), count = (size_t)ir_elements(g, t->source);
  int32_t *sizes = ARENA_NEW(m->known.memory, int32_t, width);
  arena scratch = {0};
  const void *data;
  g->status = ir_constant_compute(g, t->source, &scratch, &data);
  for (size_t row = 0; g->status == TN_OK && row * width < count; row++) {
    const float *elements = (const float *)data + row * width;
    of_rows[row % t->rows] = fmaxf(of_rows[row % t->rows], scan_fp32(elements, width));
    for (size_t i = 0; i < width; i++) {
      int32_t bits = finite_size(elements, i);
      sizes[i] = bits > sizes[i] ? bits : sizes[i];
    }
  }
  arena_free(&scratch);
  for (int64_t i = 0; i < t->columns; i++) of_columns[i] = scan_fp32(sizes + i * t->taps, (size_t)t->taps);
}

static float least_above_zero(const float *sizes, int64_t count) {
  float least = INFINITY;
  for (int64_t i = 0; i < count; i++)
    if (sizes[i] > 0) least = fminf(least, sizes[i]);
  return least;
}

static hash128 weights_key(const ir_graph *g, const ir_node *product) {
  int role[] = {product->op, weights_operand(g, product) == 1};
  return hash_bytes(ir_at(g, product->operands[role[1]])->key, role, sizeof role);
}

static const weight_sizes even = {WEIGHTS_EVEN}, levelled = {WEIGHTS_LEVELLED};

static const weight_sizes *measure_weights(magnitudes *m, const ir_node *product) {
  weight_table t = table_of(m->graph, product);
  float *of_rows = ARENA_NEW(m->known.memory, float, t.rows);
  float *of_columns = ARENA_NEW(m->known.memory, float, t.columns);
  scan_table(m, &t, of_rows, of_columns);
  float largest = scan_fp32(of_rows, (size_t)t.rows);
  float least_row = least_above_zero(of_rows, t.rows), least_column = least_above_zero(of_columns, t.columns);
  if (largest <= HALF_MAX && fminf(least_row, least_column) >= HALF_NORMAL_MIN &&
      largest <= UNEVEN_RATIO * (t.rows_are_outputs ? least_column : least_row))
    return &even;
  size_t bytes = (size_t)(t.rows_are_outputs ? t.rows : t.columns) * sizeof(float);
  weight_sizes found = {WEIGHTS_UNEVEN,
                        arena_copy(m->saved->memory, t.rows_are_outputs ? of_rows : of_columns, bytes)};
  return arena_copy(m->saved->memory, &found, sizeof found);
}

weight_sizes weights_measure(magnitudes *m, const ir_node *product) {
  if (weights_operand(m->graph, product) < 0 || m->graph->status != TN_OK) return even;
  hash128 key = weights_key(m->graph, product);
  const weight_sizes *found = (const weight_sizes *)hash_table_get(m->saved, key);
  if (!found) found = measure_weights(m, product);
  if (m->graph->status == TN_OK) hash_table_set(m->saved, key, (uintptr_t)found);
  return *found;
}

void weights_note_levelled(magnitudes *m, const ir_node *product) {
  hash_table_set(m->saved, weights_key(m->graph, product), (uintptr_t)&levelled);
}
