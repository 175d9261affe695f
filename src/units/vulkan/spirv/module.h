// A SPIR-V module from outside, indexed by id. Reading it never goes out of bounds, whatever its words.
#pragma once

#include "base/status.h"

#define MODULE_HEADER_WORDS 5

// The numbers are those of the SPIR-V specification.
enum {
  OP_EXT_INST = 12,
  OP_ENTRY_POINT = 15,
  OP_EXECUTION_MODE = 16,
  OP_CAPABILITY = 17,
  OP_TYPE_BOOL = 20,
  OP_TYPE_INT = 21,
  OP_TYPE_FLOAT = 22,
  OP_TYPE_VECTOR = 23,
  OP_TYPE_MATRIX = 24,
  OP_TYPE_ARRAY = 28,
  OP_TYPE_RUNTIME_ARRAY = 29,
  OP_TYPE_STRUCT = 30,
  OP_TYPE_POINTER = 32,
  OP_TYPE_FORWARD_POINTER = 39,
  OP_CONSTANT = 43,
  OP_CONSTANT_COMPOSITE = 44,
  OP_SPEC_TRUE = 48,
  OP_SPEC_FALSE = 49,
  OP_SPEC_CONSTANT = 50,
  OP_SPEC_COMPOSITE = 51,
  OP_SPEC_OPERATION = 52,
  OP_FUNCTION = 54,
  OP_FUNCTION_END = 56,
  OP_FUNCTION_CALL = 57,
  OP_VARIABLE = 59,
  OP_STORE = 62,
  OP_COPY_MEMORY = 63,
  OP_ACCESS_CHAIN = 65,
  OP_POINTER_ACCESS_CHAIN = 67,
  OP_DECORATE = 71,
  OP_MEMBER_DECORATE = 72,
  OP_COMPOSITE_EXTRACT = 81,
  OP_COPY_OBJECT = 83,
  OP_ADD = 128,
  OP_SUBTRACT = 130,
  OP_MULTIPLY = 132,
  OP_UNSIGNED_DIVIDE = 134,
  OP_SIGNED_DIVIDE = 135,
  OP_SHIFT_RIGHT = 194,
  OP_SHIFT_RIGHT_SIGNED = 195,
  OP_SHIFT_LEFT = 196,
  OP_ATOMIC_STORE = 228,
  OP_ATOMIC_EXCHANGE = 229,
  OP_ATOMIC_XOR = 242,
  OP_EXECUTION_MODE_ID = 331,
  OP_MATRIX_STORE = 4458,
  OP_ATOMIC_FLOAT_ADD = 6035,
};

typedef struct module_id {
  uint32_t at; // the word at which it is defined, if it is a type, a constant or a variable
  // The words that hold its decorations' values; 0 for those that it lacks.
  uint32_t set_at, binding_at, stride_at, constant_id_at;
  uint32_t last_member_decoration;
  bool is_buffer_block, is_workgroup_size;
  uint32_t scalar_bytes; // of a type: the widest in it
  uint64_t value;        // a type's bytes, or an integer constant; 0 where that is not known
  uint32_t binding;      // for the caller: of a pointer into one, plus 1
} module_id;

typedef struct spirv_module {
  const uint32_t *words;
  uint32_t count, id_count;
  module_id *ids;
  uint32_t *earlier_decoration; // for each word that starts a member's decoration
} spirv_module;

// Checks the header and the instructions' lengths. Close the module even if this fails.
tn_status module_open(spirv_module *m, const uint32_t *words, size_t count);
void module_close(spirv_module *m);

static inline uint32_t module_op(const spirv_module *m, uint32_t at) {
  return at ? m->words[at] & 0xFFFF : 0;
}
static inline uint32_t module_length(const spirv_module *m, uint32_t at) {
  return at ? m->words[at] >> 16 : 0;
}
// Word `index` of the instruction, or 0 past its end. An `at` of 0 is no instruction.
static inline uint32_t module_word(const spirv_module *m, uint32_t at, uint32_t index) {
  return index < module_length(m, at) ? m->words[at + index] : 0;
}
// What that word names. Ids that are out of range share the entry of id 0, which no module uses.
static inline module_id *module_operand(const spirv_module *m, uint32_t at, uint32_t index) {
  uint32_t id = module_word(m, at, index);
  return &m->ids[id < m->id_count ? id : 0];
}

#define FOR_EACH_INSTRUCTION(m, at) \
  for (uint32_t at = MODULE_HEADER_WORDS; (at) < (m)->count; (at) += module_length((m), (at)))
