#include "units/vulkan/kernels/spelling.h"

#include "base/type.h"

// In the forms below, "@0", "@1" and "@2" are the operands.
static const struct {
  const char *computed;
  const char *narrow; // brings a computed value into the type's range
  const char *unpack; // from the word @0 at bit @1, or from the two words @0
  const char *bits;   // the inverse
} types[TYPE_COUNT] = {
    [TN_TYPE_F32] = {"float", "@0", "uintBitsToFloat(@0)", "floatBitsToUint(@0)"},
    [TN_TYPE_F16] = {"float", "round_to_half(@0)", "unpackHalf2x16(@0)[@1 / 16]", "pack_halves(@0, 0.0)"},
    [TN_TYPE_BF16] = {"float", "uintBitsToFloat(bfloat_bits(@0) << 16)", "uintBitsToFloat(@0 >> @1 << 16)",
                      "bfloat_bits(@0)"},
    [TN_TYPE_F64] = {"double", "@0", "packDouble2x32(@0)", "unpackDouble2x32(@0)"},
    [TN_TYPE_BOOL] = {"bool", "@0", "bitfieldExtract(@0, @1, 8) != 0u", "uint(@0)"},
    [TN_TYPE_I8] = {"int", "bitfieldExtract(@0, 0, 8)", "bitfieldExtract(int(@0), @1, 8)",
                    "(uint(@0) & 0xffu)"},
    [TN_TYPE_I16] = {"int", "bitfieldExtract(@0, 0, 16)", "bitfieldExtract(int(@0), @1, 16)",
                     "(uint(@0) & 0xffffu)"},
    [TN_TYPE_I32] = {"int", "@0", "int(@0)", "uint(@0)"},
    [TN_TYPE_I64] = {"int64_t", "@0", "int64_t(packUint2x32(@0))", "unpackUint2x32(uint64_t(@0))"},
    [TN_TYPE_U8] = {"uint", "(@0) & 0xffu", "bitfieldExtract(@0, @1, 8)", "(@0 & 0xffu)"},
    [TN_TYPE_U16] = {"uint", "(@0) & 0xffffu", "bitfieldExtract(@0, @1, 16)", "(@0 & 0xffffu)"},
    [TN_TYPE_U32] = {"uint", "@0", "@0", "@0"},
    [TN_TYPE_U64] = {"uint64_t", "@0", "packUint2x32(@0)", "unpackUint2x32(@0)"},
};

// The functions are in math*.glsl. `logical` is the form for bool, where that differs.
static const struct {
  const char *form, *logical;
} scalars[IR_SCALAR_COUNT] = {
    [IR_NEG] = {"-@0"},
    [IR_ABS] = {"magnitude(@0)", "@0"},
    [IR_SIGN] = {"sign_of(@0)", "@0"},
    [IR_NOT] = {"~@0", "!@0"},
    [IR_FLOOR] = {"floor(@0)"},
    [IR_CEIL] = {"ceil(@0)"},
    [IR_ROUND] = {"roundEven(@0)"},
    [IR_SQRT] = {"square_root(@0)"},
    [IR_EXP] = {"exponential(@0)"},
    [IR_EXPM1] = {"exp_minus_one(@0)"},
    [IR_LOG] = {"logarithm(@0)"},
    [IR_LOG1P] = {"log_one_plus(@0)"},
    [IR_SIN] = {"sine_cosine(@0).x"},
    [IR_COS] = {"sine_cosine(@0).y"},
    [IR_TAN] = {"tangent(@0)"},
    [IR_ASIN] = {"arc_sine(@0)"},
    [IR_ACOS] = {"arc_cosine(@0)"},
    [IR_ATAN] = {"arc_tangent(@0)"},
    [IR_SINH] = {"hyperbolic_sine(@0)"},
    [IR_COSH] = {"hyperbolic_cosine(@0)"},
    [IR_TANH] = {"hyperbolic_tangent(@0)"},
    [IR_ASINH] = {"area_sine(@0)"},
    [IR_ACOSH] = {"area_cosine(@0)"},
    [IR_ATANH] = {"area_tangent(@0)"},
    [IR_ERF] = {"error_function(@0)"},
    [IR_SIGMOID] = {"sigmoid(@0)"},
    [IR_IS_NAN] = {"isnan(@0)"},
    [IR_IS_INF] = {"isinf(@0)"},
    [IR_ADD] = {"@0 + @1", "@0 || @1"},
    [IR_SUB] = {"@0 - @1"},
    [IR_MUL] = {"@0 * @1", "@0 && @1"},
    [IR_DIV] = {"divide(@0, @1)"},
    [IR_REM] = {"remainder(@0, @1)"},
    [IR_POW] = {"power(@0, @1)"},
    [IR_MIN] = {"smaller(@0, @1)", "@0 && @1"},
    [IR_MAX] = {"larger(@0, @1)", "@0 || @1"},
    [IR_AND] = {"@0 & @1", "@0 && @1"},
    [IR_OR] = {"@0 | @1", "@0 || @1"},
    [IR_XOR] = {"@0 ^ @1", "@0 != @1"},
    [IR_SHIFT_LEFT] = {"shift_left(@0, @1)"},
    [IR_SHIFT_RIGHT] = {"shift_right(@0, @1)"},
    [IR_EQUAL] = {"@0 == @1"},
    [IR_LESS] = {"@0 < @1", "!@0 && @1"},
    [IR_LESS_EQUAL] = {"@0 <= @1", "!@0 || @1"},
    [IR_CHECK] = {"@0; check(@1 || !@2)"},
    [IR_SELECT] = {"@0 ? @1 : @2"},
};

