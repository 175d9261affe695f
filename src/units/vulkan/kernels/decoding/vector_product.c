// A product of few rows by weights, which are read once: see vector_product.glsl.
#include "base/number.h"
#include "ir/shape.h"
#include "plan/traits.h"
#include "units/vulkan/kernels/decoding/packed.h"
#include "units/vulkan/kernels/product.h"

extern const char glsl_vector_product[], glsl_vector_plain[], glsl_vector_ready[];

#define WORD_BYTES 16
// Memory is kept busy by about this many threads on each core.
#define THREADS_PER_CORE 480
// What the rest of the template needs, and each word that is under way.
#define BASE_REGISTERS 40
#define WORD_REGISTERS 10
#define MOST_HELD 8
// Its loads are then whole lines of memory.
#define LEAST_TEAM 32
#define SHORTEST_RUN 8
#define LONG_DEPTH 8192

typedef struct vector_product {
  int64_t rows, columns, depth;
  int gates;
  packed_weights packed;    // its `bits` are 0 unless the template unpacks them
  plan_fragments fragments; // of weights that are ready
  int64_t per_word, words;
  int64_t threads, team, team_columns, deep, stage_trips;
} vector_product;

static int64_t trip_words(const vector_product *p) { return p->team * p->deep; }
static int64_t group_columns(const vector_product *p) { return p->threads / p->team * p->team_columns; }

// The shared memory of the sums, and of the staged rows' padding. Teams are no smaller than such a run.
static int64_t other_shared_bytes(const shader *s, const vector_product *p) {
  int64_t run = max_i64(1, min_i64(min_i64(s->caps->subgroup_size, SHORTEST_RUN), p->words));
  return 4 * p->rows * (p->threads / run * (p->team_columns + 1) + p->per_word);
}

static void choose_tile(const shader *s, vector_product *p) {
  const vulkan_caps *caps = s->caps;
  int64_t held =
      caps->software ? 4 : min_i64(MOST_HELD, max_i64(2, (s->registers - BASE_REGISTERS) / WORD_REGISTERS));
  p->threads = usual_threads(s);
  // Packed weights are few beside a long row, so fewer workgroups should stage it. With a shorter one, a
  // larger workgroup reads ready weights in whole fragments.
  bool is_large = p->depth >= LONG_DEPTH ? p->packed.bits : p->fragments.side;
  if (is_large && s->registers == MOST_REGISTERS && 2 * p->threads <= caps->max_invocations) p->threads *= 2;
  p->team_columns = held >= 4 || p->gates > 2 || p->fragments.side ? 4 : 2;
  while (2 * other_shared_bytes(s, p) > caps->shared_bytes) p->threads /= 2;
  int64_t room_words = (caps->shared_bytes - other_shared_bytes(s, p)) / (4 * p->rows * p->per_word);
  p->team = max_i64(p->fragments.side / 2, 1);
  while (p->team < min_i64(p->threads, p->words) && 2 * p->team <= room_words &&
         (p->team < LEAST_TEAM || p->columns * p->team < p->team_columns * caps->cores * THREADS_PER_CORE))
    p->team *= 2;
  p->deep = max_i64(
      1, min_i64(min_i64(held / p->team_columns, divide_up(p->words, p->team)), room_words / p->team));
  p->stage_trips = min_i64(divide_up(p->words, trip_words(p)), room_words / trip_words(p));
}

// The elements of a vector of one of `v`'s rows, which are zero past the depth.
static void row_lanes(shader *s, const vector_product *p, ir_value v, int64_t vectors, expr **values) {
  const tn_shape *shape = ir_shape(s->graph, v);
  walk rows = walk_padded(shape, all_axes(shape) >> 1, shape->rank - 1, 1);
  site row = site_origin(s);
  walk_to(s, &rows, index_variable(&s->pool, "row", p->rows), 0, &row);
  for (int lane = 0; lane < MAX_LANES; lane++) {
    site where = row;
    expr *k = index_affine(&s->pool, index_variable(&s->pool, "vector", vectors), MAX_LANES, lane);
    where.place.at[shape->rank - 1] = index_within(&s->pool, k, p->depth, &where.guard);
    values[lane] = element_or_zero(s, v, &where);
  }
}

static void emit_rows(shader *s, const vector_product *p) {
  int64_t stage_words = p->stage_trips * trip_words(p);
  int64_t vectors = round_up(p->words, stage_words) * p->per_word / MAX_LANES;
  expr *values[MAX_LANES];
  row_lanes(s, p, s->anchor->operands[0], vectors, values);
  emit_values_later(s, "Left", "left_of", "int row, int vector, float row_centre, float row_scale", values,
                    MAX_LANES);
  const ir_node *norm = NULL;
  for (size_t i = 0; i < s->values.count; i++)
    if (ir_at(s->graph, s->values.items[i])->op == IR_NORMALIZE) norm = ir_at(s->graph, s->values.items[i]);
  shader_setting(s, "NORMALISES", norm != NULL);
  if (!norm) return;
  row_lanes(s, p, norm->operands[0], divide_up(p->depth, MAX_LANES), values);
  emit_values(s, "load_row", "int row, int vector", values, MAX_LANES);
  shader_setting(s, "CENTRES", norm->normalize.centre);
  shader_setting_text(s, "EPSILON", shader_float(s, (float)norm->normalize.epsilon));
}

