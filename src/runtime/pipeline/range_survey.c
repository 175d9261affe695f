// Finds the families that a pipeline's ranges need, by lowering the model at many sizes. What it misses can
// only make a size be refused, since each is checked when it is first used.
#include "base/number.h"
#include "runtime/pipeline/pipeline.h"
#include "runtime/pipeline/ranges.h"

// A range is cut into parts, so that tiles are chosen for a size near the real one. Short axes gain nothing
// by it.
#define MOST_CELLS 8
#define SHORT_AXIS 32
#define MOST_FAMILIES 48 // for each of the sets of other sizes
#define MOST_BASES 64
// Sizes that are tried along each edge and diagonal of a cell, at its top and its bottom, and inside it. The
// first count is past the period of any usual model's strides.
#define TOP_SIZES 66
#define BOTTOM_SIZES 4
#define INNER_SIZES 24
#define SHORTCUT_SIZES 4
// Up to these, each size's table is worked out ahead.
#define MOST_MEMBERS 4096
#define MOST_MEMBER_BYTES ((uint64_t)32 << 20)

typedef struct survey_worker {
  arena scratch, tables;
} survey_worker;

typedef struct survey {
  tn_pipeline *pipeline;
  size_ranges *ranges;
  arena memory, scratch;
  hash_table seen;
  size_t base;
  range_point low;       // of the cell in hand
  size_t cell_family;    // its first
  range_member *members; // for each size, if they are worked out ahead
  survey_worker *workers;
  bool may_miss;
} survey;

static int64_t count_sizes(const tn_dim_range *range, int64_t low, int64_t high) {
  return (high - low) / range->step + 1;
}

static tn_status check_is_one_graph(const ir_graph *g, arena *scratch) {
  const uint32_t *uses = ir_count_uses(g, scratch);
  for (ir_value v = 1; v < g->nodes.count; v++) {
    const ir_layer *layer = &g->layers.items[ir_at(g, v)->layer];
    if (uses[v] && ir_is_block(ir_at(g, v)->op))
      return fail(
          TN_ERROR_UNSUPPORTED,
          "layer \"%s\" (%s) is a loop, a branch or a kernel of your own, which a range can't serve. List "
          "the sizes, or compile just in time.",
          layer->name, layer->kind);
  }
  return TN_OK;
}

static tn_status lower_at(survey *s, range_point point, arena *memory, const tn_shape **shapes,
                          ir_graph **g) {
  *shapes = ranges_shapes_at(s->pipeline, s->ranges->bases.items[s->base], point, memory);
  tn_status status = ranges_lower(s->pipeline, *shapes, memory, g);
  if (status == TN_OK) return check_is_one_graph(*g, &s->scratch);
  if ((*g)->question != IR_NONE) {
    const ir_layer *layer = &(*g)->layers.items[(*g)->current_layer];
    return fail(
        TN_ERROR_UNSUPPORTED,
        "layer \"%s\" (%s) has a size that depends on data, which a range can't serve. Compile just in "
        "time.",
        layer->name, layer->kind);
  }
  return fail_context(status, "the model must take each size in its ranges, which may need a step. At %s",
                      ranges_spell(s->ranges, point).chars);
}

static tn_status add_family(survey *s, range_point point) {
  range_family *family = ARENA_NEW(&s->pipeline->memory, range_family, 1);
  *family = (range_family){.low = s->low, .high = point, .base = s->base};
  ARRAY_PUSH(&s->pipeline->memory, s->ranges->families, family);
  ir_graph *g;
  TRY(lower_at(s, point, &family->memory, &family->shapes, &g));
  family->graphs = family_create(g, &family->memory);
  return TN_OK;
}

// A family holds no size above its first, so only a size on an edge may start one.
static tn_status visit(survey *s, range_point point, bool may_start_family) {
  if (!hash_table_add(&s->seen, hash_bytes((hash128){s->base}, &point, sizeof point), 1)) return TN_OK;
  arena_free(&s->scratch);
  const tn_shape *shapes;
  ir_graph *g;
  TRY(lower_at(s, point, &s->scratch, &shapes, &g));
  for (size_t i = s->cell_family; i < s->ranges->families.count; i++) {
    const range_family *family = s->ranges->families.items[i];
    if (range_family_spans(family, s->base, point) && family_admit(family->graphs, g) == TN_OK) return TN_OK;
  }
  if (may_start_family && s->ranges->families.count < MOST_FAMILIES * (s->base + 1))
    return add_family(s, point);
  return fail_context(
      TN_ERROR_UNSUPPORTED,
      "the model has too many forms for its ranges. Give them a step, or compile just in time. At %s",
      ranges_spell(s->ranges, point).chars);
}

