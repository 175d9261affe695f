// Quantised values as the lowerings spell them, and their products in the form that int8 kernels take.
#pragma once

#include "compiler/rewrite/rewrite.h"

// (bytes - zero) * scale. `bytes` is int8, and `zero` is an int32 within int8's range.
typedef struct quantised {
  ir_value bytes;
  ir_value zero;  // IR_NONE means 0
  ir_value scale; // a constant; IR_NONE for a value that is still int32
} quantised;

// An int8 or uint8 tensor less its zero point, as int32, or scaled to fp32; and views of those.
bool match_quantised(ir_graph *g, ir_value v, quantised *q);
// The int32 value bytes - zero.
ir_value quantised_steps(ir_graph *g, quantised q);
// The uint8 value that is 128 more, in the form from which match_quantised gets `bytes` back.
ir_value quantised_unsigned(ir_graph *g, ir_value bytes);
// True for what is computed from one int8 tensor by casts and single constants alone.
bool value_is_dequantised(const ir_graph *g, ir_value v);

// True if a zero point or scale of the product's operand is the same all along each of its sums.
bool product_shares(const ir_graph *g, const ir_node *product, int operand, ir_value parameter);
// The exact int32 sums of the product `v` on these operands, as a product of bytes and corrections for the
// zero points. IR_NONE if it has no such form.
ir_value byte_product(ir_graph *g, ir_value v, quantised left, quantised right);
