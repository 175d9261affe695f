#include "base/number.h"
#include "ir/shape.h"
#include "units/vulkan/kernels/generators.h"
#include "units/vulkan/kernels/wide.h"

extern const char glsl_map[];

// A thread may take all of an axis that is this short.
#define SHORT_AXIS 32
#define LANE_REGISTERS 4
// Another walk than memory's is taken from this size on, and for at most this share of the cost.
#define MANY_ELEMENTS (1 << 18)
#define WORTHWHILE 0.8
// In operations.
#define ACCESS_COST 4

static void make_lanes(shader *s, ir_value source, const walk *w, site *sites, expr **values) {
  walk_sites(s, w, index_variable(&s->pool, "vector", w->vectors), site_origin(s), sites);
  for (int lane = 0; lane < w->lanes; lane++) values[lane] = element_at(s, source, &sites[lane]);
}

static int count_operations(const expr *e, hash_table *seen) {
  if (!hash_table_add(seen, expr_key(e, 0), 1)) return 0;
  int count = e->kind == EXPR_SCALAR;
  for (int i = 0; i < e->count; i++) count += count_operations(e->args[i], seen);
  return count;
}

// Of all the threads together.
static double cost_of(shader *s, ir_value source, const walk *w, int stores) {
  site sites[SHORT_AXIS];
  expr *values[SHORT_AXIS];
  make_lanes(s, source, w, sites, values);
  hash_table seen = {.memory = s->memory};
  int cost = ACCESS_COST * (emit_cost(s, values, w->lanes) + stores);
  for (int lane = 0; lane < w->lanes; lane++) cost += count_operations(values[lane], &seen);
  return (double)cost * (double)w->vectors;
}

static bool gathers_or_joins(const shader *s) {
  for (size_t i = 0; i < s->values.count; i++) {
    ir_op op = ir_at(s->graph, s->values.items[i])->op;
    if (op == IR_GATHER || op == IR_CONCAT) return true;
  }
  return false;
}

// A thread that takes all of a pixel's few channels finds their coordinates once, and knows which part of a
// concatenation each is from.
static walk cheapest_walk(shader *s, ir_value source, walk usual) {
  const plan_layout *layout = &shader_tensor(s, 0)->layout;
  const tn_shape *shape = ir_shape(s->graph, source);
  if (shape_elements(shape) < MANY_ELEMENTS || !gathers_or_joins(s)) return usual;
  walk best = usual;
  double least = WORTHWHILE * cost_of(s, source, &usual, 1);
  for (int axis = 0; axis < shape->rank; axis++) {
    bool is_inner = axis == layout->inner_axis;
    int64_t lanes = is_inner ? layout->inner_pitch : shape->dims[axis];
    if (lanes < 2 || lanes > (is_inner ? SHORT_AXIS : MAX_LANES) || lanes * LANE_REGISTERS > s->registers)
      continue;
    walk w = walk_across(shape, *layout, axis);
    double cost = cost_of(s, source, &w, (int)(is_inner ? divide_up(lanes, usual.lanes) : lanes));
    if (cost >= least) continue;
    best = w;
    least = cost;
  }
  return best;
}

// Memory takes a whole vector sooner than a part of one, so lanes that always lie in the padding store zeros.
static void fill_padding(shader *s, const walk *w, site *sites, expr **values) {
  if (w->count == 0 || w->dims[w->count - 1] != w->lanes) return;
  for (int lane = (int)w->inner_extent; lane < w->lanes; lane++) {
    sites[lane] = sites[0];
    sites[lane].place.at[w->axes[w->count - 1]] = index_constant(&s->pool, lane);
    values[lane] = expr_integer(&s->pool, ir_type(s->graph, s->step->root), 0);
  }
}

kernel generate_map(shader *s, ir_value source) {
  const plan_tensor *root = shader_tensor(s, 0);
  const tn_shape *shape = ir_shape(s->graph, source);
  int lanes = (int)min_i64(MAX_LANES, 16 / (int64_t)tn_type_size(root->type));
  // With few elements, more threads finish sooner than wider ones, and the shader compiles sooner too.
  if (shape_elements(shape) <= 1024) lanes = 1;
  if (root->is_image) lanes = (int)root->layout.inner_pitch;

  walk w = walk_layout(shape, root->layout, lanes);
  if (!root->is_image && !s->largest_int) w = cheapest_walk(s, source, w);
  walk_shorten(s, &w, root->value);
  wide_counter(s, "vector", "VECTORS", w.vectors);
  site sites[SHORT_AXIS];
  expr *values[SHORT_AXIS];
  make_lanes(s, source, &w, sites, values);
  if (!root->is_image) fill_padding(s, &w, sites, values);
  emit_values(s, "compute", "COUNTER vector", values, w.lanes);
  emit_store(s, "COUNTER vector", sites, w.lanes);

  shader_setting(s, "LANES", w.lanes);
  int64_t threads = usual_threads(s);
  const char *name = w.lanes == lanes ? "map" : arena_format(s->memory, "map, %d lanes", w.lanes);
  return shader_finish(s, name, threads, walk_tiles(s, NULL, &w, threads), (const char *[]){glsl_map, NULL});
}
