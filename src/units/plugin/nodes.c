// Nodes as a plug-in sees them, and whether it takes them.
#include "base/number.h"
#include "base/type.h"
#include "ir/constant.h"
#include "units/plugin/plugin.h"

#include <math.h>
#include <string.h>

_Static_assert(TN_UNIT_MAX_OPERANDS == IR_MAX_OPERANDS, "a node's operands must fit");

static bool keeps_fp32(const unit_view *view, uint32_t layer) {
  const ir_layer *named = &view->graph->layers.items[layer];
  for (size_t i = 0; i < view->options->fp32_layer_count; i++)
    if (strcmp(view->options->fp32_layers[i], named->name) == 0) return true;
  return named->precision == IR_LAYER_WIDE || named->needs;
}

static uint32_t taken_types(const unit_view *view) {
  return ((const loaded_plugin *)view->processor)->abilities.types;
}

static bool takes_type(const unit_view *view, tn_type type) { return taken_types(view) >> type & 1; }

static bool may_narrow(const unit_view *view) {
  return view->options->precision == TN_PRECISION_FP16 || view->options->precision == TN_PRECISION_INT8;
}

// The type in which the plug-in would see a value of this layer.
static tn_type plugin_type(const unit_view *view, tn_type type, uint32_t layer) {
  bool narrows =
      type == TN_TYPE_F32 && !takes_type(view, type) && takes_type(view, TN_TYPE_F16) && may_narrow(view);
  return narrows && !keeps_fp32(view, layer) ? TN_TYPE_F16 : type;
}

static void describe_axis(const ir_graph *g, const ir_node *from, int axis, tn_unit_node *node) {
  node->window[axis] = node->stride[axis] = node->dilation[axis] = 1;
  if (from->op == IR_TRANSPOSE) node->order[axis] = from->order[axis];
  if (from->op == IR_SLICE) {
    node->start[axis] = from->slice.start[axis];
    node->stride[axis] = from->slice.step[axis];
  } else if (from->op == IR_PAD) {
    node->before[axis] = from->pad.before[axis];
    node->after[axis] = from->shape.dims[axis] - from->pad.before[axis] - ir_dim(g, from->operands[0], axis);
  } else if (from->op == IR_STENCIL) {
    node->window[axis] = from->stencil.window[axis];
    node->stride[axis] = from->stencil.stride[axis];
    node->dilation[axis] = from->stencil.dilation[axis];
  } else if (from->op == IR_CONV && axis >= 2) {
    node->window[axis] = ir_dim(g, from->operands[1], axis);
    node->stride[axis] = from->conv.stride[axis - 2];
    node->dilation[axis] = from->conv.dilation[axis - 2];
    node->before[axis] = from->conv.before[axis - 2];
    node->after[axis] = from->conv.after[axis - 2];
  }
}

static void describe_attributes(const ir_node *from, tn_unit_node *node) {
  static const char *const combines[] = {"sum", "product", "min", "max", "arg_min", "arg_max"};
  static const char *const edges[] = {"fill", "clamp", "reflect", "wrap"};
  switch (from->op) {
  case IR_PAD: node->operation = edges[from->pad.edge]; break;
  case IR_CONCAT:
  case IR_GATHER: node->axis = from->axis; break;
  case IR_CONV: node->groups = from->conv.groups; break;
  case IR_STENCIL: node->operation = combines[from->stencil.combine]; break;
  case IR_REDUCE:
    node->operation = combines[from->reduce.combine];
    node->axes = from->reduce.axes;
    break;
  case IR_SOFTMAX:
    node->operation = from->softmax.logarithm ? "log_softmax" : "softmax";
    node->axis = from->softmax.axis;
    break;
  case IR_NORMALIZE:
    node->operation = from->normalize.centre ? "centered" : "rms";
    node->axes = from->normalize.axes;
    node->number = from->normalize.epsilon;
    break;
  case IR_ATTENTION:
    node->operation = from->attention.rules & IR_ZEROES_MASKED_ROWS ? "zero_masked" : "plain";
    node->number = from->attention.scale;
    break;
  default: break;
  }
}

static tn_unit_node describe_source(const unit_view *view, ir_value v, uint32_t layer) {
  const ir_node *from = ir_at(view->graph, v);
  return (tn_unit_node){from->is_constant ? TN_PRIMITIVE_CONSTANT : TN_PRIMITIVE_INPUT,
                        from->is_constant ? "constant" : "input", view->graph->layers.items[from->layer].name,
                        .type = plugin_type(view, from->type, layer), .shape = from->shape};
}