// Goes down from `top` on each set of the axes.
static tn_status visit_edges(survey *s, range_point top) {
  const size_ranges *ranges = s->ranges;
  for (unsigned axes = 1; axes < 1U << ranges->count; axes++)
    for (int64_t n = 1; n < TOP_SIZES + BOTTOM_SIZES; n++) {
      range_point point = top;
      for (size_t i = 0; i < ranges->count; i++) {
        int64_t step = ranges->dims[i].step, low = s->low.at[i];
        int64_t size = n < TOP_SIZES ? top.at[i] - n * step : low + (TOP_SIZES + BOTTOM_SIZES - 1 - n) * step;
        if (axes >> i & 1) point.at[i] = min_i64(max_i64(size, low), top.at[i]);
      }
      TRY(visit(s, point, true));
    }
  return TN_OK;
}

static range_point random_point(const survey *s, range_point top, int number) {
  range_point point = s->low;
  for (size_t i = 0; i < s->ranges->count; i++) {
    const tn_dim_range *range = &s->ranges->dims[i];
    uint64_t random = hash_bytes((hash128){i}, &number, sizeof number).low;
    point.at[i] += (int64_t)(random % (uint64_t)count_sizes(range, s->low.at[i], top.at[i])) * range->step;
  }
  return point;
}

static tn_status survey_cell(survey *s, range_point high) {
  s->cell_family = s->ranges->families.count;
  hash_table_add(&s->seen, hash_bytes((hash128){s->base}, &high, sizeof high), 1);
  TRY(add_family(s, high));
  for (size_t i = s->cell_family; i < s->ranges->families.count; i++)
    TRY(visit_edges(s, s->ranges->families.items[i]->high));
  for (int n = 0; n < INNER_SIZES; n++) TRY(visit(s, random_point(s, high, n), false));
  return TN_OK;
}

// The bottom of the part that ends at `high`.
static int64_t part_bottom(const tn_dim_range *range, int64_t high, int64_t ratio) {
  if (high <= SHORT_AXIS || range->low * ratio >= high) return range->low;
  return high - (high - high / ratio - 1) / range->step * range->step;
}

static int64_t count_cells(const size_ranges *ranges, int64_t ratio) {
  int64_t cells = 1;
  for (const tn_dim_range *range = ranges->dims; range < ranges->dims + ranges->count; range++) {
    int64_t parts = 0;
    for (int64_t high = range->high; high >= range->low; high = part_bottom(range, high, ratio) - range->step)
      parts++;
    cells *= parts;
  }
  return cells;
}

// Those whose parts of the ranges before `index` are set.
static tn_status survey_cells(survey *s, size_t index, range_point high, int64_t ratio) {
  if (index >= MAX_RANGES || index == s->ranges->count) return survey_cell(s, high);
  const tn_dim_range *range = &s->ranges->dims[index];
  for (high.at[index] = range->high; high.at[index] >= range->low;) {
    s->low.at[index] = part_bottom(range, high.at[index], ratio);
    TRY(survey_cells(s, index + 1, high, ratio));
    high.at[index] = s->low.at[index] - range->step;
  }
  return TN_OK;
}

// Sizes are numbered with the first range changing fastest, and the base slowest.
static range_point point_of(const size_ranges *ranges, size_t index, size_t *base) {
  range_point point = {0};
  for (size_t i = 0; i < ranges->count; i++) {
    const tn_dim_range *range = &ranges->dims[i];
    size_t count = (size_t)count_sizes(range, range->low, range->high);
    point.at[i] = range->low + (int64_t)(index % count) * range->step;
    index /= count;
  }
  *base = index;
  return point;
}

static tn_status tabulate_one(void *context, size_t index, int worker) {
  survey *s = context;
  survey_worker *own = &s->workers[worker];
  range_member *member = &s->members[index];
  if (member->table) return TN_OK;
  size_t base;
  range_point point = point_of(s->ranges, index, &base);
  range_member found;
  arena_free(&own->scratch);
  tn_status status = ranges_find_member(s->pipeline, base, point, &own->scratch, &found);
  if (status != TN_OK) return found.family == NO_FAMILY && s->may_miss ? TN_OK : status;
  uint64_t bytes = s->ranges->families.items[found.family]->graphs->table_bytes;
  *member = (range_member){found.family, arena_copy(&own->tables, found.table, bytes)};
  return TN_OK;
}

// Those that no family took, from the largest down.
static tn_status survey_missed(survey *s, size_t count) {
  size_ranges *ranges = s->ranges;
  s->cell_family = ranges->families.count;
  s->seen = (hash_table){.memory = &s->memory};
  s->low = point_of(ranges, 0, &s->base);
  for (size_t i = count; i-- > 0;)
    if (!s->members[i].table) TRY(visit(s, point_of(ranges, i, &s->base), true));
  for (size_t i = s->cell_family; i < ranges->families.count; i++)
    family_settle(ranges->families.items[i]->graphs);
  return TN_OK;
}

