#include "compiler/obstacle.h"

#include "base/type.h"
#include "ir/block.h"

// Shaders index with 32-bit integers, and tiles and padding reach a little past a tensor's end.
#define DEVICE_MAX_ELEMENTS (INT64_C(1) << 30)
#define DEVICE_MAX_BYTES (INT64_C(1) << 32)

obstacle device_tensor_obstacle(const ir_graph *g, const plan_target *target, ir_value v, arena *memory) {
  tn_type type = ir_type(g, v);
  int64_t elements = ir_elements(g, v);
  if (!(target->gpu_types >> type & 1))
    return (obstacle){arena_format(memory, "uses %s, which this device's shaders lack", tn_type_name(type)),
                      type_is_float(type) ? "give it fp32 tensors" : "give it int32 tensors"};
  if (elements > DEVICE_MAX_ELEMENTS || elements * (int64_t)tn_type_size(type) > DEVICE_MAX_BYTES)
    return (obstacle){"has a tensor of over 2^30 elements or 4 GiB, the most that a shader indexes",
                      "use a smaller batch, or tiles"};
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
  obstacle found = device_tensor_obstacle(g, target, v, memory);
  for (int i = 0; !found.cause && i < node->operand_count; i++)
    found = device_tensor_obstacle(g, target, node->operands[i], memory);
  return found;
}
