// What keeps large graphs near linear, checked by counting and not by the clock.
#include "base/share.h"
#include "ir/block_node.h"
#include "ir/extract.h"
#include "runtime/objects/overlap.h"

#include "graphs.h"

static ir_folder real_folder;
static int evaluations;

static tn_status count_evaluation(void *context, const ir_graph *g, ir_value v, const void *const *operands,
                                  void *result) {
  evaluations++;
  return real_folder.fold(context, g, v, operands, result);
}

static int evaluations_for_weights(ir_graph *g, ir_value y) {
  real_folder = g->folder;
  g->folder.fold = count_evaluation;
  evaluations = 0;
  ir_output(g, "y", y);
  compile_options options = device_options(TN_PRECISION_FP32);
  const plan *p = compile_with(g, &options);
  for (size_t i = 0; i < p->tensors.count; i++) {
    const void *data;
    if (p->tensors.items[i]->space == PLAN_WEIGHT)
      assert_int_equal(ir_constant_compute(g, p->tensors.items[i]->value, g->memory, &data), TN_OK);
  }
  return evaluations;
}

static void each_link_of_a_chain_may_be_a_weight(ir_graph *g) {
  ir_value x = float_input(g, SHAPE(512)), link = float_weights(g, SHAPE(512));
  for (int i = 0; i < 1000; i++) {
    link = ir_unary(g, IR_SIN, link);
    x = ir_add(g, x, link);
  }
  assert_true(evaluations_for_weights(g, x) < 20 * 1000);
}

static void a_stack_of_weights_is_computed_once(ir_graph *g) {
  ir_value x = float_input(g, SHAPE(1, 512)), stack = ir_unary(g, IR_SIN, float_weights(g, SHAPE(100, 512)));
  for (int i = 0; i < 100; i++) x = ir_add(g, x, ir_narrow(g, stack, 0, i, 1));
  assert_int_equal(evaluations_for_weights(g, x), 1 + 100);
}

static void what_one_weight_needs_is_not_kept(ir_graph *g) {
  ir_value weight = float_weights(g, SHAPE(512));
  for (int i = 0; i < 20; i++) weight = ir_add(g, ir_unary(g, IR_SIN, weight), ir_unary(g, IR_COS, weight));
  assert_int_equal(evaluations_for_weights(g, ir_add(g, float_input(g, SHAPE(512)), weight)), 3 * 20);
  for (ir_value v = 1; v < g->nodes.count; v++)
    if (ir_at(g, v)->op == IR_MAP) assert_null(ir_at(g, v)->data);
}

// The shader generator follows each path from a step's root, and here each link doubles them.
static void a_scale_between_views_is_counted_for_each(ir_graph *g) {
  ir_value x = float_input(g, SHAPE(1009));
  for (int i = 0; i < 60; i++) {
    x = with_number(g, IR_MUL, x, -1);
    x = ir_concat(g, (ir_value[]){ir_narrow(g, x, 0, 377, 632), ir_narrow(g, x, 0, 0, 377)}, 2, 0);
  }
  const plan *p = compile_checked(g, x, TN_PRECISION_FP32);
  int64_t *paths = ARENA_NEW(g->memory, int64_t, g->nodes.count);
  for (ir_value v = 1; v < g->nodes.count; v++) {
    const ir_node *node = ir_at(g, v);
    paths[v] = !node->is_constant;
    for (int i = 0; i < node->operand_count; i++)
      if (!p->tensor_of[node->operands[i]]) paths[v] += paths[node->operands[i]];
    if (p->tensor_of[v]) assert_true(paths[v] <= 160);
  }
}

