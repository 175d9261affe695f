#include "model.h"

#include "arithmetic.h"

#include <stdlib.h>
#include <string.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

typedef struct operation {
  const char *name, *type;
} operation;

static const operation reductions[] = {
    {"sum", "ReduceSum"}, {"product", "ReduceProd"}, {"min", "ReduceMax"}, {"max", "ReduceMax"}};
static const operation edges[] = {{"fill", "constant"}, {"clamp", "edge"}, {"reflect", "reflect"}};

static const operation *find(const operation *table, size_t count, const tn_unit_node *node) {
  for (size_t i = 0; i < count; i++)
    if (does(node, table[i].name)) return &table[i];
  return NULL;
}
#define FIND(table, node) find((table), COUNT_OF(table), (node))

// Each takes the layers of the node's operands.
typedef layer_id node_writer(writer *w, const tn_unit_node *node, const layer_id *in);

static layer_id reshape(writer *w, tn_type type, layer_id x, const tn_shape *shape) {
  layer_id dims = write_integers(w, shape->dims, shape->rank);
  return write_layer(w, (layer){"Reshape", 1, type, "special_zero=\"false\"", INPUTS(x, dims)});
}

static layer_id write_axes(writer *w, uint32_t set) {
  int64_t axes[TN_MAX_RANK];
  int count = 0;
  for (int axis = 0; axis < TN_MAX_RANK; axis++)
    if (set >> axis & 1) axes[count++] = axis;
  return write_integers(w, axes, count);
}

static layer_id write_reshape(writer *w, const tn_unit_node *node, const layer_id *in) {
  return reshape(w, node->type, in[0], &node->shape);
}

static layer_id write_transpose(writer *w, const tn_unit_node *node, const layer_id *in) {
  return write_layer(w, (layer){"Transpose", 1, node->type,
                                INPUTS(in[0], write_integers(w, node->order, node->shape.rank))});
}

static layer_id slice(writer *w, const tn_unit_node *node, layer_id x, const int64_t *start,
                      const int64_t *stop, const int64_t *step) {
  int rank = node->shape.rank;
  layer_id starts = write_integers(w, start, rank), stops = write_integers(w, stop, rank);
  return write_layer(
      w, (layer){"Slice", 8, node->type, INPUTS(x, starts, stops, write_integers(w, step, rank))});
}

static layer_id write_slice(writer *w, const tn_unit_node *node, const layer_id *in) {
  int rank = node->shape.rank;
  int64_t stop[TN_MAX_RANK];
  for (int axis = 0; axis < rank; axis++) {
    int64_t last = node->start[axis] + (node->shape.dims[axis] - 1) * node->stride[axis];
    stop[axis] = last + (node->stride[axis] < 0 ? -1 : 1);
    if (stop[axis] < 0)
      stop[axis] -= node->operands[0]->shape.dims[axis]; // a negative one counts from the end
  }
  return slice(w, node, in[0], node->start, stop, node->stride);
}

static layer_id broadcast(writer *w, tn_type type, layer_id x, const tn_shape *shape) {
  layer_id dims = write_integers(w, shape->dims, shape->rank);
  return write_layer(w, (layer){"Broadcast", 3, type, "mode=\"numpy\"", INPUTS(x, dims)});
}

static layer_id write_broadcast(writer *w, const tn_unit_node *node, const layer_id *in) {
  return broadcast(w, node->type, in[0], &node->shape);
}

static layer_id pad(writer *w, const tn_unit_node *node, layer_id x, layer_id filler) {
  layer_id inputs[] = {x, write_integers(w, node->before, node->shape.rank), 0, filler};
  inputs[2] = write_integers(w, node->after, node->shape.rank);
  words data = words_of("pad_mode=\"%s\"", FIND(edges, node)->type);
  return write_layer(w, (layer){"Pad", 1, node->type, data.chars, NULL, inputs, does(node, "fill") ? 4 : 3});
}

// OpenVINO takes a filler that is not a constant for 0.
static layer_id write_pad(writer *w, const tn_unit_node *node, const layer_id *in) {
  if (!does(node, "fill") || node->operands[1]->primitive == TN_PRIMITIVE_CONSTANT)
    return pad(w, node, in[0], in[1]);
  tn_type type = node->type;
  layer_id zero = write_number(w, type, 0);
  layer_id ones = broadcast(w, type, write_number(w, type, 1), &node->operands[0]->shape);
  layer_id is_inside = write_convert(w, pad(w, node, ones, zero), TN_TYPE_BOOL, NULL);
  return write_select(w, type, is_inside, pad(w, node, in[0], zero), in[1]);
}

