// The sort kernel compares all pairs, the scan kernel gives a line one workgroup, and the suppress kernel
// goes on to a line's end. Long lines need more.
#include "compiler/rewrite/long_lines.h"

#include "base/number.h"
#include "base/type.h"

// Sorting by digits takes dozens of steps, and about this many comparisons for each byte of a key.
#define PAIRS_A_BYTE 512
#define MANY_PAIRS (1 << 28)
#define MOST_DIGIT_BITS 7
#define LONG_SCAN 65536
#define SCAN_PIECE 1024
#define FEWEST_BOXES 256 // in a piece
#define PIECE_GROWTH 4
// With so few lines, of several such pieces, most of a device would be idle.
#define FEW_LINES 4
#define SETTLED_BOXES 512
#define SHARES_WANTED 128

// [lines, pieces, piece]
static ir_value in_pieces(ir_graph *g, ir_value lines, int64_t piece, ir_value fill) {
  int64_t length = ir_dim(g, lines, 1), pieces = divide_up(length, piece);
  lines = ir_pad(g, lines, (int64_t[2]){0}, (int64_t[2]){0, pieces * piece - length}, IR_EDGE_FILL, fill);
  return ir_reshape(g, lines, SHAPE(ir_dim(g, lines, 0), pieces, piece));
}

// The last two axes as one.
static ir_value joined(ir_graph *g, ir_value x) {
  return ir_reshape(g, x, SHAPE(ir_dim(g, x, 0), ir_elements(g, x) / ir_dim(g, x, 0)));
}

static ir_value to_lines(ir_graph *g, ir_value x, int axis) {
  int64_t length = ir_dim(g, x, axis);
  return ir_reshape(g, ir_move_axis(g, x, axis, -1), SHAPE(ir_elements(g, x) / length, length));
}

// Also drops the padding.
static ir_value from_lines(ir_graph *g, ir_value lines, ir_value like, int axis) {
  lines = ir_narrow(g, lines, 1, 0, ir_dim(g, like, axis));
  return ir_move_axis(g, ir_reshape(g, lines, ir_shape(g, ir_move_axis(g, like, axis, -1))), -1, axis);
}

// Each piece of a long line starts from the total of those before it. The result may have padding.
static ir_value scan_lines(ir_graph *g, ir_value lines, ir_combine combine) {
  if (ir_dim(g, lines, 1) <= LONG_SCAN) return ir_scan(g, lines, combine, 1);
  ir_value identity = ir_identity(g, ir_type(g, lines), combine),
           x = in_pieces(g, lines, SCAN_PIECE, identity);
  ir_value starts = ir_pad(g, ir_scan(g, ir_reduce(g, x, combine, 1u << 2), combine, 1), (int64_t[3]){0, 1},
                           (int64_t[3]){0, -1}, IR_EDGE_FILL, identity);
  return joined(g,
                ir_binary(g, combine == IR_COMBINE_SUM ? IR_ADD : IR_MUL, starts, ir_scan(g, x, combine, 2)));
}

// [lines, pieces, base]: what a piece's digits that equal each of `wanted` are worth together. That comes
// first, so a thread counts for several neighbours, and needs no other's sums.
static ir_value count_equal(ir_graph *g, ir_value wanted, ir_value digits, ir_value worth) {
  ir_value marks = ir_equal(g, ir_unsqueeze(g, wanted, 2), ir_unsqueeze(g, digits, 3));
  ir_value terms = ir_select(g, marks, worth, ir_integer(g, TN_TYPE_I32, 0));
  return ir_squeeze(g, ir_reduce(g, terms, IR_COMBINE_SUM, 1u << 2), 1u << 2);
}

