#include "ir/analysis/packed.h"

#include "base/type.h"
#include "ir/compose.h"
#include "ir/constant.h"

static const ir_node *map_of(const ir_graph *g, ir_value v, ir_scalar scalar) {
  const ir_node *node = ir_at(g, v);
  return node->op == IR_MAP && node->scalar == scalar ? node : NULL;
}

// Past reshapes, and the casts that keep a byte's or a scale's value.
static ir_value source_of(const ir_graph *g, ir_value v) {
  for (;;) {
    v = ir_skip_reshape(g, v);
    const ir_node *cast = map_of(g, v, IR_CAST);
    tn_type from = cast ? ir_type(g, cast->operands[0]) : TN_TYPE_NONE;
    if (!cast || !(cast->type == TN_TYPE_F32 || (cast->type == TN_TYPE_I32 && from == TN_TYPE_U8))) return v;
    v = cast->operands[0];
  }
}

// A table whose elements are each repeated along the last axis. Gives how often, or 0.
static int64_t match_spread(const ir_graph *g, ir_value v, int64_t elements, ir_value *table) {
  const ir_node *spread = ir_at(g, source_of(g, v));
  if (spread->op != IR_BROADCAST || shape_elements(&spread->shape) != elements) return 0;
  *table = spread->operands[0];
  int64_t block = spread->shape.dims[spread->shape.rank - 1];
  return ir_dim(g, *table, -1) == 1 && ir_elements(g, *table) * block == elements ? block : 0;
}

static bool match_codes(ir_graph *g, ir_value v, packed_weights *found) {
  const ir_node *masked = map_of(g, source_of(g, v), IR_AND);
  const ir_node *shifted = masked ? map_of(g, masked->operands[0], IR_SHIFT_RIGHT) : NULL;
  double mask;
  if (!shifted || shifted->type != TN_TYPE_I32 || !ir_uniform_number(g, masked->operands[1], &mask))
    return false;
  ir_value wide = shifted->operands[0], shifts = shifted->operands[1];
  int64_t per_byte = ir_elements(g, shifts);
  if (per_byte > 2 || ir_dim(g, shifts, -1) != per_byte || ir_dim(g, wide, -1) != 1) return false;
  found->bits = (int)(8 / per_byte);
  found->bytes = source_of(g, wide);
  const int32_t *amounts = ir_constant_data(g, shifts);
  return amounts && amounts[0] == 0 && amounts[per_byte - 1] == 8 - found->bits &&
         mask == (1 << found->bits) - 1 && ir_type(g, found->bytes) == TN_TYPE_U8 &&
         ir_elements(g, found->bytes) * per_byte == found->columns * found->depth;
}

// What is scaled in fp32, and maybe rounded to 16 bits.
static const ir_node *scaling_of(const ir_graph *g, ir_value v) {
  const ir_node *cast = map_of(g, v, IR_CAST), *scaled = map_of(g, cast ? cast->operands[0] : v, IR_MUL);
  return scaled && scaled->type == TN_TYPE_F32 ? scaled : NULL;
}

bool packed_weights_match(ir_graph *g, ir_value right, packed_weights *found) {
  const ir_node *swapped = ir_at(g, ir_skip_reshape(g, right));
  *found = (packed_weights){.columns = ir_dim(g, right, -1), .depth = ir_dim(g, right, -2)};
  if (!swapped->is_constant || type_unhalved(swapped->type) != TN_TYPE_F32 || swapped->op != IR_TRANSPOSE ||
      !shape_equal(&swapped->shape, SHAPE(found->depth, found->columns)))
    return false;
  const ir_node *scaled = scaling_of(g, swapped->operands[0]);
  const ir_node *centred = scaled ? map_of(g, scaled->operands[0], IR_SUB) : NULL;
  if (!centred) return false;
  int64_t elements = found->columns * found->depth;
  found->block = match_spread(g, scaled->operands[1], elements, &found->scales);
  if (!found->block || found->depth % found->block || !match_codes(g, centred->operands[0], found))
    return false;
  return ir_uniform_number(g, centred->operands[1], &found->zero) ||
         match_spread(g, centred->operands[1], elements, &found->zeros) == found->block;
}

