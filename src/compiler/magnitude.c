#include "compiler/magnitude.h"

#include <math.h>
#include <string.h>

#include "base/type.h"
#include "ir/constant.h"

// A constant up to this size is simply computed.
#define SMALL_ELEMENTS 4096
// So is one whose leaves lie deeper than this.
#define MAX_DEPTH 16

magnitudes magnitudes_start(compilation *c) {
  return (magnitudes){c->graph, {.memory = &c->scratch}, c->options->constant_magnitudes};
}

// The bits of floats that are not negative are in the floats' order. This loop reads every weight, and
// vectorises.
static float scan_fp32(const void *data, size_t count) {
  int32_t largest = 0;
  for (size_t i = 0; i < count; i++) {
    int32_t bits;
    memcpy(&bits, (const char *)data + i * sizeof bits, sizeof bits);
    bits &= INT32_MAX;
    bits = bits < 0x7f800000 ? bits : 0;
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

static float measure(magnitudes *m, ir_value v) {
  ir_graph *g = m->graph;
  const ir_node *node = ir_at(g, v);
  size_t count = (size_t)ir_elements(g, v);
  if (count <= SMALL_ELEMENTS) {
    const void *data = ir_constant_data(g, v);
    return data ? scan(node->type, data, count) : 0;
  }
  float magnitude = 0;
  if (g->status != TN_OK || (m->saved && recall(m->saved, node->key, &magnitude))) return magnitude;
  arena scratch = {0};
  const void *data;
  g->status = ir_constant_compute(g, v, &scratch, &data);
  if (g->status == TN_OK) magnitude = scan(node->type, data, count);
  arena_free(&scratch);
  if (g->status == TN_OK && m->saved) remember(m->saved, node->key, magnitude);
  return magnitude;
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
