#include "units/vulkan/spirv/module.h"

#include "base/number.h"

#include <stdlib.h>

#define MAGIC 0x07230203
#define NEWEST_VERSION 0x00010500 // of Vulkan 1.2
#define MOST_IDS 0x3FFFFF
#define MOST_WORDS (1 << 26)
// Sizes stop here, so that a product of two of them can't overflow.
#define HUGE_SIZE INT32_MAX

enum {
  DECORATION_CONSTANT_ID = 1,
  DECORATION_BUFFER_BLOCK = 3,
  DECORATION_ROW_MAJOR = 4,
  DECORATION_ARRAY_STRIDE = 6,
  DECORATION_MATRIX_STRIDE = 7,
  DECORATION_BUILT_IN = 11,
  DECORATION_BINDING = 33,
  DECORATION_SET = 34,
  DECORATION_OFFSET = 35,
};
enum { BUILT_IN_WORKGROUP_SIZE = 25 };

static uint64_t capped(uint64_t size) { return size < HUGE_SIZE ? size : HUGE_SIZE; }

static void note_decoration(spirv_module *m, uint32_t at) {
  module_id *id = module_operand(m, at, 1);
  uint32_t value_at = module_length(m, at) > 3 ? at + 3 : 0;
  switch (module_word(m, at, 2)) {
  case DECORATION_CONSTANT_ID: id->constant_id_at = value_at; break;
  case DECORATION_BUFFER_BLOCK: id->is_buffer_block = true; break;
  case DECORATION_ARRAY_STRIDE: id->stride_at = value_at; break;
  case DECORATION_BUILT_IN: id->is_workgroup_size = module_word(m, at, 3) == BUILT_IN_WORKGROUP_SIZE; break;
  case DECORATION_BINDING: id->binding_at = value_at; break;
  case DECORATION_SET: id->set_at = value_at; break;
  default: break;
  }
}

// The instruction, or 0.
static uint32_t find_member_decoration(const spirv_module *m, const module_id *type, uint32_t member,
                                       uint32_t decoration) {
  uint32_t at = type->last_member_decoration;
  while (at && (module_word(m, at, 2) != member || module_word(m, at, 3) != decoration))
    at = m->earlier_decoration[at];
  return at;
}

static uint64_t member_bytes(const spirv_module *m, const module_id *type, uint32_t member) {
  const module_id *inner = module_operand(m, type->at, 2 + member);
  if (module_op(m, inner->at) != OP_TYPE_MATRIX) return inner->value;
  bool by_rows = find_member_decoration(m, type, member, DECORATION_ROW_MAJOR) != 0;
  uint64_t lines = module_word(m, by_rows ? module_operand(m, inner->at, 2)->at : inner->at, 3);
  return capped(lines * module_word(m, find_member_decoration(m, type, member, DECORATION_MATRIX_STRIDE), 4));
}

// A struct with offsets ends where its last member does. In one without, the members are packed.
static void measure_struct(const spirv_module *m, module_id *type) {
  for (uint32_t i = 2; i < module_length(m, type->at); i++) {
    const module_id *inner = module_operand(m, type->at, i);
    type->scalar_bytes = max_i64(type->scalar_bytes, inner->scalar_bytes);
    type->value = capped(type->value + inner->value);
  }
  uint32_t last = 0;
  for (uint32_t at = type->last_member_decoration; at; at = m->earlier_decoration[at])
    if (module_word(m, at, 3) == DECORATION_OFFSET && module_word(m, at, 4) >= module_word(m, last, 4))
      last = at;
  if (last) type->value = capped(module_word(m, last, 4) + member_bytes(m, type, module_word(m, last, 2)));
}

static void measure_type(const spirv_module *m, uint32_t at) {
  module_id *type = module_operand(m, at, 1);
  if (type->at) return;
  const module_id *inner = module_operand(m, at, 2);
  uint64_t stride = type->stride_at ? m->words[type->stride_at] : inner->value;
  if (module_op(m, at) != OP_TYPE_FORWARD_POINTER) type->at = at;
  switch (module_op(m, at)) {
  case OP_TYPE_BOOL: type->value = type->scalar_bytes = 4; return;
  case OP_TYPE_INT:
  case OP_TYPE_FLOAT: type->value = type->scalar_bytes = module_word(m, at, 2) / 8; return;
  case OP_TYPE_FORWARD_POINTER:
  case OP_TYPE_POINTER: type->value = type->scalar_bytes = 8; return;
  case OP_TYPE_STRUCT: measure_struct(m, type); return;
  case OP_TYPE_VECTOR:
  case OP_TYPE_MATRIX: type->value = capped(stride * module_word(m, at, 3)); break;
  case OP_TYPE_ARRAY: type->value = capped(stride * module_operand(m, at, 3)->value); break;
  default: break;
  }
  type->scalar_bytes = inner->scalar_bytes;
}