static const char *fill(shader *s, const char *form, const char *const *args) {
  text out = {.memory = s->memory};
  for (const char *c = form; c && *c; c++) text_add(&out, *c == '@' ? args[*++c - '0'] : (char[]){*c, 0});
  return text_string(&out);
}

const char *spell_type(shader *s, tn_type type) {
  s->types |= 1u << type;
  return type == TN_TYPE_NONE ? "int" : types[type].computed;
}

const char *spell_literal(shader *s, const expr *literal) {
  tn_type type = literal->type;
  int64_t bits = literal->number;
  const char *computed = spell_type(s, type);
  if (bits == 0 || type == TN_TYPE_BOOL) return arena_format(s->memory, "%s(%d)", computed, bits != 0);
  if (tn_type_size(type) == 8) {
    const char *low = shader_int(s, bits), *high = shader_int(s, (int64_t)((uint64_t)bits >> 32));
    return spell_unpack(s, type, arena_format(s->memory, "uvec2(%s, %s)", low, high), 1, 0);
  }
  if (type_is_float(type)) return shader_float(s, (float)expr_float_of(literal));
  return arena_format(s->memory, "%s(%s)", computed, shader_int(s, bits));
}

static const char *spell_cast(shader *s, tn_type to, tn_type from, const char *x) {
  const char *computed = spell_type(s, to), *value;
  if (type_is_float(from) && type_is_integer(to)) {
    // Narrow types wrap from int, as they do on the host.
    const char *wide = tn_type_size(to) < 4 ? "int" : computed;
    value = arena_format(s->memory, "%s(to_%s(%s))", computed, wide, x);
  } else {
    value = arena_format(s->memory, "%s(%s)", computed, x);
  }
  return fill(s, types[to].narrow, &value);
}

const char *spell_scalar(shader *s, const expr *e, const char *const *args) {
  ir_scalar scalar = (ir_scalar)e->number;
  tn_type operand = e->args[0]->type;
  if (scalar == IR_CAST) return spell_cast(s, e->type, operand, args[0]);
  if (scalar == IR_BITCAST) return spell_unpack(s, e->type, spell_pack(s, operand, args, 1), 1, 0);
  bool logical = operand == TN_TYPE_BOOL && scalars[scalar].logical;
  const char *value = fill(s, logical ? scalars[scalar].logical : scalars[scalar].form, args);
  // Floats stay wide until they are cast or stored.
  bool may_wrap = type_is_integer(e->type) && scalar != IR_CHECK && scalar != IR_SELECT;
  return may_wrap ? fill(s, types[e->type].narrow, &value) : value;
}

const char *spell_words_type(size_t bytes) { return bytes == 16 ? "uvec4" : bytes == 8 ? "uvec2" : "uint"; }

const char *spell_unpack(shader *s, tn_type stored, const char *words, int lanes, int lane) {
  int size = (int)tn_type_size(stored), offset = lane * size;
  const char *word = words;
  if (size * lanes > 4 && lanes > 1)
    word = arena_format(s->memory, "%s.%.*s", words, size == 8 ? 2 : 1, &"xyzw"[offset / 4]);
  return fill(s, types[stored].unpack, (const char *[]){word, arena_format(s->memory, "%d", offset % 4 * 8)});
}

const char *spell_pack(shader *s, tn_type stored, const char *const *values, int lanes) {
  int size = (int)tn_type_size(stored);
  text out = {.memory = s->memory};
  text_format(&out, "%s(", spell_words_type((size_t)size * (size_t)lanes));
  for (int lane = 0; lane < lanes; lane++) {
    int shift = lane * size % 4 * 8;
    if (lane > 0) text_add(&out, shift ? " | " : ", ");
    if (stored == TN_TYPE_F16 && lanes > 1) {
      text_format(&out, "pack_halves(%s, %s)", values[lane], values[lane + 1]);
      lane++;
    } else {
      text_add(&out, fill(s, types[stored].bits, &values[lane]));
      if (shift) text_format(&out, " << %d", shift);
    }
  }
  text_add(&out, ")");
  return text_string(&out);
}