static void define_ready_weights(shader *s, const vector_product *p) {
  product_define_ready_weights(s, p->depth);
  shader_setting(s, "SIDE", p->fragments.side);
  shader_setting(s, "LINE_BIT", p->fragments.line_bit);
  shader_size(s, "PADDED_COLUMNS", round_up(p->columns, p->fragments.side));
}

// Columns past the end repeat the last, since their sums are never stored.
static void emit_weights(shader *s, const vector_product *p) {
  static const char parameters[] = "int column, int word";
  expr_pool *pool = &s->pool;
  expr *column =
      index_clamp(pool, index_variable(pool, "column", round_up(p->columns, group_columns(p))), p->columns);
  expr *word = index_variable(pool, "word", round_up(p->words, trip_words(p))), *values[WORD_BYTES];
  if (p->packed.bits) {
    packed_bytes(s, &p->packed, column, word, (int)p->per_word, values);
    emit_word(s, 1, "load_codes", parameters, TN_TYPE_U8, values, WORD_BYTES);
    packed_emit_scales(s, &p->packed, parameters, column, word, (int)p->per_word);
    text_add(&s->functions, glsl_packed_codes);
    return;
  }
  int last = s->anchor->shape.rank - 1;
  for (int lane = 0; lane < MAX_LANES; lane++) {
    site where = site_origin(s);
    where.place.at[last] = column;
    where.place.at[last - 1] =
        index_within(pool, index_affine(pool, word, MAX_LANES, lane), p->depth, &where.guard);
    values[lane] = element_or_zero(s, s->anchor->operands[1], &where);
  }
  emit_values_later(s, "Weights", "weights_of", parameters, values, MAX_LANES);
  shader_setting(s, "CODE_BITS", 0);
}

static void emit_results(shader *s, const vector_product *p) {
  const tn_shape *shape = &s->anchor->shape;
  walk rows = walk_padded(shape, all_axes(shape) >> 1, shape->rank - 1, 1);
  site where = site_origin(s);
  walk_to(s, &rows, index_variable(&s->pool, "row", p->rows), 0, &where);
  expr *result = index_variable(&s->pool, "result", round_up(p->columns, group_columns(p)) / p->gates);
  result = index_within(&s->pool, result, p->columns / p->gates, &where.guard);
  site sites[MOST_GATES];
  for (int gate = 0; gate < p->gates; gate++) {
    sites[gate] = where;
    sites[gate].place.at[shape->rank - 1] = index_affine(&s->pool, result, p->gates, gate);
  }
  emit_epilogue(s, "int row, int result", sites, p->gates);
}

kernel generate_vector_product(shader *s) {
  const tn_shape *shape = &s->anchor->shape;
  int last = shape->rank - 1;
  vector_product p = {shape_span(shape, 0, last), shape->dims[last], operand_shape(s, 0)->dims[last],
                      s->step->gates ? s->step->gates : 1, .fragments = product_fragments(s)};
  // A word must have one scale. Other weights are unpacked by their load expression.
  if (!packed_has_runs(s, 1, &p.packed) || p.packed.block * p.packed.bits / 8 % WORD_BYTES) p.packed.bits = 0;
  p.per_word = p.packed.bits ? WORD_BYTES * 8 / p.packed.bits : MAX_LANES;
  p.words = divide_up(p.depth, p.per_word);
  choose_tile(s, &p);
  s->full_subgroups = s->caps->subgroup_size && p.threads % s->caps->subgroup_size == 0;
  emit_rows(s, &p);
  (p.fragments.side ? define_ready_weights : emit_weights)(s, &p);
  emit_results(s, &p);
  shader_setting(s, "ROWS", p.rows);
  shader_setting(s, "GATES", p.gates);
  shader_setting(s, "PER_WORD", p.per_word);
  shader_setting(s, "TEAM", p.team);
  shader_setting(s, "TEAM_COLUMNS", p.team_columns);
  shader_setting(s, "DEEP", p.deep);
  shader_setting(s, "STAGE_TRIPS", p.stage_trips);
  shader_repeat(s, "EACH_WORD", p.deep);
  shader_size(s, "TRIPS", divide_up(p.words, trip_words(&p)));
  shader_size(s, "DEPTH", p.depth);
  const char *name = arena_format(s->memory, "%smatmul %dx%lldx%lld, teams of %d%s",
                                  p.packed.bits ? arena_format(s->memory, "%d-bit ", p.packed.bits) : "",
                                  (int)p.rows, (long long)p.columns, (long long)p.depth, (int)p.team,
                                  p.fragments.side ? ", ready weights" : "");
  return shader_finish(
      s, name, p.threads, divide_up(p.columns, group_columns(&p)),
      (const char *[]){glsl_vector_product, p.fragments.side ? glsl_vector_ready : glsl_vector_plain, NULL});
}
