// GLSL to SPIR-V.
#pragma once

#include "units/vulkan/disk_cache.h"

// Compiles a compute shader for Vulkan 1.2. A failure has the compiler's message and the line that it names.
tn_status spirv_compile(const char *source, blob *spirv);
typedef enum spirv_stage { SPIRV_COMPUTE, SPIRV_VERTEX, SPIRV_FRAGMENT } spirv_stage;
tn_status spirv_compile_stage(const char *source, spirv_stage stage, blob *spirv);
// Equal where spirv_compile gives the same words.
hash128 spirv_key(const char *source);
// False for a glslang that lacks GL_EXT_bfloat16.
bool spirv_has_bfloat16(void);