static layer_id write_concat(writer *w, const tn_unit_node *node, const layer_id *in) {
  return write_layer(w, (layer){"Concat", 1, node->type, words_of("axis=\"%d\"", node->axis).chars, NULL, in,
                                node->operand_count});
}

static layer_id multiply(writer *w, tn_type type, layer_id a, layer_id b, bool transposes_b) {
  words data = words_of("transpose_a=\"false\" transpose_b=\"%s\"", transposes_b ? "true" : "false");
  return write_layer(w, (layer){"MatMul", 1, type, data.chars, INPUTS(a, b)});
}

static layer_id write_matmul(writer *w, const tn_unit_node *node, const layer_id *in) {
  return multiply(w, node->type, in[0], in[1], false);
}

static words spatial(const tn_unit_node *node, const int64_t *numbers) {
  return list_of(numbers + 2, node->shape.rank - 2);
}

static words window_attributes(const tn_unit_node *node, const char *more) {
  return words_of("strides=\"%s\" pads_begin=\"%s\" pads_end=\"%s\" auto_pad=\"explicit\" %s",
                  spatial(node, node->stride).chars, spatial(node, node->before).chars,
                  spatial(node, node->after).chars, more);
}

static int64_t reach_of(const tn_unit_node *node, int axis) {
  return (node->window[axis] - 1) * node->dilation[axis] + 1;
}

// OpenVINO gives wrong results for a window that is larger than its input, or that has a stride and takes no
// step.
static bool is_cramped(const tn_unit_node *conv) {
  for (int axis = 2; axis < conv->shape.rank; axis++)
    if (reach_of(conv, axis) > conv->operands[0]->shape.dims[axis] ||
        (conv->shape.dims[axis] == 1 && conv->stride[axis] > 1))
      return true;
  return false;
}

// Gives just what the windows cover, and takes the padding and the idle strides out of `conv`.
static layer_id write_covered(writer *w, tn_unit_node *conv, layer_id x) {
  int rank = conv->shape.rank;
  conv->operation = "fill";
  x = pad(w, conv, x, write_number(w, conv->type, 0));
  int64_t start[TN_MAX_RANK] = {0}, stop[TN_MAX_RANK], step[TN_MAX_RANK];
  for (int axis = 0; axis < rank; axis++) {
    int64_t steps = conv->shape.dims[axis] - 1;
    stop[axis] =
        axis < 2 ? conv->operands[0]->shape.dims[axis] : steps * conv->stride[axis] + reach_of(conv, axis);
    step[axis] = 1;
    conv->before[axis] = conv->after[axis] = 0;
    if (!steps) conv->stride[axis] = 1;
  }
  return hide(w, conv->type, slice(w, conv, x, start, stop, step));
}

static layer_id write_conv(writer *w, const tn_unit_node *given, const layer_id *in) {
  tn_unit_node own = *given, *node = &own;
  layer_id x = is_cramped(node) ? write_covered(w, node, in[0]) : in[0];
  words data =
      window_attributes(node, words_of("dilations=\"%s\"", spatial(node, node->dilation).chars).chars);
  if (node->groups == 1)
    return write_layer(w, (layer){"Convolution", 1, node->type, data.chars, INPUTS(x, in[1])});
  const tn_shape *flat = &node->operands[1]->shape;
  tn_shape grouped = {flat->rank + 1, {node->groups, flat->dims[0] / node->groups}};
  memcpy(grouped.dims + 2, flat->dims + 1, (size_t)(flat->rank - 1) * sizeof *flat->dims);
  return write_layer(w, (layer){"GroupConvolution", 1, node->type, data.chars,
                                INPUTS(x, reshape(w, node->type, in[1], &grouped))});
}

static layer_id pool(writer *w, const char *type, const tn_unit_node *node, layer_id x) {
  words data = window_attributes(node, words_of("kernel=\"%s\" rounding_type=\"floor\" exclude-pad=\"false\"",
                                                spatial(node, node->window).chars)
                                           .chars);
  return write_layer(w, (layer){type, 1, node->type, data.chars, INPUTS(x)});
}

