// Says which of the device's steps are on the matrix unit, and why the others are not.
#include "base/type.h"
#include "compiler/passes.h"
#include "plan/traits.h"

// Off the matrix unit, the loop of such a cell can be one shader.
#define SMALL_CELL_FLOPS (1 << 19)

static bool is_kept_off_matrix(compilation *c, const plan_step *step) {
  const tn_units *layer_units = c->options->layer_units;
  plan_values values = layer_units ? plan_step_values(c->plan, step, &c->scratch) : (plan_values){0};
  for (size_t i = 0; i < values.count; i++) {
    const ir_node *node = ir_at(c->graph, values.items[i]);
    if (!node->is_constant && layer_units[node->layer] == TN_UNIT_GPU) return true;
  }
  return false;
}

static bool must_use_matrix(const compilation *c, const ir_node *node) {
  const tn_units *layer_units = c->options->layer_units;
  return layer_units && layer_units[node->layer] == TN_UNIT_MATRIX;
}

// Their kernels are on the shader cores, and write no whole texels.
bool runs_as_few_rows(const compilation *c, const ir_node *node) {
  const plan_target *target = &c->options->target;
  return target->units & TN_UNIT_GPU && !c->options->image_count && !must_use_matrix(c, node) &&
         (node->op == IR_MATMUL || target->gpu_shuffles) && node_has_few_rows(c->graph, node);
}

bool halves_go_to_matrix(const compilation *c) {
  for (uint32_t layer = 0; layer < c->graph->layers.count; layer++)
    if (!layer_may_use_matrix(c, layer)) return false;
  return c->options->target.units & TN_UNIT_MATRIX;
}

// Why factors that need more than fp16 can't be split for the matrix unit; NULL if they can.
static const char *split_obstacle(const compilation *c, const ir_node *node, factor_need need) {
  if (!type_is_float(node->type) || node->type == TN_TYPE_F64)
    return "the matrix unit does not take its type";
  if (node->op == IR_ATTENTION) return "the matrix unit takes attention in fp16, and an operand is not fp16";
  if (need != FACTORS_EXACT) return NULL;
  if (c->options->precision == TN_PRECISION_FP32) return "the fp32 precision stays on the shader cores";
  if (!c->options->target.matrix_takes_bf16)
    return "the matrix unit takes fp16, and has no bf16 to split fp32 into";
  return product_repays_splitting(c->graph, node) || must_use_matrix(c, node)
             ? NULL
             : "it is fp32, and too small to gain from the matrix unit";
}

static bool is_small_cell(const compilation *c, const plan_step *step) {
  const ir_node *node = ir_at(c->graph, step->anchor);
  return plan_is_cell_within(c->plan, step, SMALL_CELL_FLOPS) && !must_use_matrix(c, node);
}

// Why a step is not on the matrix unit; NULL if it is.
static const char *matrix_obstacle(const compilation *c, const plan_step *step) {
  const ir_node *node = ir_at(c->graph, step->anchor);
  bool attention = node->op == IR_ATTENTION;
  if (step->anchor == IR_NONE || (!attention && !node_is_product(c->graph, node)))
    return node->op == IR_CONV ? "its groups are too narrow for matrix products"
                               : "it is not a matrix product";
  if (!(c->options->target.units & TN_UNIT_MATRIX)) return "the matrix unit is not allowed or not present";
  if (is_small_cell(c, step)) return "it is a recurrent cell that is too small for tiles";
  if (step->has_few_rows) return "it has so few rows that memory sets its pace";
  if (!attention && node_is_byte_product(c->graph, node))
    return c->options->target.matrix_takes_int8 ? NULL : "this device's matrix unit does not take int8";
  factor_need need = c->factors[step->anchor];
  return need == FACTORS_HALF ? NULL : split_obstacle(c, node, need);
}

static plan_factors factors_of(const compilation *c, const plan_step *step) {
  factor_need need = c->factors[step->anchor];
  if (need == FACTORS_HALF || !type_is_float(ir_type(c->graph, step->anchor))) return PLAN_WHOLE;
  if (!c->options->target.matrix_takes_bf16) return PLAN_TWO_HALVES;
  return need == FACTORS_RANGE ? PLAN_TWO_BFLOATS : PLAN_THREE_BFLOATS;
}

tn_status pass_place(compilation *c) {
  for (size_t i = 0; i < c->plan->steps.count; i++) {
    plan_step *step = &c->plan->steps.items[i];
    step->has_few_rows = runs_as_few_rows(c, ir_at(c->graph, step->anchor));
    const char *cause = c->on_device ? matrix_obstacle(c, step) : "";
    if (!cause && is_kept_off_matrix(c, step))
      cause = "a layer in it is pinned to the gpu unit, or is faster there";
    step->unit = !c->on_device ? TN_UNIT_CPU : cause ? TN_UNIT_GPU : TN_UNIT_MATRIX;
    if (!cause) step->factors = factors_of(c, step);
    step->reason = cause                         ? cause
                   : step->factors == PLAN_WHOLE ? "a matrix product of fp16 or int8 operands"
                                                 : "a matrix product of wide operands, split into terms";
  }
  return TN_OK;
}