// Enough to find the lengths of arrays.
static uint32_t fold_operation(const spirv_module *m, uint32_t at) {
  const module_id *first = module_operand(m, at, 4);
  uint32_t a = first->value, b = module_operand(m, at, 5)->value;
  switch (module_word(m, at, 3)) {
  case OP_COMPOSITE_EXTRACT: return module_operand(m, first->at, 3 + module_word(m, at, 5))->value;
  case OP_ADD: return a + b;
  case OP_SUBTRACT: return a - b;
  case OP_MULTIPLY: return a * b;
  case OP_UNSIGNED_DIVIDE:
  case OP_SIGNED_DIVIDE: return b ? a / b : 0;
  case OP_SHIFT_RIGHT:
  case OP_SHIFT_RIGHT_SIGNED: return b < 32 ? a >> b : 0;
  case OP_SHIFT_LEFT: return b < 32 ? a << b : 0;
  default: return 0;
  }
}

static void index_instruction(spirv_module *m, uint32_t at) {
  uint32_t op = module_op(m, at);
  if (op == OP_DECORATE) {
    note_decoration(m, at);
  } else if (op == OP_MEMBER_DECORATE) {
    module_id *type = module_operand(m, at, 1);
    m->earlier_decoration[at] = type->last_member_decoration;
    type->last_member_decoration = at;
  } else if (op >= OP_TYPE_BOOL && op <= OP_TYPE_FORWARD_POINTER) {
    measure_type(m, at);
  } else if ((op >= OP_CONSTANT && op <= OP_SPEC_OPERATION) || op == OP_VARIABLE) {
    module_id *id = module_operand(m, at, 2);
    id->at = at;
    if (op == OP_CONSTANT || op == OP_SPEC_CONSTANT) id->value = module_word(m, at, 3);
    if (op == OP_SPEC_OPERATION) id->value = fold_operation(m, at);
  }
}

static tn_status check_header(const uint32_t *words, size_t count) {
  if (count <= MODULE_HEADER_WORDS || words[0] != MAGIC)
    return fail(TN_ERROR_ARGUMENT, "this is not SPIR-V in this machine's byte order");
  if (words[1] > NEWEST_VERSION)
    return fail(TN_ERROR_UNSUPPORTED, "the SPIR-V has version %u.%u. Compile it for Vulkan 1.2 or earlier.",
                words[1] >> 16 & 0xFF, words[1] >> 8 & 0xFF);
  if (count > MOST_WORDS || words[3] > MOST_IDS || words[3] == 0)
    return fail(TN_ERROR_ARGUMENT, "the SPIR-V is damaged or too large: it has %zu words and %u ids", count,
                words[3]);
  return TN_OK;
}

tn_status module_open(spirv_module *m, const uint32_t *words, size_t count) {
  *m = (spirv_module){0};
  TRY(check_header(words, count));
  *m = (spirv_module){words, count, words[3], calloc(words[3], sizeof *m->ids),
                      calloc(count, sizeof *m->earlier_decoration)};
  if (!m->ids || !m->earlier_decoration)
    return fail(TN_ERROR_MEMORY, "the host has no memory left to read a shader");
  uint32_t last = 0;
  FOR_EACH_INSTRUCTION(m, at) {
    if (module_length(m, at) == 0 || module_length(m, at) > count - at)
      return fail(TN_ERROR_ARGUMENT, "the SPIR-V is damaged or cut short, at word %u", at);
    index_instruction(m, at);
    last = at;
  }
  return module_op(m, last) == OP_FUNCTION_END ? TN_OK : fail(TN_ERROR_ARGUMENT, "the SPIR-V is cut short");
}

void module_close(spirv_module *m) {
  free(m->earlier_decoration);
  free(m->ids);
}
