// A product as oneDNN's objects. Only builds with TENON_ONEDNN include this.
#pragma once

#include "units/cpu/fast/onednn.h"
#include "units/cpu/fast/product.h"

enum {
  PRODUCT_LEFT,
  PRODUCT_RIGHT,
  PRODUCT_BIAS,
  PRODUCT_RESIDUAL,
  PRODUCT_ZERO,
  PRODUCT_LEFT_SCALE,
  PRODUCT_RIGHT_SCALE,
  PRODUCT_OPERANDS
};

static inline ir_value product_operand(const product_form *form, int which) {
  return (ir_value[]){form->left, form->right,      form->bias,       form->residual,
                      form->zero, form->left_scale, form->right_scale}[which];
}

// A convolution's image and result are channels-last or in blocks, and all else is dense.
struct fast_product {
  const ir_graph *graph;
  product_form form;
  tn_type type; // of the result
  thread_pool *threads;
  bool is_blocked; // but an image of fewer channels than a block is then dense
  dnnl_memory_desc_t layouts[PRODUCT_OPERANDS], result;
  dnnl_memory_desc_t any_layout; // of the right operand, if that is packed
  dnnl_primitive_desc_t description;
  // These belong to the description. `packed` is NULL unless the right operand is constant or a
  // convolution's.
  const_dnnl_memory_desc_t packed, scratch;
  const char *method;
  dnnl_primitive_t code;
  dnnl_primitive_t packer; // for weights that are not constant, which each run packs
};

// Fills in all but the code. False if oneDNN has no fast way to compute it.
bool product_choose_method(fast_product *product);
// It brings its own scratch memory. The caller destroys it.
tn_status product_code_without_clamp(const fast_product *product, dnnl_primitive_t *code);
tn_status product_pack(const fast_product *product, const void *dense, void *packed);
// Equal for products whose packed weights hold the same bytes.
hash128 product_weights_key(const fast_product *product);
