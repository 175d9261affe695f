// Chooses the axis along which each tensor lies in memory. A convolution reads and writes along its channels,
// and other steps keep what their operands have.
#include "base/number.h"
#include "compiler/passes.h"
#include "compiler/rewrite/images.h"
#include "ir/shape.h"
#include "plan/traits.h"

#define NO_AXIS (-1)
#define VECTOR_BYTES 16
#define LARGE_IMAGE_ELEMENTS 750000

static int last_long_axis(const tn_shape *shape) {
  int axis = shape->rank - 1;
  while (axis > 0 && shape->dims[axis] == 1) axis--;
  return axis > 0 ? axis : 0;
}

// The axis of `to` whose neighbours are also neighbours along `axis` of `from`.
static int reshaped_axis(const tn_shape *from, int axis, const tn_shape *to) {
  int64_t stride = shape_span(from, axis + 1, from->rank);
  for (int i = 0; i < to->rank; i++)
    if (to->dims[i] > 1 && shape_span(to, i + 1, to->rank) == stride) return i;
  return NO_AXIS;
}

// A large image is taken a few channels at a time, and a tile's weights are then whole cache lines only if
// their outputs lie side by side.
static int weight_axis(const ir_graph *g, const ir_node *conv) {
  if (node_is_byte_product(g, conv)) return 1;
  const tn_shape *weights = ir_shape(g, conv->operands[1]);
  bool slides =
      shape_span(weights, 2, weights->rank) > 1 && conv->conv.stride[0] == 1 && conv->conv.groups == 1;
  bool large = shape_elements(&conv->shape) >= LARGE_IMAGE_ELEMENTS && weights->dims[0] >= 32;
  return conv_is_direct(g, conv) || (slides && large) ? 0 : 1;
}

static int wanted_of_operand(const ir_graph *g, const ir_node *node, int operand, int wanted) {
  const ir_node *source = ir_at(g, node->operands[operand]);
  if (node->op == IR_CONV) return operand == 1 ? weight_axis(g, node) : 1;
  if (node->op == IR_MATMUL) return operand == 1 && source->is_constant ? source->shape.rank - 2 : NO_AXIS;
  if (wanted == NO_AXIS || node->op == IR_ATTENTION || source->shape.rank == 0) return NO_AXIS;
  if (node->op == IR_RESHAPE) return reshaped_axis(&node->shape, wanted, &source->shape);
  if (node->op == IR_TRANSPOSE) return node->order[wanted];
  return wanted < source->shape.rank ? wanted : NO_AXIS;
}

static int *find_wanted(compilation *c, const uint32_t *uses) {
  const ir_graph *g = c->graph;
  int *wanted = ARENA_NEW(&c->scratch, int, g->nodes.count);
  for (size_t v = 0; v < g->nodes.count; v++) wanted[v] = NO_AXIS;
  for (ir_value v = (ir_value)g->nodes.count - 1; v > IR_NONE; v--) {
    const ir_node *node = ir_at(g, v);
    for (int i = 0; uses[v] && !node->is_constant && i < node->operand_count; i++) {
      int axis = wanted_of_operand(g, node, i, wanted[v]);
      if (axis != NO_AXIS && ir_dim(g, node->operands[i], axis) > 1) wanted[node->operands[i]] = axis;
    }
  }
  for (size_t i = 0; i < c->plan->steps.count; i++) {
    const plan_step *step = &c->plan->steps.items[i];
    const ir_node *anchor = ir_at(g, step->anchor);
    if (step->may_sum_pairs && anchor->op == IR_CONV) wanted[anchor->operands[1]] = 1;
  }
  return wanted;
}

// The operand whose order matters most: the largest, and of those one that is not row-major.
static ir_value leading_operand(const ir_graph *g, const ir_node *node, const int *inner) {
  ir_value best = node->operands[0];
  for (int i = 1; i < node->operand_count && (node->op == IR_MAP || node->op == IR_CONCAT); i++) {
    ir_value v = node->operands[i];
    int64_t more = ir_elements(g, v) - ir_elements(g, best);
    if (more > 0 || (more == 0 && inner[v] != last_long_axis(ir_shape(g, v)))) best = v;
  }
  return best;
}

static int inherited_axis(const ir_graph *g, const ir_node *node, const int *inner) {
  if (node->op == IR_CONV && !conv_is_direct(g, node)) return 1;
  if (node->operand_count == 0 || node->is_constant || node->op == IR_MATMUL || node->op == IR_ATTENTION)
    return NO_AXIS;
  ir_value source = leading_operand(g, node, inner);
  if (ir_elements(g, source) == 1) return NO_AXIS;
  if (node->op == IR_RESHAPE) return reshaped_axis(ir_shape(g, source), inner[source], &node->shape);
  for (int i = 0; node->op == IR_TRANSPOSE && i < node->shape.rank; i++)
    if (node->order[i] == inner[source]) return i;
  return inner[source];
}

