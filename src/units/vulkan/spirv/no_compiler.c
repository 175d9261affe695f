// Stands in for glslang.c in the runtime that has no shader compiler.
#include "units/vulkan/spirv.h"

tn_status spirv_compile_stage(const char *source, spirv_stage stage, blob *spirv) {
  (void)source, (void)stage;
  *spirv = (blob){0};
  return fail(TN_ERROR_UNSUPPORTED,
              "this runtime has no shader compiler. On a GPU it runs only a trusted package from Tenon %s, "
              "with that package's options and shapes. Make one with \"tenon compile --for\".",
              tn_version());
}

tn_status spirv_compile(const char *source, blob *spirv) {
  return spirv_compile_stage(source, SPIRV_COMPUTE, spirv);
}

uint32_t spirv_compiler_version(void) { return 0; }

// A package's shaders may have it.
bool spirv_has_bfloat16(void) { return true; }
