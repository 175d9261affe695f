// A device without 8-bit storage can compute a bool, but can't hold one. So each bool passes through a
// uint32, which fusion stores in its place: see planning/fuse_bools.c.
#include "compiler/rewrite/rewrite.h"

static ir_value through_word(rewriter *r, ir_value v) {
  ir_graph *g = r->graph;
  if (ir_type(g, v) != TN_TYPE_BOOL || ir_needs_memory(ir_at(g, v)->op) || match_bool_word(g, v))
    return IR_NONE;
  return ir_cast(g, ir_cast(g, v, TN_TYPE_U32), TN_TYPE_BOOL);
}

ir_value match_bool_word(const ir_graph *g, ir_value v) {
  const ir_node *cast = match_map(g, v, IR_CAST);
  return cast && ir_type(g, cast->operands[0]) == TN_TYPE_U32 ? cast->operands[0] : IR_NONE;
}

tn_status pass_bool_words(compilation *c) {
  return lacks_bools(c) ? rewrite_graph(c, through_word, NULL) : TN_OK;
}
