// A plug-in as it was written for the first release: it multiplies fp32 matrices. Don't change it.
#include <stdlib.h>
#include <string.h>
#include <tenon/unit.h>

// It takes x [M, 2] times a constant [2, 2].
typedef struct product {
  int64_t rows;
  float weights[2][2];
} product;

static bool open_unit(const char *options, tn_unit_info *info, void **unit, tn_unit_text *error) {
  (void)options, (void)error;
  *info = (tn_unit_info){{"an abacus"}, 1U << TN_PRIMITIVE_MATMUL, 1U << TN_TYPE_F32};
  *unit = NULL;
  return true;
}

static bool compile(void *unit, const tn_unit_graph *graph, void **program, tn_unit_text *error) {
  (void)unit;
  const tn_unit_node *node = graph->outputs[0];
  *error = (tn_unit_text){"is not the product that it knows"};
  if (graph->node_count != 3 || node->primitive != TN_PRIMITIVE_MATMUL || node->operand_count != 2 ||
      node->shape.rank != 2 || node->operands[1] != &graph->nodes[1] || !node->operands[1]->data)
    return false;
  product *made = *program = malloc(sizeof *made);
  if (!made) return false;
  made->rows = node->shape.dims[0];
  memcpy(made->weights, node->operands[1]->data, sizeof made->weights);
  return true;
}

static bool run(void *program, const void *const *inputs, void *const *outputs, tn_unit_text *error) {
  (void)error;
  const product *p = program;
  const float *x = inputs[0];
  float *y = outputs[0];
  for (int64_t i = 0; i < 2 * p->rows; i++)
    y[i] = x[i / 2 * 2] * p->weights[0][i % 2] + x[i / 2 * 2 + 1] * p->weights[1][i % 2];
  return true;
}

const tn_unit_interface *tn_unit_entry(void) {
  static const tn_unit_interface unit = {TN_UNIT_VERSION, "first", open_unit, free, NULL, compile, run, free};
  return &unit;
}