// Where a stable sort puts each of [lines, pieces, base] digits. A running count, by digit and then by piece,
// says where a piece's equal digits end, and each steps back over those that follow it.
static ir_value places_of_digits(ir_graph *g, ir_value digits) {
  int64_t pieces = ir_dim(g, digits, 1), base = ir_dim(g, digits, 2);
  ir_value each = ir_broadcast(g, count_along(g, TN_TYPE_I32, base, 2, 3), ir_shape(g, digits));
  ir_value counts = count_equal(g, each, digits, ir_integer(g, TN_TYPE_I32, 1));
  ir_value ends = scan_lines(g, joined(g, ir_swap_axes(g, counts, 1, 2)), IR_COMBINE_SUM);
  ir_value follows = ir_binary(g, IR_LESS_EQUAL, count_along(g, TN_TYPE_I32, base, 3, 4),
                               count_along(g, TN_TYPE_I32, base, 2, 4));
  ir_value back = joined(g, count_equal(g, digits, digits, ir_cast(g, follows, TN_TYPE_I32)));
  ir_value own =
      ir_add(g, with_integer(g, IR_MUL, digits, pieces), count_along(g, TN_TYPE_I32, pieces, 1, 3));
  return ir_sub(g, ir_gather(g, ends, joined(g, own), 1), back);
}

// The padding stays last, since its digits are the largest.
ir_value sort_by_digits(ir_graph *g, ir_value keys, int axis, int bits) {
  int64_t digit_bits = divide_up(bits, divide_up(bits, MOST_DIGIT_BITS)), base = (int64_t)1 << digit_bits;
  ir_value lines =
      in_pieces(g, to_lines(g, keys, axis), base, ir_identity(g, ir_type(g, keys), IR_COMBINE_MIN));
  tn_shape pieces = *ir_shape(g, lines);
  lines = joined(g, lines);
  ir_value order =
      ir_broadcast(g, count_along(g, TN_TYPE_I32, ir_dim(g, lines, 1), 1, 2), ir_shape(g, lines));
  for (int64_t shift = 0; shift < bits; shift += digit_bits) {
    ir_value digits = with_integer(g, IR_SHIFT_RIGHT, ir_gather(g, lines, order, 1), shift);
    digits = ir_cast(g, with_integer(g, IR_AND, digits, base - 1), TN_TYPE_I32);
    order = ir_put(g, ir_full(g, TN_TYPE_I32, ir_shape(g, lines), 0),
                   places_of_digits(g, ir_reshape(g, digits, &pieces)), order, 1);
  }
  return from_lines(g, order, keys, axis);
}

// Unsigned integers that rise as the numbers do.
static ir_value keys_of(ir_graph *g, ir_value x) {
  tn_type type = ir_type(g, x);
  if (type == TN_TYPE_U32 || type == TN_TYPE_U64) return x;
  bool is_long = tn_type_size(type) == 8;
  tn_type whole = is_long ? TN_TYPE_I64 : TN_TYPE_I32;
  int64_t most = is_long ? INT64_MAX : INT32_MAX;
  if (type_is_float(type)) {
    ir_value bits = ir_bitcast(g, is_long ? x : ir_cast(g, x, TN_TYPE_F32), whole);
    ir_value size = with_integer(g, IR_AND, bits, most);
    x = ir_select(g, ir_unary(g, IR_IS_NAN, x), ir_integer(g, whole, most),
                  ir_select(g, with_integer(g, IR_LESS, bits, 0), ir_unary(g, IR_NEG, size), size));
  }
  x = with_integer(g, IR_XOR, ir_cast(g, x, whole), -most - 1);
  return ir_bitcast(g, x, is_long ? TN_TYPE_U64 : TN_TYPE_U32);
}

static ir_value sort_long_lines(ir_graph *g, const ir_node *node) {
  int64_t length = node->shape.dims[node->sort.axis];
  int bytes = tn_type_size(ir_type(g, node->operands[0])) == 8 ? 8 : 4;
  if (length <= (int64_t)PAIRS_A_BYTE * bytes || shape_elements(&node->shape) <= MANY_PAIRS / length ||
      length > INT32_MAX / 2)
    return IR_NONE;
  ir_value keys = keys_of(g, node->operands[0]);
  if (node->sort.descending) keys = ir_unary(g, IR_NOT, keys);
  return ir_cast(g, sort_by_digits(g, keys, node->sort.axis, 8 * bytes), TN_TYPE_I64);
}

