#include "arithmetic.h"

#include <math.h>

#define BROADCASTS "auto_broadcast=\"numpy\""
#define F32 TN_TYPE_F32

layer_id write_convert(writer *w, layer_id x, tn_type type, const char *name) {
  words data = words_of("destination_type=\"%s\"", type_word(type));
  return write_layer(w, (layer){"Convert", 1, type, data.chars, name, INPUTS(x)});
}

static layer_id unary(writer *w, const char *kind, tn_type type, layer_id x) {
  return write_layer(w, (layer){kind, 1, type, INPUTS(x)});
}

layer_id write_binary(writer *w, const char *kind, tn_type result, layer_id x, layer_id y) {
  return write_layer(w, (layer){kind, 1, result, BROADCASTS, INPUTS(x, y)});
}

layer_id write_select(writer *w, tn_type type, layer_id condition, layer_id x, layer_id y) {
  return write_layer(w, (layer){"Select", 1, type, BROADCASTS, INPUTS(condition, x, y)});
}

static layer_id times(writer *w, tn_type type, layer_id x, layer_id y) {
  return write_binary(w, "Multiply", type, x, y);
}

static layer_id plus(writer *w, tn_type type, layer_id x, layer_id y) {
  return write_binary(w, "Add", type, x, y);
}

static layer_id minus(writer *w, tn_type type, layer_id x, layer_id y) {
  return write_binary(w, "Subtract", type, x, y);
}

static layer_id less(writer *w, layer_id x, layer_id y) {
  return write_binary(w, "Less", TN_TYPE_BOOL, x, y);
}

layer_id write_number(writer *w, tn_type type, double value) {
  layer_id wide = write_constant(w, F32, &(tn_shape){0}, &(float){(float)value});
  return type == F32 ? wide : write_convert(w, wide, type, NULL);
}

layer_id hide(writer *w, tn_type type, layer_id x) {
  return write_select(w, type, write_unknown_truth(w), x, write_number(w, type, 0));
}

static layer_id hidden_number(writer *w, tn_type type, double value) {
  return hide(w, type, write_number(w, type, value));
}

layer_id keep_nan(writer *w, tn_type type, layer_id x, layer_id y) {
  return write_select(w, type, write_binary(w, "Equal", TN_TYPE_BOOL, x, x), y, x);
}

// OpenVINO would move it above a concatenation, also for the other readers of that.
static layer_id size_of(writer *w, tn_type type, layer_id x) {
  return unary(w, "Abs", type, hide(w, type, x));
}

enum { CLASS_MINUS_INFINITY, CLASS_NUMBER, CLASS_NAN };

layer_id write_classes(writer *w, tn_type type, layer_id x) {
  layer_id is_above = less(w, write_number(w, type, -INFINITY), x);
  layer_id ordered = write_select(w, type, is_above, write_number(w, type, CLASS_NUMBER),
                                  write_number(w, type, CLASS_MINUS_INFINITY));
  return write_select(w, type, write_binary(w, "Equal", TN_TYPE_BOOL, x, x), ordered,
                      write_number(w, type, CLASS_NAN));
}

layer_id mend_maximum(writer *w, tn_type type, layer_id maximum, layer_id highest_class) {
  layer_id number = write_number(w, type, CLASS_NUMBER);
  maximum = write_select(w, type, less(w, highest_class, number), write_number(w, type, -INFINITY), maximum);
  return write_select(w, type, less(w, number, highest_class), write_number(w, type, NAN), maximum);
}

// x rounded to `bits` of fp32's 24, by Veltkamp's splitting.
static layer_id leading_bits(writer *w, layer_id x, int bits) {
  layer_id scaled = times(w, F32, x, hidden_number(w, F32, (1 << (24 - bits)) + 1));
  return minus(w, F32, scaled, minus(w, F32, scaled, x));
}

static layer_id rough_quotient(writer *w, tn_type type, layer_id x, layer_id y) {
  return write_binary(w, "Divide", type, x, y);
}

// The products of halves are exact, and so is the remainder that corrects the quotient.
static layer_id quotient(writer *w, layer_id x, layer_id y) {
  layer_id rough = rough_quotient(w, F32, x, y), remainder = x;
  layer_id rough_high = leading_bits(w, rough, 12), y_high = leading_bits(w, y, 12);
  layer_id rough_halves[] = {rough_high, minus(w, F32, rough, rough_high)};
  layer_id y_halves[] = {y_high, minus(w, F32, y, y_high)};
  for (int i = 0; i < 4; i++)
    remainder = minus(w, F32, remainder, times(w, F32, rough_halves[i / 2], y_halves[i % 2]));
  layer_id correction = rough_quotient(w, F32, remainder, y);
  // A larger one comes of an overflow or an underflow.
  layer_id largest = times(w, F32, size_of(w, F32, rough), hidden_number(w, F32, 0x1p-20));
  return write_select(w, F32, less(w, size_of(w, F32, correction), largest), plus(w, F32, rough, correction),
                      rough);
}

// The nearest fp16 value, still as fp32.
static layer_id rounded_to_half(writer *w, layer_id x) {
  layer_id size = size_of(w, F32, x), shift = hidden_number(w, F32, 0.75); // whose last place is 2^-24
  layer_id subnormal = minus(w, F32, plus(w, F32, x, shift), shift);
  layer_id finite =
      write_select(w, F32, less(w, size, write_number(w, F32, 0x1p-14)), subnormal, leading_bits(w, x, 11));
  return write_select(w, F32, less(w, size, write_number(w, F32, 65520)), finite,
                      times(w, F32, x, hidden_number(w, F32, INFINITY)));
}

