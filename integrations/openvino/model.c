#include "model.h"

#include <stdlib.h>
#include <string.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define BROADCASTS "auto_broadcast=\"numpy\""

typedef struct operation {
  const char *name, *type;
  int opset;
  const char *data;
} operation;

static const operation maps[] = {
    {"neg", "Negative", 1},
    {"abs", "Abs", 1},
    {"floor", "Floor", 1},
    {"ceil", "Ceiling", 1},
    {"round", "Round", 5, "mode=\"half_to_even\""},
    {"sqrt", "Sqrt", 1},
    {"exp", "Exp", 1},
    {"log", "Log", 1},
    {"sin", "Sin", 1},
    {"cos", "Cos", 1},
    {"tanh", "Tanh", 1},
    {"erf", "Erf", 1},
    {"sigmoid", "Sigmoid", 1},
    {"add", "Add", 1, BROADCASTS},
    {"sub", "Subtract", 1, BROADCASTS},
    {"mul", "Multiply", 1, BROADCASTS},
    {"div", "Divide", 1, BROADCASTS " m_pythondiv=\"false\""},
    {"min", "Minimum", 1, BROADCASTS},
    {"max", "Maximum", 1, BROADCASTS},
    {"equal", "Equal", 1, BROADCASTS},
    {"less", "Less", 1, BROADCASTS},
    {"less_equal", "LessEqual", 1, BROADCASTS},
    {"select", "Select", 1, BROADCASTS},
};
static const operation reductions[] = {
    {"sum", "ReduceSum", 1}, {"product", "ReduceProd", 1}, {"min", "ReduceMin", 1}, {"max", "ReduceMax", 1}};
static const operation edges[] = {{"fill", "constant"}, {"clamp", "edge"}, {"reflect", "reflect"}};

static bool does(const tn_unit_node *node, const char *name) { return strcmp(node->operation, name) == 0; }

static const operation *find(const operation *table, size_t count, const tn_unit_node *node) {
  for (size_t i = 0; i < count; i++)
    if (does(node, table[i].name)) return &table[i];
  return NULL;
}
#define FIND(table, node) find((table), COUNT_OF(table), (node))

// Each takes the layers of the node's operands.
typedef layer_id node_writer(writer *w, const tn_unit_node *node, const layer_id *in);

static layer_id convert(writer *w, layer_id x, tn_type type, const char *name) {
  words data = words_of("destination_type=\"%s\"", type_word(type));
  return write_layer(w, (layer){"Convert", 1, type, data.chars, name, INPUTS(x)});
}

static layer_id number(writer *w, tn_type type, double value) {
  layer_id wide = write_constant(w, TN_TYPE_F32, &(tn_shape){0}, &(float){(float)value});
  return type == TN_TYPE_F32 ? wide : convert(w, wide, type, NULL);
}

static layer_id binary(writer *w, const char *type, tn_type result, layer_id x, layer_id y) {
  return write_layer(w, (layer){type, 1, result, BROADCASTS, INPUTS(x, y)});
}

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

static bool is_zero(const tn_unit_node *node) {
  for (int axis = 0; axis < node->shape.rank; axis++)
    if (node->shape.dims[axis] != 1) return false;
  return node->data && memcmp(node->data, &(uint32_t){0}, node->type == TN_TYPE_F32 ? 4 : 2) == 0;
}

// OpenVINO fuses a ReLU into a product more readily than a maximum.
static layer_id write_map(writer *w, const tn_unit_node *node, const layer_id *in) {
  const operation *found = FIND(maps, node);
  if (!found) return convert(w, in[0], node->type, NULL);
  if (does(node, "max") && is_zero(node->operands[1]))
    return write_layer(w, (layer){"ReLU", 1, node->type, INPUTS(in[0])});
  return write_layer(
      w, (layer){found->type, found->opset, node->type, found->data, NULL, in, node->operand_count});
}

static layer_id write_reshape(writer *w, const tn_unit_node *node, const layer_id *in) {
  return reshape(w, node->type, in[0], &node->shape);
}

static layer_id write_transpose(writer *w, const tn_unit_node *node, const layer_id *in) {
  return write_layer(w, (layer){"Transpose", 1, node->type,
                                INPUTS(in[0], write_integers(w, node->order, node->shape.rank))});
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
  layer_id starts = write_integers(w, node->start, rank), stops = write_integers(w, stop, rank);
  return write_layer(w, (layer){"Slice", 8, node->type,
                                INPUTS(in[0], starts, stops, write_integers(w, node->stride, rank))});
}