static ir_value scan_long_lines(ir_graph *g, const ir_node *node) {
  ir_value x = node->operands[0];
  if (ir_dim(g, x, node->scan.axis) <= LONG_SCAN) return IR_NONE;
  tn_type wide = type_unhalved(node->type);
  ir_value lines = scan_lines(g, to_lines(g, ir_cast(g, x, wide), node->scan.axis), node->scan.combine);
  return ir_cast(g, from_lines(g, lines, x, node->scan.axis), node->type);
}

typedef struct survivors {
  ir_value boxes; // [lines, most, 4]
  ir_value count; // [lines, 1], which may be above `most`
} survivors;

// The first `most` that stay. The others all go to one spare slot.
static survivors first_survivors(ir_graph *g, ir_value boxes, ir_value stays, int64_t most) {
  int64_t length = ir_dim(g, stays, 1);
  ir_value running = ir_scan(g, ir_cast(g, stays, TN_TYPE_I32), IR_COMBINE_SUM, 1);
  ir_value has_room = ir_binary(g, IR_AND, stays, with_integer(g, IR_LESS_EQUAL, running, most));
  ir_value places = ir_put(g, ir_full(g, TN_TYPE_I32, SHAPE(ir_dim(g, stays, 0), most + 1), 0),
                           ir_select(g, has_room, running, ir_integer(g, TN_TYPE_I32, 0)),
                           ir_broadcast(g, count_along(g, TN_TYPE_I32, length, 1, 2), ir_shape(g, stays)), 1);
  return (survivors){ir_gather(g, boxes, ir_unsqueeze(g, ir_narrow(g, places, 1, 1, most), 2), 1),
                     ir_narrow(g, running, 1, length - 1, 1)};
}

// Of [lines, boxes, width]: a piece, and behind it each of the shares, as [lines * shares, boxes, width]. A
// slice would put the piece's start in each kernel. With the places in memory, all the pieces have one.
static ir_value behind_piece(ir_graph *g, ir_value x, int64_t start, int64_t shares) {
  int64_t lines = ir_dim(g, x, 0), share = ir_dim(g, x, 1) / shares, width = ir_dim(g, x, 2);
  ir_value places = ir_reshape(g, with_integer(g, IR_ADD, ir_iota(g, SETTLED_BOXES), start),
                               SHAPE(1, 2, SETTLED_BOXES / 2, 1));
  ir_value piece =
      ir_reshape(g, ir_gather(g, ir_unsqueeze(g, x, 1), places, 2), SHAPE(lines, 1, SETTLED_BOXES, width));
  ir_value parts[] = {ir_broadcast(g, piece, SHAPE(lines, shares, SETTLED_BOXES, width)),
                      ir_reshape(g, x, SHAPE(lines, shares, share, width))};
  return ir_reshape(g, ir_concat(g, parts, 2, 2), SHAPE(lines * shares, SETTLED_BOXES + share, width));
}

