#include "ir/analysis/index_range.h"

#include "base/number.h"

#define MOST_NODES 48
#define LONGEST_TABLE 8192

typedef struct interval {
  int64_t low, high;
} interval;

static const interval any_int = {INT32_MIN, INT32_MAX};

static interval of_table(const ir_node *node, int64_t count) {
  interval found = {INT32_MAX, INT32_MIN};
  for (int64_t i = 0; i < count; i++) {
    int64_t number = ((const int32_t *)node->data)[i];
    found = (interval){min_i64(found.low, number), max_i64(found.high, number)};
  }
  return found;
}

static interval combined(ir_scalar scalar, interval a, interval b) {
  if (scalar == IR_MIN) return (interval){min_i64(a.low, b.low), min_i64(a.high, b.high)};
  if (scalar == IR_MAX) return (interval){max_i64(a.low, b.low), max_i64(a.high, b.high)};
  if (a.low < 0 || b.low < 0) return any_int;
  interval exact = scalar == IR_ADD ? (interval){a.low + b.low, a.high + b.high}
                                    : (interval){a.low * b.low, a.high * b.high};
  return exact.high <= INT32_MAX ? exact : any_int;
}

static interval interval_of(const ir_graph *g, ir_value v, int *nodes_left) {
  const ir_node *node = ir_at(g, v);
  if (--*nodes_left < 0) return any_int;
  if (node->op == IR_CONSTANT)
    return ir_elements(g, v) <= LONGEST_TABLE ? of_table(node, ir_elements(g, v)) : any_int;
  if (node->op >= IR_RESHAPE && node->op <= IR_BROADCAST)
    return interval_of(g, node->operands[0], nodes_left);
  if (node->op != IR_MAP ||
      (node->scalar != IR_MIN && node->scalar != IR_MAX && node->scalar != IR_ADD && node->scalar != IR_MUL))
    return any_int;
  interval first = interval_of(g, node->operands[0], nodes_left);
  return combined(node->scalar, first, interval_of(g, node->operands[1], nodes_left));
}

bool ir_indices_fit(const ir_graph *g, ir_value indices, int64_t count) {
  if (ir_type(g, indices) != TN_TYPE_I32) return false;
  interval found = interval_of(g, indices, &(int){MOST_NODES});
  return found.low >= 0 && found.high < count;
}
