// Each bool is next to a uint32 that says the same, as rewrite/bool_words.c leaves them: its operand, or else
// its only user.
#include "compiler/planning/fusion.h"
#include "compiler/rewrite/rewrite.h"

static void store_instead(fusion *f, ir_value v, ir_value word) {
  ir_value anchor = f->values[v].anchor;
  f->values[v].stored = false;
  f->values[word].stored = true;
  if (!anchor) return;
  for (ir_value member = anchor; member <= v; member++)
    if (f->values[member].root == v) f->values[member].root = member < word ? word : IR_NONE;
  f->values[v].anchor = IR_NONE;
  f->values[word].anchor = anchor;
  f->values[word].root = word;
}

tn_status fuse_bools(fusion *f) {
  const ir_graph *g = f->graph;
  for (ir_value v = 1; v < g->nodes.count && lacks_bools(f->compilation); v++) {
    const fusion_value *value = &f->values[v];
    const ir_node *node = ir_at(g, v);
    if (node->type != TN_TYPE_BOOL || !value->needed || !value->stored || ir_is_block(node->op)) continue;
    if (value->is_pinned || node->is_constant || ir_needs_memory(node->op))
      return fail(TN_ERROR_UNSUPPORTED,
                  "layer \"%s\" (%s) keeps a bool in memory, which this device's shaders can't",
                  g->layers.items[node->layer].name, g->layers.items[node->layer].kind);
    store_instead(f, v, match_bool_word(g, v) ? match_bool_word(g, v) : value->users.items[0]);
  }
  return TN_OK;
}
