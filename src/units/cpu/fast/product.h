// Matrix products and convolutions on oneDNN, with the maps that follow them.
#pragma once

#include "units/cpu/fast/builder.h"

// result = quantise(clamp(scales * ((left - zero) x right) + bias + residual)). A part that is absent is
// IR_NONE.
typedef struct product_form {
  ir_value anchor;
  ir_value left, right;                   // fp32, or bytes
  bool transposes_left, transposes_right; // in the last two axes
  ir_value zero;                          // one element, of the left's type
  ir_value left_scale, right_scale;       // one element; one, or one for each channel
  ir_value bias, residual;
  bool clamps;
  float low, high;
  bool quantises; // to the result's type, by round(x / step) + offset
  float step, offset;
  plan_values inner; // the values that it computes, but for the result
} product_form;

// The longest form that ends in `v`. False if it ends in no product. With `finds_bytes`, a product of
// dequantised values is taken on their bytes.
bool product_form_match(fast_builder *b, ir_value v, bool finds_bytes, product_form *form);

// Whether oneDNN multiplies these bytes exactly on this processor. False if it is not present.
bool product_takes_bytes(ir_graph *g, ir_value left, ir_value right);

typedef struct fast_product fast_product;

tn_status fast_product_make_code(fast_product *product);
void fast_product_destroy(fast_product *product);
