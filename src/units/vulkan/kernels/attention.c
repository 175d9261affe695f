#include "units/vulkan/kernels/attention.h"

#include "base/number.h"

extern const char glsl_attention_softmax[], glsl_tiled_attention[];

attention attention_of(const shader *s) {
  const ir_node *node = s->anchor;
  const ir_graph *g = s->graph;
  walk heads = walk_padded(&node->shape, all_axes(&node->shape) >> 2, node->shape.rank - 1, 1);
  walk_shorten(s, &heads, s->step->anchor);
  return (attention){heads, ir_dim(g, node->operands[0], -2), ir_dim(g, node->operands[1], -2),
                     ir_dim(g, node->operands[1], -1), ir_dim(g, node->operands[2], -1)};
}

// The sites of a vector in a [.., lines, width] operand or result, which the kernel reads to `reach`.
static void make_sites(shader *s, const attention *a, const int64_t size[2], const int64_t reach[2],
                       int lanes, site *sites) {
  expr_pool *pool = &s->pool;
  int last = s->anchor->shape.rank - 1;
  site line = site_origin(s);
  walk_to(s, &a->heads, index_variable(pool, "head", a->heads.vectors), 0, &line);
  line.place.at[last - 1] = index_within(pool, index_variable(pool, "line", reach[0]), size[0], &line.guard);
  expr *vector = index_variable(pool, "vector", reach[1] / lanes);
  for (int lane = 0; lane < lanes; lane++) {
    sites[lane] = line;
    expr *at = index_affine(pool, vector, lanes, lane), *guard = line.guard;
    sites[lane].place.at[last] = index_within(pool, at, size[1], &guard);
    // Lanes that shared their guards would give each remainder of the length a shader of its own.
    bool is_ragged = size[1] > lanes && size[1] % lanes != 0;
    sites[lane].guard = is_ragged ? expr_and(pool, line.guard, index_below(pool, at, size[1])) : guard;
  }
}

void attention_emit(shader *s, const attention *a, const attention_tile *t, int lanes, int bias_lanes) {
  static const char *const names[] = {"load_query", "load_key", "load_value", "load_bias"};
  static const char *const parameters = "int head, int line, int vector";
  const ir_node *node = s->anchor;
  int64_t queries = round_up(a->queries, t->queries), keys = round_up(a->keys, t->keys);
  const int64_t sizes[][2] = {{a->queries, a->key_width},
                              {a->keys, a->key_width},
                              {a->keys, a->value_width},
                              {a->queries, a->keys},
                              {a->queries, a->value_width}};
  const int64_t reaches[][2] = {{queries, t->key_width},
                                {keys, t->key_width},
                                {keys, t->value_width},
                                {queries, keys},
                                {queries, t->value_width}};
  site sites[MAX_LANES];
  for (int operand = 0; operand < min_i64(node->operand_count, COUNT_OF(names)); operand++) {
    expr *values[MAX_LANES];
    int width = operand < 3 ? lanes : bias_lanes;
    make_sites(s, a, sizes[operand], reaches[operand], width, sites);
    for (int lane = 0; lane < width; lane++)
      values[lane] = element_or_zero(s, node->operands[operand], &sites[lane]);
    if (s->step->unit == TN_UNIT_MATRIX && operand < 3)
      emit_word(s, operand, names[operand], parameters, TN_TYPE_F16, values, MAX_LANES);
    else
      emit_values(s, names[operand], parameters, values, width);
  }
  make_sites(s, a, sizes[4], reaches[4], lanes, sites);
  emit_epilogue(s, parameters, sites, lanes);
  site origin = site_origin(s);
  expr *end = node->operand_count > 4 ? element_at(s, node->operands[4], &origin) : NULL;
  if (end) emit_values(s, "load_end", "int unused", &end, 1);
  shader_setting(s, "HAS_END", end != NULL);

  shader_setting(s, "TILE_QUERIES", t->queries);
  shader_setting(s, "TILE_KEYS", t->keys);
  shader_setting(s, "KEY_WIDTH", t->key_width);
  shader_setting(s, "VALUE_WIDTH", t->value_width);
  shader_setting(s, "HAS_BIAS", node->operand_count > 3);
  shader_setting(s, "ZERO_MASKED_ROWS", (node->attention.rules & IR_ZEROES_MASKED_ROWS) != 0);
  shader_setting(s, "ZERO_NAN_ROWS", (node->attention.rules & IR_ZEROES_NAN_ROWS) != 0);
  shader_setting(s, "BIAS_REPLACES", (node->attention.rules & IR_BIAS_REPLACES) != 0);
  shader_setting_text(s, "REPLACING_BIAS", shader_float(s, (float)IR_REPLACING_BIAS));
  shader_setting_text(s, "SCALE", shader_float(s, (float)node->attention.scale));
  shader_size(s, "KEYS", a->keys);
  walk_axis_tiles(s, "QUERY_TILES", s->step->anchor, node->shape.rank - 2, t->queries);
  walk_tiles(s, NULL, &a->heads, 1);
}

kernel attention_finish(shader *s, const attention *a, const attention_tile *t, int64_t threads,
                        const char *remark, const char *const *templates) {
  const char *name =
      arena_format(s->memory, "attention %lld of %lldx%lldx%lld, tile %dx%d on %d threads%s",
                   (long long)a->heads.vectors, (long long)a->queries, (long long)a->keys,
                   (long long)a->key_width, (int)t->queries, (int)t->keys, (int)threads, remark);
  return shader_finish(s, name, threads, a->heads.vectors * divide_up(a->queries, t->queries), templates);
}

kernel generate_tiled_attention(shader *s) {
  attention a = attention_of(s);
  attention_tile t = {8, 16, round_up(a.key_width, 4), round_up(a.value_width, 4)};
  attention_emit(s, &a, &t, 4, 4);
  return attention_finish(s, &a, &t, t.queries * t.keys, "",
                          (const char *[]){glsl_attention_softmax, glsl_tiled_attention, NULL});
}