// Where most boxes may stay, a step takes only a piece. Each of its workgroups settles that for itself, and
// then strikes out what it overlaps in a share of the line.
static ir_value suppress_side_by_side(ir_graph *g, const ir_node *node) {
  int64_t lines = node->shape.dims[0], length = node->shape.dims[1];
  if (lines > FEW_LINES || length <= 2 * (int64_t)SETTLED_BOXES) return IR_NONE;
  int64_t share = round_up(divide_up(length, SHARES_WANTED / lines), SETTLED_BOXES),
          shares = divide_up(length, share);
  int64_t after[3] = {0, shares * share - length};
  ir_value boxes = ir_pad(g, node->operands[0], (int64_t[3]){0}, after, IR_EDGE_FILL, IR_NONE);
  ir_value standing =
      ir_pad(g, ir_unsqueeze(g, node->operands[1], 2), (int64_t[3]){0}, after, IR_EDGE_FILL, IR_NONE);
  ARRAY(ir_value) results = {0};
  for (int64_t start = 0; start < length && g->status == TN_OK; start += SETTLED_BOXES) {
    ir_value stays = ir_suppress(g, behind_piece(g, boxes, start, shares),
                                 ir_squeeze(g, behind_piece(g, standing, start, shares), 1u << 2),
                                 node->operands[2], SETTLED_BOXES + share, SETTLED_BOXES);
    stays = ir_reshape(g, stays, SHAPE(lines, shares, SETTLED_BOXES + share));
    ir_value piece = joined(g, ir_narrow(g, ir_narrow(g, stays, 1, 0, 1), 2, 0, SETTLED_BOXES));
    ARRAY_PUSH(g->memory, results, piece);
    standing = ir_reshape(g, ir_narrow(g, stays, 2, SETTLED_BOXES, share), SHAPE(lines, shares * share, 1));
  }
  return ir_narrow(g, ir_concat(g, results.items, results.count, 1), 1, 0, length);
}

// Takes the boxes in pieces that grow, each behind those that have stayed so far. A piece that comes after
// the last that is needed has no candidates, so the kernel compares nothing in it.
static ir_value suppress_long_lines(ir_graph *g, const ir_node *node) {
  int64_t length = node->shape.dims[1], most = node->suppress.most;
  int64_t end = max_i64(FEWEST_BOXES, PIECE_GROWTH * most);
  if (most < 1) return IR_NONE;
  if (end > length / PIECE_GROWTH) return suppress_side_by_side(g, node);
  ir_value all_boxes = node->operands[0], all_candidates = node->operands[1], limit = node->operands[2];
  ir_value boxes = ir_narrow(g, all_boxes, 1, 0, end);
  ir_value stays = ir_suppress(g, boxes, ir_narrow(g, all_candidates, 1, 0, end), limit, most, end);
  ARRAY(ir_value) results = {0};
  ARRAY_PUSH(g->memory, results, stays);
  while (end < length) {
    // The last piece takes in a short remainder.
    int64_t start = end, size = (2 * PIECE_GROWTH * end > length ? length : PIECE_GROWTH * end) - start;
    end = start + size;
    survivors before = first_survivors(g, boxes, stays, most);
    ir_value is_there = ir_less(g, count_along(g, TN_TYPE_I32, most, 1, 2), before.count);
    ir_value fresh = ir_narrow(g, all_candidates, 1, start, size);
    ir_value has_fresh =
        ir_cast(g, ir_reduce(g, ir_cast(g, fresh, TN_TYPE_I32), IR_COMBINE_MAX, 1u << 1), TN_TYPE_BOOL);
    ir_value goes_on = ir_binary(g, IR_AND, has_fresh, with_integer(g, IR_LESS, before.count, most));
    ir_value candidates = ir_binary(g, IR_AND, goes_on, ir_concat(g, (ir_value[]){is_there, fresh}, 2, 1));
    boxes = ir_concat(g, (ir_value[]){before.boxes, ir_narrow(g, all_boxes, 1, start, size)}, 2, 1);
    ir_value added = ir_narrow(g, ir_suppress(g, boxes, candidates, limit, most, most + size), 1, most, size);
    stays = ir_concat(g, (ir_value[]){is_there, added}, 2, 1);
    ARRAY_PUSH(g->memory, results, added);
  }
  return ir_concat(g, results.items, results.count, 1);
}

static ir_value cut_lines(rewriter *r, ir_value v) {
  const ir_node *node = ir_at(r->graph, v);
  if (node->op == IR_SORT) return sort_long_lines(r->graph, node);
  if (node->op == IR_SUPPRESS) return suppress_long_lines(r->graph, node);
  return node->op == IR_SCAN ? scan_long_lines(r->graph, node) : IR_NONE;
}

tn_status pass_long_lines(compilation *c) { return c->on_device ? rewrite_graph(c, cut_lines, NULL) : TN_OK; }
