// A device may take a subnormal number for zero as soon as it compares it. The sign is the one result that
// then changes by much, so the sign of what the caller gives is read from its bits.
#include "compiler/rewrite/rewrite.h"
#include "compiler/rewrite/training.h"

#define INFINITY_BITS 0x7f800000

static ir_value sign_from_bits(rewriter *r, ir_value v) {
  ir_graph *g = r->graph;
  if (!match_map(g, v, IR_SIGN) || ir_type(g, v) != TN_TYPE_F32) return IR_NONE;
  ir_value x = ir_at(g, v)->operands[0];
  ir_op source = ir_at(g, value_behind_views(g, x))->op;
  if (source != IR_INPUT && source != IR_VARIABLE) return IR_NONE;
  ir_value bits = ir_bitcast(g, x, TN_TYPE_I32), one = ir_integer(g, TN_TYPE_I32, 1);
  ir_value size = ir_binary(g, IR_AND, bits, ir_integer(g, TN_TYPE_I32, INT32_MAX));
  ir_value sign = ir_mul(g, ir_unary(g, IR_SIGN, bits), ir_min(g, size, one));
  return ir_select(g, ir_less(g, ir_integer(g, TN_TYPE_I32, INFINITY_BITS), size), x,
                   ir_cast(g, sign, TN_TYPE_F32));
}

tn_status pass_subnormal_signs(compilation *c) {
  return c->on_device ? rewrite_graph(c, sign_from_bits, NULL) : TN_OK;
}