// As [columns, blocks, the rest].
static ir_value keep_table(ir_graph *g, const packed_weights *w, ir_value table) {
  int64_t width = ir_elements(g, table) / w->columns, blocks = w->depth / w->block;
  return ir_reshape(g, ir_isolate(g, ir_reshape(g, table, SHAPE(w->columns, width))),
                    SHAPE(w->columns, blocks, width / blocks));
}

ir_value packed_weights_keep(ir_graph *g, ir_value right, const packed_weights *w) {
  ir_value codes = keep_table(g, w, w->bytes), zeros = w->zeros;
  if (w->bits == 4) {
    codes = ir_unsqueeze(g, codes, 3);
    ir_value halves[] = {ir_binary(g, IR_AND, codes, ir_integer(g, TN_TYPE_U8, 15)),
                         ir_binary(g, IR_SHIFT_RIGHT, codes, ir_integer(g, TN_TYPE_U8, 4))};
    codes = ir_reshape(g, ir_concat(g, halves, 2, 3), SHAPE(w->columns, w->depth / w->block, w->block));
  }
  // Those that are integers were unpacked from bytes.
  if (zeros && !type_is_float(ir_type(g, zeros))) zeros = ir_cast(g, zeros, TN_TYPE_U8);
  zeros = zeros ? ir_cast(g, keep_table(g, w, zeros), TN_TYPE_F32) : ir_number(g, TN_TYPE_F32, w->zero);
  ir_value centred = ir_sub(g, ir_cast(g, codes, TN_TYPE_F32), zeros);
  ir_value weights = ir_mul(g, centred, ir_cast(g, keep_table(g, w, w->scales), TN_TYPE_F32));
  weights = ir_reshape(g, ir_cast(g, weights, ir_type(g, right)), SHAPE(w->columns, w->depth));
  return ir_reshape(g, ir_swap_axes(g, weights, 0, 1), ir_shape(g, right));
}

// The constant that `v` is an isolated copy of, or is unpacked from; else IR_NONE.
static ir_value kept_table(const ir_graph *g, ir_value v) {
  enum { MOST_LINKS = 6 };
  for (int i = 0; i < MOST_LINKS && v; i++) {
    const ir_node *node = ir_at(g, v);
    v = node->operands[0];
    if (node->op == IR_MAP && node->is_isolated) return ir_at(g, v)->is_constant ? v : IR_NONE;
    if (node->op != IR_MAP && node->op != IR_RESHAPE && node->op != IR_CONCAT) break;
  }
  return IR_NONE;
}

bool packed_weights_are_kept(const ir_graph *g, ir_value right, packed_weights *found) {
  const ir_node *swapped = ir_at(g, ir_skip_reshape(g, right));
  const ir_node *scaled =
      swapped->op == IR_TRANSPOSE ? scaling_of(g, ir_skip_reshape(g, swapped->operands[0])) : NULL;
  const ir_node *centred = scaled ? map_of(g, scaled->operands[0], IR_SUB) : NULL;
  if (!centred) return false;
  *found = (packed_weights){kept_table(g, centred->operands[0]), kept_table(g, scaled->operands[1]),
                            kept_table(g, centred->operands[1]), .columns = ir_dim(g, right, -1),
                            .depth = ir_dim(g, right, -2)};
  if (!found->bytes || !found->scales) return false;
  found->block = found->depth / ir_dim(g, found->scales, 1);
  found->bits = (int)(8 * ir_dim(g, found->bytes, 1) / found->depth);
  if (!found->zeros) found->zero = type_read_double(TN_TYPE_F32, ir_at(g, centred->operands[1])->data, 0);
  return true;
}
