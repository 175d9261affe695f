#include "ir/constant.h"

#include "base/limit.h"
#include "base/number.h"
#include "base/type.h"
#include "ir/node.h"

// An intermediate above this size is freed after its last use. ir_constant_data keeps the others, so that
// asking for each link of a long chain of shape arithmetic stays linear.
#define SMALL_BYTES 1024

typedef struct fold_item {
  ir_value value;
  int visited;      // operands that the search has been through
  uint32_t readers; // items that have yet to read it
  const void *data;
  arena own; // holds large data
} fold_item;

typedef struct fold {
  const ir_graph *graph;
  ir_value root;
  arena *results;
  ir_node *const *keeps; // the graph's nodes, if they are to keep their data
  arena work;
  hash_table items;         // by key
  ARRAY(fold_item *) order; // operands first
  const void *data;
} fold;

static const ir_node *source_of(const ir_graph *g, ir_value v) { return ir_at(g, ir_skip_reshape(g, v)); }

// NULL for a value whose data the graph has.
static fold_item *find_item(const fold *f, ir_value v) {
  return (fold_item *)hash_table_get(&f->items, source_of(f->graph, v)->key);
}

static fold_item *add_item(fold *f, ir_value v) {
  fold_item *item = ARENA_NEW(&f->work, fold_item, 1);
  item->value = ir_skip_reshape(f->graph, v);
  hash_table_set(&f->items, ir_at(f->graph, item->value)->key, (uintptr_t)item);
  return item;
}

// Depth first, so that few intermediates are alive at once.
static void order_items(fold *f) {
  ARRAY(fold_item *) stack = {0};
  ARRAY_PUSH(&f->work, stack, add_item(f, f->root));
  while (stack.count) {
    fold_item *top = stack.items[stack.count - 1];
    const ir_node *node = ir_at(f->graph, top->value);
    if (top->visited == node->operand_count) {
      ARRAY_PUSH(&f->work, f->order, top);
      stack.count--;
      continue;
    }
    ir_value operand = node->operands[top->visited++];
    if (source_of(f->graph, operand)->data) continue;
    fold_item *item = find_item(f, operand);
    if (!item) {
      item = add_item(f, operand);
      ARRAY_PUSH(&f->work, stack, item);
    }
    item->readers++;
  }
}

static uint64_t bytes_of(const ir_node *node) {
  return (uint64_t)shape_elements(&node->shape) * tn_type_size(node->type);
}

// Before anything is computed, so that the refusal is quick.
static tn_status check_growth(fold *f) {
  const ir_node *largest = source_of(f->graph, f->root);
  for (size_t i = 0; i < f->order.count; i++) {
    const ir_node *node = ir_at(f->graph, f->order.items[i]->value);
    if (bytes_of(node) > bytes_of(largest)) largest = node;
  }
  if (bytes_of(largest) <= limit_value(LIMIT_FOLDED_BYTES)) return TN_OK;
  hash_table counted = {.memory = &f->work};
  uint64_t source_bytes = 0;
  for (size_t i = 0; i < f->order.count; i++) {
    const ir_node *node = ir_at(f->graph, f->order.items[i]->value);
    for (int at = 0; at < node->operand_count; at++) {
      const ir_node *source = source_of(f->graph, node->operands[at]);
      if (!source->data || !hash_table_add(&counted, source->key, 1)) continue;
      source_bytes = saturating_add(source_bytes, bytes_of(source));
    }
  }
  const ir_layer *layer = &f->graph->layers.items[largest->layer];
  return fail_context(limit_check_folding(bytes_of(largest), source_bytes, "folding it grows a constant by"),
                      "layer \"%s\" (%s)", layer->name, layer->kind);
}

static tn_status fold_one(fold *f, fold_item *item) {
  const ir_graph *g = f->graph;
  const ir_node *node = ir_at(g, item->value);
  const void *operands[IR_MAX_OPERANDS] = {0};
  fold_item *sources[IR_MAX_OPERANDS] = {0};
  for (int i = 0; i < node->operand_count; i++) {
    sources[i] = find_item(f, node->operands[i]);
    operands[i] = sources[i] ? sources[i]->data : source_of(g, node->operands[i])->data;
  }
  size_t bytes = bytes_of(node);
  bool lasts = item->readers == 0 || bytes <= SMALL_BYTES;
  void *result = arena_alloc(lasts ? f->results : &item->own, bytes, 1);
  TRY(g->folder.fold(g->folder.context, g, item->value, operands, result));
  item->data = f->data = result;
  if (lasts && f->keeps) f->keeps[item->value]->data = result;
  for (int i = 0; i < node->operand_count; i++)
    if (sources[i] && --sources[i]->readers == 0) arena_free(&sources[i]->own);
  return TN_OK;
}

