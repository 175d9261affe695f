#include "units/vulkan/reflect.h"

#include "base/number.h"
#include "units/vulkan/spirv/module.h"

#include <math.h>
#include <string.h>

enum {
  STORAGE_OPAQUE = 0,
  STORAGE_UNIFORM = 2,
  STORAGE_WORKGROUP = 4,
  STORAGE_PUSH = 9,
  STORAGE_BUFFER = 12
};
enum { MODEL_COMPUTE = 5, MODE_LOCAL_SIZE = 17, CAPABILITY_ADDRESSES = 5347 };

typedef struct reflection {
  spirv_module module;
  shader_facts *facts;
  uint32_t entry_at;
} reflection;

static uint64_t rank_of(const tn_kernel_binding *b) { return (uint64_t)b->set << 32 | b->binding; }

static tn_status add_binding(reflection *r, module_id *variable, const module_id *block, uint32_t storage) {
  const spirv_module *m = &r->module;
  shader_facts *facts = r->facts;
  if (!variable->binding_at || !variable->set_at)
    return fail(TN_ERROR_ARGUMENT, "a buffer has no set or no binding");
  tn_kernel_binding found = {m->words[variable->set_at], m->words[variable->binding_at],
                             storage == STORAGE_UNIFORM && !block->is_buffer_block, false, block->value};
  if (storage == STORAGE_OPAQUE || module_op(m, block->at) != OP_TYPE_STRUCT)
    return fail(TN_ERROR_UNSUPPORTED, "binding %u is %s. Each must be one buffer.", found.binding,
                storage == STORAGE_OPAQUE ? "an image or a sampler" : "an array of buffers");
  // Several blocks may show one binding as different types.
  uint32_t place = 0;
  while (place < facts->binding_count && rank_of(&facts->bindings[place]) < rank_of(&found)) place++;
  tn_kernel_binding *binding = &facts->bindings[place];
  if (place < facts->binding_count && rank_of(binding) == rank_of(&found)) {
    binding->least_bytes = max_i64(binding->least_bytes, found.least_bytes);
    if (binding->is_uniform == found.is_uniform) return TN_OK;
    return fail(TN_ERROR_ARGUMENT, "binding %u is both a uniform and a storage buffer", found.binding);
  }
  if (facts->binding_count == TN_MAX_KERNEL_BINDINGS)
    return fail(TN_ERROR_UNSUPPORTED, "it has more than %d bindings", TN_MAX_KERNEL_BINDINGS);
  memmove(binding + 1, binding, (facts->binding_count++ - place) * sizeof *binding);
  *binding = found;
  return TN_OK;
}

static tn_status read_variable(reflection *r, uint32_t at) {
  const spirv_module *m = &r->module;
  const module_id *type = module_operand(m, module_operand(m, at, 1)->at, 3);
  uint32_t storage = module_word(m, at, 3);
  if (storage == STORAGE_WORKGROUP) r->facts->shared_bytes += type->value;
  if (storage == STORAGE_PUSH) {
    r->facts->push_bytes = round_up(type->value, 4);
    r->facts->padded_push_bytes = round_up(type->value, max_i64(type->scalar_bytes, 4));
  }
  bool is_bound = storage == STORAGE_OPAQUE || storage == STORAGE_UNIFORM || storage == STORAGE_BUFFER;
  return is_bound ? add_binding(r, module_operand(m, at, 2), type, storage) : TN_OK;
}