static void lay_out(plan_tensor *tensor, const tn_shape *shape, int inner, bool dense) {
  int64_t size = (int64_t)tn_type_size(tensor->type), strides[TN_MAX_RANK];
  tensor->layout = plan_dense_layout(shape);
  if (!dense && shape->rank > 1 && shape->dims[inner] > 1) {
    // Short rows stay packed: a map then takes them many to a vector.
    bool pads = inner != shape->rank - 1 || shape->dims[inner] > 32;
    int64_t lanes = tensor->type == TN_TYPE_I8 ? VECTOR_BYTES : min_i64(8, VECTOR_BYTES / size);
    tensor->layout = (plan_layout){inner, round_up(shape->dims[inner], pads ? lanes : 1)};
  }
  tensor->bytes =
      (uint64_t)round_up(plan_strides(shape, tensor->layout, strides) * size, dense ? 1 : VECTOR_BYTES);
}

// Tensors that share bytes, and twins, are stored as one of them says.
static plan_tensor *leader_of(const plan_tensor *tensor) {
  plan_tensor *home = plan_home(tensor);
  return home->twin && home->twin->value < home->value ? home->twin : home;
}

static void make_exact(plan *p, ir_value v) {
  plan_tensor *leader = leader_of(p->tensor_of[v]);
  leader->is_exact = true;
  leader->type = ir_type(p->graph, v);
}

// What a custom step uses, and what shares its bytes with another shape.
static void find_exact(plan *p) {
  for (size_t i = 0; i < p->steps.count; i++) {
    const plan_block *block = p->steps.items[i].block;
    for (size_t k = 0; block && k < block->operands.count; k++) make_exact(p, block->operands.items[k]);
    for (size_t k = 0; block && k < block->results.count; k++) make_exact(p, block->results.items[k]);
  }
  for (size_t i = 0; i < p->tensors.count; i++) {
    ir_value v = p->tensors.items[i]->value;
    if (!shape_equal(ir_shape(p->graph, v), ir_shape(p->graph, leader_of(p->tensors.items[i])->value)))
      make_exact(p, v);
  }
}

// The first to come chooses for them all. Returns the axis along which it lies.
static int lay_out_with_leader(const compilation *c, plan_tensor *tensor, int axis) {
  const tn_shape *shape = ir_shape(c->graph, tensor->value);
  plan_tensor *leader = leader_of(tensor);
  bool dense =
      !c->on_device || leader->is_exact || (leader->space != PLAN_HEAP && leader->space != PLAN_WEIGHT);
  if (!leader->bytes) lay_out(leader, ir_shape(c->graph, leader->value), dense ? 0 : axis, dense);
  tensor->type = leader->type;
  tensor->layout = dense ? plan_dense_layout(shape) : leader->layout;
  tensor->bytes = leader->bytes;
  images_lay_out(c, tensor);
  bool is_long = shape->rank > 0 && shape->dims[tensor->layout.inner_axis] > 1;
  return is_long ? tensor->layout.inner_axis : last_long_axis(shape);
}

tn_status pass_layout(compilation *c) {
  const ir_graph *g = c->graph;
  plan *p = c->plan;
  const uint32_t *uses = ir_count_uses(g, &c->scratch);
  const int *wanted = find_wanted(c, uses);
  int *inner = ARENA_NEW(&c->scratch, int, g->nodes.count);
  bool *keeps_order = ARENA_NEW(&c->scratch, bool, g->nodes.count);
  for (size_t i = 0; i < p->steps.count; i++) {
    const plan_step *step = &p->steps.items[i];
    keeps_order[step->root] = step->anchor != IR_NONE && node_is_product(g, ir_at(g, step->anchor));
  }
  find_exact(p);

  for (ir_value v = 1; v < g->nodes.count; v++) {
    const ir_node *node = ir_at(g, v);
    plan_tensor *tensor = p->tensor_of[v];
    if ((!uses[v] && !tensor) || ir_is_block(node->op)) continue;
    int axis = tensor && !keeps_order[v] && wanted[v] != NO_AXIS ? wanted[v] : inherited_axis(g, node, inner);
    bool usable = axis != NO_AXIS && axis < node->shape.rank && node->shape.dims[axis] > 1;
    inner[v] = usable ? axis : last_long_axis(&node->shape);
    if (tensor) inner[v] = lay_out_with_leader(c, tensor, inner[v]);
  }

  for (size_t i = 0; i < p->steps.count; i++) {
    plan_step *step = &p->steps.items[i];
    if (step->anchor != IR_NONE) step->inner_axis = inner[ir_at(g, step->anchor)->operands[0]];
  }
  return TN_OK;
}
