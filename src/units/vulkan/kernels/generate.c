// Picks the generator for a step.
#include "base/number.h"
#include "base/type.h"
#include "ir/shape.h"
#include "plan/traits.h"
#include "units/vulkan/kernels/generators.h"
#include "units/vulkan/kernels/matrix/lane_layout.h"
#include "units/vulkan/kernels/spelling.h"
#include "units/vulkan/kernels/texel.h"

#include <math.h>

// A tile walks the whole depth, and a loop waits for that on each trip.
#define UNTILED_CELL_FLOPS (1 << 25)

_Static_assert(sizeof(kernel_arguments) == 128, "prelude.glsl declares the same block");

void kernel_describe_target(const vulkan_caps *caps, plan_target *target) {
  uint32_t types = 1u << TN_TYPE_F32 | 1u << TN_TYPE_I32 | 1u << TN_TYPE_U32;
  if (caps->storage8) types |= 1u << TN_TYPE_BOOL | 1u << TN_TYPE_I8 | 1u << TN_TYPE_U8;
  if (caps->storage16)
    types |= 1u << TN_TYPE_F16 | 1u << TN_TYPE_BF16 | 1u << TN_TYPE_I16 | 1u << TN_TYPE_U16;
  if (caps->int64) types |= 1u << TN_TYPE_I64 | 1u << TN_TYPE_U64;
  if (caps->float64) types |= 1u << TN_TYPE_F64;
  target->gpu_types = types;
  target->gpu_shuffles = caps->subgroup_size > 0;
  // A software driver promises nothing of subnormal numbers, but keeps them as its host does.
  target->gpu_sums_pairs =
      caps->float16 && caps->rounds_halves_to_even && (caps->keeps_subnormal_halves || caps->software);
  target->matrix_takes_int8 = caps->matrix8_k == 8 || (caps->matrix8_k && caps->matrix8_k % 16 == 0);
  target->matrix_takes_bf16 = caps->matrix_bf16;
  target->matrix_fragments = lane_layout_fragments(caps);
  bool holds_wide_heads = caps->lane_layout && !caps->registers && caps->shared_bytes >= 32768;
  target->gpu_attention_width = holds_wide_heads ? LANE_ATTENTION_MAX_WIDTH : ATTENTION_MAX_WIDTH;
  target->gpu_suppress_boxes = SUPPRESS_MAX_BOXES;
  target->gpu_step_images = caps->step_images;
  target->gpu_fp64_scalars = ~UINT64_C(0);
  for (int scalar = IR_SIN; scalar <= IR_ERF; scalar++)
    if (scalar != IR_TANH) target->gpu_fp64_scalars &= ~(UINT64_C(1) << scalar);
}

double spill_penalty(const shader *s, double registers) {
  return registers > s->registers ? 1e4 * pow(registers / s->registers, 16) : 1;
}

int64_t usual_threads(const shader *s) { return s->caps->max_invocations >= 256 ? 256 : 128; }

static expr *extreme(shader *s, tn_type type, bool highest) {
  if (type_is_float(type)) return expr_float(&s->pool, type, highest ? INFINITY : -INFINITY);
  if (type == TN_TYPE_BOOL) return expr_integer(&s->pool, type, highest);
  uint64_t top = UINT64_MAX >> (64 - 8 * tn_type_size(type) + type_is_signed(type));
  return expr_integer(&s->pool, type, (int64_t)(highest ? top : type_is_signed(type) ? ~top : 0));
}

expr *define_combine(shader *s, ir_combine combine, tn_type type) {
  static const ir_scalar scalars[] = {[IR_COMBINE_SUM] = IR_ADD,     [IR_COMBINE_PRODUCT] = IR_MUL,
                                      [IR_COMBINE_MIN] = IR_MIN,     [IR_COMBINE_MAX] = IR_MAX,
                                      [IR_COMBINE_ARG_MIN] = IR_MIN, [IR_COMBINE_ARG_MAX] = IR_MAX};
  ir_scalar scalar = scalars[combine];
  expr *identity = scalar == IR_MIN || scalar == IR_MAX ? extreme(s, type, scalar == IR_MIN)
                                                        : expr_number(&s->pool, type, scalar == IR_MUL);
  expr *pair = expr_scalar(&s->pool, scalar, type, (expr *[]){identity, identity}, 2);
  shader_setting_text(s, "VALUE", spell_type(s, type));
  shader_setting_text(s, "IDENTITY", spell_literal(s, identity));
  shader_setting_text(s, "COMBINE(a, b)",
                      arena_format(s->memory, "(%s)", spell_scalar(s, pair, (const char *[]){"(a)", "(b)"})));
  return identity;
}