static void a_block_holds_any_count_of_operands(ir_graph *g) {
  ir_value operands[600];
  for (size_t i = 0; i < COUNT_OF(operands); i++) operands[i] = float_input(g, SHAPE(1));
  const size_t counts[] = {0, 1, 8, 9, 64, 65, 73, 512, 513, 600};
  for (size_t at = 0; at < COUNT_OF(counts); at++) {
    ir_value block = block_add(g, IR_IF, &(ir_block){0}, operands, counts[at]);
    ir_values listed = ir_operands(g, block);
    assert_int_equal(listed.count, counts[at]);
    for (size_t i = 0; i < counts[at]; i++) {
      assert_int_equal(listed.items[i], operands[i]);
      assert_int_equal(block_operand(g, block, i), operands[i]);
    }
  }
}

static void a_part_takes_only_its_layers(ir_graph *g) {
  ir_value x = float_input(g, SHAPE(4));
  for (int i = 0; i < 100; i++) {
    ir_begin_layer(g, NULL, "Sin");
    x = ir_unary(g, IR_SIN, x);
  }
  ir_graph *part = another_graph(g);
  ir_extraction e = ir_extraction_start(g, part, g->memory);
  ir_extract_node(&e, x);
  const ir_layer *layer = &part->layers.items[ir_at(part, ir_extract_value(&e, x))->layer];
  assert_string_equal(layer->name, "Sin_100");
  assert_int_equal(layer->place, 100);
  assert_int_equal(part->layers.count, 3);
}

static void shared_items_come_and_go_in_any_order(ir_graph *g) {
  enum { ITEMS = 500 };
  shared *items = ARENA_NEW(g->memory, shared, ITEMS);
  bool is_there[ITEMS] = {0};
  share_table table = {0};
  assert_int_equal(mutex_create(&table.lock), TN_OK);
  uint64_t seed = 1;
  for (int turn = 0; turn < 20 * ITEMS; turn++) {
    int64_t i = random_between(&seed, 0, ITEMS - 1);
    // Some keys differ only in their high halves.
    hash128 key = {hash_bytes((hash128){0}, &(int64_t){i / 2}, sizeof i).low, (uint64_t)i};
    assert_ptr_equal(share_find(&table, key), is_there[i] ? &items[i] : NULL);
    if (is_there[i]) {
      assert_false(share_drop(&table, &items[i]));
      assert_true(share_drop(&table, &items[i]));
    } else {
      items[i].key = key;
      assert_ptr_equal(share_add(&table, &items[i]), &items[i]);
    }
    is_there[i] = !is_there[i];
  }
  mutex_destroy(table.lock);
}

static bool clash(bound_range a, bound_range b) {
  return (a.is_written || b.is_written) && a.bytes && b.bytes && a.address < b.address + b.bytes &&
         b.address < a.address + a.bytes;
}

static void sorting_finds_what_trying_each_pair_does(void **state) {
  (void)state;
  enum { RANGES = 5 };
  uint64_t seed = 1;
  for (int turn = 0; turn < 5000; turn++) {
    bound_range ranges[RANGES], sorted[RANGES];
    bool has_clash = false;
    for (size_t i = 0; i < RANGES; i++) {
      sorted[i] = ranges[i] = (bound_range){random_between(&seed, 0, 30), random_between(&seed, 0, 8), i,
                                            random_between(&seed, 0, 2) == 0};
      for (size_t k = 0; k < i; k++) has_clash |= clash(ranges[k], ranges[i]);
    }
    size_t found[2];
    assert_int_equal(find_overlap(sorted, RANGES, found), has_clash);
    if (has_clash) assert_true(found[0] < found[1] && clash(ranges[found[0]], ranges[found[1]]));
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      GRAPH_TEST(each_link_of_a_chain_may_be_a_weight),
      GRAPH_TEST(a_stack_of_weights_is_computed_once),
      GRAPH_TEST(what_one_weight_needs_is_not_kept),
      GRAPH_TEST(a_scale_between_views_is_counted_for_each),
      GRAPH_TEST(a_block_holds_any_count_of_operands),
      GRAPH_TEST(a_part_takes_only_its_layers),
      GRAPH_TEST(shared_items_come_and_go_in_any_order),
      cmocka_unit_test(sorting_finds_what_trying_each_pair_does),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