typedef struct map map;
typedef layer_id map_writer(writer *w, const map *row, const tn_unit_node *node, const layer_id *in);

struct map {
  const char *name;
  map_writer *write;
  const char *kind;
};

static layer_id write_plain(writer *w, const map *row, const tn_unit_node *node, const layer_id *in) {
  const char *data = node->operand_count > 1 ? BROADCASTS : NULL;
  return write_layer(w, (layer){row->kind, 1, node->type, data, NULL, in, node->operand_count});
}

static layer_id write_abs(writer *w, const map *row, const tn_unit_node *node, const layer_id *in) {
  (void)row;
  return size_of(w, node->type, in[0]);
}

static layer_id write_round(writer *w, const map *row, const tn_unit_node *node, const layer_id *in) {
  return write_layer(w, (layer){row->kind, 5, node->type, "mode=\"half_to_even\"", INPUTS(in[0])});
}

static bool is_constant(const tn_unit_node *node) { return node->primitive == TN_PRIMITIVE_CONSTANT; }

static layer_id hidden_operand(writer *w, const tn_unit_node *node, const layer_id *in, int place) {
  return is_constant(node->operands[place]) ? hide(w, node->type, in[place]) : in[place];
}

// Only a product's own bias or scale stays a constant, to be fused with it.
static layer_id write_linear(writer *w, const map *row, const tn_unit_node *node, const layer_id *in) {
  for (int i = 0; i < 2; i++)
    if (node->operands[i]->primitive == TN_PRIMITIVE_MATMUL ||
        node->operands[i]->primitive == TN_PRIMITIVE_CONV)
      return write_plain(w, row, node, in);
  layer_id x = hidden_operand(w, node, in, 0);
  return write_binary(w, row->kind, node->type, x, hidden_operand(w, node, in, 1));
}

static layer_id write_divide(writer *w, const map *row, const tn_unit_node *node, const layer_id *in) {
  (void)row;
  layer_id x = hidden_operand(w, node, in, 0), y = hidden_operand(w, node, in, 1);
  if (!w->computes_fp32) return rough_quotient(w, node->type, x, y);
  x = write_convert(w, x, F32, NULL);
  return write_convert(w, quotient(w, x, write_convert(w, y, F32, NULL)), node->type, NULL);
}

static layer_id write_extreme(writer *w, const map *row, const tn_unit_node *node, const layer_id *in) {
  (void)row;
  layer_id takes_second = does(node, "max") ? less(w, in[0], in[1]) : less(w, in[1], in[0]);
  return keep_nan(w, node->type, in[1], write_select(w, node->type, takes_second, in[1], in[0]));
}

// OpenVINO's overflows early, so it gets half of the power.
static layer_id write_exp(writer *w, const map *row, const tn_unit_node *node, const layer_id *in) {
  tn_type type = node->type;
  layer_id root = unary(w, row->kind, type, times(w, type, in[0], hidden_number(w, type, 0.5)));
  return keep_nan(w, type, in[0], times(w, type, root, root));
}

// OpenVINO's has few digits near 0, where three terms of the series have all.
static layer_id write_erf(writer *w, const map *row, const tn_unit_node *node, const layer_id *in) {
  static const double slope = 1.1283791670955126;
  tn_type type = node->type;
  layer_id square = times(w, type, in[0], in[0]), series = hidden_number(w, type, slope / 10);
  series = plus(w, type, times(w, type, series, square), hidden_number(w, type, -slope / 3));
  series = plus(w, type, times(w, type, series, square), hidden_number(w, type, slope));
  layer_id is_small = less(w, square, write_number(w, type, 1.0 / 64));
  series = times(w, type, series, in[0]);
  return write_select(w, type, is_small, series, unary(w, row->kind, type, in[0]));
}

static layer_id write_cast(writer *w, const map *row, const tn_unit_node *node, const layer_id *in) {
  (void)row;
  bool rounds = w->computes_fp32 && node->type == TN_TYPE_F16 && node->operands[0]->type == F32;
  return write_convert(w, rounds ? rounded_to_half(w, in[0]) : in[0], node->type, NULL);
}

static const map maps[] = {
    {"copy", write_cast},
    {"cast", write_cast},
    {"neg", write_plain, "Negative"},
    {"abs", write_abs},
    {"floor", write_plain, "Floor"},
    {"ceil", write_plain, "Ceiling"},
    {"round", write_round, "Round"},
    {"sqrt", write_plain, "Sqrt"},
    {"exp", write_exp, "Exp"},
    {"log", write_plain, "Log"},
    {"sin", write_plain, "Sin"},
    {"cos", write_plain, "Cos"},
    {"tanh", write_plain, "Tanh"},
    {"erf", write_erf, "Erf"},
    {"sigmoid", write_plain, "Sigmoid"},
    {"add", write_linear, "Add"},
    {"sub", write_linear, "Subtract"},
    {"mul", write_linear, "Multiply"},
    {"div", write_divide},
    {"min", write_extreme},
    {"max", write_extreme},
    {"equal", write_plain, "Equal"},
    {"less", write_plain, "Less"},
    {"less_equal", write_plain, "LessEqual"},
    {"select", write_plain, "Select"},
};

static const map *find_map(const tn_unit_node *node) {
  for (size_t i = 0; i < sizeof maps / sizeof *maps; i++)
    if (does(node, maps[i].name)) return &maps[i];
  return NULL;
}

bool has_map(const tn_unit_node *node) {
  return find_map(node) && !(does(node, "cast") && node->type == TN_TYPE_BOOL);
}

layer_id write_map(writer *w, const tn_unit_node *node, const layer_id *in) {
  const map *row = find_map(node);
  return row->write(w, row, node, in);
}
