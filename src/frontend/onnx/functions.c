// Finds a model's own functions, and measures what their calls expand to before any is expanded: functions
// that call functions can double at each level.
#include "base/limit.h"
#include "base/number.h"
#include "frontend/onnx/program.h"

// Of some nodes, with their calls expanded.
typedef struct extent {
  uint64_t expanded_nodes, call_depth, graph_depth;
} extent;

typedef struct measure {
  extent extent;
  enum { UNSEEN, BEGUN, MEASURED } state;
} measure;

typedef struct survey {
  const source_model *source;
  const hash_table *functions;
  measure *measures; // for each function
} survey;

static tn_status measure_nodes(const survey *s, const source_node *nodes, size_t count, extent around,
                               extent *total);

static hash128 function_key(const char *kind, const char *overload) {
  return hash_string(hash_name(kind), overload);
}

const source_function *program_callee(const source_model *source, const hash_table *functions,
                                      const source_node *node) {
  uintptr_t place =
      functions->count ? hash_table_get(functions, function_key(node->kind, node->overload)) : 0;
  return place ? &source->functions[place - 1] : NULL;
}

static void include(extent *total, extent part) {
  total->expanded_nodes = saturating_add(total->expanded_nodes, part.expanded_nodes);
  if (part.call_depth > total->call_depth) total->call_depth = part.call_depth;
  if (part.graph_depth > total->graph_depth) total->graph_depth = part.graph_depth;
}

static tn_status check_depths(uint64_t call_depth, uint64_t graph_depth) {
  TRY(limit_check(LIMIT_FUNCTION_DEPTH, call_depth, "the calls of the model's functions nest at least"));
  return limit_check(LIMIT_SUBGRAPH_DEPTH, graph_depth, "the model's graphs nest at least");
}

static tn_status measure_call(const survey *s, const source_function *function, extent around,
                              extent *total) {
  measure *known = &s->measures[function - s->source->functions];
  if (known->state == BEGUN)
    return fail(TN_ERROR_MODEL, "the function \"%s\" calls itself, directly or through others",
                function->kind);
  if (known->state == UNSEEN) {
    known->state = BEGUN;
    around.call_depth++;
    TRY(measure_nodes(s, function->nodes, function->node_count, around, &known->extent));
    known->extent.call_depth++;
    known->state = MEASURED;
  }
  include(total, known->extent);
  return TN_OK;
}

// The limits on depth bound this recursion.
static tn_status measure_nodes(const survey *s, const source_node *nodes, size_t count, extent around,
                               extent *total) {
  TRY(check_depths(around.call_depth, around.graph_depth));
  if (around.call_depth) include(total, (extent){count});
  for (const source_node *node = nodes; node < nodes + count; node++) {
    const source_function *callee = program_callee(s->source, s->functions, node);
    if (callee) TRY(measure_call(s, callee, around, total));
    for (const source_attribute *a = node->attributes; a < node->attributes + node->attribute_count; a++) {
      if (a->reference || a->type != ATTRIBUTE_GRAPH) continue;
      extent inner = {0}, inside = {0, around.call_depth, around.graph_depth + 1};
      TRY(measure_nodes(s, a->graph->nodes, a->graph->node_count, inside, &inner));
      inner.graph_depth++;
      include(total, inner);
    }
  }
  return TN_OK;
}

tn_status program_index_functions(const source_model *source, hash_table *functions) {
  if (!source->function_count) return TN_OK;
  for (size_t i = 0; i < source->function_count; i++) {
    hash128 key = function_key(source->functions[i].kind, source->functions[i].overload);
    if (!hash_table_add(functions, key, i + 1))
      return fail(TN_ERROR_MODEL, "the function \"%s\" is defined twice", source->functions[i].kind);
  }
  survey s = {source, functions, ARENA_NEW(functions->memory, measure, source->function_count)};
  extent total = {0};
  TRY(measure_nodes(&s, source->graph.nodes, source->graph.node_count, (extent){0}, &total));
  TRY(check_depths(total.call_depth, total.graph_depth));
  return limit_check(LIMIT_EXPANDED_NODES, total.expanded_nodes, "the model's functions expand to");
}
