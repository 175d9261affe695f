#include "units/vulkan/kernels/decoding/packed.h"

extern const char glsl_packed_factor[];

bool packed_has_runs(const shader *s, int count, packed_weights *found) {
  return s->anchor->op == IR_MATMUL && packed_weights_are_kept(s->graph, s->anchor->operands[1], found) &&
         found->block % count == 0;
}

static expr *table_element(shader *s, ir_value table, expr *column, expr *place) {
  site where = site_origin(s);
  where.place.at[0] = column;
  where.place.at[1] = index_within(&s->pool, place, ir_dim(s->graph, table, 1), &where.guard);
  return element_or_zero(s, table, &where);
}

void packed_bytes(shader *s, const packed_weights *w, expr *column, expr *run, int count, expr **bytes) {
  int length = count * w->bits / 8;
  for (int i = 0; i < length; i++)
    bytes[i] = table_element(s, w->bytes, column, index_affine(&s->pool, run, length, i));
}

static expr *as_float(shader *s, expr *e) { return expr_scalar(&s->pool, IR_CAST, TN_TYPE_F32, &e, 1); }

void packed_emit_scales(shader *s, const packed_weights *w, const char *parameters, expr *column, expr *run,
                        int count) {
  expr *block = index_divide(&s->pool, run, w->block / count);
  expr *values[] = {as_float(s, table_element(s, w->scales, column, block)),
                    w->zeros ? as_float(s, table_element(s, w->zeros, column, block))
                             : expr_float(&s->pool, TN_TYPE_F32, w->zero)};
  emit_values_later(s, "Scales", "scales_of", parameters, values, 2);
  shader_setting(s, "CODE_BITS", w->bits);
  shader_setting(s, "WHOLE_ZEROS",
                 w->zeros ? ir_type(s->graph, w->zeros) == TN_TYPE_U8 : w->zero == 1 << (w->bits - 1));
}

bool packed_emit_factor(shader *s, int64_t columns, int64_t depth) {
  static const char parameters[] = "int line, int k";
  packed_weights w;
  if (s->step->unit != TN_UNIT_MATRIX || s->step->factors != PLAN_WHOLE || !packed_has_runs(s, MAX_LANES, &w))
    return false;
  expr *column = index_clamp(&s->pool, index_variable(&s->pool, "line", columns), w.columns);
  expr *run = index_variable(&s->pool, "k", depth / MAX_LANES), *bytes[MAX_LANES];
  packed_bytes(s, &w, column, run, MAX_LANES, bytes);
  if (emit_cost(s, bytes, w.bits) > 1) return false;
  emit_values_later(s, "Codes", "codes_of", parameters, bytes, w.bits);
  packed_emit_scales(s, &w, parameters, column, run, MAX_LANES);
  text_add(&s->functions, glsl_packed_codes);
  text_add(&s->functions, glsl_packed_factor);
  return true;
}