static layer_id write_stencil(writer *w, const tn_unit_node *node, const layer_id *in) {
  tn_type type = node->type;
  if (does(node, "max")) {
    layer_id highest_class = pool(w, "MaxPool", node, write_classes(w, type, in[0]));
    return mend_maximum(w, type, pool(w, "MaxPool", node, in[0]), highest_class);
  }
  double taps = 1;
  for (int axis = 2; axis < node->shape.rank; axis++) taps *= (double)node->window[axis];
  layer_id mean = pool(w, "AvgPool", node, in[0]);
  return write_binary(w, "Multiply", type, mean, write_number(w, type, taps));
}

static layer_id reduce(writer *w, const char *kind, tn_type type, layer_id x, uint32_t axes) {
  return write_layer(w, (layer){kind, 1, type, "keep_dims=\"true\"", INPUTS(x, write_axes(w, axes))});
}

static layer_id negate_if(writer *w, bool negates, tn_type type, layer_id x) {
  return negates ? write_layer(w, (layer){"Negative", 1, type, INPUTS(x)}) : x;
}

static layer_id write_reduce(writer *w, const tn_unit_node *node, const layer_id *in) {
  tn_type type = node->type;
  const char *kind = FIND(reductions, node)->type;
  bool is_min = does(node, "min");
  layer_id x = negate_if(w, is_min, type, in[0]), y = reduce(w, kind, type, x, node->axes);
  if (is_min || does(node, "max"))
    y = mend_maximum(w, type, y, reduce(w, kind, type, write_classes(w, type, x), node->axes));
  return negate_if(w, is_min, type, y);
}

// OpenVINO leaves numbers in a row that has NaN. Mending that also keeps it from fusing attention, which
// crashes where a choice follows.
static layer_id softmax(writer *w, tn_type type, layer_id x, int axis, bool logarithm) {
  words data = words_of("axis=\"%d\"", axis);
  layer_id y = write_layer(
      w, (layer){logarithm ? "LogSoftmax" : "SoftMax", logarithm ? 5 : 1, type, data.chars, INPUTS(x)});
  return keep_nan(w, type, reduce(w, "ReduceSum", type, y, 1U << axis), y);
}

static layer_id write_softmax(writer *w, const tn_unit_node *node, const layer_id *in) {
  return softmax(w, node->type, in[0], node->axis, does(node, "log_softmax"));
}

static layer_id write_normalize(writer *w, const tn_unit_node *node, const layer_id *in) {
  tn_type type = node->type;
  if (does(node, "centered")) {
    // In whole digits, since the locale may have another decimal point.
    words data = words_of("eps=\"%.0fe-30\" normalize_variance=\"true\" eps_mode=\"INSIDE_SQRT\"",
                          node->number * 1e30);
    return write_layer(w, (layer){"MVN", 6, type, data.chars, INPUTS(in[0], write_axes(w, node->axes))});
  }
  layer_id mean = reduce(w, "ReduceMean", type, write_binary(w, "Multiply", type, in[0], in[0]), node->axes);
  layer_id sum = write_binary(w, "Add", type, mean, write_number(w, type, node->number));
  layer_id root = write_layer(w, (layer){"Sqrt", 1, type, INPUTS(sum)});
  return write_binary(w, "Divide", type, in[0], root);
}

static layer_id write_attention(writer *w, const tn_unit_node *node, const layer_id *in) {
  tn_type type = node->type;
  layer_id scores = multiply(w, type, in[0], in[1], true);
  scores = write_binary(w, "Multiply", type, scores, write_number(w, type, node->number));
  if (node->operand_count > 3) scores = write_binary(w, "Add", type, scores, in[3]);
  return multiply(w, type, softmax(w, type, scores, node->shape.rank - 1, false), in[2], false);
}