bool plugin_describe_node(const unit_view *view, ir_value v, tn_unit_node *node) {
  static const tn_primitive primitives[IR_OP_COUNT] = {[IR_MAP] = TN_PRIMITIVE_MAP,
                                                       [IR_RESHAPE] = TN_PRIMITIVE_RESHAPE,
                                                       [IR_TRANSPOSE] = TN_PRIMITIVE_TRANSPOSE,
                                                       [IR_SLICE] = TN_PRIMITIVE_SLICE,
                                                       [IR_BROADCAST] = TN_PRIMITIVE_BROADCAST,
                                                       [IR_PAD] = TN_PRIMITIVE_PAD,
                                                       [IR_CONCAT] = TN_PRIMITIVE_CONCAT,
                                                       [IR_GATHER] = TN_PRIMITIVE_GATHER,
                                                       [IR_MATMUL] = TN_PRIMITIVE_MATMUL,
                                                       [IR_CONV] = TN_PRIMITIVE_CONV,
                                                       [IR_STENCIL] = TN_PRIMITIVE_STENCIL,
                                                       [IR_REDUCE] = TN_PRIMITIVE_REDUCE,
                                                       [IR_SOFTMAX] = TN_PRIMITIVE_SOFTMAX,
                                                       [IR_NORMALIZE] = TN_PRIMITIVE_NORMALIZE,
                                                       [IR_ATTENTION] = TN_PRIMITIVE_ATTENTION};
  const ir_node *from = ir_at(view->graph, v);
  *node = describe_source(view, v, from->layer);
  if (from->is_constant || from->op == IR_INPUT) {
    // Only layers that take it in this type can read it, whichever layer made it.
    if (from->type == TN_TYPE_F32 && !takes_type(view, TN_TYPE_F32)) node->type = TN_TYPE_F16;
    return true;
  }
  node->primitive = primitives[from->op];
  node->operation = ir_node_name(from);
  node->operand_count = from->operand_count;
  for (int axis = 0; axis < from->shape.rank; axis++) describe_axis(view->graph, from, axis, node);
  describe_attributes(from, node);
  return node->primitive != TN_PRIMITIVE_INPUT && !(from->op == IR_MAP && from->scalar == IR_CHECK);
}

static const char *list_types(uint32_t types, arena *memory) {
  text list = {.memory = memory};
  for (tn_type type = TN_TYPE_F32; type < TYPE_COUNT; type++)
    if (types >> type & 1)
      text_format(&list, "%s%s", !list.length ? "" : types >> type >> 1 ? ", " : " and ", tn_type_name(type));
  return list.length ? text_string(&list) : "no type";
}

typedef struct range_check {
  const ir_graph *graph;
  ir_value constant;
  arena scratch;
  bool overflows;
} range_check;

static tn_status check_range(void *context) {
  range_check *check = context;
  const void *data;
  TRY(ir_constant_compute(check->graph, check->constant, &check->scratch, &data));
  const float *x = data;
  for (int64_t i = ir_elements(check->graph, check->constant); i-- > 0;)
    check->overflows |= isfinite(x[i]) && fabsf(x[i]) > HALF_MAX;
  return TN_OK;
}

static bool overflows_half(const ir_graph *g, ir_value v) {
  range_check check = {g, v};
  if (ir_at(g, v)->is_constant) arena_guard(check_range, &check);
  arena_free(&check.scratch);
  return check.overflows;
}

static obstacle tensor_obstacle(const unit_view *view, ir_value v, uint32_t layer, arena *memory) {
  tn_type own = ir_type(view->graph, v), type = plugin_type(view, own, layer);
  if (ir_elements(view->graph, v) == 0) return (obstacle){"has an empty tensor", "allow another unit"};
  if (type != own && overflows_half(view->graph, v))
    return (obstacle){"has a constant beyond the range of fp16", "keep its constants within 65504"};
  if (takes_type(view, type)) return (obstacle){0};
  const char *types = list_types(taken_types(view), memory), *fix = "use the fp16 precision";
  if (type != TN_TYPE_F32 || !takes_type(view, TN_TYPE_F16))
    fix = "give it tensors of one of those types";
  else if (may_narrow(view))
    fix = "don't keep it in fp32";
  return (obstacle){arena_format(memory, "is %s: this unit takes %s", tn_type_name(type), types), fix};
}

obstacle plugin_obstacle(const unit_view *view, ir_value v, bool is_computed, arena *memory) {
  loaded_plugin *plugin = view->processor;
  const ir_node *from = ir_at(view->graph, v);
  if (!is_computed) return tensor_obstacle(view, v, from->layer, memory);
  tn_unit_node node, operands[IR_MAX_OPERANDS];
  if (!plugin_describe_node(view, v, &node) || !(plugin->abilities.primitives >> node.primitive & 1))
    return (obstacle){arena_format(memory, "needs %s, which this unit lacks", ir_node_name(from)),
                      "replace the layer, or allow another unit"};
  obstacle found = tensor_obstacle(view, v, from->layer, memory);
  for (int i = 0; i < from->operand_count && !found.cause; i++) {
    found = tensor_obstacle(view, from->operands[i], from->layer, memory);
    operands[i] = describe_source(view, from->operands[i], from->layer);
    node.operands[i] = &operands[i];
  }
  if (!found.cause && from->op == IR_MAP && from->scalar == IR_BITCAST &&
      tn_type_size(node.type) !=
          tn_type_size(plugin_type(view, ir_type(view->graph, from->operands[0]), from->layer)))
    return (obstacle){"reads the bits of an fp32 tensor", "allow another unit"};
  if (found.cause || !plugin->calls->takes) return found;
  tn_unit_text why = {"is refused by this unit"};
  mutex_lock(plugin->lock);
  bool takes = plugin->calls->takes(plugin->unit, &node, &why);
  mutex_unlock(plugin->lock);
  if (takes) return found;
  return (obstacle){arena_format(memory, "%.*s", (int)sizeof why.chars, why.chars),
                    "replace the layer, or allow another unit"};
}