static tn_status read_declaration(reflection *r, uint32_t at) {
  const spirv_module *m = &r->module;
  shader_facts *facts = r->facts;
  switch (module_op(m, at)) {
  case OP_CAPABILITY:
    if (facts->capability_count == MAX_CAPABILITIES)
      return fail(TN_ERROR_UNSUPPORTED, "it has too many capabilities");
    facts->capabilities[facts->capability_count++] = module_word(m, at, 1);
    facts->uses_addresses |= module_word(m, at, 1) == CAPABILITY_ADDRESSES;
    return TN_OK;
  case OP_ENTRY_POINT:
    if (r->entry_at) return fail(TN_ERROR_UNSUPPORTED, "it has several entry points. Compile one alone.");
    r->entry_at = at;
    return module_word(m, at, 1) == MODEL_COMPUTE && module_length(m, at) > 3
               ? TN_OK
               : fail(TN_ERROR_ARGUMENT, "it is not a compute shader");
  case OP_EXECUTION_MODE:
    for (int axis = 0; axis < 3 && module_word(m, at, 2) == MODE_LOCAL_SIZE; axis++)
      facts->workgroup_size[axis] = module_word(m, at, 3 + axis);
    return TN_OK;
  case OP_EXECUTION_MODE_ID:
    return fail(TN_ERROR_UNSUPPORTED, "it has OpExecutionModeId. Compile it for Vulkan 1.2 or earlier.");
  case OP_CONSTANT_COMPOSITE:
  case OP_SPEC_COMPOSITE:
    for (int axis = 0; axis < 3 && module_operand(m, at, 2)->is_workgroup_size; axis++)
      facts->workgroup_size[axis] = module_operand(m, at, 3 + axis)->value;
    return TN_OK;
  case OP_VARIABLE: return read_variable(r, at);
  default: return TN_OK;
  }
}

static void mark_variable(reflection *r, module_id *variable) {
  if (!variable->set_at || !variable->binding_at) return;
  tn_kernel_binding own = {r->module.words[variable->set_at], r->module.words[variable->binding_at]};
  for (uint32_t i = 0; i < r->facts->binding_count; i++)
    if (rank_of(&r->facts->bindings[i]) == rank_of(&own)) variable->binding = i + 1;
}

static void mark_written(reflection *r, uint32_t at, uint32_t first, uint32_t end) {
  for (uint32_t i = first; i < end; i++) {
    uint32_t binding = module_operand(&r->module, at, i)->binding;
    if (binding) r->facts->bindings[binding - 1].is_written = true;
  }
}

// Few shaders say `readonly`, so this follows the pointers. No pointer can be chosen at run time, because
// variable pointers are off.
static void find_writes(reflection *r) {
  const spirv_module *m = &r->module;
  bool in_functions = false;
  FOR_EACH_INSTRUCTION(m, at) {
    uint32_t op = module_op(m, at);
    in_functions |= op == OP_FUNCTION;
    if (op == OP_VARIABLE)
      mark_variable(r, module_operand(m, at, 2));
    else if ((op >= OP_ACCESS_CHAIN && op <= OP_POINTER_ACCESS_CHAIN) || op == OP_COPY_OBJECT)
      module_operand(m, at, 2)->binding = module_operand(m, at, 3)->binding;
    else if (op == OP_STORE || op == OP_COPY_MEMORY || op == OP_ATOMIC_STORE || op == OP_MATRIX_STORE)
      mark_written(r, at, 1, 2);
    else if ((op >= OP_ATOMIC_EXCHANGE && op <= OP_ATOMIC_XOR) || op == OP_ATOMIC_FLOAT_ADD)
      mark_written(r, at, 3, 4);
    else if (op == OP_FUNCTION_CALL || (op == OP_EXT_INST && in_functions))
      mark_written(r, at, op == OP_EXT_INST ? 5 : 4, module_length(m, at));
  }
}

// Close the module even if this fails.
static tn_status reflect(reflection *r, const uint32_t *words, size_t count) {
  *r->facts = (shader_facts){0};
  TRY(module_open(&r->module, words, count));
  FOR_EACH_INSTRUCTION(&r->module, at) TRY(read_declaration(r, at));
  if (!r->entry_at) return fail(TN_ERROR_ARGUMENT, "it has no entry point");
  find_writes(r);
  return TN_OK;
}

tn_status shader_reflect(const uint32_t *words, size_t count, shader_facts *facts) {
  reflection r = {.facts = facts};
  tn_status status = reflect(&r, words, count);
  module_close(&r.module);
  return status;
}

static bool encode_integer(double value, uint32_t width, bool is_signed, uint64_t *bits) {
  double end = ldexp(1, (int)width - is_signed);
  if (value != floor(value) || value >= end || value < (is_signed ? -end : 0)) return false;
  *bits = is_signed ? (uint64_t)(int64_t)value : (uint64_t)value;
  return true;
}