static layer_id write_broadcast(writer *w, const tn_unit_node *node, const layer_id *in) {
  layer_id dims = write_integers(w, node->shape.dims, node->shape.rank);
  return write_layer(w, (layer){"Broadcast", 3, node->type, "mode=\"numpy\"", INPUTS(in[0], dims)});
}

static layer_id write_pad(writer *w, const tn_unit_node *node, const layer_id *in) {
  layer_id inputs[] = {in[0], write_integers(w, node->before, node->shape.rank), 0, in[1]};
  inputs[2] = write_integers(w, node->after, node->shape.rank);
  words data = words_of("pad_mode=\"%s\"", FIND(edges, node)->type);
  return write_layer(w, (layer){"Pad", 1, node->type, data.chars, NULL, inputs, does(node, "fill") ? 4 : 3});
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

static layer_id write_conv(writer *w, const tn_unit_node *node, const layer_id *in) {
  words data =
      window_attributes(node, words_of("dilations=\"%s\"", spatial(node, node->dilation).chars).chars);
  if (node->groups == 1)
    return write_layer(w, (layer){"Convolution", 1, node->type, data.chars, NULL, in, 2});
  const tn_shape *flat = &node->operands[1]->shape;
  tn_shape grouped = {flat->rank + 1, {node->groups, flat->dims[0] / node->groups}};
  memcpy(grouped.dims + 2, flat->dims + 1, (size_t)(flat->rank - 1) * sizeof *flat->dims);
  return write_layer(w, (layer){"GroupConvolution", 1, node->type, data.chars,
                                INPUTS(in[0], reshape(w, node->type, in[1], &grouped))});
}

static layer_id write_stencil(writer *w, const tn_unit_node *node, const layer_id *in) {
  words data = window_attributes(node, words_of("kernel=\"%s\" rounding_type=\"floor\" exclude-pad=\"false\"",
                                                spatial(node, node->window).chars)
                                           .chars);
  layer_id pooled = write_layer(
      w, (layer){does(node, "max") ? "MaxPool" : "AvgPool", 1, node->type, data.chars, NULL, in, 1});
  double taps = 1;
  for (int axis = 2; axis < node->shape.rank; axis++) taps *= (double)node->window[axis];
  return does(node, "max") ? pooled : binary(w, "Multiply", node->type, pooled, number(w, node->type, taps));
}

static layer_id reduce(writer *w, const char *type, const tn_unit_node *node, layer_id x) {
  return write_layer(
      w, (layer){type, 1, node->type, "keep_dims=\"true\"", INPUTS(x, write_axes(w, node->axes))});
}

static layer_id write_reduce(writer *w, const tn_unit_node *node, const layer_id *in) {
  return reduce(w, FIND(reductions, node)->type, node, in[0]);
}

static layer_id softmax(writer *w, tn_type type, layer_id x, int axis, bool logarithm) {
  words data = words_of("axis=\"%d\"", axis);
  return write_layer(
      w, (layer){logarithm ? "LogSoftmax" : "SoftMax", logarithm ? 5 : 1, type, data.chars, INPUTS(x)});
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
  layer_id mean = reduce(w, "ReduceMean", node, binary(w, "Multiply", type, in[0], in[0]));
  layer_id sum = binary(w, "Add", type, mean, number(w, type, node->number));
  layer_id root = write_layer(w, (layer){"Sqrt", 1, type, INPUTS(sum)});
  return write_layer(w, (layer){"Divide", 1, type, BROADCASTS " m_pythondiv=\"false\"", INPUTS(in[0], root)});
}

static layer_id write_attention(writer *w, const tn_unit_node *node, const layer_id *in) {
  tn_type type = node->type;
  layer_id scores = multiply(w, type, in[0], in[1], true);
  scores = binary(w, "Multiply", type, scores, number(w, type, node->number));
  if (node->operand_count > 3) scores = binary(w, "Add", type, scores, in[3]);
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
  case TN_PRIMITIVE_MAP:
    return does(node, "copy") || (does(node, "cast") && node->type != TN_TYPE_BOOL) || FIND(maps, node);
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
  if (node->primitive == TN_PRIMITIVE_INPUT) {
    words data = words_of("shape=\"%s\" element_type=\"%s\"",
                          list_of(node->shape.dims, node->shape.rank).chars, type_word(node->type));
    return write_layer(
        w, (layer){"Parameter", 1, node->type, data.chars, words_of("input_%zu", node->index).chars});
  }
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
    layer_id named = convert(w, written[node->index], node->type, words_of("output_%zu", i).chars);
    write_layer(w, (layer){"Result", 1, INPUTS(named)});
  }
  free(written);
  return writer_finish(w);
}
