#include "base/number.h"
#include "ir/shape.h"
#include "units/vulkan/kernels/generators.h"
#include "units/vulkan/kernels/wide.h"

extern const char glsl_map[];

kernel generate_map(shader *s, ir_value source) {
  const plan_tensor *root = shader_tensor(s, 0);
  const tn_shape *shape = ir_shape(s->graph, source);
  int lanes = (int)min_i64(MAX_LANES, 16 / (int64_t)tn_type_size(root->type));
  // With few elements, more threads finish sooner than wider ones, and the shader compiles sooner too.
  if (shape_elements(shape) <= 1024) lanes = 1;
  if (root->is_image) lanes = (int)root->layout.inner_pitch;

  walk w = walk_layout(shape, root->layout, lanes);
  wide_counter(s, "vector", "VECTORS", w.vectors);
  site sites[MAX_LANES];
  expr *values[MAX_LANES];
  walk_sites(s, &w, index_variable(&s->pool, "vector", w.vectors), site_origin(s), sites);
  for (int lane = 0; lane < lanes; lane++) values[lane] = element_at(s, source, &sites[lane]);
  emit_values(s, "compute", "COUNTER vector", values, lanes);
  emit_store(s, "COUNTER vector", sites, lanes);

  shader_setting(s, "LANES", lanes);
  int64_t threads = usual_threads(s);
  return shader_finish(s, "map", threads, divide_up(w.vectors, threads), (const char *[]){glsl_map, NULL});
}