static tn_status fold_all(void *context) {
  fold *f = context;
  order_items(f);
  TRY(check_growth(f));
  for (size_t i = 0; i < f->order.count; i++) TRY(fold_one(f, f->order.items[i]));
  return TN_OK;
}

static tn_status run_fold(fold *f) {
  const ir_node *source = source_of(f->graph, f->root);
  if (!source->is_constant)
    return fail(TN_ERROR_UNSUPPORTED, "a value that must be constant depends on an input");
  f->data = source->data;
  if (f->data) return TN_OK;
  if (!f->graph->folder.fold) return fail(TN_ERROR_ARGUMENT, "the graph has no way to fold constants");
  f->items.memory = &f->work;
  tn_status status = arena_guard(fold_all, f);
  for (size_t i = 0; i < f->order.count; i++) arena_free(&f->order.items[i]->own);
  arena_free(&f->work);
  return status;
}

const void *ir_constant_data(ir_graph *g, ir_value v) {
  if (!NODE_OPERANDS_OK(g, v)) return NULL;
  if (ir_at(g, v)->data) return ir_at(g, v)->data;
  fold f = {.graph = g, .root = v, .results = g->memory, .keeps = g->nodes.items};
  g->status = run_fold(&f);
  if (g->status != TN_OK) return NULL;
  g->nodes.items[v]->data = f.data;
  return f.data;
}

tn_status ir_constant_compute(const ir_graph *g, ir_value v, arena *scratch, const void **data) {
  fold f = {.graph = g, .root = v, .results = scratch};
  TRY(run_fold(&f));
  *data = f.data;
  return TN_OK;
}

bool ir_is_uniform(ir_graph *g, ir_value v, const void **element) {
  if (v == IR_NONE || !ir_at(g, v)->is_constant) return false;
  // The builder turns every view of one repeated element into a broadcast of it.
  if (ir_at(g, v)->op == IR_BROADCAST) v = ir_at(g, v)->operands[0];
  const void *data = ir_elements(g, v) == 1 ? ir_constant_data(g, v) : NULL;
  if (data && element) *element = data;
  return data != NULL;
}

bool ir_uniform_number(ir_graph *g, ir_value v, double *number) {
  const void *element;
  if (!ir_is_uniform(g, v, &element)) return false;
  *number = type_read_double(ir_type(g, v), element, 0);
  return true;
}

void ir_hold(ir_graph *g, ir_value v) {
  if (g->question && v) ARRAY_PUSH(g->memory, g->held, v);
}

const void *ir_known_data(ir_graph *g, ir_value v) {
  if (!NODE_OPERANDS_OK(g, v)) return NULL;
  if (ir_elements(g, v) == 0) v = ir_constant(g, ir_type(g, v), ir_shape(g, v), NULL);
  if (ir_at(g, v)->is_constant) return ir_constant_data(g, v);
  if (ir_at(g, v)->scope != 0) {
    ir_fail(g, TN_ERROR_UNSUPPORTED, "a shape depends on data that a branch or a loop computes");
    return NULL;
  }
  // Each question costs a run, so one that was asked before takes no new answer.
  hash128 asked = hash_string(source_of(g, v)->key, "answer");
  size_t place = hash_table_get(&g->by_key, asked);
  if (place) return g->answers.items[place - 1];
  if (g->answers_used == g->answers.count) {
    g->question = v;
    g->is_partial = true;
    // The run that answers it must change nothing.
    g->current_scope = 0;
    for (size_t i = 0; i < g->variables.count; i++) {
      ir_hold(g, g->variables.items[i].value);
      g->variables.items[i].value = g->variables.items[i].source;
    }
    ir_fail(g, TN_ERROR_UNSUPPORTED, "a shape depends on data that only a run can give");
    return NULL;
  }
  hash_table_set(&g->by_key, asked, ++g->answers_used);
  return g->answers.items[g->answers_used - 1];
}