// There is no gather, as OpenVINO's does not report an index that is out of range.
static node_writer *const writers[] = {[TN_PRIMITIVE_MAP] = write_map,
                                       [TN_PRIMITIVE_RESHAPE] = write_reshape,
                                       [TN_PRIMITIVE_TRANSPOSE] = write_transpose,
                                       [TN_PRIMITIVE_SLICE] = write_slice,
                                       [TN_PRIMITIVE_BROADCAST] = write_broadcast,
                                       [TN_PRIMITIVE_PAD] = write_pad,
                                       [TN_PRIMITIVE_CONCAT] = write_concat,
                                       [TN_PRIMITIVE_MATMUL] = write_matmul,
                                       [TN_PRIMITIVE_CONV] = write_conv,
                                       [TN_PRIMITIVE_STENCIL] = write_stencil,
                                       [TN_PRIMITIVE_REDUCE] = write_reduce,
                                       [TN_PRIMITIVE_SOFTMAX] = write_softmax,
                                       [TN_PRIMITIVE_NORMALIZE] = write_normalize,
                                       [TN_PRIMITIVE_ATTENTION] = write_attention};

uint32_t model_primitives(void) {
  uint32_t primitives = 0;
  for (size_t i = 0; i < COUNT_OF(writers); i++) primitives |= (uint32_t)(writers[i] != NULL) << i;
  return primitives;
}

static bool has_plain_edges(const tn_unit_node *node) {
  for (int axis = 0; axis < node->shape.rank; axis++) {
    int64_t most = does(node, "reflect") ? node->operands[0]->shape.dims[axis] - 1 : INT64_MAX;
    if (node->before[axis] < 0 || node->after[axis] < 0 || node->before[axis] > most ||
        node->after[axis] > most)
      return false;
  }
  return true;
}

static bool is_plain_pool(const tn_unit_node *node) {
  for (int axis = 0; axis < node->shape.rank; axis++)
    if (node->dilation[axis] != 1 || (axis < 2 && (node->window[axis] != 1 || node->stride[axis] != 1)))
      return false;
  return node->shape.rank >= 3 && node->shape.rank <= 5 && (does(node, "max") || does(node, "sum"));
}

static bool has_operation(const tn_unit_node *node) {
  switch (node->primitive) {
  case TN_PRIMITIVE_MAP: return has_map(node);
  case TN_PRIMITIVE_PAD:
    return FIND(edges, node) && has_plain_edges(node) && node->operands[1]->shape.rank == 0;
  case TN_PRIMITIVE_CONV: return has_plain_edges(node);
  case TN_PRIMITIVE_STENCIL: return is_plain_pool(node);
  case TN_PRIMITIVE_REDUCE: return FIND(reductions, node) != NULL;
  case TN_PRIMITIVE_ATTENTION: return does(node, "plain") || node->operand_count == 3;
  default: return true;
  }
}

const char *model_refusal(const tn_unit_node *node) {
  bool only_moves =
      (node->primitive > TN_PRIMITIVE_MAP && node->primitive <= TN_PRIMITIVE_CONCAT) || does(node, "cast");
  if (node->operands[node->operand_count - 1]->type == TN_TYPE_BOOL && !only_moves)
    return "computes with bools, which this plug-in does not";
  return has_operation(node) ? NULL : "has an operation or a form that this plug-in lacks";
}

static layer_id write_node(writer *w, const tn_unit_node *node, const layer_id *written) {
  if (node->primitive == TN_PRIMITIVE_CONSTANT)
    return write_constant(w, node->type, &node->shape, node->data);
  if (node->primitive == TN_PRIMITIVE_INPUT)
    return write_input(w, node->type, &node->shape, words_of("input_%zu", node->index).chars);
  layer_id in[TN_UNIT_MAX_OPERANDS] = {0};
  for (int i = 0; i < node->operand_count; i++) in[i] = written[node->operands[i]->index];
  return writers[node->primitive](w, node, in);
}

bool model_write(writer *w, const tn_unit_graph *graph) {
  layer_id *written = calloc(graph->node_count + 1, sizeof *written);
  if (!written) return false;
  for (size_t i = 0; i < graph->node_count; i++) written[i] = write_node(w, &graph->nodes[i], written);
  // Each output has a layer of its own to carry its name.
  for (size_t i = 0; i < graph->output_count; i++) {
    const tn_unit_node *node = graph->outputs[i];
    layer_id named = write_convert(w, written[node->index], node->type, words_of("output_%zu", i).chars);
    write_layer(w, (layer){"Result", 1, INPUTS(named)});
  }
  free(written);
  return writer_finish(w);
}
