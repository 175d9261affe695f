#include "units/vulkan/spirv.h"

#include <glslang/Include/glslang_c_interface.h>
#include <glslang/Public/resource_limits_c.h>
#include <glslang/build_info.h>
#include <stdlib.h>
#include <string.h>

extern const char glsl_matmul[];

#define MESSAGES (GLSLANG_MSG_SPV_RULES_BIT | GLSLANG_MSG_VULKAN_RULES_BIT)

// glslang starts an error with "ERROR: 0:<line>:".
static tn_status fail_with_log(const char *source, const char *log) {
  static const char mark[] = "ERROR: 0:";
  const char *error = strstr(log, mark);
  long number = error ? strtol(error + strlen(mark), NULL, 10) : 0;
  const char *line = number > 0 ? source : NULL;
  for (long i = 1; line && i < number; i++) {
    line = strchr(line, '\n');
    if (line) line++;
  }
  if (!line) return fail(TN_ERROR_DEVICE, "the shader does not compile:\n%s", log);
  return fail(TN_ERROR_DEVICE, "the shader does not compile, at line %ld: %.*s\n%s", number,
              (int)strcspn(line, "\n"), line, log);
}

static tn_status translate(const glslang_input_t *input, glslang_shader_t *shader, glslang_program_t *program,
                           blob *spirv) {
  if (!glslang_shader_preprocess(shader, input) || !glslang_shader_parse(shader, input))
    return fail_with_log(input->code, glslang_shader_get_info_log(shader));
  glslang_program_add_shader(program, shader);
  if (!glslang_program_link(program, MESSAGES))
    return fail_with_log(input->code, glslang_program_get_info_log(program));
  // The driver optimises anyway.
  glslang_program_SPIRV_generate_with_options(program, input->stage,
                                              &(glslang_spv_options_t){.disable_optimizer = true});
  size_t bytes = glslang_program_SPIRV_get_size(program) * sizeof(uint32_t);
  void *words = malloc(bytes);
  if (!words) return fail(TN_ERROR_MEMORY, "the host has no memory left for a shader");
  glslang_program_SPIRV_get(program, words);
  *spirv = (blob){words, bytes};
  return TN_OK;
}

#if GLSLANG_VERSION_MAJOR >= 13
// A shader may include Tenon's own header, and no file.
static glsl_include_result_t *include_header(void *context, const char *name, const char *includer,
                                             size_t depth) {
  (void)includer, (void)depth;
  glsl_include_result_t *header = context;
  static const char refusal[] = "only <tenon/matmul.glsl> can be included";
  bool is_known = strcmp(name, "tenon/matmul.glsl") == 0;
  *header = is_known ? (glsl_include_result_t){"tenon/matmul.glsl", glsl_matmul, strlen(glsl_matmul)}
                     : (glsl_include_result_t){"", refusal, sizeof refusal - 1};
  return header;
}

static int keep_header(void *context, glsl_include_result_t *header) {
  (void)context, (void)header;
  return 0;
}
#endif

tn_status spirv_compile_stage(const char *source, spirv_stage stage, blob *spirv) {
  static const glslang_stage_t stages[] = {[SPIRV_COMPUTE] = GLSLANG_STAGE_COMPUTE,
                                           [SPIRV_VERTEX] = GLSLANG_STAGE_VERTEX,
                                           [SPIRV_FRAGMENT] = GLSLANG_STAGE_FRAGMENT};
  // Never finalised: that would drop the table of built-ins, which takes longer to make than most shaders.
  static atomic_bool is_ready;
  if (!is_ready) is_ready = glslang_initialize_process();
  glslang_input_t input = {.language = GLSLANG_SOURCE_GLSL,
                           .stage = stages[stage],
                           .client = GLSLANG_CLIENT_VULKAN,
                           .client_version = GLSLANG_TARGET_VULKAN_1_2,
                           .target_language = GLSLANG_TARGET_SPV,
                           .target_language_version = GLSLANG_TARGET_SPV_1_5,
                           .code = source,
                           .default_version = 460,
                           .default_profile = GLSLANG_NO_PROFILE,
                           .messages = MESSAGES,
                           .resource = glslang_default_resource()};
#if GLSLANG_VERSION_MAJOR >= 13
  input.callbacks = (glsl_include_callbacks_t){include_header, include_header, keep_header};
  glsl_include_result_t header;
  input.callbacks_ctx = &header;
#endif
  *spirv = (blob){0};
  glslang_shader_t *shader = glslang_shader_create(&input);
  glslang_program_t *program = glslang_program_create();
  tn_status status = translate(&input, shader, program, spirv);
  glslang_program_delete(program);
  glslang_shader_delete(shader);
  return status;
}

tn_status spirv_compile(const char *source, blob *spirv) {
  return spirv_compile_stage(source, SPIRV_COMPUTE, spirv);
}

uint32_t spirv_compiler_version(void) {
  return GLSLANG_VERSION_MAJOR * 10000 + GLSLANG_VERSION_MINOR * 100 + GLSLANG_VERSION_PATCH;
}

bool spirv_has_bfloat16(void) { return GLSLANG_VERSION_MAJOR * 100 + GLSLANG_VERSION_MINOR >= 1503; }