void define_matrix_shape(shader *s, int packed) {
  bool bytes = s->anchor->type == TN_TYPE_I32;
  s->full_subgroups = true;
  shader_setting(s, "MATRIX_BYTES", bytes);
  shader_setting(s, "MATRIX_BFLOATS", s->step->factors >= PLAN_TWO_BFLOATS);
  shader_setting(s, "PACKED", packed);
  shader_setting(s, "MATRIX_M", s->caps->matrix_m);
  shader_setting(s, "MATRIX_N", s->caps->matrix_n);
  shader_setting(s, "MATRIX_K", s->caps->matrix_k);
}

// Tiles pay by reusing what they load, which needs more than a few rows and results.
static bool fills_tiles(const shader *s) {
  const tn_shape *shape = &s->anchor->shape;
  bool one_row = s->anchor->op == IR_MATMUL && shape_span(shape, 0, shape->rank - 1) == 1;
  return !one_row && shape_elements(shape) > 512 &&
         !plan_is_cell_within(s->plan, s->step, UNTILED_CELL_FLOPS);
}

static kernel generate_first(shader *s, variant_choice *variant) {
  if (!s->anchor) return generate_map(s, s->step->root);
  if (s->step->has_few_rows)
    return s->anchor->op == IR_MATMUL ? generate_vector_product(s) : generate_split_attention(s);
  bool matrix = s->step->unit == TN_UNIT_MATRIX;
  if (node_is_product(s->graph, s->anchor) && (matrix || fills_tiles(s)))
    return matrix ? generate_matrix_product(s, variant) : generate_tiled_product(s, variant);
  switch (s->anchor->op) {
  case IR_ATTENTION:
    if (!matrix) return generate_tiled_attention(s);
    return s->caps->lane_layout ? generate_lane_attention(s, variant) : generate_matrix_attention(s, variant);
  case IR_SOFTMAX:
  case IR_NORMALIZE: return generate_rows(s);
  case IR_MOMENTS: return generate_moments(s);
  case IR_SCAN: return generate_scan(s);
  case IR_SORT: return generate_sort(s);
  case IR_SCATTER: return generate_map(s, s->anchor->operands[0]);
  case IR_SUPPRESS: return generate_suppress(s);
  default: return generate_reduce(s);
  }
}

tn_status kernel_generate(const vulkan_caps *caps, const plan *p, const plan_step *step, int variant,
                          arena *memory, step_kernels *result) {
  variant_choice choice = {.wanted = variant, .count = 1};
  shader *s = shader_create(caps, p, step, memory);
  for (int i = 0; i > variant; i--) s->registers -= s->registers / 5;
  const char *layer =
      p->graph->layers.items[ir_at(p->graph, s->anchor ? step->anchor : step->root)->layer].name;
  TRY(fail_context(texel_check_step(s), "layer \"%s\"", layer));
  *result = (step_kernels){.count = 1};
  result->kernels[0] = generate_first(s, &choice);
  if (s->splits_texels)
    return fail(TN_ERROR_UNSUPPORTED,
                "layer \"%s\": its kernel can't write whole texels. Bind the output as a buffer.", layer);
  if (s->splits_gates)
    return fail(TN_ERROR_UNSUPPORTED, "layer \"%s\": its kernel can't combine gates. Turn fusion off.",
                layer);
  // Tuning gives a kernel no sizes to read.
  result->variants = s->sizing && s->sizing->reads_extents ? 1 : choice.count;
  if ((s->anchor && s->anchor->op == IR_SCATTER) || step->key_parts > 1) {
    shader *second = shader_create(caps, p, step, memory);
    result->kernels[result->count++] =
        step->key_parts > 1 ? generate_attention_merge(second) : generate_scatter(second);
    s->overflows |= second->overflows;
  }
  if (s->overflows)
    return fail(TN_ERROR_UNSUPPORTED,
                "layer \"%s\": it is too large for this device's shaders to index. Use the cpu unit.", layer);
  if (result->kernels[0].outline) return TN_OK;
  return fail(
      TN_ERROR_UNSUPPORTED,
      "layer \"%s\": no tile for the device's %ux%ux%u matrices fits its limits. Leave out the matrix unit.",
      layer, caps->matrix_m, caps->matrix_n, caps->matrix_k);
}
