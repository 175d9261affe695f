#include "units/vulkan/obstacle.h"

#include "base/type.h"
#include "ir/block.h"
#include "ir/shape.h"

// Workgroups are numbered with an int.
#define DEVICE_MOST_ELEMENTS (INT64_C(1) << 34)

static const char smaller[] = "use a smaller batch, or tiles";

static bool is_large(const ir_graph *g, ir_value v) {
  int64_t elements = ir_elements(g, v);
  return plan_is_large(ir_type(g, v), elements, (uint64_t)elements * tn_type_size(ir_type(g, v)));
}

// Along one axis, and along all the others together.
static bool has_short_lines(const tn_shape *shape, int axis) {
  return shape->dims[axis] <= PLAN_LONGEST_COUNT &&
         shape_elements(shape) / PLAN_LONGEST_COUNT <= shape->dims[axis];
}

// Whether what the node's kernel counts with an int fits one, as far as `v`, its result or an operand, goes.
static bool counts_fit(const ir_graph *g, const ir_node *node, ir_value v) {
  const tn_shape *shape = ir_shape(g, v);
  switch (node->op) {
  case IR_MATMUL:
  case IR_ATTENTION: return has_short_lines(shape, shape->rank - 1);
  case IR_CONV: return has_short_lines(shape, v == node->operands[1] ? 0 : 1);
  case IR_SCAN: return has_short_lines(shape, node->scan.axis);
  case IR_SOFTMAX: return shape->dims[node->softmax.axis] <= PLAN_LONGEST_COUNT;
  case IR_SCATTER: return v != node->operands[2];
  case IR_SORT:
  case IR_SUPPRESS:
  case IR_CUSTOM: return false;
  default: return true;
  }
}

// One that a layer makes for itself. No device needs to store such a bool: see pass_bool_words.
static bool is_inner_bool(const ir_graph *g, const ir_node *user, ir_value v) {
  const ir_node *node = ir_at(g, v);
  if (node->type != TN_TYPE_BOOL || is_large(g, v) || ir_needs_memory(user->op)) return false;
  if (node->is_constant) return ir_elements(g, v) == 1;
  return node->layer == user->layer && node->op >= IR_MAP && node->op <= IR_GATHER;
}

static obstacle use_obstacle(const ir_graph *g, const plan_target *target, const ir_node *node, ir_value v,
                             arena *memory) {
  if (is_inner_bool(g, node, v)) return (obstacle){0};
  obstacle found = device_tensor_obstacle(g, target, v, memory);
  if (found.cause || !is_large(g, v) || counts_fit(g, node, v)) return found;
  return (obstacle){"has a tensor too large for its kernel, which counts to 2^30", smaller};
}

obstacle device_tensor_obstacle(const ir_graph *g, const plan_target *target, ir_value v, arena *memory) {
  tn_type type = ir_type(g, v);
  if (!(target->gpu_types >> type & 1))
    return (obstacle){arena_format(memory, "uses %s, which this device's shaders lack", tn_type_name(type)),
                      type_is_float(type) ? "give it fp32 tensors" : "give it int32 tensors"};
  if (ir_elements(g, v) > DEVICE_MOST_ELEMENTS)
    return (obstacle){"has a tensor of over 2^34 elements, the most that a shader indexes", smaller};
  if (is_large(g, v) && !(target->gpu_types >> TN_TYPE_I64 & 1))
    return (obstacle){
        "has a tensor of over 2^30 elements or 4 GiB, and this device's shaders lack the int64 to index it",
        smaller};
  return (obstacle){0};
}

obstacle device_obstacle(const ir_graph *g, const plan_target *target, ir_value v, arena *memory) {
  const ir_node *node = ir_at(g, v);
  if (node->op == IR_MAP && node->type == TN_TYPE_F64 && !(target->gpu_fp64_scalars >> node->scalar & 1))
    return (obstacle){arena_format(memory, "needs %s in fp64, which shaders lack", ir_node_name(node)),
                      "give it fp32 tensors"};
  if (node->op == IR_SUPPRESS && node->shape.dims[1] > target->gpu_suppress_boxes)
    return (obstacle){arena_format(memory, "has over %lld boxes", (long long)target->gpu_suppress_boxes),
                      "keep only the best boxes first"};
  if (node->op == IR_CUSTOM && !(node->custom->units & TN_UNIT_GPU))
    return (obstacle){"is a kernel that has no shader", "give the kernel a shader"};
  obstacle found = use_obstacle(g, target, node, v, memory);
  for (int i = 0; !found.cause && i < node->operand_count; i++)
    found = use_obstacle(g, target, node, node->operands[i], memory);
  return found;
}
