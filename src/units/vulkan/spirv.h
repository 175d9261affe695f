// GLSL to SPIR-V.
#pragma once

#include "units/vulkan/disk_cache.h"

// Compiles a compute shader for Vulkan 1.2. A failure has the compiler's message and the line that it names.
tn_status spirv_compile(const char *source, blob *spirv);
typedef enum spirv_stage { SPIRV_COMPUTE, SPIRV_VERTEX, SPIRV_FRAGMENT } spirv_stage;
tn_status spirv_compile_stage(const char *source, spirv_stage stage, blob *spirv);
// The compiler's version. It is 0 in the runtime that has none, where the two above fail.
uint32_t spirv_compiler_version(void);
static inline bool spirv_has_compiler(void) { return spirv_compiler_version() != 0; }
// False for a glslang that lacks GL_EXT_bfloat16.
bool spirv_has_bfloat16(void);
