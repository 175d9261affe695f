// Weights of 4 and 8 bits would be folded to floats, which take up to eight times the memory and the time.
#include "compiler/rewrite/rewrite.h"
#include "ir/analysis/packed.h"

static ir_value keep_packed(rewriter *r, ir_value v) {
  ir_graph *g = r->graph;
  const ir_node *node = ir_at(g, v);
  ir_value right = node->operands[1];
  packed_weights w;
  if (node->op != IR_MATMUL || !packed_weights_match_views(g, right, &w) || w.block * w.bits % 8)
    return IR_NONE;
  return ir_matmul(g, node->operands[0], packed_weights_keep(g, right, &w));
}

tn_status pass_packed_weights(compilation *c) {
  bool has_bytes = c->options->target.gpu_types >> TN_TYPE_U8 & 1;
  return c->on_device && has_bytes ? rewrite_graph(c, keep_packed, NULL) : TN_OK;
}
