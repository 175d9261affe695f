// The scalar operations, on GLSL's own functions where those are sound. A bool is a float that is 0 or 1.
#include "units/vulkan/inline/writer.h"

#include <string.h>

// "$" is the network's name, and "@0" to "@2" are the operands.
static const char *const forms[IR_SCALAR_COUNT] = {
    [IR_COPY] = "@0",
    [IR_NEG] = "-@0",
    [IR_ABS] = "abs(@0)",
    [IR_SIGN] = "sign(@0)",
    [IR_NOT] = "1.0 - @0",
    [IR_FLOOR] = "floor(@0)",
    [IR_CEIL] = "ceil(@0)",
    [IR_ROUND] = "roundEven(@0)",
    [IR_SQRT] = "sqrt(@0)",
    [IR_EXP] = "exp(@0)",
    [IR_EXPM1] = "exp(@0) - 1.0",
    [IR_LOG] = "log(@0)",
    [IR_LOG1P] = "log(1.0 + @0)",
    [IR_SIN] = "sin($_angle(@0))",
    [IR_COS] = "cos($_angle(@0))",
    [IR_TAN] = "tan($_angle(@0))",
    [IR_ATAN] = "atan(@0)",
    [IR_SINH] = "sinh(@0)",
    [IR_COSH] = "cosh(@0)",
    [IR_TANH] = "1.0 - 2.0 / (1.0 + exp(2.0 * min(@0, 20.0)))",
    [IR_ERF] = "$_erf(@0)",
    [IR_SIGMOID] = "1.0 / (1.0 + exp(-max(@0, -80.0)))",
    [IR_ADD] = "@0 + @1",
    [IR_SUB] = "@0 - @1",
    [IR_MUL] = "@0 * @1",
    [IR_DIV] = "@0 / @1",
    [IR_POW] = "$_power(@0, @1)",
    [IR_MIN] = "min(@0, @1)",
    [IR_MAX] = "max(@0, @1)",
    [IR_AND] = "min(@0, @1)",
    [IR_OR] = "max(@0, @1)",
    [IR_XOR] = "float(@0 != @1)",
    [IR_EQUAL] = "float(@0 == @1)",
    [IR_LESS] = "float(@0 < @1)",
    [IR_LESS_EQUAL] = "float(@0 <= @1)",
    [IR_SELECT] = "@0 != 0.0 ? @1 : @2",
};

static const struct {
  const char *name, *source;
} helpers[] = {
    {"$_angle", "// Vulkan bounds the error of a sine only within a half turn of 0.\n"
                "float $_angle(float x) {\n"
                "  precise float turns = roundEven(x * 0.15915494);\n"
                "  precise float rest = (x - turns * 6.28125) - turns * 1.9353072e-3;\n"
                "  return rest;\n"
                "}\n"},
    {"$_erf", "// Abramowitz and Stegun, 7.1.26.\n"
              "float $_erf(float x) {\n"
              "  float t = 1.0 / (1.0 + 0.3275911 * abs(x));\n"
              "  float p = 0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * "
              "1.061405429)));\n"
              "  return sign(x) * (1.0 - t * p * exp(-x * x));\n"
              "}\n"},
    {"$_power", "// GLSL leaves the powers of 0 and of negative numbers undefined.\n"
                "float $_power(float x, float y) {\n"
                "  if (y == 2.0) return x * x;\n"
                "  if (x == 0.0) return y == 0.0 ? 1.0 : y > 0.0 ? 0.0 : uintBitsToFloat(0x7f800000u);\n"
                "  if (x < 0.0 && fract(y) != 0.0) return uintBitsToFloat(0x7fc00000u);\n"
                "  return (x < 0.0 && fract(0.5 * y) != 0.0 ? -1.0 : 1.0) * pow(abs(x), y);\n"
                "}\n"},
};

void writer_fill(const writer *w, text *out, const char *form, const char *const *operands) {
  for (const char *at = form; *at; at++) {
    if (*at == '@' && operands)
      text_add(out, operands[*++at - '0']);
    else
      text_add(out, *at == '$' ? w->name : *at == '%' ? w->macro_name : (char[]){*at, 0});
  }
}

static const char *cast_form(tn_type to) {
  if (to == TN_TYPE_BOOL) return "float(@0 != 0.0)";
  return "@0"; // 16-bit floats are computed in fp32 throughout
}

const char *scalar_form(writer *w, const ir_node *node, const char *const *operands) {
  const char *form = node->scalar == IR_CAST ? cast_form(node->type) : forms[node->scalar];
  if (node->scalar == IR_ADD && node->type == TN_TYPE_BOOL) form = forms[IR_OR];
  if (!form) return NULL;
  for (size_t i = 0; i < COUNT_OF(helpers); i++)
    if (strstr(form, helpers[i].name)) w->helpers |= 1U << i;
  text out = {.memory = w->g->memory};
  writer_fill(w, &out, form, operands);
  return text_string(&out);
}

void scalar_write_helpers(const writer *w, text *out) {
  for (size_t i = 0; i < COUNT_OF(helpers); i++) {
    if (!(w->helpers >> i & 1)) continue;
    writer_fill(w, out, helpers[i].source, NULL);
    text_add(out, "\n");
  }
}