// 0 if they are too many to work out ahead.
static size_t count_members(const size_ranges *ranges) {
  uint64_t count = ranges->bases.count;
  for (const tn_dim_range *range = ranges->dims; range < ranges->dims + ranges->count; range++)
    count = saturating_mul(count, (uint64_t)count_sizes(range, range->low, range->high));
  if (count > MOST_MEMBERS) return 0;
  for (size_t i = 0; i < ranges->families.count; i++)
    if (count * ranges->families.items[i]->graphs->table_bytes > MOST_MEMBER_BYTES) return 0;
  return count;
}

// A large model takes too long to lower in a frame.
static tn_status tabulate(survey *s) {
  tn_pipeline *pipeline = s->pipeline;
  size_ranges *ranges = s->ranges;
  size_t count = count_members(ranges);
  thread_pool *threads = pipeline->base.device->threads;
  s->members = ARENA_NEW(&pipeline->memory, range_member, count);
  s->workers = ARENA_NEW(&s->memory, survey_worker, thread_pool_size(threads));
  s->may_miss = true;
  TRY(jobs_run(threads, count, tabulate_one, s));
  TRY(survey_missed(s, count));
  s->may_miss = false;
  TRY(jobs_run(threads, count, tabulate_one, s));
  for (size_t i = 0; i < count; i++) {
    range_member *member = &s->members[i];
    range_point point = point_of(ranges, i, &s->base);
    const tn_shape *shapes = ranges_shapes_at(pipeline, ranges->bases.items[s->base], point, &s->scratch);
    uint64_t bytes = ranges->families.items[member->family]->graphs->table_bytes;
    member->table = arena_copy(&pipeline->memory, member->table, bytes);
    hash_table_set(&ranges->members, shapes_key(shapes, pipeline->graph->info.input_count),
                   (uintptr_t)member);
    arena_free(&s->scratch);
  }
  return TN_OK;
}

// At the top few sizes, and as many at random.
static tn_status learn_shortcuts(survey *s) {
  size_ranges *ranges = s->ranges;
  range_point top = {0};
  for (size_t i = 0; i < ranges->count; i++) {
    s->low.at[i] = ranges->dims[i].low;
    top.at[i] = ranges->dims[i].high;
  }
  ranges->shortcuts.is_learning = true;
  for (s->base = 0; s->base < ranges->bases.count; s->base++)
    for (int n = 0; n < 2 * SHORTCUT_SIZES; n++) {
      range_point point = random_point(s, top, n);
      for (size_t i = 0; i < ranges->count && n < SHORTCUT_SIZES; i++)
        point.at[i] = max_i64(top.at[i] - n * ranges->dims[i].step, s->low.at[i]);
      const tn_shape *shapes;
      ir_graph *g;
      arena_free(&s->scratch);
      TRY(lower_at(s, point, &s->scratch, &shapes, &g));
    }
  ranges->shortcuts.is_learning = false;
  return TN_OK;
}

static tn_status survey_all(void *context) {
  survey *s = context;
  size_ranges *ranges = s->ranges;
  TRY(learn_shortcuts(s));
  int64_t ratio = 2;
  while (count_cells(ranges, ratio) > MOST_CELLS) ratio *= 2;
  for (s->base = 0; s->base < ranges->bases.count; s->base++)
    TRY(survey_cells(s, 0, (range_point){0}, ratio));
  for (size_t i = 0; i < ranges->families.count; i++) family_settle(ranges->families.items[i]->graphs);
  return tabulate(s);
}

tn_status ranges_survey(tn_pipeline *pipeline, profile_list *profiles) {
  size_ranges *ranges = pipeline->ranges;
  if (!profiles->count)
    return fail(TN_ERROR_ARGUMENT,
                "a dimension has a range, but others are open. Give them sizes or ranges.");
  if (profiles->count > MOST_BASES)
    return fail(
        TN_ERROR_ARGUMENT,
        "the other dimensions make %zu profiles beside the ranges, and at most %d may. Give them ranges too.",
        profiles->count, MOST_BASES);
  ranges->bases = *profiles;
  if (!(pipeline->steering.allowed & DEVICE_UNITS)) return TN_OK;
  survey s = {pipeline, ranges};
  s.seen.memory = &s.memory;
  tn_status status = limits_guard(&pipeline->graph->limits, survey_all, &s);
  for (int i = 0; s.workers && i < thread_pool_size(pipeline->base.device->threads); i++) {
    arena_free(&s.workers[i].scratch);
    arena_free(&s.workers[i].tables);
  }
  arena_free(&s.scratch);
  arena_free(&s.memory);
  TRY(status);
  *profiles = (profile_list){0};
  for (size_t i = 0; i < ranges->families.count; i++)
    ARRAY_PUSH(&pipeline->memory, *profiles, ranges->families.items[i]->shapes);
  return TN_OK;
}
