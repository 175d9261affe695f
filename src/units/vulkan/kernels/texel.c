#include "units/vulkan/kernels/texel.h"

extern const char glsl_texel[];

static image_axes axes_of(const shader *s, int tensor) {
  const plan_tensor *image = shader_tensor(s, tensor);
  return image_axes_of(ir_shape(s->graph, image->value), image->image_flags);
}

static bool is_encoded(const shader *s, int tensor) {
  return shader_tensor(s, tensor)->image_flags & TN_IMAGE_SRGB_MODEL;
}

// What GLSL puts before the names of its vectors and images.
static const char *prefix_of(const shader *s, int tensor) {
  tn_type type = shader_tensor(s, tensor)->type;
  return type == TN_TYPE_U32 ? "u" : type == TN_TYPE_I32 ? "i" : "";
}

const char *texel_type(const shader *s, int tensor) {
  return arena_format(s->memory, "%svec4", prefix_of(s, tensor));
}

tn_status texel_check_step(const shader *s) {
  uint32_t count = 0;
  for (int i = 0; i <= s->step->read_count; i++) count += shader_tensor(s, i)->is_image;
  if (count > s->caps->step_images)
    return fail(TN_ERROR_UNSUPPORTED,
                "its kernel uses %u images, and this device gives one at most %u. Bind some as buffers.",
                count, s->caps->step_images);
  if (shader_tensor(s, 0)->is_image && !s->caps->writes_formatless_images)
    return fail(TN_ERROR_UNSUPPORTED,
                "it writes an image, which needs the feature shaderStorageImageWriteWithoutFormat");
  return TN_OK;
}

void texel_declare(const shader *s, text *out) {
  int set = 0;
  for (int i = 0; i <= s->step->read_count; i++) {
    if (!shader_tensor(s, i)->is_image) continue;
    text_format(out, "layout(set = %d, binding = %d) uniform %s%s%s image%d;\n", set++, i == 0,
                i == 0 ? "writeonly " : "", prefix_of(s, i), i == 0 ? "image2DArray" : "texture2DArray", i);
  }
  if (set) text_add(out, glsl_texel);
}

int texel_anchor_axis(const shader *s) {
  const plan_tensor *root = shader_tensor(s, 0);
  if (!root->is_image || axes_of(s, 0).channels == 1) return -1;
  return texel_channel_at(s->graph, s->step->anchor, s->step->root, root->image_flags, s->memory).axis;
}

void texel_coordinates(shader *s, int tensor, expr *texel, expr *at[3]) {
  image_axes axes = axes_of(s, tensor);
  index_unflatten(&s->pool, texel, (int64_t[]){axes.layers, axes.height, axes.width}, 3, at);
}

const char *texel_spell_fetch(shader *s, int tensor, const char *place) {
  return arena_format(s->memory, "%s(texelFetch(image%d, texel_place(%d, %s), 0))",
                      is_encoded(s, tensor) ? "to_srgb" : "", tensor, tensor, place);
}

const char *texel_spell_channel(shader *s, int tensor, const char *texel, const char *channel) {
  const char *value = arena_format(s->memory, "channel_of(%s, %s)", texel, channel);
  if (shader_tensor(s, tensor)->type != TN_TYPE_U8) return value;
  return arena_format(s->memory, "uint(clamp(%s, 0.0, 1.0) * 255.0 + 0.5)", value);
}

const char *texel_spell_store(shader *s, const char *place, const char *const *values) {
  const char *parts[TEXEL_CHANNELS] = {"0.0", "0.0", "0.0", "1.0"};
  bool is_byte = shader_tensor(s, 0)->type == TN_TYPE_U8;
  for (int i = 0; i < axes_of(s, 0).channels; i++) {
    s->splits_texels |= values[i] == NULL;
    if (values[i]) parts[i] = is_byte ? arena_format(s->memory, "float(%s) / 255.0", values[i]) : values[i];
  }
  if (image_integers(shader_tensor(s, 0)->type))
    return arena_format(s->memory, "imageStore(image0, texel_place(0, %s), for_target(%s(%s, %s, %s, %s)))",
                        place, texel_type(s, 0), parts[0], parts[1], parts[2], parts[3]);
  return arena_format(s->memory,
                      "imageStore(image0, texel_place(0, %s), for_target(vec4(%s, %s, %s, %s), %s))", place,
                      parts[0], parts[1], parts[2], parts[3], is_encoded(s, 0) ? "true" : "false");
}