static uint64_t encode_float(double value, uint32_t width) {
  union {
    double wide;
    uint64_t bits;
  } wide = {value};
  union {
    float single;
    uint32_t bits;
  } single = {(float)value};
  return width == 64 ? wide.bits : width == 32 ? single.bits : float_to_half(single.single);
}

static tn_status write_constant(const spirv_module *m, uint32_t *words, uint32_t at, double value) {
  if (module_op(m, at) != OP_SPEC_CONSTANT) {
    if (value != 0 && value != 1) return fail(TN_ERROR_ARGUMENT, "it is a bool, which can't hold %g", value);
    words[at] = (words[at] & 0xFFFF0000) | (value == 1 ? OP_SPEC_TRUE : OP_SPEC_FALSE);
    return TN_OK;
  }
  uint32_t type = module_operand(m, at, 1)->at, width = module_word(m, type, 2);
  bool is_signed = module_word(m, type, 3) == 1;
  if (width == 0 || width > 64 || module_length(m, at) != (width > 32 ? 5 : 4))
    return fail(TN_ERROR_ARGUMENT, "the SPIR-V is damaged");
  uint64_t bits = encode_float(value, width);
  if (module_op(m, type) == OP_TYPE_INT && !encode_integer(value, width, is_signed, &bits))
    return fail(TN_ERROR_ARGUMENT, "it is %sint%u, which can't hold %.17g", is_signed ? "an " : "a u", width,
                value);
  words[at + 3] = (uint32_t)bits;
  if (width > 32) words[at + 4] = (uint32_t)(bits >> 32);
  return TN_OK;
}

static tn_status specialise(const spirv_module *m, uint32_t *words, const tn_kernel_constant *constant) {
  bool found = false;
  FOR_EACH_INSTRUCTION(m, at) {
    if (module_op(m, at) < OP_SPEC_TRUE || module_op(m, at) > OP_SPEC_CONSTANT) continue;
    uint32_t id_at = module_operand(m, at, 2)->constant_id_at;
    if (!id_at || words[id_at] != constant->id) continue;
    TRY(write_constant(m, words, at, constant->value));
    found = true;
  }
  return found ? TN_OK : fail(TN_ERROR_ARGUMENT, "the shader has no such constant_id");
}

static tn_status specialise_all(uint32_t *words, size_t count, const tn_kernel_constant *constants,
                                size_t constant_count) {
  spirv_module m;
  tn_status status = module_open(&m, words, count);
  for (size_t i = 0; i < constant_count && status == TN_OK; i++)
    status =
        fail_context(specialise(&m, words, &constants[i]), "specialisation constant %u", constants[i].id);
  module_close(&m);
  return status;
}

static void renumber_bindings(const spirv_module *m, uint32_t *words) {
  for (const module_id *id = m->ids; id < m->ids + m->id_count; id++) {
    if (!id->binding || !id->binding_at || !id->set_at) continue;
    words[id->set_at] = 0;
    words[id->binding_at] = id->binding - 1;
  }
}

// A string ends in a word whose last byte is 0.
static void rename_entry(uint32_t *words, size_t *count, uint32_t at) {
  static const uint32_t name[] = {'m' | 'a' << 8 | 'i' << 16 | 'n' << 24, 0};
  uint32_t length = words[at] >> 16, old = 1;
  while (3 + old < length && words[at + 2 + old] >> 24) old++;
  memmove(words + at + 3 + COUNT_OF(name), words + at + 3 + old, (*count - at - 3 - old) * sizeof *words);
  memcpy(words + at + 3, name, sizeof name);
  words[at] = (length - old + COUNT_OF(name)) << 16 | OP_ENTRY_POINT;
  *count = *count - old + COUNT_OF(name);
}

tn_status shader_prepare(uint32_t *words, size_t *count, const tn_kernel_constant *constants,
                         size_t constant_count, shader_facts *facts) {
  TRY(specialise_all(words, *count, constants, constant_count));
  reflection r = {.facts = facts};
  tn_status status = reflect(&r, words, *count);
  if (status == TN_OK) {
    renumber_bindings(&r.module, words);
    rename_entry(words, count, r.entry_at);
  }
  module_close(&r.module);
  return status;
}
